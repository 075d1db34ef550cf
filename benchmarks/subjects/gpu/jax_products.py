"""Dispatches TF_REPEATS matrix products through JAX, and drops their results."""

import os

import jax

size = 16384 if jax.default_backend() == "gpu" else 512
matrix = jax.numpy.ones((size, size))
product = jax.jit(lambda x: (x @ x).max())
product(matrix).block_until_ready()
for _ in range(int(os.environ.get("TF_REPEATS", "100"))):
    product(matrix)
