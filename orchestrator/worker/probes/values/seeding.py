"""Seeds the generators of a program that gives no seed, so that its values can be compared."""

import itertools
import sys
from typing import Any, Callable, Dict

from ...protection.write_guard import wrap

_SEED = 1


class Seeding:
    def __init__(self) -> None:
        self._modules = 0
        self._seeds = itertools.count(_SEED)
        self._waiting: Dict[str, Callable[[Any], object]] = {
            "random": lambda module: module.seed(_SEED),
            "numpy.random": self._seed_numpy,
            "tensorflow": _seed_tensorflow,
            "torch": lambda module: module.manual_seed(_SEED),
        }

    def catch_up(self) -> None:
        """Seeds each library that has been imported since the last call.

        It is called before each of the user's calls, so a seed of the user's own still comes later.
        """
        if len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            for name in [each for each in self._waiting if each in sys.modules]:
                self._waiting.pop(name)(sys.modules[name])

    def _seed_numpy(self, module: Any) -> None:
        def seeded(make: Callable[[Any], Any], seed: Any = None) -> Any:
            return make(next(self._seeds) if seed is None else seed)

        module.seed(_SEED)
        if hasattr(module, "default_rng"):
            wrap(module, ["default_rng"], seeded)


def _seed_tensorflow(module: Any) -> None:
    (getattr(module.random, "set_seed", None) or module.set_random_seed)(_SEED)
