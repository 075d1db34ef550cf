"""cProfile over the watched code alone. The result is a `model.profile.Profile`."""

import gc
import platform
import sys
import threading
import time
from types import CodeType
from typing import Any, Dict, Iterable, List, Optional, Tuple

from ...function_names import Name, Namer
from .. import Probe
from .graph import Functions, Graph, Row, Stalls
from .recorders import Recording, create_recorder, measure_overhead
from .sources import checksum, function_source, is_public

_SOURCE_BUDGET = 80_000  # characters
_SOURCE_BUDGET_PER_FUNCTION = 150
_OWN_WEIGHT = 5  # in choosing sources: a function's own time says more than its callees'
_STATEMENTS_KEPT_APART = 8
_LONG_PAUSE = 0.002  # seconds; shorter collections are many, and fall evenly

# What usually explains a TensorFlow slowdown.
_TRACES = "tf.function traces"
_SESSIONS = "Sessions created"
_NODES = "graph nodes added"
_DATASETS = "datasets built"
_ITERATORS = "iterators built"

# (end of the path, qualified name) -> (counter, what a call adds to it)
_COUNTED = {
    ("framework/func_graph.py", "func_graph_from_py_func"): (_TRACES, 1),
    ("client/session.py", "BaseSession.__init__"): (_SESSIONS, 1),
    ("framework/ops.py", "_create_c_op"): (_NODES, 1),
    ("framework/ops.py", "Graph._create_op_from_tf_operation"): (_NODES, 1),
    ("ops/dataset_ops.py", "DatasetV2.__init__"): (_DATASETS, 1),
    # The 1.x API wraps each dataset in a second one.
    ("ops/dataset_ops.py", "DatasetV1Adapter.__init__"): (_DATASETS, -1),
    ("ops/iterator_ops.py", "Iterator.__init__"): (_ITERATORS, 1),
    ("ops/iterator_ops.py", "IteratorV2.__init__"): (_ITERATORS, 1),
    ("ops/iterator_ops.py", "OwnedIterator.__init__"): (_ITERATORS, 1),
}

Pauses = List[Tuple[CodeType, float]]


def create(options: Dict[str, Any]) -> Probe:
    return _Profile(options)


class _Profile(Probe):
    def __init__(self, options: Dict[str, Any]) -> None:
        self._options = options
        self._script = bool(options.get("script"))
        self._functions = Functions(Namer(options.get("roots", [])))
        self._recorder = create_recorder()
        self._thread = threading.get_ident()
        # What cProfile recorded, by statement. It is digested at the end, so that pauses are short.
        self._main: List[Tuple[Optional[int], Recording, Pauses]] = []
        self._others: List[Tuple[Optional[int], List[Any]]] = []
        # For each thread, the seconds and line of the longest statement that it has run through.
        self._longest: Dict[int, Tuple[float, Optional[int]]] = {}
        self._pauses: Pauses = []
        self._stalls = Stalls()
        self._errors: Dict[int, float] = {}
        self._collection_began = 0.0
        gc.callbacks.append(self._time_collection)

    def resume(self) -> None:
        self._recorder.start()

    def pause(self, position: int) -> None:
        self._recorder.stop(keep_busy_threads=self._script)
        if self._script:
            line = self._line_of(position)
            self._take_threads(self._take_main(line).seconds, line)
        else:
            self._take_threads(0.0, None)
            self._stalls.note(self._recorder.main.getstats())

    def result(self, calls: int) -> Dict[str, Any]:
        if self._recorder.recording:
            self.pause(-1)
        gc.callbacks.remove(self._time_collection)
        self._recorder.keep_threads(set())
        self._take_idle_threads()
        if not self._script:
            self._take_main(None)
        overhead = measure_overhead(self._recorder)
        graphs = self._graphs()
        used = sorted({index for graph in graphs.values() for index in graph.tallies})
        numbers = {index: number for number, index in enumerate(used)}
        names = [self._functions.names[index] for index in used]
        files = {file: n for n, file in enumerate(sorted({name[:2] for name in names}))}
        return {
            "calls": calls,
            "python": platform.python_version(),
            "files": [{"path": path, "origin": origin} for path, origin in files],
            "functions": [
                [files[name[:2]], name.line, name.name, checksum(self._functions.codes.get(index))]
                for index, name in zip(used, names)
            ],
            "sections": [self._section(key, graph, numbers) for key, graph in graphs.items()],
            "overhead": overhead,
            "errors": [[numbers[i], error] for i, error in self._errors.items() if i in numbers],
            "sources": self._sources(list(graphs.values()), numbers),
        }

    def _time_collection(self, phase: str, _: Dict[str, int]) -> None:
        if phase == "start":
            self._collection_began = time.perf_counter()
        elif self._recorder.recording and threading.get_ident() == self._thread:
            seconds = time.perf_counter() - self._collection_began
            if seconds > _LONG_PAUSE:
                self._pauses.append((sys._getframe(1).f_code, seconds))

    def _take_main(self, line: Optional[int]) -> Recording:
        recording = self._recorder.take_main()
        self._main.append((line, recording, self._pauses))
        self._pauses = []
        return recording

    def _take_threads(self, seconds: float, line: Optional[int]) -> None:
        for ident in list(self._recorder.others):
            if ident not in self._longest or seconds > self._longest[ident][0]:
                self._longest[ident] = seconds, line
        self._take_idle_threads()

    def _take_idle_threads(self) -> None:
        by_line: Dict[Optional[int], List[Any]] = {}
        for ident in set(self._longest) - self._recorder.busy:
            _, line = self._longest.pop(ident)
            by_line.setdefault(line, []).extend(self._recorder.take_thread(ident))
        self._others.extend(by_line.items())

    def _line_of(self, position: int) -> int:
        lines = self._options.get("statement_lines", [])
        pairs = lines.items() if isinstance(lines, dict) else enumerate(lines)
        return next((int(line) for index, line in pairs if int(index) == position), 0)

    def _root(self, line: Optional[int]) -> int:
        if line is None:
            return self._functions.add(Name("", "generated", 0, "<case>"))
        path, _ = self._functions.namer.place(self._options.get("path", "<script>"))
        return self._functions.add(Name(path, "user", line, "<statement>"))

    def _graphs(self) -> Dict[Tuple[Optional[int], bool], Graph]:
        """By line and by whether they ran on other threads."""
        graphs: Dict[Tuple[Optional[int], bool], Graph] = {}
        for line, recording, pauses in self._main:
            graph = graphs.setdefault((line, False), Graph(self._functions))
            graph.add_main(recording, self._root(line), runs_code=line is not None)
            # Among many batches, a rare collection is one more stall.
            if pauses and 2 * len(pauses) >= self._stalls.batches:
                graph.move_to_collector(pauses, self._root(line))
            else:
                self._discount_stalls(graph)
        for line, entries in self._others:
            if entries:
                root = self._functions.add(Name("", "generated", 0, "<other threads>"))
                graphs.setdefault((line, True), Graph(self._functions)).add_threads(entries, root)
        for graph in graphs.values():
            graph.prune()
        lines = sorted({line for line, _ in graphs}, key=lambda line: -graphs[line, False].seconds)
        cheap = set(lines[_STATEMENTS_KEPT_APART:])
        for key in [key for key in graphs if key[0] in cheap]:
            graphs.setdefault((None, key[1]), Graph(self._functions)).absorb(graphs.pop(key))
        return graphs

    def _discount_stalls(self, graph: Graph) -> None:
        stalls = {}
        for code, lost, error in self._stalls.found():
            index = self._functions.of(code)
            if index is not None:
                stalls[index], self._errors[index] = lost, round(error, 3)
        graph.left_out += graph.discount(stalls)

    def _section(
        self, key: Tuple[Optional[int], bool], graph: Graph, numbers: Dict[int, int]
    ) -> Dict[str, Any]:
        names = self._functions.names
        return {
            "line": key[0],
            "other_threads": key[1],
            "watched": None if key[1] else round(graph.watched * 1e9),
            "left_out": 0 if key[1] else round(graph.left_out * 1e9),
            "tallies": [[numbers[index], *_whole(row)] for index, row in graph.tallies.items()],
            "edges": [
                [numbers[caller], numbers[callee], *_whole(row)]
                for (caller, callee), row in graph.edges.items()
            ],
            "counters": _count((names[index], int(row[0])) for index, row in graph.tallies.items()),
        }

    def _sources(self, graphs: List[Graph], numbers: Dict[int, int]) -> List[Dict[str, Any]]:
        """Costliest first. What is cheap here may be a cause on the other side, so many stay."""
        seconds: Dict[int, float] = {}
        for graph in graphs:
            for index, row in graph.tallies.items():
                seconds[index] = seconds.get(index, 0.0) + row[3] + _OWN_WEIGHT * row[2]
        sources, room = [], _SOURCE_BUDGET + _SOURCE_BUDGET_PER_FUNCTION * len(seconds)
        for index in sorted(seconds, key=lambda index: -seconds[index]):
            code = self._functions.codes.get(index)
            if code is None or self._functions.names[index].origin == "generated":
                continue
            parts = function_source(code)
            room -= sum(len(text) for _, text in parts)
            if room < 0:
                break
            if parts:
                sources.append(
                    {"function": numbers[index], "parts": parts, "public": is_public(code)}
                )
        return sources


def _whole(row: Row) -> List[int]:
    """Counts, and seconds as nanoseconds."""
    return [max(0, round(value)) for value in (row[0], row[1], row[2] * 1e9, row[3] * 1e9)]


def _count(calls: Iterable[Tuple[Name, int]]) -> Dict[str, int]:
    """Every counter if any of TensorFlow ran, and none otherwise.

    Nothing is patched, so counting costs nothing and cannot change what runs.
    """
    counters: Dict[str, int] = {}
    for function, number in calls:
        if not function.path.startswith(("tensorflow/", "tensorflow_core/")):
            continue
        if not counters:
            counters = {counter: 0 for counter, _ in _COUNTED.values()}
        counted = _COUNTED.get(("/".join(function.path.split("/")[-2:]), function.name))
        if counted:
            counters[counted[0]] += counted[1] * number
    return counters
