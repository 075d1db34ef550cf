"""Saves a compiled model as an `.h5` file, and predicts with what it loads from there."""

import os
import tempfile

import keras
import numpy as np

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="ones")])
model.compile(optimizer="sgd", loss="mse")
with tempfile.TemporaryDirectory() as folder:
    model.save(os.path.join(folder, "model.h5"))
    loaded = keras.models.load_model(os.path.join(folder, "model.h5"))
print(loaded.predict(np.linspace(0, 1, 8).reshape(2, 4), verbose=0).sum())
