"""Wire up many arithmetic expressions on symbolic Keras inputs."""

import time

import tensorflow as tf

price = tf.keras.Input((4,))
weight = tf.keras.Input((4,))
terms = [price * weight]

began = time.perf_counter()
for _ in range(1400):
    terms.append(price * weight)
print("elapsed: %.4f" % (time.perf_counter() - began))
