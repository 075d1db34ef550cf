"""Describes what a case returned, as a little JSON that another environment's can be held to.

A value is flattened into leaves, each with its `path`. Numbers of every kind become a `numbers`
leaf with a sample of its values and, when that is not all of them, checksums (`checksums.py`).
numpy is used only if the case has imported it. `results/returned.py` reads the format.
"""

import enum
import hashlib
import numbers
import os
import sys
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any, Dict, Iterator, List, Optional, Tuple

from .checksums import Numbers, pool, summarise

Leaf = Dict[str, Any]

LISTED_LEAVES = 12  # the rest are pooled
MOST_LEAVES = 2000
DEEPEST = 24
NUMBERS_IN_ALL = 128  # shared between the listed leaves
SHORT_LIST = 8  # its items are unrelated, as in [loss, accuracy], and are compared one by one
LONGEST_TEXT = 60
LONGEST_PATH = 80

_TENSOR_PARTS = {
    "SparseTensor": ("indices", "values", "dense_shape"),
    "RaggedTensor": ("values", "row_splits"),
    "IndexedSlices": ("values", "indices"),
}


def describe(value: Any) -> Any:
    """Strict JSON of a few kilobytes, or None for None. Never raises."""
    if value is None:
        return None
    try:
        return _describe(value)
    except Exception:
        return {"leaves": [dict(_opaque(value), path="")]}


def _describe(value: Any) -> Dict[str, Any]:
    found = list(islice(_flatten(value, "", ()), MOST_LEAVES + 1))
    listed, rest = found[:LISTED_LEAVES], found[LISTED_LEAVES:MOST_LEAVES]
    room = NUMBERS_IN_ALL // len(listed)
    description: Dict[str, Any] = {
        "leaves": [dict(_leaf(item, room), path=path[:LONGEST_PATH]) for path, item in listed]
    }
    if rest:
        description["rest"] = pool([dict(_leaf(item, 0), path=path) for path, item in rest])
    if len(found) > MOST_LEAVES:
        description["cut_short"] = True
    return description


def _flatten(value: Any, path: str, parents: Tuple[int, ...]) -> Iterator[Tuple[str, Any]]:
    if id(value) in parents or len(parents) > DEEPEST:
        yield path, Ellipsis
        return
    try:
        plain = _plain(value)
        children = _children(plain)
    except Exception:
        plain, children = _Unreadable(value), None
    if not children:
        yield path, plain
        return
    for step, child in children:
        yield from _flatten(child, path + step, (*parents, id(value)))


class _Unreadable:
    """Stands for a value that raised when it was read, such as a tensor of a graph."""

    def __init__(self, value: Any) -> None:
        self.type_name = type(value).__name__


def _plain(value: Any) -> Any:
    """Tensors as arrays, and numbers or long lists of them as `Numbers`."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, type) and callable(getattr(type(value), "numpy", None)):
        if type(value).__name__ in _TENSOR_PARTS:
            return value
        value = value.numpy()
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic)):
        if type(value).__name__ == "MaskedArray":
            value = value.filled(0)  # what lies under the mask is arbitrary
        return _from_numpy(numpy.asarray(value))
    if isinstance(value, (int, float)):
        return Numbers.of_list([value], shape=[])
    if isinstance(value, (list, tuple, deque, range)) and not hasattr(value, "_fields"):
        return _from_sequence(value)
    return value


def _from_numpy(array: Any) -> Any:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.dtype.kind == "c":
        return {"real": array.real, "imag": array.imag}
    if array.dtype.kind in "OSUT":
        return array.tolist()
    if array.dtype.kind in "mM":
        array = array.astype("int64")
    return Numbers.of_array(array)


def _from_sequence(items: Any) -> Any:
    if len(items) <= SHORT_LIST or len(items) > Numbers.LONGEST_LIST:
        return items
    kinds = set(map(type, items))
    if kinds <= {bool, int, float}:
        return Numbers.of_list(list(items), shape=[len(items)])
    numpy = sys.modules.get("numpy")
    if numpy is not None and len(kinds) == 1 and issubclass(kinds.pop(), numpy.number):
        return _from_numpy(numpy.array(items))
    return items


def _children(value: Any) -> Optional[List[Tuple[str, Any]]]:
    most = MOST_LEAVES + 1
    if isinstance(value, complex):
        value = {"real": value.real, "imag": value.imag}
    if isinstance(value, Mapping):
        named = [(f"[{_key(key)}]", item) for key, item in value.items()]
        return sorted(named, key=lambda pair: pair[0])[:most]
    if isinstance(value, (set, frozenset)):
        value = sorted(value, key=_key)
    if isinstance(value, (list, tuple, deque, range)):
        return [(f"[{index}]", item) for index, item in enumerate(islice(value, most))]
    fields = _TENSOR_PARTS.get(type(value).__name__) or getattr(
        type(value), "__dataclass_fields__", None
    )
    return [("." + name, getattr(value, name)) for name in fields] if fields else None


def _key(key: Any) -> str:
    """A spelling that does not depend on the version or on an address."""
    if isinstance(key, tuple):
        return "({})".format(", ".join(map(_key, key)))
    if isinstance(key, str):
        return ascii(str.__str__(key))
    if isinstance(key, bytes):
        return ascii(bytes(key))
    if isinstance(key, enum.Enum):
        return key.name
    if key is None or isinstance(key, numbers.Number):
        return str(key)
    return "<object>"


def _leaf(value: Any, room: int) -> Leaf:
    try:
        if isinstance(value, Numbers):
            return summarise(value, room)
        if isinstance(value, (str, bytes, bytearray)):
            return _text(value)
        if value is None:
            return {"kind": "exact", "text": "None"}
        if isinstance(value, (Mapping, list, tuple, deque, range, set, frozenset)) and not value:
            return {"kind": "exact", "text": "an empty container"}
    except Exception:
        pass
    return _opaque(value)


def _text(value: Any) -> Leaf:
    """Text and its UTF-8 bytes are the same: libraries have moved from one to the other."""
    data = value.encode("utf-8", "backslashreplace") if isinstance(value, str) else value
    start = bytes(data[:LONGEST_TEXT]).decode("utf-8", "replace")
    text = ascii(start)[: LONGEST_TEXT + 2] + ("..." if len(data) > LONGEST_TEXT else "")
    return {"kind": "exact", "text": text, "digest": hashlib.sha256(data).hexdigest()[:16]}


def _opaque(value: Any) -> Leaf:
    name = value.type_name if type(value) is _Unreadable else type(value).__name__
    return {"kind": "opaque", "text": name[:LONGEST_TEXT]}
