"""Writes a run's `bundle.zip`, and safely unpacks a bundle that may come from a stranger."""

import itertools
import os
import shutil
import stat
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from orchestrator.errors import InputError
from orchestrator.files import encoded, replacing, writing
from orchestrator.model.run import Run
from orchestrator.store.folder import DATA, MANIFEST, stored_data, stored_files, stored_logs

MAX_BUNDLE_BYTES = 512 * 2**20
MAX_UNPACKED_BYTES = 2048 * 2**20
MAX_ENTRIES = 100_000
MAX_EXPANSION = 100  # times its packed size, once past `_SMALL`; our JSON expands about tenfold
_SMALL = 64 * 2**20
_MAX_DIRECTORY_BYTES = 24 * 2**20
_LOG_TAIL_BYTES = 2**20
_ROOM_FOR_EXPORTS = 20 * 2**20  # GitHub takes 25 MB
_ASK_AGAIN = "Ask for the bundle.zip that verdiff wrote, unchanged."


def write_bundle(run: Run, texts: Mapping[str, str], exports: list[Path], folder: Path) -> None:
    """Writes `bundle.zip` for the published part of a run.

    `texts` maps a path in the bundle to the text of a report or log. The profile files in `exports`
    are added last, and only while there is room, since `verdiff report` can make them again.
    """
    path = folder / "bundle.zip"
    with (
        writing(path),
        replacing(path) as draft,
        draft.open("xb") as packed,
        zipfile.ZipFile(packed, "w") as archive,
    ):
        for name, content in itertools.chain(texts.items(), stored_files(run)):
            _add(archive, name, encoded(content))
        for name, data in (
            stored_data(folder).items() if run.manifest.settings.include_model else ()
        ):
            _add(archive, f"{DATA}/{name}", data.read_bytes())
        for export in exports:
            if packed.tell() < _ROOM_FOR_EXPORTS:
                _add(archive, export.relative_to(folder).as_posix(), export.read_bytes())


def log_tails(folder: Path) -> dict[str, str]:
    """Returns the end of each of a run's log files, as much as a bundle may hold, keyed by path."""
    return {f"logs/{log.name}": _tail(log).decode(errors="replace") for log in stored_logs(folder)}


@contextmanager
def opened(source: Path) -> Iterator[Path]:
    """Yields a run's folder, given that folder, its `run.json` or its bundle.

    A bundle is unpacked into a temporary folder.
    """
    if source.is_dir() or source.name == MANIFEST:
        folder = source if source.is_dir() else source.parent
        _refuse_links(folder)
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="verdiff-") as scratch:
        extract_bundle(source, Path(scratch))
        yield Path(scratch)


def extract_bundle(bundle: Path, folder: Path) -> None:
    """Unpacks a bundle into `folder`, and replaces no file. Every entry is checked first."""
    try:
        _check_size(bundle)
        with zipfile.ZipFile(bundle) as archive:
            for entry, relative in _checked_entries(archive, bundle):
                _extract(archive, entry, folder, folder / relative)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"{bundle} is not a zip file, or is damaged ({error}).", _ASK_AGAIN
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot unpack {bundle}: {error.strerror or error}.",
            "Check the path, and that the disk has room.",
        ) from error


def _refuse_links(folder: Path) -> None:
    """Raises an error if a run's folder holds a symbolic link where verdiff reads or writes.

    If another tool unpacked a stranger's bundle, such a link could lead to any of the user's files.
    """
    if not (folder / MANIFEST).exists():
        return
    own = (folder / name for name in ("sources", "diagnoses", "profiles", DATA))
    inside = (path for part in own for path in (part, *part.rglob("*")))
    for path in itertools.chain(folder.glob(".*.partial"), inside):
        if path.is_symlink():
            raise InputError(
                f"{path} is a link, and verdiff puts none in a run.",
                "Remove it, or give the run's bundle.zip.",
            )


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    entry = zipfile.ZipInfo(name)  # a fixed date and mode: the same run gives the same bytes
    entry.external_attr = (stat.S_IFREG | 0o644) << 16
    archive.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=4)


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        skipped = file.seek(max(0, path.stat().st_size - _LOG_TAIL_BYTES))
        return (b"[the start of this log is left out]\n" if skipped else b"") + file.read()


def _refusal(bundle: Path, why: str) -> InputError:
    return InputError(f"{bundle} is refused: {why}.", _ASK_AGAIN)


def _check_size(bundle: Path) -> None:
    """Raises an error if a bundle or its table of contents is too large.

    This comes before opening it, since `zipfile` then reads the whole table.
    """
    size = bundle.stat().st_size
    if size > MAX_BUNDLE_BYTES:
        raise _refusal(bundle, f"it is larger than the limit of {MAX_BUNDLE_BYTES // 2**20} MB")
    with bundle.open("rb") as file:
        file.seek(max(0, size - 2**16 - 128))
        tail = file.read()
    # Each kind of end record, with where and how it gives the table's size.
    for signature, offset, layout in ((b"PK\x06\x06", 40, "<Q"), (b"PK\x05\x06", 12, "<I")):
        at = tail.rfind(signature)
        if at >= 0 and at + offset + struct.calcsize(layout) <= len(tail):
            (table,) = struct.unpack_from(layout, tail, at + offset)
            if _MAX_DIRECTORY_BYTES < table <= size:
                raise _refusal(bundle, f"it holds more than the limit of {MAX_ENTRIES:,} files")


def _checked_entries(
    archive: zipfile.ZipFile, bundle: Path
) -> list[tuple[zipfile.ZipInfo, PurePosixPath]]:
    entries = archive.infolist()
    if len(entries) > MAX_ENTRIES:
        raise _refusal(bundle, f"it holds more than the limit of {MAX_ENTRIES:,} files")
    # `zipfile` stops at an entry's declared size, so a false one gains nothing.
    unpacked = sum(entry.file_size for entry in entries)
    limit = min(MAX_UNPACKED_BYTES, max(_SMALL, MAX_EXPANSION * bundle.stat().st_size))
    if unpacked > limit:
        why = f"it unpacks to {unpacked // 2**20:,} MB, past the limit of {limit // 2**20:,} MB"
        raise _refusal(bundle, f"{why} for a bundle of its size")
    for entry in entries:
        if fault := _fault(entry):
            raise _refusal(bundle, f"its entry {entry.filename[:200]!r} {fault}")
    files = [(entry, PurePosixPath(entry.filename)) for entry in entries if not entry.is_dir()]
    if len({path for _, path in files}) < len(files):
        raise _refusal(bundle, "it holds two files of one name")
    # Unpacked and zipped again by hand, a bundle gains a folder at the top.
    roots = [path.parent for _, path in files if path.name == MANIFEST and len(path.parts) <= 2]
    if not roots:
        raise InputError(f"{bundle} is not a verdiff bundle: it has no {MANIFEST}.", _ASK_AGAIN)
    root = min(roots, key=lambda path: len(path.parts))
    return [(entry, path.relative_to(root)) for entry, path in files if root in path.parents]


def _fault(entry: zipfile.ZipInfo) -> str:
    path = PurePosixPath(entry.filename)
    outside = path.is_absolute() or ".." in path.parts or "\\" in entry.filename
    if outside or entry.filename[1:2] == ":" or (os.name == "nt" and ":" in entry.filename):
        return "points outside its folder"
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link or a device"
    if not entry.filename or len(path.parts) > 64:
        return "has no usable name"
    if entry.flag_bits & 1:
        return "is encrypted"
    # The other methods are unpacked without a bound on memory.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is packed by a method other than deflate"
    return ""


def _extract(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, folder: Path, target: Path) -> None:
    if not target.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{target} leads outside {folder}.", "Unpack into a new folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(entry) as source, target.open("xb") as destination:
        shutil.copyfileobj(source, destination)
