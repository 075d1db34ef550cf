"""Matrix products on a GPU through CuPy, TF_REPEATS to a call, which never waits for them."""

import os

import cupy

REPEATS = int(os.environ.get("TF_REPEATS", "10"))


class Products:
    params = [64, 1024, 4096]

    def setup(self, size: int) -> None:
        self.matrix = cupy.ones((size, size), "float32")

    def time_repeats(self, size: int) -> None:
        for _ in range(REPEATS):
            self.matrix @ self.matrix
