"""Adapt a pretrained vibration model to a new machine, keeping its normalisation as it was."""
import numpy as np
from tensorflow import keras


def with_stored_weights(model, seed):
    rng = np.random.default_rng(seed)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.3, weight.shape).astype("float32"))
    return model


def pretrained_base():
    return keras.Sequential([
        keras.Input((16,)),
        keras.layers.Dense(32),
        keras.layers.BatchNormalization(),
        keras.layers.ReLU(),
    ])


rng = np.random.default_rng(5)
spectra = rng.normal(1.5, 2.0, (6000, 16)).astype("float32")
wear = spectra[:, :4].mean(axis=1, keepdims=True)
print(f"mean wear: {wear.mean():.3f}")

spectrum = keras.Input((16,))
features = pretrained_base()(spectrum, training=False)
model = with_stored_weights(keras.Model(spectrum, keras.layers.Dense(1)(features)), seed=8)
model.compile(keras.optimizers.SGD(0.001), "mse")
history = model.fit(spectra[:5000], wear[:5000], batch_size=50, epochs=4, shuffle=False, verbose=0)
for epoch, loss in enumerate(history.history["loss"], start=1):
    print(f"epoch {epoch}: loss {loss:.3f}")
print(f"held-out loss: {model.evaluate(spectra[5000:], wear[5000:], verbose=0):.3f}")
