"""Counts the epochs and batches of Keras's `fit`, `evaluate` and `predict`, and ends them early.

Every version of Keras tells its list of callbacks about each of these, so that list is wrapped.
"""

import functools
import math
from typing import Any, Callable, Dict, Iterator, Optional, Tuple

from .counters import Counter, key_of
from .steps import Tracker
from .unseen import source_tree, statement_start

_KIND_OF_MODE = {"train": "fit", "test": "evaluate", "predict": "predict"}
KINDS = ("epochs", "validation", *_KIND_OF_MODE.values())
# The method that a training loop calls changed with nearly every version, and some call others.
_BATCH_HOOKS = {
    "on_train_batch_begin": ("train", "begin"),
    "on_test_batch_begin": ("test", "begin"),
    "on_predict_batch_begin": ("predict", "begin"),
    "on_batch_begin": ("train", "begin"),
    "on_train_batch_end": ("train", "end"),
    "on_test_batch_end": ("test", "end"),
    "on_predict_batch_end": ("predict", "end"),
    "on_batch_end": ("train", "end"),
    "_call_batch_hook": (),
}


class _TrueOnce:
    """A value for `model.stop_training` that ends the epoch, and lets the fit go on."""

    def __init__(self) -> None:
        self._answers = iter([True])

    def __bool__(self) -> bool:
        return next(self._answers, False)


class KerasSteps:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._in_batch_hook = False
        self._batches: Dict[str, Optional[Counter]] = {}  # by Keras's mode
        self._epochs: Optional[Counter] = None
        self._is_new_fit = self._is_fitting = False
        self._ends_pass = False
        self._starts: Dict[Tuple[str, int], Tuple[str, int]] = {}

    def wrap_callbacks(self, owner: Any) -> None:
        """Wraps the methods of Keras's `CallbackList`."""
        for name, event in _BATCH_HOOKS.items():
            if name in vars(owner):
                setattr(owner, name, self._batch_hook(getattr(owner, name), event))
        for name in ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end"):
            if name in vars(owner):
                setattr(owner, name, _then(getattr(owner, name), getattr(self, f"_{name}")))

    def wrap_data(self, owner: Any) -> None:
        """Wraps Keras 2's `DataHandler`, since no flag ends its `evaluate`, or an early `fit`."""
        steps = owner.steps

        @functools.wraps(steps)
        def until_cut(handler: Any) -> Iterator[int]:
            for step in steps(handler):
                yield step
                if self._ends_pass:
                    self._ends_pass = False
                    return

        owner.steps = until_cut

    def _on_train_begin(self, callbacks: Any, *_: Any) -> None:
        self._is_new_fit = self._is_fitting = True

    def _on_epoch_begin(self, callbacks: Any, epoch: int = 0, *_: Any) -> None:
        if not self._is_new_fit:
            return
        self._is_new_fit, self._epochs = False, self._counter("epochs")
        if self._epochs:
            listed = getattr(callbacks, "callbacks", ())
            stops_early = any("EarlyStopping" in type(each).__name__ for each in listed)
            self._epochs.begin_pass(None if stops_early else _planned_epochs(callbacks) - epoch)
            self._leave_batch()
            next(self._epochs.ticks)

    def _on_epoch_end(self, callbacks: Any, epoch: int = 0, *_: Any) -> None:
        model = getattr(callbacks, "model", None)
        if model is None:
            return
        if isinstance(getattr(model, "stop_training", None), _TrueOnce):
            model.stop_training = False
        is_over = getattr(model, "stop_training", False) or epoch + 1 >= _planned_epochs(callbacks)
        if self._epochs and not is_over and not next(self._epochs.ticks):
            model.stop_training = True

    def _on_train_end(self, callbacks: Any, *_: Any) -> None:
        self._is_fitting, self._epochs = False, None
        self._leave_batch()

    def _batch_hook(self, method: Any, known: Any) -> Any:
        @functools.wraps(method)
        def hook(callbacks: Any, *args: Any, **keywords: Any) -> Any:
            event = (*known, *args)
            if self._in_batch_hook or len(event) < 3 or event[0] not in _KIND_OF_MODE:
                return method(callbacks, *args, **keywords)
            if event[1] == "begin":
                self._begin_batch(callbacks, event[0], event[2])
            self._in_batch_hook = True
            try:
                return method(callbacks, *args, **keywords)
            finally:
                self._in_batch_hook = False
                if event[1] == "end":
                    self._end_batch(callbacks, event[0])

        return hook

    def _begin_batch(self, callbacks: Any, mode: str, batch: Any) -> None:
        is_first = mode not in self._batches or (type(batch) is int and batch == 0)
        if is_first:
            self._ends_pass = False
            validates = mode == "test" and self._is_fitting
            self._batches[mode] = self._counter("validation" if validates else _KIND_OF_MODE[mode])
        counter = self._batches[mode]
        if not counter:
            return
        if is_first:
            counter.begin_pass(_planned_batches(callbacks))
            counter.can_end = mode != "predict"  # its caller needs a result for every row
        if counter.length and counter.step == 1 and type(batch) is int and batch > 1:
            counter.length = math.ceil(counter.length / batch)  # `steps_per_execution`
            self._tracker.announce(counter)
        self._leave_batch()  # the one that found the data exhausted has no end
        next(counter.ticks)
        self._tracker.library_loops.append(counter)

    def _leave_batch(self) -> None:
        self._tracker.library_loops = [self._epochs] if self._epochs else []

    def _end_batch(self, callbacks: Any, mode: str) -> None:
        """Ends a pass that was cut. Keras had already begun this batch, so it is one too many."""
        counter, model = self._batches.get(mode), getattr(callbacks, "model", None)
        self._leave_batch()
        if not (counter and counter.was_cut and model is not None):
            return
        self._ends_pass = True
        if mode == "test":
            model.stop_evaluating = True
        elif not getattr(model, "stop_training", False):
            model.stop_training = _TrueOnce()

    def _counter(self, kind: str) -> Optional[Counter]:
        """Returns the counter of that kind for the user's present line, if one is wanted."""
        place, counters = self._tracker.users_line(), self._tracker.counters
        if not place:
            return None
        if place not in self._starts:  # before Python 3.8, a call is at its last line
            self._starts[place] = place[0], statement_start(source_tree(place[0]), place[1])
        place = self._starts[place]
        key = key_of(kind, *place)
        if key not in counters and self._tracker.wants_exactly(key):
            counters[key] = Counter(self._tracker, key, kind, *place)
        return counters.get(key)


def _then(method: Any, afterwards: Callable[..., None]) -> Any:
    @functools.wraps(method)
    def hook(callbacks: Any, *args: Any, **keywords: Any) -> Any:
        result = method(callbacks, *args, **keywords)
        afterwards(callbacks, *args)
        return result

    return hook


def _planned_epochs(callbacks: Any) -> int:
    return int((getattr(callbacks, "params", None) or {}).get("epochs") or 1)


def _planned_batches(callbacks: Any) -> Optional[int]:
    params = getattr(callbacks, "params", None) or {}
    try:
        return int(params.get("steps") or math.ceil(params["samples"] / params["batch_size"]))
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
