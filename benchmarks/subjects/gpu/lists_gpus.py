"""Asks whether there is a GPU, and computes on the CPU."""

import cupy

print(cupy.cuda.runtime.getDeviceCount() > 0)
print(sum(number * number for number in range(30_000_000)))
