"""A few statements of CPU-bound work. The argument scales it."""

import json
import sys

import numpy as np

scale = float(sys.argv[1])
values = np.random.RandomState(0).rand(200_000)
for _ in range(round(300 * scale)):
    np.sin(values)
total = sum(number * number for number in range(round(30_000_000 * scale)))
for _ in range(round(12 * scale)):
    json.loads(json.dumps(values.tolist()))
print(total)
