"""Draw noise eagerly in a loop and watch resident memory."""

import time

import tensorflow as tf


def rss_mb():
    with open("/proc/self/statm") as f:
        return int(f.read().split()[1]) * 4096 / 2**20


for _ in range(1000):
    tf.random.normal((8,))

before, began = rss_mb(), time.perf_counter()
for _ in range(30000):
    tf.random.normal((8,))
print("elapsed: %.4f" % (time.perf_counter() - began))
print("rss_growth_mb: %.1f" % (rss_mb() - before))
