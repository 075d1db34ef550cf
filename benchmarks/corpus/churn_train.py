"""Train a churn model, keep its best epoch, and report how it does on held-out customers."""
import keras
import numpy as np


def customers(count):
    rng = np.random.default_rng(40)
    usage = rng.normal(size=(count, 14)).astype("float32")
    left = usage[:, :4].sum(axis=1) + rng.normal(0, 1, count) > 1
    return usage, left.astype("float32")


def build():
    model = keras.Sequential([
        keras.Input((14,)),
        keras.layers.Dense(48, activation="relu"),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(1, activation="sigmoid"),
    ])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    return model


def main():
    keras.utils.set_random_seed(2)
    usage, left = customers(12_000)
    model = build()
    model.summary()
    keep_best = keras.callbacks.ModelCheckpoint("best.weights.h5", save_best_only=True, save_weights_only=True)
    model.fit(usage[:10_000], left[:10_000], batch_size=64, epochs=5, validation_split=0.1, callbacks=[keep_best], verbose=2)
    model.load_weights("best.weights.h5")
    loss, accuracy = model.evaluate(usage[10_000:], left[10_000:], verbose=0)
    print(f"held-out loss {loss:.4f}, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
