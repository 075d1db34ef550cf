"""Counts the steps of loops inside a library: Keras's batches, and calls into a graph.

Nothing is imported for this. A class is wrapped once the program itself has loaded it.
"""

import functools
import math
import sys
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

from .steps import Counter, Tracker, key_of

_KINDS = {"train": "fit", "test": "evaluate", "predict": "predict"}
# The method that a training loop calls changed with nearly every version, and some call others.
_BATCH_HOOKS = {
    "on_train_batch_begin": "train",
    "on_test_batch_begin": "test",
    "on_predict_batch_begin": "predict",
    "on_batch_begin": "train",
    "_call_batch_hook": None,
}
_KERAS_MODULES = (
    "keras.callbacks",
    "keras.src.callbacks",
    "keras.callbacks.callbacks",
    ".callback_list",
)
_SETTLED_CALL = 8  # the first calls initialise variables, from other lines than the loop's

_Wrap = Callable[[Any], None]


class Hooks:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._targets: List[Tuple[Tuple[str, ...], str, _Wrap]] = []
        self._loading: Set[str] = set()
        self._wrapped: List[Any] = []
        self._in_batch_hook = False
        self._current: Dict[str, Optional[Counter]] = {}  # by Keras's mode
        if tracker.wants(*_KINDS.values()):
            self._targets.append((_KERAS_MODULES, "CallbackList", self._wrap_batches))
        if tracker.wants("session"):
            wrap = functools.partial(self._wrap_calls, "session", "run")
            self._targets.append(((".python.client.session",), "BaseSession", wrap))
        if tracker.wants("function"):
            modules = (".eager.def_function", ".polymorphic_function.polymorphic_function")
            wrap = functools.partial(self._wrap_calls, "function", "__call__")
            self._targets.append((modules, "Function", wrap))
        self._endings = tuple(ending for target in self._targets for ending in target[0])

    def install(self) -> None:
        if self._targets:
            self._loading = {name for name in list(sys.modules) if name.endswith(self._endings)}
            self.find_spec("")
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        """Wraps the Keras and TensorFlow classes of interest that have been loaded by now.

        This is an import hook that never finds a module. A library imports further modules after
        the one that defines such a class, so the hook is called again once the class exists.
        """
        for module in list(self._loading):
            for endings, attribute, wrap in self._targets:
                found = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
                if module.endswith(endings) and isinstance(found, type):
                    self._loading.discard(module)
                    if found not in self._wrapped:
                        self._wrapped.append(found)
                        wrap(found)
        if name.endswith(self._endings):
            self._loading.add(name)

    def _wrap_batches(self, owner: Any) -> None:
        for name, mode in _BATCH_HOOKS.items():
            if name in vars(owner):
                setattr(owner, name, self._batch_hook(getattr(owner, name), mode))

    def _batch_hook(self, method: Any, mode: Optional[str]) -> Any:
        @functools.wraps(method)
        def hook(callbacks: Any, *args: Any, **keywords: Any) -> Any:
            event = (mode, "begin", *args) if mode else args
            if self._in_batch_hook or len(event) < 3 or event[1] != "begin":
                return method(callbacks, *args, **keywords)
            self._begin_batch(callbacks, event[0], event[2])
            self._in_batch_hook = True
            try:
                return method(callbacks, *args, **keywords)
            finally:
                self._in_batch_hook = False

        return hook

    def _begin_batch(self, callbacks: Any, mode: str, batch: Any) -> None:
        if mode not in self._current or (type(batch) is int and batch == 0):
            self._current[mode] = self._batches_here(callbacks, mode)
        counter = self._current[mode]
        if not counter:
            return
        if counter.length and counter.begun == 1 and type(batch) is int and batch > 1:
            counter.length = math.ceil(counter.length / batch)  # `steps_per_execution`
            self._tracker.announce(counter)
        next(counter.ticks)

    def _batches_here(self, callbacks: Any, mode: str) -> Optional[Counter]:
        place, counters = self._tracker.users_line(), self._tracker.counters
        if not place or mode not in _KINDS:
            return None
        key = key_of(_KINDS[mode], *place)
        validates = mode != "train" and key_of("fit", *place) in counters
        if key not in counters and not validates and self._tracker.wants_exactly(key):
            counters[key] = Counter(self._tracker, key, _KINDS[mode], *place)
            counters[key].length = _planned_batches(callbacks)
        return counters.get(key)

    def _wrap_calls(self, kind: str, name: str, owner: Any) -> None:
        method, tracker = getattr(owner, name), self._tracker
        counter = tracker.counters.setdefault(kind, _Calls(tracker, kind))
        ticks = counter.ticks
        running: List[bool] = []

        @functools.wraps(method)
        def call(*args: Any, **keywords: Any) -> Any:
            if running:  # how often a function calls others while it is traced varies by version
                return method(*args, **keywords)
            next(ticks)
            running.append(True)
            try:
                return method(*args, **keywords)
            finally:
                running.pop()

        setattr(owner, name, call)


class _Calls(Counter):
    """Counts all calls of one kind, from whatever line."""

    def __init__(self, tracker: Tracker, kind: str) -> None:
        super().__init__(tracker, kind, kind, "", 0)
        self._is_placed = False

    def before_checkpoint(self, done: int) -> None:
        if not self._is_placed:
            self.path, self.line = self._tracker.users_line() or (self.path, self.line)
            self._is_placed = done >= _SETTLED_CALL
            if self.first is not None:
                self._tracker.announce(self)


def _planned_batches(callbacks: Any) -> Optional[int]:
    if any("EarlyStopping" in type(each).__name__ for each in getattr(callbacks, "callbacks", ())):
        return None
    params = getattr(callbacks, "params", None) or {}
    try:
        steps = params.get("steps") or math.ceil(params["samples"] / params["batch_size"])
        return int(steps) * int(params.get("epochs") or 1)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
