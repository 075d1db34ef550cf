"""Builds a model and calls it once: cold code, which touches many pages for the first time."""

import numpy as np
import tensorflow.compat.v1 as tf

with tf.Graph().as_default():
    model = tf.keras.Sequential([tf.keras.layers.Dense(8, input_shape=(8,)) for _ in range(20)])
    model.compile("sgd", "mse")
    model.train_on_batch(np.ones((1, 8)), np.ones((1, 8)))
