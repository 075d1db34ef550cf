"""Sees whether chance had a part in an execution, so that the next one might do other work.

It knows the random generators of Python, NumPy, TensorFlow and PyTorch. Nothing is imported for it.
"""

import functools
import sys
import traceback
import zlib
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from typing import Any, Callable, Dict, Optional, Set

from .. import origins
from ..after_import import when_loaded
from ..protection.write_guard import wrap
from ..protocol import Chance

_STATES: Dict[str, Callable[[Any], object]] = {
    "random": lambda module: module.getstate(),
    "numpy.random": lambda module: [bytes(module.get_state()[1]), module.get_state()[2]],
}
_MOST_SEEDS = 10  # a loop may give one in every step
# What these draw is a name or a key, and does not change the work.
_NAMING_MODULES = ("tempfile", "uuid", "secrets", "importlib._bootstrap", "_frozen_importlib")


class ChanceWatch:
    def __init__(self) -> None:
        """Starts watching. It is made before the program's first statement."""
        self._is_unseeded = self._is_cold = False
        self._seeds: Set[str] = set()
        self._awaited = set(_STATES)
        self._fresh: Dict[str, object] = {}  # the states of the global generators, until seeded
        for name in _STATES:
            when_loaded(name, functools.partial(self._watch, name))
        self._watch_compiling()

    def finish(self) -> Chance:
        for name in list(self._fresh):
            self._check_unused(name)
        with suppress(Exception):  # these are the libraries' private parts
            self._read_native_seeds()
        is_known = not (self._is_cold or self._awaited & set(sys.modules))
        seeds = zlib.crc32(ascii(sorted(self._seeds)).encode())
        return Chance(is_unseeded=self._is_unseeded, seeds=seeds if is_known else None)

    def _watch(self, name: str, module: Any) -> None:
        with suppress(AttributeError):  # a module of the user's has that name
            self._fresh[name] = _STATES[name](module)
            wrap(module, ["seed"], functools.partial(self._seed, name))
            if name == "random":
                self._watch_entropy(module)
            self._awaited.discard(name)

    def _seed(self, name: str, call: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self._check_unused(name)
        seed = next(iter([*args, *options.values()]), None)
        if seed is None:
            self._is_unseeded = True
        elif len(self._seeds) < _MOST_SEEDS:
            self._seeds.add(str(seed))
        return call(*args, **options)

    def _check_unused(self, name: str) -> None:
        if name in self._fresh and name in sys.modules:
            self._is_unseeded |= self._fresh.pop(name) != _STATES[name](sys.modules[name])

    def _watch_entropy(self, random: Any) -> None:
        """Notes each generator that is made without a seed. NumPy's ask `random` for theirs."""
        draw, seed = random._urandom, random.Random.seed

        def urandom(size: int) -> Any:
            self._note_entropy()
            return draw(size)

        @functools.wraps(seed)
        def seed_one(generator: Any, a: Any = None, *args: Any, **options: Any) -> Any:
            if a is None:
                self._note_entropy()
            return seed(generator, a, *args, **options)

        random._urandom, random.Random.seed = urandom, seed_one

    def _note_entropy(self) -> None:
        if self._is_unseeded:
            return
        for frame, _ in traceback.walk_stack(sys._getframe(2)):
            if frame.f_globals.get("__name__") in _NAMING_MODULES:
                return
            if not origins.origin_of(frame.f_code.co_filename):
                break
        self._is_unseeded = True

    def _read_native_seeds(self) -> None:
        if "torch" in sys.modules:  # it draws a seed if it is given none
            self._seeds.add(str(sys.modules["torch"].initial_seed()))
        if "tensorflow.python.framework.random_seed" in sys.modules:
            seed: Optional[int] = _tensorflows_seed()
            self._is_unseeded |= seed is None
            self._seeds.add(str(seed))

    def _watch_compiling(self) -> None:
        """Notes a library that has no bytecode yet, since only its first execution pays for it."""
        compile_source = SourceFileLoader.source_to_code

        def source_to_code(loader: Any, data: Any, path: Any, *args: Any, **options: Any) -> Any:
            self._is_cold |= bool(origins.origin_of(str(path)))
            return compile_source(loader, data, path, *args, **options)

        SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def _tensorflows_seed() -> Any:
    inside = sys.modules["tensorflow.python.framework.random_seed"]
    if inside.context.executing_eagerly():
        return inside.context.global_seed()
    return inside.ops.get_default_graph().seed
