"""Thirty-six cases of many kinds, for comparing an environment with itself."""

import json
import random
import re
import time
from typing import Any

import numpy as np


class Arrays:
    params = [10, 1000, 100_000, 1_000_000]

    def setup(self, size: int) -> None:
        self.values = np.random.RandomState(0).rand(size)

    def time_add(self, size: int) -> Any:
        return self.values + 1

    def time_sort(self, size: int) -> Any:
        return np.sort(self.values)

    def time_sin(self, size: int) -> Any:
        return np.sin(self.values)


class Threads:
    params = [16, 64, 256, 512]

    def setup(self, size: int) -> None:
        self.matrix = np.random.RandomState(0).rand(size, size)

    def time_matmul(self, size: int) -> Any:
        return self.matrix @ self.matrix


class Objects:
    params = [1, 100, 10_000]

    def setup(self, size: int) -> None:
        self.words = [f"word{number}" for number in range(size)]
        self.text = json.dumps(self.words)

    def time_dictionary(self, size: int) -> Any:
        return {word: len(word) for word in self.words}

    def time_json(self, size: int) -> Any:
        return json.loads(self.text)

    def time_regex(self, size: int) -> Any:
        return re.findall(r"\d+", self.text)

    def time_garbage(self, size: int) -> None:
        for _ in self.words:
            cycle: Any = []
            cycle.append(cycle)


class Sleeps:
    params = [0.0005, 0.002, 0.01, 0.03]

    def time_sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Erratic:
    """Far noisier than its neighbours: each process draws a speed of its own."""

    params = ["10%", "30%", "two speeds", "rare stall"]
    verdiff_setup_once = True

    def setup(self, noise: str) -> None:
        chance = random.SystemRandom()
        factors = {
            "10%": chance.lognormvariate(0, 0.1),
            "30%": chance.lognormvariate(0, 0.3),
            "two speeds": chance.choice([1, 1.3]),
            "rare stall": 2.5 if chance.random() < 0.1 else 1,
        }
        self.count = int(2000 * factors[noise])

    def time_sum(self, noise: str) -> None:
        sum(range(self.count))
