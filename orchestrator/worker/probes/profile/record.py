"""Call graphs as the JSON of a `model.profile.Profile`."""

import platform
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Tuple

from ...readings.function_names import Name
from .graph import Functions, Graph, Row, is_coroutine
from .sources import checksum, function_source, is_public

_SOURCE_CHARACTERS = 80_000
_SOURCE_CHARACTERS_PER_FUNCTION = 150
_OWN_WEIGHT = 5  # in choosing sources: a function's own time says more than its callees'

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


class Part(NamedTuple):
    """What a section of a profile covers."""

    line: Optional[int]
    other_threads: bool = False
    in_steps: bool = False
    asleep: bool = False


Graphs = Dict[Part, Graph]


def as_record(
    functions: Functions,
    graphs: Graphs,
    overhead: Dict[str, float],
    calls: int,
    errors: Dict[int, float],
) -> Dict[str, Any]:
    used = sorted({index for graph in graphs.values() for index in graph.tallies})
    numbers = {index: number for number, index in enumerate(used)}
    names = [functions.names[index] for index in used]
    files = {file: n for n, file in enumerate(sorted({name[:2] for name in names}))}
    return {
        "calls": calls,
        "python": platform.python_version(),
        "files": [{"path": path, "origin": origin} for path, origin in files],
        "functions": [
            [files[name[:2]], name.line, name.name, checksum(functions.codes.get(index))]
            for index, name in zip(used, names)
        ],
        "coroutines": [numbers[i] for i in used if is_coroutine(functions.codes.get(i))],
        "sections": [_section(functions, key, graph, numbers) for key, graph in graphs.items()],
        "overhead": overhead,
        "errors": [[numbers[i], error] for i, error in errors.items() if i in numbers],
        "sources": _sources(functions, list(graphs.values()), numbers),
    }


def _section(
    functions: Functions, part: Part, graph: Graph, numbers: Dict[int, int]
) -> Dict[str, Any]:
    names = functions.names
    return {
        **part._asdict(),
        "through": sorted(graph.through, key=lambda line: line or 0),
        "watched": None if part.other_threads else round(graph.watched * 1e9),
        "slept": None if graph.slept is None else round(graph.slept * 1e9),
        "profiled_share": graph.profiled_share,
        "left_out": 0 if part.other_threads else round(graph.left_out * 1e9),
        "tallies": [[numbers[index], *_whole(row)] for index, row in graph.tallies.items()],
        "edges": [
            [numbers[caller], numbers[callee], *_whole(row)]
            for (caller, callee), row in graph.edges.items()
        ],
        "counters": _count((names[index], int(row[0])) for index, row in graph.tallies.items()),
    }


def _sources(
    functions: Functions, graphs: List[Graph], numbers: Dict[int, int]
) -> List[Dict[str, Any]]:
    """Returns the source of as many functions as fit the size limit, the costliest first.

    Many are kept, since a function that is cheap on this side may be the cause of a change on the
    other.
    """
    seconds: Dict[int, float] = {}
    for graph in graphs:
        for index, row in graph.tallies.items():
            seconds[index] = seconds.get(index, 0.0) + row[3] + _OWN_WEIGHT * row[2]
    sources, room = [], _SOURCE_CHARACTERS + _SOURCE_CHARACTERS_PER_FUNCTION * len(seconds)
    for index in sorted(seconds, key=lambda index: -seconds[index]):
        code = functions.codes.get(index)
        if code is None or functions.names[index].origin == "generated":
            continue
        parts = function_source(code)
        room -= sum(len(text) for _, text in parts)
        if room < 0:
            break
        if parts:
            sources.append({"function": numbers[index], "parts": parts, "public": is_public(code)})
    return sources


def _whole(row: Row) -> List[int]:
    """Returns a row as integers, with its seconds in nanoseconds."""
    return [max(0, round(value)) for value in (row[0], row[1], row[2] * 1e9, row[3] * 1e9)]


def _count(calls: Iterable[Tuple[Name, int]]) -> Dict[str, int]:
    """Returns counts of TensorFlow events, such as traces, from a profile's call counts.

    The result is empty if no TensorFlow function ran, and otherwise has every counter. Nothing is
    patched, so counting costs nothing and cannot change what runs.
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
