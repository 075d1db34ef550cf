"""Describes a value without running any of the user's code, and without changing the value.

Only types that are known to be safe to read are read. Anything else could be lazy, or be used up.
"""

import functools
import os
import sys
from itertools import islice
from typing import Any, Dict, List, Optional

from ...origins import origin_of
from ...readings import outputs

_MOST_ITEMS = 64  # of a container that holds more than numbers or text
_MOST_PARTS = 512
_MOST_NESTING = 6
_MOST_ELEMENTS = 2**24
_MOST_SORTED = 20_000
_SCALARS = frozenset([bool, int, float, complex, type(None)])
_SPELT = ("decimal.Decimal", "fractions.Fraction", "datetime.date", "datetime.datetime")
# From Python 3.14, a class has no `__annotations__` until code is run to make them.
_DECLARATIONS = ("__annotations__", "__dataclass_fields__", "__pydantic_fields__")
_UNREAD = object()


class Snapshot:
    def __init__(self, value: Any) -> None:
        self.size = 0  # the elements that were read
        self._parts = 0
        self._partial = False
        self._left_out = 0  # items at the ends of long containers
        self._dtypes: List[str] = []
        self._plain = self._read(value, 0)

    def described(self) -> Optional[Dict[str, Any]]:
        """Returns the value's description as JSON data, or None if nothing could be read."""
        if self._plain is _UNREAD:
            return None
        returned = outputs.describe(self._plain) or {
            "leaves": [{"path": "", "kind": "exact", "text": "None"}]
        }
        extent = {"partial": self._partial, "left_out": self._left_out}
        return dict(extent, returned=returned, dtypes=self._dtypes)

    def _read(self, value: Any, depth: int) -> Any:
        self._parts += 1
        plain = _UNREAD
        if self._parts <= _MOST_PARTS and depth <= _MOST_NESTING:
            plain = self._of_any(value, depth + 1)
        self._partial |= plain is _UNREAD
        return plain

    def _of_any(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind in (str, bytes):
            self.size += len(value) // 8
            # Each side is installed, and may work, in a place of its own.
            return _UNREAD if kind is str and os.path.isabs(value) else value
        if issubclass(kind, dict):
            self._leave_out_of(dict.__len__(value))
            items = islice(dict.items(value), _MOST_ITEMS)
            return {key: self._read(item, depth) for key, item in items if _is_simple(key)}
        for base in (list, tuple):
            if issubclass(kind, base):
                return self._of_items(list(islice(base.__iter__(value), _MOST_ELEMENTS)), depth)
        if kind in (set, frozenset) and len(value) <= _MOST_SORTED and all(map(_is_simple, value)):
            return self._of_items(sorted(value, key=str), depth)
        if kind is range:
            return [value.start, value.stop, value.step]
        if f"{kind.__module__}.{kind.__name__}" in _SPELT:
            return str(value)
        fields = _fields_of_a_record(kind)
        if fields:
            return self._of_record(value, fields, depth)
        return self._of_library(value, depth)

    def _of_record(self, value: Any, fields: List[str], depth: int) -> Any:
        self._partial = True  # it may hold more than its fields
        held = object.__getattribute__(value, "__dict__")
        read = {"." + name: self._read(held[name], depth) for name in fields if name in held}
        return read or _UNREAD

    def _of_library(self, value: Any, depth: int) -> Any:
        library, name = str(type(value).__module__).partition(".")[0], type(value).__name__
        numpy = sys.modules.get("numpy")
        if numpy is None:
            return _UNREAD
        if library == "numpy" and issubclass(type(value), (numpy.ndarray, numpy.generic)):
            return self._of_array(value if name == "MaskedArray" else numpy.asarray(value), depth)
        if library == "tensorflow" and name == "EagerTensor":
            return self._read(value.numpy(), depth)
        if library == "torch" and name in ("Tensor", "Parameter"):
            # A tensor that has shared its memory with numpy can no longer be resized.
            return self._of_array(value.detach().cpu().clone().numpy(), depth)
        if library in ("jax", "jaxlib") and name in ("ArrayImpl", "DeviceArray"):
            return self._of_array(numpy.array(value), depth)
        if library in ("keras", "tf_keras", "tensorflow") and name == "History":  # from `fit`
            return self._read({".history": vars(value).get("history")}, depth)
        if library == "pandas":
            return self._of_pandas(value, name, depth)
        return _UNREAD

    def _of_pandas(self, value: Any, name: str, depth: int) -> Any:
        if name == "DataFrame":
            self._partial |= value.shape[1] > _MOST_ITEMS
            columns = enumerate(value.columns[:_MOST_ITEMS])
            # Not `values`, which would consolidate the frame, and so detach its views.
            read = {str(label): self._of_column(value.iloc[:, at], depth) for at, label in columns}
            return dict(read, **{".index": self._of_column(value.index, depth)})
        if name == "Series":
            parts = {".values": value, ".index": value.index}
            return {key: self._of_column(part, depth) for key, part in parts.items()}
        return self._of_column(value, depth) if name.endswith("Index") else _UNREAD

    def _of_column(self, column: Any, depth: int) -> Any:
        column = column.copy(deep=True) if hasattr(column, "levels") else column  # it would cache
        return self._read(sys.modules["numpy"].asarray(column), depth)

    def _of_array(self, array: Any, depth: int) -> Any:
        if array.size > _MOST_ELEMENTS:
            self._partial = True
            return list(array.shape)
        if array.dtype.kind in "OSUT":
            items = array.ravel().tolist()
            return self._of_items(items, depth) if array.shape else self._read(items[0], depth)
        self.size += array.size
        if array.dtype.kind in "mM":  # the unit is the library's affair
            return array.astype(array.dtype.kind + "8[us]")
        if array.dtype.hasobject:
            return _UNREAD
        self._dtypes.append(array.dtype.name)
        return array

    def _of_items(self, items: List[Any], depth: int) -> Any:
        self.size += len(items) * 4
        kinds = set(map(type, items))
        if kinds <= {bool, int, float}:
            return items
        if len(items) > _MOST_ITEMS:
            numpy = sys.modules.get("numpy")
            if numpy and len(kinds) == 1 and issubclass(type(items[0]), numpy.number):
                return self._of_array(numpy.array(items), depth)
            if kinds <= {str, bytes, *_SCALARS}:
                return "\n".join(map(str, items))
            self._leave_out_of(len(items))
        return [self._read(item, depth) for item in items[:_MOST_ITEMS]]

    def _leave_out_of(self, count: int) -> None:
        if count > _MOST_ITEMS:
            self._partial = True
            self._left_out += count - _MOST_ITEMS


def _fields_of_a_record(kind: type) -> List[str]:
    """Returns the attributes that a class of the user's declares, as a dataclass or a model does.

    Any others may be a library's, whose changes between versions mean nothing.
    """
    own = vars(kind)
    declared = next(filter(None, map(own.get, _DECLARATIONS)), None)
    if type(declared) is not dict or not kind.__dictoffset__:
        return []
    return list(declared) if _is_users(str(own.get("__module__"))) else []


@functools.lru_cache(maxsize=None)
def _is_users(module: str) -> bool:
    path = vars(sys.modules[module]).get("__file__") if module in sys.modules else None
    return module == "__main__" or bool(path and origin_of(path) is None)


def _is_simple(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_simple, key))
    return type(key) in (str, bytes, *_SCALARS) or type(key).__module__ == "numpy"
