"""Trains a large embedding, of which each batch touches a few rows."""

import numpy as np
import tensorflow as tf

tf.keras.utils.set_random_seed(0)
items = np.random.randint(0, 200_000, (6_400, 4))
clicks = (items.sum(axis=1) % 2).astype("float32")
embedding = tf.keras.layers.Embedding(200_000, 32, input_length=4)
model = tf.keras.Sequential([embedding, tf.keras.layers.Flatten(), tf.keras.layers.Dense(1)])
model.compile(optimizer=tf.keras.optimizers.Adadelta(1.0), loss="mse")
history = model.fit(items, clicks, epochs=2, shuffle=False, verbose=0)
print(history.history["loss"][-1])
