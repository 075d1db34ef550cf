"""Where the shipped data, the cache and the user's private state are."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def _shipped(name: str) -> Path:
    """Returns the path of a data folder that ships with verdiff.

    In a wheel, the folder is inside the package. In a git checkout, it is beside the package.
    """
    in_wheel = _PACKAGE / "_data" / name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / name


NAMED_ENVIRONMENTS = _shipped("envs")
BUILT_IN_SUITE = _shipped("workloads")
WORKER = _PACKAGE / "worker"


def cache_folder() -> Path:
    chosen = os.environ.get("VERDIFF_CACHE_DIR")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("verdiff")
    )


def state_folder() -> Path:
    chosen = os.environ.get("VERDIFF_STATE_DIR")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_state_path("verdiff")
    )
