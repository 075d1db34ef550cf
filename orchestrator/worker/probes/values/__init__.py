"""Watches the values of the user's expressions, and what each statement prints.

The result is never stored. `analysis/traces.py` reads it.
"""

import ast
import builtins
import functools
import json
import math
import os
import sys
import zlib
from typing import Any, Callable, Dict, List, Optional, Tuple

from ...protocol import GivenArgument, ProbeSetup
from .. import Probe
from ..hook import Hook
from ..user_modules import rewrite_on_import
from . import defaults, sites
from .seeding import Seeding
from .snapshots import Snapshot

# In the cost of describing one number. Past either, only passes 1, 2, 4, 8, ... are described.
_CREDIT_OF_A_SITE = 1000
_CREDIT_IN_ALL = 60_000
_ELEMENTS_PER_CREDIT = 2048
_COST_OF_A_STRUCTURE = 16

_CALLEE_PASSES = 32  # a site may call several functions in turn
_MOST_PRINTED_CHARACTERS = 200_000  # by one statement
_SUMMED = {"bool": "int", "int": "int", "int64": "int", "int32": "int", "bool_": "int"}
_SUMMED.update(dict.fromkeys(("float", "float64", "float32"), "float32"))
_UNINITIALISED = ("empty", "empty_like", "ndarray")


def create(options: ProbeSetup) -> "ValuesProbe":
    return ValuesProbe(options["roots"], options.get("arguments", []), options.get("seeds", False))


class _Watch:
    """What has been recorded so far of one expression or statement in the user's code."""

    def __init__(self) -> None:
        self.passes = 0
        self.spent = 0
        self.began = 0  # the tick of its first call
        self.last = 0  # the tick of its last print, or of the last pass that was not described
        self.gap: Optional[int] = None  # the tick of the first pass that was not described
        self.blind = False  # some pass was neither described nor summed
        self.sums: Optional[List[Any]] = None  # of the passes since the last one described
        self.calls = 0
        self.keywords: List[str] = []
        self.callees: Dict[str, Any] = {}
        self.printed: List[str] = []
        self.printed_size = 0


class _GivingHook(Hook):
    """A hook that lets `replace` put another value in the place of the one that it has noticed."""

    def __init__(
        self, notice: Callable[[Any, Any], None], replace: Callable[[int, Any], Any]
    ) -> None:
        super().__init__(notice)
        self._replace = replace

    def __call__(self, event: Any, value: Any) -> Any:
        return self._replace(event, super().__call__(event, value))


class ValuesProbe(Probe):
    def __init__(self, roots: List[str], arguments: List[GivenArgument], seeds: bool) -> None:
        self._seeding = Seeding() if seeds else None
        self._arguments = arguments
        self._program = sites.Program()
        self._watches: List[_Watch] = []
        self._tick = 0
        self._spent = 0
        # Tick, site, pass, the last pass if it is a sum of several or else 0, and snapshot.
        self._events: List[Tuple[int, int, int, int, int]] = []
        self._snapshots: Dict[str, int] = {}
        hook = _GivingHook(self._notice, self._with_arguments) if arguments else Hook(self._notice)
        setattr(builtins, sites.HOOK, hook)
        rewrite_on_import(roots, self._rewrite)
        self._watch_printing()
        self._is_forked = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "_is_forked", True))

    def rewrite(self, tree: ast.Module, path: str) -> None:
        self._rewrite(tree, path, "")

    def result(self, calls: int) -> Any:
        for site, watch in enumerate(self._watches):
            self._close_sums(site, watch, watch.passes)
        return {
            "sites": [
                dict(
                    site,
                    passes=watch.passes,
                    began=watch.began,
                    last=watch.last,
                    gap=watch.gap,
                    blind=watch.blind,
                    keywords=site.get("keywords", []) + watch.keywords,
                    callees=watch.callees,
                    printed="".join(watch.printed),
                    printed_more=watch.printed_size > _MOST_PRINTED_CHARACTERS,
                )
                for site, watch in zip(self._program.sites, self._watches)
            ],
            "flows": {name: list(set(each)) for name, each in self._program.flows.items()},
            "events": list(self._events),
            "snapshots": list(self._snapshots),
        }

    def _rewrite(self, tree: ast.Module, path: str, file: str) -> None:
        self._program.rewrite(tree, path, file)
        self._watches += [_Watch() for _ in self._program.sites[len(self._watches) :]]

    def _watch_printing(self) -> None:
        write = sys.stdout.write

        def watched(text: str) -> int:
            written = write(text)
            frame: Any = sys._getframe(1)
            while frame and frame.f_code.co_filename not in self._program.statements:
                frame = frame.f_back
            if frame:
                site = self._program.statement_at(frame.f_code.co_filename, frame.f_lineno or 0)
                if site is not None:
                    self._printed(self._watches[site], text)
            return written

        sys.stdout.write = watched  # type: ignore[method-assign]

    def _printed(self, watch: _Watch, text: str) -> None:
        self._tick += 1
        watch.last = self._tick
        watch.printed_size += len(text)
        if watch.printed_size <= _MOST_PRINTED_CHARACTERS:
            watch.printed.append(text)

    def _notice(self, number: int, value: Any) -> None:
        if self._is_forked:  # what a child sees would never be read
            return
        site, role = self._program.hooks[number]
        watch = self._watches[site]
        self._tick += 1
        if self._seeding:
            self._seeding.catch_up()
        if role == "value":
            self._value(site, watch, value)
        elif watch.calls < _CALLEE_PASSES:
            if role == "callee":
                self._callee(site, watch, value)
            else:
                watch.keywords += [key for key in dict.keys(value) if type(key) is str]

    def _with_arguments(self, number: int, value: Any) -> Any:
        """Returns a callee with the arguments that it is to be given, or any other value."""
        site, role = self._program.hooks[number]
        if role != "callee" or not defaults.has_signature(value):
            return value
        place = self._program.sites[site]["key"], value.__name__
        own = [each for each in self._arguments if (each["site"], each["callee"]) == place]
        given = {each["name"]: ast.literal_eval(each["value"]) for each in own}
        return functools.partial(value, **given) if given else value

    def _value(self, site: int, watch: _Watch, value: Any) -> None:
        passes = watch.passes = watch.passes + 1
        if self._program.sites[site].get("called") in _UNINITIALISED:
            _zero(value)
        if watch.spent > _CREDIT_OF_A_SITE or self._spent > _CREDIT_IN_ALL:
            if passes & (passes - 1):
                self._add_to_sums(watch, value)
                return
            self._close_sums(site, watch, passes - 1)
        was_blind, watch.blind = watch.blind, True
        watch.spent += 1
        if value is None and "called" in self._program.sites[site]:
            return  # what such a call did is not in its value
        snapshot = Snapshot(value)
        described = snapshot.described()
        if described:
            structured = snapshot.size > 1 or len(described["returned"]["leaves"]) > 1
            cost = snapshot.size // _ELEMENTS_PER_CREDIT
            if structured:
                cost += _COST_OF_A_STRUCTURE
            watch.spent += cost
            self._spent += cost + 1
            watch.blind = was_blind or described["partial"]
            self._event(self._tick, site, passes, 0, described)

    def _add_to_sums(self, watch: _Watch, value: Any) -> None:
        """Adds a value to the expression's running checksums, if it is a number or text.

        This is for values that are not recorded in full. A different value in one iteration of a
        long loop then still shows.
        """
        watch.gap, watch.last = watch.gap or self._tick, self._tick
        kind = type(value)
        if kind is str and not os.path.isabs(value):
            value, kind = zlib.crc32(value.encode("utf-8", "replace")) & 0xFFFF, int
        if kind.__name__ not in _SUMMED or kind.__module__ not in ("builtins", "numpy"):
            watch.blind = True
            return
        number = float(value)
        number = number if math.isfinite(number) else 1.0
        sums = watch.sums = watch.sums or [0.0, 0.0, "int", watch.passes]
        sums[0] += number * math.sin(watch.passes)  # weights of both signs, as for an array
        sums[1] += number * number
        sums[2] = min(sums[2], _SUMMED[kind.__name__])

    def _close_sums(self, site: int, watch: _Watch, last: int) -> None:
        if watch.sums:
            total, squares, dtype, first = watch.sums
            blocks = [[total, math.sqrt(squares)]]
            leaf = {"path": "", "kind": "numbers", "dtype": dtype, "blocks": blocks}
            described = {"returned": {"leaves": [leaf]}}
            self._event(watch.last, site, first, last, described)
            watch.sums = None

    def _event(self, tick: int, site: int, first: int, last: int, described: Any) -> None:
        number = self._snapshots.setdefault(json.dumps(described), len(self._snapshots))
        self._events.append((tick, site, first, last, number))

    def _callee(self, site: int, watch: _Watch, callee: Any) -> None:
        watch.calls += 1
        watch.began = watch.began or self._tick
        if not defaults.has_signature(callee) or callee.__name__ in watch.callees:
            return
        module = sys.modules.get(getattr(callee, "__module__", None) or "")
        path = vars(module).get("__file__") if module else None
        if path not in self._program.statements:
            found = defaults.left_out(callee, self._program.sites[site]["positional"])
            watch.callees[callee.__name__] = {
                "name": callee.__qualname__,
                "defaults": found,
                "takes_any_keyword": defaults.takes_any_keyword(callee),
            }


def _zero(value: Any) -> None:
    """Fills a new numpy array of numbers with zeros.

    What `numpy.empty` holds is arbitrary, and may be the same each time on one side.
    """
    numpy = sys.modules.get("numpy")
    fresh = numpy and type(value) is numpy.ndarray and value.flags.owndata
    if fresh and value.dtype.kind in "biufc":
        value.fill(0)
