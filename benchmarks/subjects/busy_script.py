"""About three seconds of work in a few statements."""

import json

import numpy as np

values = np.random.RandomState(0).rand(200_000)
for _ in range(300):
    np.sin(values)
total = sum(number * number for number in range(30_000_000))
for _ in range(12):
    json.loads(json.dumps(values.tolist()))
print(total)
