"""Describes the files of one execution, within bounds on the work and on what is stored."""

import bz2
import csv
import gzip
import hashlib
import io
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from orchestrator.analysis.substance import Substance
from orchestrator.analysis.tolerance import Precision, coarser
from orchestrator.measure.results import stores
from orchestrator.measure.results.contents import Column, Contents
from orchestrator.measure.results.incidental import Incidental
from orchestrator.model.records import storable
from orchestrator.model.returned import Leaf
from orchestrator.model.written import FileForm, FilePart, WrittenFile
from orchestrator.worker.readings.outputs import Numbers, summarise

# Of one execution. Past the first three, files are compared only by their bytes.
MOST_FILES = 200
MOST_TEXT_BYTES = 16 * 2**20
MOST_LOADED_BYTES = 256 * 2**20
MOST_HASHED_BYTES = 2 * 2**30
_COST_OF_FREE_TEXT = 4  # times that of a table of its size
_PARTS_IN_ALL = 512
_NUMBERS_IN_ALL = 8192
_FEWEST_PARTS, _FEWEST_NUMBERS = 8, 8  # of a file, and of a part
_MOST_NUMBERS = 512  # of a part
_MOST_MEMBERS = 2000  # of an archive
_DEEPEST_ARCHIVE = 2

OTHER_FILES = "(further files)"

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_JSON = (".json", ".jsonl", ".ndjson", ".geojson")
_PACKED: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# Text that a library lays out in its own way.
_LAID_OUT = re.compile(
    r"(?i)\.(?:svg|html?|xml|pdf|e?ps|ipynb|pbtxt|dot|pkl|pickle|py|c|cc|cpp|h)$|(?:^|/)checkpoint$"
)
_LOG = re.compile(r"(?i)\.(?:log(?:\.\d+)?|err|prof|trace\.json(?:\.gz)?|xplane\.pb)$|\.tfevents\.")
_MAY_BE_A_LOG = re.compile(r"(?i)(?<![a-z])(?:logs?|nohup|stderr)(?![a-z])")
_LEVEL = re.compile(r"\b(?:DEBUG|INFO|WARNING)\b")
_WORDS = re.compile(r"[A-Za-z]{4}")
_ABOUT_THE_WRITING = ("metadata.json", "docProps/core.xml", ".data/serialization_id", "/version")
_PNG = b"\x89PNG\r\n\x1a\n"
_DAMAGED = (
    *(ValueError, OSError, EOFError, RuntimeError, MemoryError, OverflowError, struct.error),
    *(csv.Error, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)

_Read = tuple[str, FileForm, str, list[Column]]  # a file's name, form, digest and columns


class Describer:
    """Describes what one execution wrote. `cut` says that it was stopped before its end."""

    def __init__(self, incidental: Incidental, substance: Substance, cut: bool) -> None:
        self._incidental, self._cut = incidental, cut
        self._contents = Contents(incidental, substance)
        self._text_left, self._loaded_left = MOST_TEXT_BYTES, MOST_LOADED_BYTES
        self._hashed_left = MOST_HASHED_BYTES

    def files(self, paths: Mapping[str, Path]) -> list[WrittenFile]:
        """Describes files, given by their names and the places where they are."""
        names = sorted(paths, key=lambda name: (name.count("/"), name))
        logs = [name for name in names if _LOG.search(name)]
        names = [name for name in names if not _LOG.search(name)]
        read = [each for name in names[:MOST_FILES] for each in self._file(name, paths[name])]
        further = [(name, digest) for name, _, digest, _ in read[MOST_FILES:]]
        further += [(name, self._hashed(paths[name])) for name in names[MOST_FILES:]]
        read = read[:MOST_FILES]
        if further:
            form: FileForm = "opaque" if all(digest for _, digest in further) else "unread"
            listed = (f"{self._incidental.name(name)} {digest}" for name, digest in further)
            read.append((OTHER_FILES, form, _digest_of(listed), []))
        valued = max(1, sum(bool(columns) for *_, columns in read))
        read += [(name, "log", "", []) for name in logs[:MOST_FILES]]
        files = []
        seen = Counter[str]()
        for name, form, digest, columns in read:
            usual = storable(self._incidental.name(name))
            seen[usual] += 1
            usual += f" ({seen[usual]})" if seen[usual] > 1 else ""
            parts = _parts(columns, 1 / valued)
            files.append(WrittenFile(name=usual, form=form, digest=digest, parts=parts))
        return files

    def long_output(self, text: str) -> WrittenFile:
        """Describes all that was printed."""
        text = text.rpartition("\n")[0] if self._cut else text
        digest = _digest_of([text])
        if len(text) * _COST_OF_FREE_TEXT > MOST_TEXT_BYTES:
            return WrittenFile(name="", form="opaque", digest=digest)
        parts = _parts(list(self._contents.text(text)), 1.0)
        return WrittenFile(name="", form="text", digest=digest, parts=parts)

    def _file(self, name: str, path: Path) -> list[_Read]:
        try:
            with path.open("rb") as file:
                if path.stat().st_size <= self._loaded_left:
                    return self._data(name, self._loaded(file), 0)
        except _DAMAGED:
            pass
        digest = self._hashed(path)
        return [(name, "opaque" if digest else "unread", digest, [])]

    def _loaded(self, file: IO[bytes]) -> bytes:
        data = file.read(self._loaded_left + 1)
        self._loaded_left = max(-1, self._loaded_left - len(data))
        if self._loaded_left < 0:
            raise ValueError("it is too large")
        return data

    def _hashed(self, path: Path) -> str:
        """Returns the digest of a file, or "" if it cannot be read or is too large."""
        try:
            if (size := path.stat().st_size) > self._hashed_left:
                return ""
            self._hashed_left -= size
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        except OSError:
            return ""

    def _data(self, name: str, data: bytes, depth: int) -> list[_Read]:
        """Reads a file's content. An archive gives one entry for each of its members."""
        digest = hashlib.sha256(data).hexdigest()[:16]
        try:
            if depth <= _DEEPEST_ARCHIVE and (found := self._unpacked(name, data, depth)):
                return found
            if data.startswith(_PNG):
                return [(name, "opaque", _picture_digest(data), [])]
            form, columns = self._values(name, data)
            return [(name, form, digest, list(columns))]
        except _DAMAGED:
            return [(name, "opaque", digest, [])]

    def _unpacked(self, name: str, data: bytes, depth: int) -> list[_Read]:
        """Reads a compressed file or an archive. Returns an empty list for any other file."""
        suffix = PurePosixPath(name).suffix.lower()
        if suffix in _PACKED:
            inner = name[: -len(suffix)] + (".tar" if suffix == ".tgz" else "")
            found = self._data(inner, self._loaded(_PACKED[suffix](io.BytesIO(data))), depth + 1)
            return [(name + each[0].removeprefix(inner), *each[1:]) for each in found]
        if suffix != ".tar" and not data.startswith(b"PK\x03\x04"):
            return []
        members = dict(sorted(self._members(data, suffix == ".tar")))
        if suffix in (".zip", ".tar"):
            inside = (each for each in members if not _LOG.search(each))
            return [
                r for each in inside for r in self._data(f"{name}/{each}", members[each], depth + 1)
            ]
        kept = (each for each in members if not each.endswith(_ABOUT_THE_WRITING))
        digest = _digest_of(hashlib.sha256(members[each]).hexdigest() for each in kept)
        try:
            labels = {each: f"[{each.removesuffix('.npy')!r}]" for each in members}
            columns = [
                c for each in members for c in self._contents.array(members[each], labels[each])
            ]
        except ValueError:  # a checkpoint or a document, or it holds a pickle
            return [(name, "opaque", digest, [])]
        return [(name, "data", digest, columns)]

    def _members(self, data: bytes, is_tar: bool) -> Iterator[tuple[str, bytes]]:
        if is_tar:
            with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
                for member in _few([each for each in tar if each.isfile()]):
                    yield member.name, self._loaded(tar.extractfile(member) or io.BytesIO())
            return
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for entry in _few([each for each in archive.infolist() if not each.is_dir()]):
                with archive.open(entry) as file:
                    yield entry.filename, self._loaded(file)

    def _values(self, name: str, data: bytes) -> tuple[FileForm, Iterable[Column]]:
        """Returns a file's form and its columns. Raises ValueError if it has only its bytes."""
        if data.startswith(np.lib.format.MAGIC_PREFIX):
            return "data", self._contents.array(data)
        if read := stores.reader_for(name, data):
            columns = list(self._contents.store(read(data, self._loaded_left)))
            self._loaded_left -= min(self._loaded_left, sum(map(_size_of, columns)))
            return "data", columns
        if _LAID_OUT.search(name) or len(data) > self._text_left or b"\0" in data:
            raise ValueError("it is not read as text")
        text = data.decode("utf-8-sig")
        self._text_left -= len(data)
        suffix = PurePosixPath(name).suffix.lower()
        if suffix in _JSON:
            return "data", self._contents.json(text)
        text = text.rpartition("\n")[0] if self._cut else text
        if suffix in _DELIMITERS and text.strip():
            first = text.partition("\n")[0]
            delimiter = ";" if first.count(";") > first.count(",") else _DELIMITERS[suffix]
            try:
                return "table", list(self._contents.table(text, delimiter))
            except ValueError:
                return "text", self._free_text(text)
        return ("log", []) if _is_log(name, text) else ("text", self._free_text(text))

    def _free_text(self, text: str) -> Iterator[Column]:
        if (further := len(text) * (_COST_OF_FREE_TEXT - 1)) > self._text_left:
            raise ValueError("it is too large")
        self._text_left -= further
        return self._contents.text(text)


def _size_of(column: Column) -> int:
    values = column.values
    return sum(map(len, values)) if isinstance(values, list) else values.nbytes


def _is_log(name: str, text: str) -> bool:
    lines = text[: 2**14].splitlines()
    logged = sum(bool(_LEVEL.search(line[:80])) for line in lines)
    worded = sum(bool(_WORDS.search(line)) for line in lines)
    return 2 * (worded if _MAY_BE_A_LOG.search(name) else logged) > len(lines)


def _few(members: list[Any]) -> list[Any]:
    if len(members) > _MOST_MEMBERS:
        raise ValueError("the archive has too many members")
    return members


def _picture_digest(data: bytes) -> str:
    """Returns a digest of a PNG file without its notes, which name the program that made it."""
    digest, at = hashlib.sha256(), len(_PNG)
    while at < len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind not in (b"tEXt", b"iTXt", b"zTXt", b"tIME"):
            digest.update(data[at + 8 : at + 8 + length])
        at += length + 12
    return digest.hexdigest()[:16]


def _digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()[:16]


def _parts(columns: Sequence[Column], share: float) -> list[FilePart]:
    """Describes a file's columns, in its `share` of the room that one execution's files have."""
    listed = max(_FEWEST_PARTS, int(_PARTS_IN_ALL * share))
    columns = [*columns[:listed], *_merged(columns[listed:])]
    long = sum(isinstance(each.values, np.ndarray) and each.values.size > 1 for each in columns)
    room = min(_MOST_NUMBERS, max(_FEWEST_NUMBERS, int(_NUMBERS_IN_ALL * share) // max(1, long)))
    parts = []
    seen = Counter[str]()
    for column in columns:
        key = column.key or storable(column.label)
        seen[key] += 1
        parts.append(FilePart(key=f"{key} {seen[key]}", leaf=_leaf(column, room), role=column.role))
    return parts


def _merged(columns: Sequence[Column]) -> Iterator[Column]:
    """Yields one column with all the texts of some columns, and one with all their numbers."""
    results = [each for each in columns if each.role != "reading"]
    if texts := [text for each in results if isinstance(each.values, list) for text in each.values]:
        yield Column("[further text]", texts, role="merged")
    if numbers := [each for each in results if isinstance(each.values, np.ndarray)]:
        values = np.concatenate([np.ravel(each.values) for each in numbers])
        precisions = [_precision(each) for each in numbers]
        dtype = coarser(*(each.dtype for each in precisions))
        values = values if dtype != "int" else values.astype("int64")
        precision = Precision(dtype, max(each.step for each in precisions))
        yield Column("[further numbers]", values, precision, "merged")


def _precision(column: Column) -> Precision:
    return column.precision or Precision(Numbers.of_array(column.values).dtype)


def _leaf(column: Column, room: int) -> Leaf:
    path, values = storable(column.label), column.values
    if isinstance(values, list):
        shape = [len(values)] if len(values) != 1 else []
        return Leaf(path=path, kind="exact", digest=_digest_of(values), shape=shape)
    values = np.asarray(values, order="C")
    numbers, precision = Numbers.of_array(values), _precision(column)
    numbers.dtype = precision.dtype
    described = summarise(numbers, room) | {"path": path, "step": precision.step}
    if precision.dtype != "int":
        described["digest"] = f"{zlib.crc32(values.reshape(-1).view('uint8').data):08x}"
    return Leaf.model_validate(described)
