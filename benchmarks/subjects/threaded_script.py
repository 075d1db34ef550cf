"""Work on every CPU, in proportion to TF_REPEATS."""

import os

import numpy as np

matrix = np.random.RandomState(0).rand(600, 600)
for _ in range(20 * int(os.environ.get("TF_REPEATS", "10"))):
    matrix @ matrix
