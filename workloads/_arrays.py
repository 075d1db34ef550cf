"""Inputs that are the same on every version, which TensorFlow's own random ops do not promise."""

from typing import Any

import numpy as np


def seeded(*shape: int, seed: int = 0) -> Any:
    """Float32 values between -0.5 and 0.5. NumPy keeps `RandomState`'s stream frozen."""
    return np.random.RandomState(seed).uniform(-0.5, 0.5, shape).astype(np.float32)
