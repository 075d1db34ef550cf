"""Step a tiny simulation, clamping its state at every step."""

import time

import numpy as np

state = np.linspace(-1, 1, 6)
began = time.perf_counter()
for _ in range(200000):
    state = np.clip(state * 1.01, -0.9, 0.9)
print("elapsed: %.4f" % (time.perf_counter() - began))
