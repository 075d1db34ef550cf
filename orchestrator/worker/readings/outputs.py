"""Describes what a case returned as a little JSON, for comparison between environments.

A value is flattened into leaves, each with its `path`. Numbers of every kind become a `numbers`
leaf. That holds some of the values, and checksums if it does not hold them all. numpy is used only
if the case has imported it. `model/returned.py` reads the format.

A hash would call every rounding difference a change, and a plain sum would miss a swap. So each
block of numbers gets a sum with pseudo-random weights of both signs, and its Euclidean norm.
Rounding errors cancel in that sum, to about the tolerance times the norm. One wrong element does
not cancel.
"""

import enum
import functools
import hashlib
import json
import math
import numbers
import operator
import os
import struct
import sys
import zlib
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple

Leaf = Dict[str, Any]

LISTED_LEAVES = 12  # the rest are pooled
MOST_LEAVES = 10000
DEEPEST = 24
NUMBERS_IN_ALL = 128  # shared between the listed leaves
SHORT_LIST = 8  # its items are unrelated, as in [loss, accuracy], and are compared one by one
LONGEST_TEXT = 60
LONGEST_PATH = 80
LONGEST_LIST = 2**21
CHUNK = 8192  # numbers converted at a time, so that describing a result takes no memory to speak of
MOST_SUMMED = 2**26
POOLED_BLOCKS = 16
SMALLEST_SCALE = 0.01  # a pooled part nearer to zero may be what is left of a cancellation

_FLOATS = ("float8", "bfloat16", "float16", "float32", "float64")  # from the coarsest
_GOLDEN = (math.sqrt(5) - 1) / 2
_TENSOR_PARTS = {
    "SparseTensor": ("indices", "values", "dense_shape"),
    "RaggedTensor": ("values", "row_splits"),
    "IndexedSlices": ("values", "indices"),
}


def describe(value: Any) -> Any:
    """Returns a few kilobytes of strict JSON about a value, or None for None. It never raises."""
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
        description["rest"] = _pool([dict(_leaf(item, 0), path=path) for path, item in rest])
    unsummed = any(isinstance(item, Numbers) and item.size > MOST_SUMMED for _, item in rest)
    if unsummed or len(found) > MOST_LEAVES:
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


class Numbers:
    """The numbers of a numpy array or a list as one flat sequence, with their shape and dtype."""

    def __init__(self, row: Any, shape: List[int], dtype: str) -> None:
        self.row = row
        self.shape = shape
        self.dtype = dtype  # "int", or one of _FLOATS
        self.size = functools.reduce(operator.mul, shape, 1)

    @classmethod
    def of_array(cls, array: Any) -> "Numbers":
        name = array.dtype.name
        if array.dtype.kind in "biu":
            dtype = "int"
        elif "float" in name:
            dtype = next((known for known in _FLOATS if name.startswith(known)), "float64")
        else:
            raise TypeError(name)
        row = array.reshape(-1) if array.flags.c_contiguous else array.flat
        return cls(row, [int(length) for length in array.shape], dtype)

    @classmethod
    def of_list(cls, items: List[Any], shape: List[int]) -> "Numbers":
        if not any(issubclass(kind, float) for kind in set(map(type, items))):
            return cls(items, shape, "int")
        return cls(items, shape, "float32" if _came_from_float32(items[:64]) else "float64")


class _Unreadable:
    """Stands for a value that raised when it was read, such as a tensor of a graph."""

    def __init__(self, value: Any) -> None:
        self.type_name = type(value).__name__


def _plain(value: Any) -> Any:
    """Returns tensors, arrays, numbers and long lists of numbers as `Numbers`, where it can."""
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
    if len(items) <= SHORT_LIST or len(items) > LONGEST_LIST:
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
    """Returns a spelling of a key that does not depend on the version or on an address."""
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
    """Returns the description of a string or of bytes: its start and a digest.

    A string and its UTF-8 bytes get the same description, since libraries swap the two.
    """
    data = value.encode("utf-8", "backslashreplace") if isinstance(value, str) else value
    start = bytes(data[:LONGEST_TEXT]).decode("utf-8", "replace")
    text = ascii(start)[: LONGEST_TEXT + 2] + ("..." if len(data) > LONGEST_TEXT else "")
    return {"kind": "exact", "text": text, "digest": hashlib.sha256(data).hexdigest()[:16]}


def _opaque(value: Any) -> Leaf:
    name = value.type_name if type(value) is _Unreadable else type(value).__name__
    return {"kind": "opaque", "text": name[:LONGEST_TEXT]}


def summarise(source: Numbers, room: int) -> Leaf:
    """Returns the description of an array: all its values, or a few of them and checksums.

    The description holds about `room` numbers at most.
    """
    size = source.size
    whole = size <= room
    positions = list(range(size)) if whole else _spread_out(size, room // 4)
    leaf: Leaf = {
        "kind": "numbers",
        "dtype": source.dtype,
        "shape": source.shape,
        "values": [_json_number(source.row[at], source.dtype) for at in positions],
    }
    if not whole:
        leaf["positions"] = positions
        if size <= MOST_SUMMED:
            leaf.update(_checksums(source, max(1, room // 4)))
    return leaf


def _pool(leaves: List[Leaf]) -> Dict[str, Any]:
    """Merges the descriptions of many values into one.

    It holds a digest of all that must match exactly, and checksums of the floating-point numbers.
    In the `evened` checksums each value counts by its direction and the logarithm of its size, so
    that a large value cannot hide the change of a small one.
    """
    exact = []
    blocks = [[0.0, 0.0] for _ in range(POOLED_BLOCKS)]
    evened = [[0.0, 0.0] for _ in range(POOLED_BLOCKS)]
    dtype = "float64"
    for number, leaf in enumerate(leaves):
        if leaf["kind"] == "opaque":
            exact.append([leaf["path"]])
            continue
        exact.append([leaf.get(key) for key in ("path", "shape", "text", "digest", "non_finite")])
        if leaf.get("dtype") in _FLOATS:
            dtype = min(dtype, leaf["dtype"], key=_FLOATS.index)
        at = number * POOLED_BLOCKS // len(leaves)
        for total, norm in leaf.get("blocks", []) if leaf.get("dtype") in _FLOATS else ():
            weight, other_weight = _weights()[number % CHUNK], _weights()[~(number % CHUNK)]
            blocks[at][0] += weight * float(total)
            blocks[at][1] = math.hypot(blocks[at][1], float(norm))
            scale = float(norm) + SMALLEST_SCALE
            evened[at][0] += weight * float(total) / scale + other_weight * math.log(scale)
            evened[at][1] = math.hypot(evened[at][1], 2.0)
    return {
        "count": len(leaves),
        "opaque": sum(leaf["kind"] == "opaque" for leaf in leaves),
        "digest": hashlib.sha256(json.dumps(exact).encode()).hexdigest()[:16],
        "dtype": dtype,
        "blocks": _json_blocks(blocks),
        "evened": _json_blocks(evened),
    }


def _checksums(source: Numbers, count: int) -> Dict[str, Any]:
    size = source.size
    count = min(count, size)
    blocks = []
    non_finite = [0, 0, 0]  # NaN, +inf, -inf
    crc = 0
    for number in range(count):
        total = norm = 0.0
        first, last = size * number // count, size * (number + 1) // count
        for turn, start in enumerate(range(first, last, CHUNK)):
            chunk = source.row[start : min(start + CHUNK, last)]
            sums = _sum_list if isinstance(chunk, list) else _sum_array
            weighted, squares = sums(chunk, non_finite)
            total += weighted * (_weights()[turn % CHUNK] if turn else 1.0)
            norm = math.hypot(norm, math.sqrt(squares))
            if source.dtype == "int":
                crc = zlib.crc32(_int_bytes(chunk), crc)
        blocks.append([total, norm])
    found: Dict[str, Any] = {"blocks": _json_blocks(blocks), "non_finite": non_finite}
    if source.dtype == "int":
        found["digest"] = f"{crc:08x}"
    return found


def _sum_array(chunk: Any, non_finite: List[int]) -> Tuple[float, float]:
    numpy = sys.modules["numpy"]
    with numpy.errstate(all="ignore"):
        values = chunk.astype("float64")
        # einsum, because `dot` would wake the threads of BLAS.
        squares = numpy.einsum("i,i", values, values)
        if not math.isfinite(squares):
            found = (numpy.isnan(values), values == math.inf, values == -math.inf)
            for kind, where in enumerate(found):
                non_finite[kind] += int(where.sum())
                values[where] = 0.0
            squares = numpy.einsum("i,i", values, values)
        return float(numpy.einsum("i,i", values, _weight_array()[: len(values)])), float(squares)


def _sum_list(chunk: List[Any], non_finite: List[int]) -> Tuple[float, float]:
    values = list(map(float, chunk))
    if not all(map(math.isfinite, values)):
        non_finite[0] += sum(map(math.isnan, values))
        non_finite[1] += values.count(math.inf)
        non_finite[2] += values.count(-math.inf)
        values = [value if math.isfinite(value) else 0.0 for value in values]
    return sum(map(operator.mul, values, _weights())), sum(map(operator.mul, values, values))


def _int_bytes(chunk: Any) -> Any:
    """Returns integers as bytes that are the same for every width, and for a list or an array."""
    if not isinstance(chunk, list):
        return chunk.astype("<i8").tobytes()
    try:
        return struct.pack(f"<{len(chunk)}q", *chunk)
    except struct.error:
        return " ".join(map(hex, chunk)).encode()


@functools.lru_cache(maxsize=None)
def _weights() -> List[float]:
    """Returns fixed pseudo-random weights between a half and one, of either sign.

    They are the same in every Python and numpy.
    """
    noise = hashlib.shake_128(b"verdiff").digest(CHUNK)
    return [(0.5 + (byte >> 1) / 256) * (1 if byte & 1 else -1) for byte in noise]


@functools.lru_cache(maxsize=None)
def _weight_array() -> Any:
    return sys.modules["numpy"].array(_weights())


def _spread_out(size: int, count: int) -> List[int]:
    """Returns up to `count` indexes that are spread over a sequence, including both ends.

    The indexes advance by the golden ratio, so that they do not line up with any row length.
    """
    if not count:
        return []
    return sorted({0, size - 1, *(int(size * (n * _GOLDEN % 1)) for n in range(1, count - 1))})


def _came_from_float32(items: Sequence[Any]) -> bool:
    """Returns whether the floats seem converted from float32, as `float(loss)` is.

    Such a value is exact in 24 bits, and needs most of them.
    """
    fractions = [
        math.frexp(item)[0]
        for item in items
        if isinstance(item, float) and math.isfinite(item) and not item.is_integer()
    ]
    return all((fraction * 2**24).is_integer() for fraction in fractions) and any(
        not (fraction * 2**12).is_integer() for fraction in fractions
    )


def _json_number(value: Any, dtype: Optional[str] = None) -> Any:
    if dtype == "int":
        whole = int(value)
        # JSON readers refuse enormous integers.
        return whole if whole.bit_length() <= 64 else f"#{hash(whole):x}"
    number = float(value)
    if not math.isfinite(number):
        return str(number)
    return number if dtype in (None, "float64") else float(f"{number:.9g}")


def _json_blocks(blocks: List[List[float]]) -> List[List[Any]]:
    return [[_json_number(total), _json_number(norm, "float32")] for total, norm in blocks]
