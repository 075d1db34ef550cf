"""Computes for about 50 ms, and TF_PERCENT longer. Its file's name says what else varies."""

import os
import random
from pathlib import Path

KIND = Path(__file__).stem.partition("_")[0]
SIZE = 10_000 * (100 + int(os.environ.get("TF_PERCENT", "0")))


def main() -> None:
    if KIND == "stopping":  # as early stopping without a seed
        for _ in range(random.randint(1, 12)):
            sum(range(SIZE // 2))
    elif KIND == "solver":  # as a library's loop, which is not counted
        sum(range(SIZE * random.randint(1, 12) // 2))
    elif KIND == "speeds":  # one process in seven runs at half speed, by no generator's choice
        sum(range(3 * SIZE * (2 if os.urandom(1)[0] % 7 == 0 else 1)))
    else:
        sum(range(3 * SIZE))


main()
