"""Counts what usually explains a TensorFlow slowdown, from the calls that cProfile counted.

Nothing is patched, so counting costs nothing and cannot change what runs.
"""

from typing import Dict, Iterable, Tuple

from ...function_names import Name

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


def count(calls: Iterable[Tuple[Name, int]]) -> Dict[str, int]:
    """Every counter if any of TensorFlow ran, and none otherwise."""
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
