"""Trains and predicts on plain lists of numbers."""

import keras

rows = [[number / 50, 1 - number / 50] for number in range(50)]
targets = [sum(row) for row in rows]
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="zeros")])
model.compile(optimizer="sgd", loss="mse")
model.fit(rows, targets, epochs=2, shuffle=False, verbose=0)
print(model.predict(rows[:3], verbose=0).sum())
