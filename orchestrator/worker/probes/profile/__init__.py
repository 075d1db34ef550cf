"""Runs cProfile on the watched batches or statements. The result is a `model.profile.Profile`."""

import gc
import sys
import threading
from collections import defaultdict
from types import CodeType
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

from ...clocks import monotonic
from ...programs import awaits
from ...protocol import ProbeSetup
from ...readings.function_names import Name, Namer
from .. import Probe
from . import children
from .graph import Functions, Graph, Stalls
from .record import Graphs, Part, as_record
from .recorders import Recording, create_recorder, measure_overhead
from .skipping import LAST, RESUMED, Skipper
from .thread_clocks import ThreadClocks

_STATEMENTS_KEPT_APART = 8
_LEAST_PAUSE_SECONDS = 0.002  # shorter collections are many, and fall evenly

LineChoice = Callable[[Optional[int]], bool]
Pauses = List[Tuple[CodeType, float]]


def create(options: ProbeSetup) -> Probe:
    return ProfileProbe(options)


class ProfileProbe(Probe):
    def __init__(self, options: ProbeSetup) -> None:
        awaits.show_awaits(profiled=True)
        self._options = options
        self._script = options["script"]
        self._functions = Functions(Namer(options["roots"]))
        self._recorder = create_recorder()
        self._thread = threading.get_ident()
        # What cProfile recorded, by statement. It is digested at the end, so that pauses are short.
        self._main: List[Tuple[Optional[int], Recording, Pauses]] = []
        self._others: List[Tuple[Part, List[Any]]] = []
        self._thread_clocks = ThreadClocks()
        # For each busy thread, the seconds of each statement that it has run through, by line.
        self._passed: Dict[int, Dict[Optional[int], float]] = defaultdict(dict)
        # The same lines for threads that are done, by the part that shows their work.
        self._through: Dict[Part, Set[Optional[int]]] = defaultdict(set)
        self._pauses: Pauses = []
        self._stalls = Stalls()
        self._errors: Dict[int, float] = {}
        self._collection_began = 0.0
        gc.callbacks.append(self._time_collection)
        self._children = children.follow(self._recorder, options["folder"]) if self._script else ""
        self._resumed = 0.0
        self._stretches: List[Tuple[float, float, int]] = []  # when each line ran
        self._edges = list(options.get("steady_steps", ()))  # that are still to come
        self._steady: List[int] = []  # the positions in `_main` between those two
        self._skipper = Skipper(options.get("typical_steps", ()), self._recorder)
        self._typical: Optional[int] = None  # the position in `_main` of steps that stand for more

    def resume(self, anchored: bool = True) -> None:
        if anchored:
            self._skipper.begin_statement()
        self._resumed = monotonic()
        self._recorder.start(anchored)

    def pause(self, position: int) -> None:
        if self._recorder.recording:
            self._stop(position)
        self._skipper.end_statement()

    def _stop(self, position: int) -> None:
        self._recorder.stop(keep_busy_threads=self._script)
        if self._script:
            line = self._line_of(position)
            self._stretches.append((self._resumed, monotonic(), line))
            self._take_threads(self._take_main(line).seconds, line)
        else:
            self._take_threads(0.0, None)
            self._stalls.note(self._recorder.main.getstats())

    def reach_step(self, position: int, done: int) -> None:
        if self._edges and done >= self._edges[0] and self._recorder.recording:
            self.pause(position)
            del self._edges[0]
            self.resume(anchored=False)
        edge = self._skipper.reach(done)
        if edge is not None and edge != RESUMED:
            self._stop(position)
        if edge == LAST and self._skipper.has_skipped:
            self._typical = len(self._main) - 1
        elif edge is not None:
            self.resume(anchored=False)

    def result(self, calls: int) -> Any:
        return self.records(calls, lambda line: True)[0]

    def records(self, calls: int, *choices: LineChoice) -> List[Dict[str, Any]]:
        """Ends the watching, and returns a profile for each choice of statements."""
        self.pause(-1)
        gc.callbacks.remove(self._time_collection)
        unfinished = self._recorder.busy
        self._recorder.keep_threads(set())
        self._take_idle_threads(unfinished)
        if not self._script:
            self._take_main(None)
        overhead = measure_overhead(self._recorder)
        return [
            as_record(self._functions, self._graphs(each), overhead, calls, self._errors)
            for each in choices
        ]

    def _time_collection(self, phase: str, _: Dict[str, int]) -> None:
        if phase == "start":
            self._collection_began = monotonic()
        elif self._recorder.recording and threading.get_ident() == self._thread:
            seconds = monotonic() - self._collection_began
            if seconds > _LEAST_PAUSE_SECONDS:
                self._pauses.append((sys._getframe(1).f_code, seconds))

    def _take_main(self, line: Optional[int]) -> Recording:
        recording = self._recorder.take_main()
        if len(self._edges) == 1:
            self._steady.append(len(self._main))
        self._main.append((line, recording, self._pauses))
        self._pauses = []
        return recording

    def _take_threads(self, seconds: float, line: Optional[int]) -> None:
        for ident in list(self._recorder.others):
            self._passed[ident][line] = self._passed[ident].get(line, 0.0) + seconds
        self._take_idle_threads(set())

    def _take_idle_threads(self, unfinished: Set[int]) -> None:
        """Keeps the threads' profiles. One that is `unfinished` and slept was awaited by nobody."""
        by_part: Dict[Part, List[Any]] = {}
        for ident in set(self._passed) - self._recorder.busy:
            passed = self._passed.pop(ident)
            line, entries = max(passed, key=passed.__getitem__), self._recorder.take_thread(ident)
            part = Part(line, True, asleep=self._thread_clocks.slept(ident, entries))
            if not (part.asleep and ident in unfinished):
                self._through[part].update(passed)
                by_part.setdefault(part, []).extend(entries)
        self._others.extend(by_part.items())

    def _line_of(self, position: int) -> int:
        lines = self._options["statement_lines"]
        return lines[position] if 0 <= position < len(lines) else 0

    def _line_beside(self, child: children.Child) -> int:
        """Returns the line of the statement that overlapped a child process for the longest."""
        longest = max(
            self._stretches, key=lambda s: min(s[1], child.ended) - max(s[0], child.began)
        )
        return longest[2]

    def _root(self, line: Optional[int]) -> int:
        if line is None:
            return self._functions.add(Name("", "generated", 0, "<case>"))
        path, _ = self._functions.namer.place(self._options["path"])
        return self._functions.add(Name(path, "user", line, "<statement>"))

    def _graphs(self, is_chosen: LineChoice) -> Graphs:
        graphs: Graphs = {}
        for position, (line, recording, pauses) in enumerate(self._main):
            if not is_chosen(line):
                continue
            part = Part(line, in_steps=position in self._steady)
            graph = Graph(self._functions)
            graph.add_main(recording, self._root(line), runs_code=line is not None)
            # Among many batches, a rare collection is one more stall.
            if pauses and 2 * len(pauses) >= self._stalls.batches:
                graph.move_to_collector(pauses, self._root(line))
            else:
                self._discount_stalls(graph)
            whole = graphs.setdefault(part, graph)
            if self._typical is not None and line == self._main[self._typical][0]:
                self._join(graph, whole, position - self._typical)
            if whole is not graph:
                whole.absorb(graph)
        processes = children.finished(self._children) if self._stretches else ()
        branches = [(part, entries, "<other threads>") for part, entries in self._others]
        branches += [
            (Part(self._line_beside(c), True), c.entries, "<child processes>") for c in processes
        ]
        for part, entries, name in branches:
            if entries and is_chosen(part.line):
                root = self._functions.add(Name("", "generated", 0, name))
                graph = graphs.setdefault(part, Graph(self._functions))
                graph.add_threads(entries, root)
                graph.through = self._through[part]
        for graph in graphs.values():
            graph.prune()
        seconds: Dict[Optional[int], float] = defaultdict(float)
        for part, graph in graphs.items():
            seconds[part.line] += 0.0 if part.other_threads else graph.seconds
        cheap = set(sorted(seconds, key=lambda line: -seconds[line])[_STATEMENTS_KEPT_APART:])
        for part in [part for part in graphs if part.line in cheap]:
            merged = graphs.setdefault(part._replace(line=None), Graph(self._functions))
            merged.absorb(graphs.pop(part))
        for graph in graphs.values():
            graph.through = {None if line in cheap else line for line in graph.through}
        return graphs

    def _join(self, graph: Graph, before: Graph, offset: int) -> None:
        """Fits the typical steps, at offset 0, and what followed them into what came `before`.

        Both were recorded from within the loop, and lack the calls that led there.
        """
        (root,) = graph.roots
        callers = (self._functions.of(code) for code in self._skipper.callers)
        path = [root, *(index for index in callers if index is not None)]
        if offset == 0:
            graph.scale(self._skipper.weight)
            graph.profiled_share = 1 / self._skipper.weight
        # It is no path if C code made one of the calls, or a function comes twice.
        is_path = all(edge in before.edges for edge in zip(path, path[1:]))
        if offset not in (0, 1) or not is_path or not 1 < len(set(path)) == len(path):
            return
        if offset == 0:
            callees = {callee for caller, callee in graph.edges if caller == root}
            graph.move_below(path, callees, own=graph.tallies[root][2])
        else:  # the loop's last steps, and then the work of other frames
            graph.move_below(path, {to for caller, to in before.edges if caller == path[-1]})

    def _discount_stalls(self, graph: Graph) -> None:
        stalls = {}
        for code, lost, error in self._stalls.found():
            index = self._functions.of(code)
            if index is not None:
                stalls[index], self._errors[index] = lost, round(error, 3)
        graph.left_out += graph.discount(stalls)
