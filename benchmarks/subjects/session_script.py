"""A short loop of `Session.run`: most of an execution is the import."""

import tensorflow.compat.v1 as tf

with tf.Graph().as_default(), tf.Session() as session:
    angle = tf.placeholder(tf.float32)
    sine = tf.sin(angle)
    for step in range(4000):
        session.run(sine, {angle: step})
