"""Finds the files that an execution wrote, in the layers or copies that took its writes."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# What programs keep for themselves: settings, caches, locks and what is half written.
_HOUSEKEEPING = re.compile(
    r"(?i)^\.|^__pycache__$|(?<![a-z])cache[sd]?(?![a-z])|^(?:wandb|mlruns|torchinductor_\w+)$"
    r"|\.(?:pyc|nb[ci]|lock|lockfile|pid|tmp|swp)$|\.egg-info$"
)


def written_files(places: Mapping[Path, Path], folders: list[Path]) -> dict[str, Path]:
    """Returns where each file is that an execution made or changed, by the file's name.

    `places` maps each folder that took writes to the real folder that it stands for. A file is
    named from the first of the workload's `folders` that holds it.
    """
    found = {}
    for place, real in places.items():
        for path, original in _changed(place, real, folders):
            inside = (original.relative_to(f) for f in folders if original.is_relative_to(f))
            found[str(next(inside, original))] = path
    return found


def _changed(place: Path, real: Path, folders: list[Path]) -> Iterator[tuple[Path, Path]]:
    """Yields each file below `place` that is not a copy of its original, with that original."""
    waiting = [(place, real)]
    while waiting:
        place, real = waiting.pop()
        with suppress(OSError), os.scandir(place) as entries:
            for entry in entries:
                path, original = Path(entry.path), real / entry.name
                if _HOUSEKEEPING.search(entry.name) and not any(
                    folder.is_relative_to(original) for folder in folders
                ):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append((path, original))
                elif entry.is_file(follow_symlinks=False) and not _is_copy(path, original):
                    yield path, original


def _is_copy(path: Path, original: Path) -> bool:
    try:
        ours, theirs = path.stat(), original.stat()
    except OSError:
        return False
    return (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
