"""Sums up any number of numbers in a few, in a way that rounding does not upset.

A hash would call every rounding difference a change, and a plain sum would miss a swap. Each
block gets a sum with pseudo-random weights of both signs, and its Euclidean norm: rounding errors
cancel in that sum, to about the tolerance times the norm, while one wrong element does not.
"""

import functools
import hashlib
import json
import math
import operator
import struct
import sys
import zlib
from typing import Any, Dict, List, Optional, Sequence, Tuple

CHUNK = 8192  # numbers converted at a time, so that describing a result takes no memory to speak of
MOST_SUMMED = 2**26
POOLED_BLOCKS = 16
_FLOATS = ("float8", "bfloat16", "float16", "float32", "float64")  # from the coarsest
_GOLDEN = (math.sqrt(5) - 1) / 2


class Numbers:
    """A numpy array or a list, read as one row."""

    LONGEST_LIST = 2**21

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


def summarise(numbers: Numbers, room: int) -> Dict[str, Any]:
    """A leaf that holds about `room` numbers."""
    size = numbers.size
    whole = size <= room
    positions = list(range(size)) if whole else _spread_out(size, room // 4)
    leaf: Dict[str, Any] = {
        "kind": "numbers",
        "dtype": numbers.dtype,
        "shape": numbers.shape,
        "values": [_json_number(numbers.row[at], numbers.dtype) for at in positions],
    }
    if not whole:
        leaf["positions"] = positions
        if size <= MOST_SUMMED:
            leaf.update(_checksums(numbers, max(1, room // 4)))
    return leaf


def pool(leaves: List[Dict[str, Any]]) -> Dict[str, Any]:
    """Many leaves as one: a digest of what must match exactly, and blocks of the numbers."""
    exact = []
    blocks = [[0.0, 0.0] for _ in range(POOLED_BLOCKS)]
    dtype = "float64"
    for number, leaf in enumerate(leaves):
        if leaf["kind"] == "opaque":
            exact.append([leaf["path"]])
            continue
        exact.append([leaf.get(key) for key in ("path", "shape", "text", "digest", "non_finite")])
        if leaf.get("dtype") in _FLOATS:
            dtype = min(dtype, leaf["dtype"], key=_FLOATS.index)
            block = blocks[number * POOLED_BLOCKS // len(leaves)]
            for total, norm in leaf.get("blocks", []):
                block[0] += _weights()[number % CHUNK] * float(total)
                block[1] = math.hypot(block[1], float(norm))
    return {
        "count": len(leaves),
        "opaque": sum(leaf["kind"] == "opaque" for leaf in leaves),
        "digest": hashlib.sha256(json.dumps(exact).encode()).hexdigest()[:16],
        "dtype": dtype,
        "blocks": _json_blocks(blocks),
    }


def _checksums(numbers: Numbers, count: int) -> Dict[str, Any]:
    size = numbers.size
    count = min(count, size)
    blocks = []
    non_finite = [0, 0, 0]  # NaN, +inf, -inf
    crc = 0
    for number in range(count):
        total = norm = 0.0
        first, last = size * number // count, size * (number + 1) // count
        for turn, start in enumerate(range(first, last, CHUNK)):
            chunk = numbers.row[start : min(start + CHUNK, last)]
            sums = _sum_list if isinstance(chunk, list) else _sum_array
            weighted, squares = sums(chunk, non_finite)
            total += weighted * (_weights()[turn % CHUNK] if turn else 1.0)
            norm = math.hypot(norm, math.sqrt(squares))
            if numbers.dtype == "int":
                crc = zlib.crc32(_int_bytes(chunk), crc)
        blocks.append([total, norm])
    found: Dict[str, Any] = {"blocks": _json_blocks(blocks), "non_finite": non_finite}
    if numbers.dtype == "int":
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
    """The same for every width of integer, and for a list as for an array."""
    if not isinstance(chunk, list):
        return chunk.astype("<i8").tobytes()
    try:
        return struct.pack(f"<{len(chunk)}q", *chunk)
    except struct.error:
        return " ".join(map(hex, chunk)).encode()


@functools.lru_cache(maxsize=None)
def _weights() -> List[float]:
    """Between a half and one, of either sign, and the same in every Python and numpy."""
    noise = hashlib.shake_128(b"verdiff").digest(CHUNK)
    return [(0.5 + (byte >> 1) / 256) * (1 if byte & 1 else -1) for byte in noise]


@functools.lru_cache(maxsize=None)
def _weight_array() -> Any:
    return sys.modules["numpy"].array(_weights())


def _spread_out(size: int, count: int) -> List[int]:
    """Both ends, and steps of the golden ratio, which fall in step with no row length."""
    if not count:
        return []
    return sorted({0, size - 1, *(int(size * (n * _GOLDEN % 1)) for n in range(1, count - 1))})


def _came_from_float32(items: Sequence[Any]) -> bool:
    """As `float(loss)` did: it is exact in 24 bits, and needs most of them."""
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
