"""Dispatches TF_REPEATS matrix products through CuPy, and never waits for them."""

import os

import cupy
import numpy as np

matrix = cupy.asarray(np.ones((8192, 8192), "float32"))
(matrix @ matrix).get()
for _ in range(int(os.environ.get("TF_REPEATS", "100"))):
    product = matrix @ matrix
