"""Counts the steps of loops inside a library: Keras's batches, and calls into a graph.

Nothing is imported for this. A class is wrapped once the program itself has loaded it.
"""

import functools
import sys
from typing import Any, Callable, List, Set, Tuple

from .counters import Counter
from .keras_steps import KINDS, KerasSteps
from .steps import Tracker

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
        if tracker.wants(*KINDS):
            keras = KerasSteps(tracker)
            self._targets.append((_KERAS_MODULES, "CallbackList", keras.wrap_callbacks))
            self._targets.append(((".engine.data_adapter",), "DataHandler", keras.wrap_data))
        if tracker.is_surveying:
            self._targets.append(((".framework.func_graph",), "FuncGraph", self._count_traces))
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

    def _count_traces(self, owner: Any) -> None:
        initialise = owner.__init__

        @functools.wraps(initialise)
        def counted(*args: Any, **keywords: Any) -> None:
            self._tracker.traces += 1
            initialise(*args, **keywords)

        owner.__init__ = counted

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
        self.can_end = False
        self._is_placed = False
        self._progress = 0

    def before_checkpoint(self, done: int) -> None:
        self.aim = self._tracker.aim_of(self)
        if self._tracker.is_surveying:
            # While a loop around the calls makes progress, it is that loop that should be cut.
            progress = sum(each.begun for each in self._tracker.enclosing())
            if progress != self._progress:
                self._progress, self.readings = progress, []
        if not self._is_placed:
            self.path, self.line = self._tracker.users_line() or (self.path, self.line)
            self._is_placed = done >= _SETTLED_CALL
            if self.first is not None:
                self._tracker.announce(self)
