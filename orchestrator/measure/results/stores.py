"""Reads the arrays and columns of Parquet, Feather and HDF5 files.

The libraries are imported only when such a file turns up. Each reader raises ValueError for a file
that it cannot compare by value, or whose values would take more than `room` bytes.
"""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# By label. A list holds values of any other type, as text.
Arrays = Iterator[tuple[str, NDArray[Any] | list[str]]]

# The attributes of a file that a library lays out in its own way: a checkpoint, or pandas' store.
_OF_A_LIBRARY = {"keras_version", "layer_names", "model_config", "PYTABLES_FORMAT_VERSION"}


def reader_for(name: str, data: bytes) -> Callable[[bytes, int], Arrays] | None:
    """Returns the function that reads a file with this content, or None if there is none."""
    if data.startswith(b"\x89HDF\r\n\x1a\n") and not name.lower().endswith(".weights.h5"):
        return _hdf5
    return _arrow if data.startswith((b"PAR1", b"ARROW1")) else None


def _arrow(data: bytes, room: int) -> Arrays:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        if data.startswith(b"PAR1"):
            file = pa.parquet.ParquetFile(pa.BufferReader(data))
            schema, batches = file.schema_arrow, file.iter_batches(use_threads=False)
        else:
            file = pa.ipc.open_file(pa.BufferReader(data))
            schema, batches = file.schema, map(file.get_batch, range(file.num_record_batches))
        read = []
        for batch in batches:
            room = _room_after(batch.nbytes, room)
            read.append(batch)
        table = pa.Table.from_batches(read, schema)
        for name, column in zip(table.column_names, table.columns, strict=True):
            yield from _of_column(f"[{name!r}]", column.combine_chunks())
    except pa.ArrowException as error:
        raise ValueError(error) from error


def _of_column(label: str, column: Any) -> Arrays:
    """Yields a column's values, whichever of Arrow's encodings a version has chosen for them."""
    from pyarrow import types

    kind = column.type
    if types.is_dictionary(kind):
        yield from _of_column(label, column.dictionary_decode())
    elif types.is_struct(kind):
        for field, values in zip(kind, column.flatten(), strict=True):
            yield from _of_column(f"{label}[{field.name!r}]", values)
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        yield from _of_column(f"{label}.lengths", column.value_lengths())
        yield from _of_column(f"{label}.flat", column.flatten())
    else:
        values = column.to_numpy(zero_copy_only=False)
        yield label, list(map(str, values)) if values.dtype == object else values


def _hdf5(data: bytes, room: int) -> Arrays:
    import h5py

    with h5py.File(io.BytesIO(data), "r") as file:
        if _OF_A_LIBRARY & set(file.attrs):
            raise ValueError("each version of a library lays out its checkpoints differently")
        members: dict[str, Any] = {"": file}
        file.visititems(members.__setitem__)
        try:
            for name, member in members.items():
                label = f"[{name!r}]" if name else ""
                for key, value in member.attrs.items():
                    yield f"{label}.attrs[{key!r}]", _plain(value)
                if isinstance(member, h5py.Dataset):
                    if member.external or member.is_virtual:
                        raise ValueError("its values are in other files")
                    room = _room_after(member.nbytes, room)
                    yield label, _plain(member[()])
        except (TypeError, KeyError) as error:  # a type that numpy lacks, or a damaged member
            raise ValueError(error) from error


def _plain(value: Any) -> NDArray[Any] | list[str]:
    array = np.asarray(value)
    if array.dtype.kind not in "OS":
        return array
    if not all(isinstance(each, str | bytes) for each in array.flat):
        raise ValueError("it holds references or ragged arrays")
    return [each if isinstance(each, str) else each.decode(errors="replace") for each in array.flat]


def _room_after(size: int, room: int) -> int:
    if size > room:
        raise ValueError("it is too large")
    return room - size
