"""Builds a call graph from cProfile's entries.

The graph starts at a root function, and leaves out the worker's own functions.
"""

import inspect
import math
import os
from types import CodeType
from typing import Any, Dict, Iterable, Iterator, List, Optional, Set, Tuple

from ...programs.awaits import calls_for
from ...readings.function_names import Name, Namer
from .recorders import Recording, anchor

_COLLECTOR = Name("gc", "native", 0, "<garbage collection>")
# Spelt as the worker's code objects spell it.
WORKER_PREFIX = anchor.__code__.co_filename.rsplit(os.sep, 3)[0] + os.sep
_LOOP = "<verdiff>"
_LEAST_BOOKED_SHARE = 0.9  # of a pause, which is timed from outside and so reads a little longer
_FEWEST_BATCHES = 4
_LEAST_OUTLIER_RATIO = 2.0  # over the function's lower quartile, call for call

Row = List[float]  # calls, outermost calls, own seconds, total seconds


class Functions:
    """Numbers the functions of a profile."""

    def __init__(self, namer: Namer) -> None:
        self.namer = namer
        self.names: List[Name] = []
        self.codes: Dict[int, CodeType] = {}
        self._by_name: Dict[Name, int] = {}
        # By identity, as equal code can come from two files. The code is held so its id stays its.
        self._by_code: Dict[int, Tuple[Any, Optional[int]]] = {}

    def add(self, name: Name) -> int:
        if name not in self._by_name:
            self._by_name[name] = len(self.names)
            self.names.append(name)
        return self._by_name[name]

    def of(self, code: Any) -> Optional[int]:
        """Returns the number of the code's function, or None for the worker's own code."""
        if id(code) not in self._by_code:
            filename = getattr(code, "co_filename", "")
            index = None
            ours = filename == _LOOP or filename.startswith(WORKER_PREFIX)
            if not ours and not (isinstance(code, str) and "_lsprof" in code):
                index = self.add(self.namer.name(code))
                if filename and calls_for(code) == 1:
                    self.codes[index] = code
            self._by_code[id(code)] = code, index
        return self._by_code[id(code)][1]


class Graph:
    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self.roots: Set[int] = set()
        self.tallies: Dict[int, Row] = {}
        self.edges: Dict[Tuple[int, int], Row] = {}
        # Seconds. On the main thread, the own times and what is left out add up to those watched.
        self.watched = 0.0
        self.left_out = 0.0
        self.slept: Optional[float] = None  # of those watched, if they are a whole thread's
        self.profiled_share = 1.0  # of a loop's steps, if the others were skipped
        self.through: Set[Optional[int]] = set()  # the statements during which its threads worked

    @property
    def seconds(self) -> float:
        return sum(row[2] for row in self.tallies.values())

    def add_main(self, recording: Recording, root: int, runs_code: bool) -> None:
        """Adds the main thread's profile to the graph, below the function `root`.

        With `runs_code`, the root is a statement of a script, and its self time counts as part of
        the case.
        """
        self.watched += recording.seconds
        self.slept = (self.slept or 0.0) + recording.slept
        own = 0.0
        entries = recording.entries
        if entries is not None:
            if recording.is_anchored:
                in_calls, own = _outermost_seconds(entries), self._add_entries(entries, root)
            else:
                in_calls = sum(entry.inlinetime for entry in entries)
                own = self._add_first_calls(entries, root, native=True)
            own += max(0.0, recording.seconds - in_calls)
            self.left_out += sum(
                entry.inlinetime
                for entry in entries
                if entry.code is not anchor.__code__ and self.functions.of(entry.code) is None
            )
        self.left_out += 0.0 if runs_code else own
        self._close(root, own if runs_code else 0.0)

    def add_threads(self, entries: List[Any], root: int) -> None:
        # A C function with no caller is the wait of a loop that was running all along.
        self._add_first_calls(entries, root, native=False)
        self._close(root, 0.0)

    def add_line(self, entries: List[Any], seconds: float, root: int) -> None:
        """Adds the profile of one source line to the graph, below the function `root`.

        The part of `seconds` that the entries do not explain becomes the line's self time. That
        covers its operators, for example.
        """
        self._add_first_calls(entries, root, native=True)
        self._close(root, max(0.0, seconds - sum(entry.inlinetime for entry in entries)))

    def _add_first_calls(self, entries: List[Any], root: int, native: bool) -> float:
        """Adds cProfile's entries to the graph, and returns the seconds that were left out.

        Calls that have no recorded caller become calls from `root`.
        """
        unlisted = self._add_entries(entries, root)
        uncalled = {i: list(row) for i, row in self.tallies.items() if i not in self.roots}
        for (_, callee), row in self.edges.items():
            _add(uncalled, callee, row, -1)
        for index, (calls, _, own, total) in uncalled.items():
            if calls > 0 and (native or self.functions.names[index].origin != "native"):
                _add(self.edges, (root, index), [calls, calls, own, max(own, total)])
        return unlisted

    def move_to_collector(self, pauses: Iterable[Tuple[CodeType, float]], root: int) -> None:
        """Moves the time of garbage collections to a separate node of the call graph.

        cProfile charges a collection to whichever function allocates next, although that function
        did not cause it.
        """
        for code, seconds in pauses:
            victim = self._victim(self.functions.of(code), seconds * _LEAST_BOOKED_SHARE)
            if victim is None:
                continue
            taken = self.discount({victim: seconds})
            collector = self.functions.add(_COLLECTOR)
            _add(self.edges, (root, collector), [1, 1, taken, taken])
            _add(self.tallies, collector, [1, 1, taken, taken])

    def discount(self, seconds: Dict[int, float]) -> float:
        """Subtracts the given seconds from each function's self time.

        Returns the total number of seconds that could be subtracted.
        """
        arriving: Dict[int, List[Row]] = {}
        for (_, callee), row in self.edges.items():
            if callee in seconds:
                arriving.setdefault(callee, []).append(row)
        taken = 0.0
        for index, rows in arriving.items():
            own = sum(row[2] for row in rows)
            part = min(seconds[index], own)
            for row in rows if part > 0 else ():
                cut = part * row[2] / own
                row[2:] = row[2] - cut, row[3] - cut
            _add(self.tallies, index, [0, 0, part, part], -1)
            taken += part
        return taken

    def scale(self, weight: float) -> None:
        for row in (*self.tallies.values(), *self.edges.values()):
            row[:] = [weight * each for each in row]
        self.watched, self.left_out = weight * self.watched, weight * self.left_out
        self.slept = self.slept and weight * self.slept
        for root in self.roots:
            self.tallies[root][:2] = 1, 1

    def move_below(self, path: List[int], callees: Set[int], own: float = 0.0) -> None:
        """Moves the root's calls of `callees`, and `own` seconds, to the last function of a path.

        The path starts at the root. Its own calls are not counted, since they were made earlier.
        """
        root, caller = path[0], path[-1]
        rows = {c: self.edges.pop((root, c)) for c in callees if (root, c) in self.edges}
        for callee, row in rows.items():
            _add(self.edges, (caller, callee), row)
        total = own + sum(row[3] for row in rows.values())
        self.tallies[root][2] -= own
        for edge in zip(path, path[1:]):
            row = [0, 0, own if edge[1] == caller else 0.0, total]
            _add(self.edges, edge, row)
            _add(self.tallies, edge[1], row)

    def absorb(self, other: "Graph") -> None:
        self.roots |= other.roots
        self.through |= other.through
        self.profiled_share = min(self.profiled_share, other.profiled_share)
        self.watched += other.watched
        if other.slept is not None:
            self.slept = (self.slept or 0.0) + other.slept
        self.left_out += other.left_out
        for index, row in other.tallies.items():
            _add(self.tallies, index, row)
        for edge, row in other.edges.items():
            _add(self.edges, edge, row)

    def prune(self) -> None:
        """Removes the functions and calls that cannot be reached from any root of the graph."""
        callees: Dict[int, List[int]] = {}
        for caller, callee in self.edges:
            callees.setdefault(caller, []).append(callee)
        reached, waiting = set(self.roots), list(self.roots)
        while waiting:
            found = set(callees.get(waiting.pop(), ())) - reached
            reached |= found
            waiting.extend(found)
        for edge in [edge for edge in self.edges if edge[0] not in reached]:
            _add(self.tallies, edge[1], self.edges.pop(edge), -1)
        self.tallies = {index: row for index, row in self.tallies.items() if index in reached}

    def _add_entries(self, entries: List[Any], root: int) -> float:
        """Adds cProfile's entries to the graph, and returns the seconds that were left out.

        Those are the seconds in C functions that the worker itself called. Such a function is kept
        if it calls back into Python, since that is how the worker runs exit handlers.
        """
        unlisted = 0.0
        leaves = {id(e.code) for e in entries if isinstance(e.code, str) and not e.calls}
        loops = self._runners_of_tasks(entries)
        for entry in entries:
            caller = self.functions.of(entry.code)
            if caller is not None:
                _add(self.tallies, caller, _row(entry))
            for call in entry.calls or ():
                callee = self.functions.of(call.code)
                if callee is None or not call.callcount:
                    continue
                if caller is not None:
                    _add(self.edges, (caller, callee), _row(call))
                elif calls_for(call.code) != 1:
                    _add(self.edges, (loops.get(callee, root), callee), _row(call))
                elif entry.code is anchor.__code__ or id(call.code) not in leaves:
                    _add(self.edges, (root, callee), _row(call))
                else:
                    _add(self.tallies, callee, _row(call), -1)
                    unlisted += call.inlinetime
        return unlisted

    def _runners_of_tasks(self, entries: List[Any]) -> Dict[int, int]:
        """Returns, by a task's coroutine, the function through which the event loop runs it."""
        found = {}
        for entry in entries:
            caller = self.functions.of(entry.code)
            if caller is None or is_coroutine(entry.code) or calls_for(entry.code) != 1:
                continue
            for call in entry.calls or ():
                callee = self.functions.of(call.code) if is_coroutine(call.code) else None
                if callee is not None:
                    found[callee] = caller
        return found

    def _close(self, root: int, own: float) -> None:
        self.roots.add(root)
        own += self.tallies.get(root, [0, 0, 0.0])[2]
        below = sum(row[3] for edge, row in self.edges.items() if edge[0] == root)
        self.tallies[root] = [1, 1, own, own + below]

    def _victim(self, running: Optional[int], seconds: float) -> Optional[int]:
        """Returns the number of the function that was charged for a garbage collection.

        That is the Python function that was running, or a C function that it was calling. Returns
        None if none of them has as much self time as the collection took.
        """
        if running is None or running in self.roots:
            return None
        suspects = [running] + [
            callee
            for (caller, callee), row in self.edges.items()
            if caller == running and callee not in self.functions.codes and row[2] >= seconds
        ]
        return next((i for i in suspects if self.tallies.get(i, [0] * 4)[2] >= seconds), None)


class Stalls:
    """Finds the time that a function lost in one batch to something else, such as another process.

    A profile of an asv case is short, and a single stall can outweigh the change being explained.
    """

    def __init__(self) -> None:
        self.batches = 0
        # By the identity of the function's code: the code, and its calls and own time so far.
        self._history: Dict[int, Tuple[Any, List[Tuple[int, float]]]] = {}

    def note(self, entries: List[Any]) -> None:
        """Notes the end of a batch. `entries` are cProfile's, over all the batches so far."""
        self.batches += 1
        for entry in (each for each in entries if calls_for(each.code) == 1):
            _, sums = self._history.setdefault(id(entry.code), (entry.code, [(0, 0.0)]))
            sums.append((entry.callcount, entry.inlinetime))

    def found(self) -> Iterator[Tuple[Any, float, float]]:
        """Yields three things for each function that ran in enough batches.

        They are the function's code, the seconds that it lost to stalls, and the relative standard
        error of its time per call in the other batches.
        """
        for code, sums in self._history.values():
            batches = [(b[0] - a[0], b[1] - a[1]) for a, b in zip(sums, sums[1:]) if b[0] > a[0]]
            if len(batches) < _FEWEST_BATCHES:
                continue
            rates = [own / calls for calls, own in batches]
            usual = sorted(rates)[len(rates) // 4]
            kept = [rate if rate <= _LEAST_OUTLIER_RATIO * usual else usual for rate in rates]
            lost = sum((a - b) * calls for a, b, (calls, _) in zip(rates, kept, batches))
            sound = [rate for rate in rates if rate <= _LEAST_OUTLIER_RATIO * usual]
            mean = sum(sound) / len(sound)
            variance = sum((rate - mean) ** 2 for rate in sound) / max(len(sound) - 1, 1)
            yield code, lost, math.sqrt(variance / len(sound)) / mean if mean else 0.0


def _outermost_seconds(entries: List[Any]) -> float:
    """Returns the seconds in calls made by frames that were running before profiling began."""
    calls = [call for e in entries if e.code is anchor.__code__ for call in e.calls or ()]
    return float(sum(call.totaltime for call in calls if call.code is not anchor.__code__))


def is_coroutine(code: object) -> bool:
    return bool(getattr(code, "co_flags", 0) & inspect.CO_COROUTINE)


def _row(entry: Any) -> Row:
    weight, outermost = calls_for(entry.code), entry.callcount - entry.reccallcount
    return [weight * entry.callcount, weight * outermost, entry.inlinetime, entry.totaltime]


def _add(rows: Dict[Any, Row], key: Any, row: Row, sign: int = 1) -> None:
    old = rows.get(key)
    if old is None and sign > 0:
        rows[key] = list(row)
    else:
        rows[key] = [a + sign * b for a, b in zip(old or [0] * 4, row)]
