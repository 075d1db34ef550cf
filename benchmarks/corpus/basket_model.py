"""Predict what a shopper spends next from their last few baskets."""
import numpy as np
import tensorflow as tf

BASKETS, PRODUCTS = 4, 320


def histories(shoppers):
    rng = np.random.default_rng(15)
    bought = rng.poisson(0.1, (shoppers, BASKETS, PRODUCTS)).astype("float32")
    prices = rng.uniform(0, 0.1, PRODUCTS).astype("float32")
    return bought, (bought @ prices).mean(axis=1)


def make_model():
    baskets = tf.keras.Input((BASKETS, PRODUCTS))
    mixed = tf.keras.layers.Dense(PRODUCTS, activation="relu")(baskets)
    pooled = tf.keras.layers.GlobalAveragePooling1D()(mixed)
    model = tf.keras.Model(baskets, tf.keras.layers.Dense(1)(pooled))
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.03, w.shape) for w in model.get_weights()])
    model.compile(tf.keras.optimizers.SGD(0.05), "mse")
    return model


def train(model, bought, spent):
    history = model.fit(bought, spent, batch_size=1024, epochs=3, shuffle=False, verbose=0)
    return history.history["loss"]


def main():
    bought, spent = histories(5120)
    model = make_model()
    losses = train(model, bought[:4096], spent[:4096])
    guesses = model.predict(bought[4096:], batch_size=1024, verbose=0)[:, 0]
    print("losses:", " ".join(f"{loss:.3f}" for loss in losses))
    print(f"mean error: {np.abs(guesses - spent[4096:]).mean():.3f}")


if __name__ == "__main__":
    main()
