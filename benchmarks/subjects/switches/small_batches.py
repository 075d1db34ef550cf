"""Trains a small model in many small steps, where the cost of each step is mostly overhead."""

import keras
import numpy as np

keras.utils.set_random_seed(0)
rows = np.random.rand(24_000, 16).astype("float32")
prices = rows @ np.linspace(0, 1, 16, dtype="float32")
layers = [keras.layers.Dense(32, activation="relu") for _ in range(4)]
model = keras.Sequential([keras.Input((16,)), *layers, keras.layers.Dense(1)])
model.compile(optimizer=keras.optimizers.Adam(), loss="mse")
history = model.fit(rows, prices, batch_size=8, epochs=2, shuffle=False, verbose=0)
print(history.history["loss"][-1])
