"""Call a deep functional model eagerly and report how far memory climbs."""

import resource
import time

import tensorflow as tf


def rss_mb():
    with open("/proc/self/statm") as f:
        return int(f.read().split()[1]) * 4096 / 2**20


picture = tf.keras.Input((128, 128, 16))
h = picture
for _ in range(30):
    h = tf.keras.layers.Conv2D(16, 1)(h)
    h = tf.keras.layers.ReLU()(h)
net = tf.keras.Model(picture, tf.keras.layers.GlobalAveragePooling2D()(h))
batch = tf.ones((12, 128, 128, 16))

before, began = rss_mb(), time.perf_counter()
for _ in range(3):
    net(batch)
print("elapsed: %.4f" % (time.perf_counter() - began))
print("rss_after_mb: %.1f" % (rss_mb() - before))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print("peak_rss_growth_mb: %.1f" % (peak - before))
