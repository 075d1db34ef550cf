"""Plans a private view of the files, in which a workload's writes are thrown away.

The plan says which folders get an overlay, whose layer takes the writes. A write anywhere else is
refused.
"""

import itertools
import os
import re
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.measure.protection.mirror import MAX_ENTRIES, entries_of, holds_no_inputs
from orchestrator.worker.protocol import Overlay, ViewPlan

_SYSTEM_FOLDERS = re.compile(r"/(s?bin|boot|dev|etc|lib\w*|proc|run|snap|sys|usr|var/lib)(/|$)")
_SHARED_MEMORY = Path("/dev/shm")
_MOST_NEIGHBOURS = 32  # each layer costs every child a mount


def usual_places() -> list[Path]:
    """Returns where any program may write: home, the temporary folders and the data disks."""
    home = Path.home()
    places = [home, Path.cwd(), Path(tempfile.gettempdir()), Path("/tmp"), Path("/var/tmp")]
    places += [Path(entry.path) for entry in entries_of(home) if entry.is_symlink()]
    disks = [each.mountpoint for each in psutil.disk_partitions() if each.mountpoint != "/"]
    tops = [entry.path for entry in entries_of(Path("/")) if entry.is_dir(follow_symlinks=False)]
    tops = [top for top in tops if entries_of(Path(top), 1)]
    others = named_places([*disks, *tops, *os.environ.values()], Path("/"))
    return places + [place for place in others if not _SYSTEM_FOLDERS.match(str(place))]


def named_places(words: Iterable[str], working_folder: Path) -> list[Path]:
    """Returns the writable folders that strings, arguments and variables point into."""
    places = []
    for word in words:
        text = os.path.expanduser(word.rpartition("=")[2].replace("\0", ""))
        if text.startswith(("/", "../")):
            path = Path(os.path.realpath(working_folder / text))
            folder = next(filter(os.path.isdir, [path, *path.parents]))
            if folder != Path("/") and (os.access(folder, os.W_OK) or os.access(path, os.W_OK)):
                places.append(folder)
    return places


def contents(roots: Sequence[Path]) -> Iterator[os.DirEntry[str]]:
    """Yields up to MAX_ENTRIES files and folders below the `roots`, breadth first."""

    def walk() -> Iterator[os.DirEntry[str]]:
        queue = deque(dict.fromkeys(roots))
        while queue:
            for entry in entries_of(queue.popleft(), MAX_ENTRIES):
                yield entry
                if entry.is_dir(follow_symlinks=False) and not holds_no_inputs(Path(entry.path)):
                    queue.append(Path(entry.path))

    return itertools.islice(walk(), MAX_ENTRIES)


def is_foreign(path: str | os.PathLike[str]) -> bool:
    """Returns whether a file has another owner or group than this process.

    A user namespace maps only one owner and one group. An overlay in it cannot copy a file that has
    any other.
    """
    with suppress(OSError):
        status = os.lstat(path)
        return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
    return False


def plan_view(places: Iterable[Path], shared: Sequence[Path], durable: Sequence[Path]) -> ViewPlan:
    """Returns the overlays and mounts of a private view that takes writes to `places`.

    The `shared` folders stay as they are, and writable. The layers over `durable` honour fsync.
    """
    real = {Path(os.path.realpath(place)) for place in places if os.path.exists(place)}
    folders = {place if place.is_dir() else place.parent for place in real}
    mounts = psutil.disk_partitions(all=True)
    points = {Path(mount.mountpoint) for mount in mounts}
    # An overlay would hide the mounts below its folder, and a user namespace forbids that.
    above_mounts = {parent for point in points for parent in point.parents}
    for folder in folders & above_mounts - {Path("/")}:
        inner = [e for e in entries_of(folder, _MOST_NEIGHBOURS) if e.is_dir(follow_symlinks=False)]
        folders |= {Path(entry.path) for entry in inner}
    covered: dict[Path, set[Path]] = {_SHARED_MEMORY: set()}
    for folder in folders - above_mounts:
        chain = [each for each in [*reversed(folder.parents), folder] if each not in above_mounts]
        if not chain[0].is_relative_to("/proc") and not chain[0].is_relative_to("/sys"):
            while len(chain) > 1 and not is_foreign(chain[-1]):
                chain.pop()
            covered.setdefault(chain[0], set()).update(chain[1:])
    overlays: list[Overlay] = [
        {
            "folder": str(top),
            "foreign": [str(each.relative_to(top)) for each in sorted(foreign)],
            "in_memory": top == _SHARED_MEMORY,
            "durable": any(path.is_relative_to(top) for path in durable),
        }
        for top, foreign in sorted(covered.items())
        if top == _SHARED_MEMORY or not top.is_relative_to("/dev")
    ]
    sockets = [path for path in _sockets() if any(map(path.is_relative_to, covered))]
    automounted = [mount.mountpoint for mount in mounts if mount.fstype == "autofs"]
    return {
        "overlays": overlays,
        "copies": [],
        "shared": list(map(str, shared)),
        "sockets": list(map(str, sockets)),
        "automounts": any(not _SYSTEM_FOLDERS.match(point) for point in automounted),
    }


def _sockets() -> set[Path]:
    """Returns the paths of servers' sockets, which are mounted into a view one by one.

    A socket, such as a database's under /tmp, cannot be reached through a layer.
    """
    with suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        paths = set(re.findall(r"(?m)^(?:\S+ +){7}(/.*)$", table))
        return {Path(os.path.realpath(path)) for path in paths if os.access(path, os.W_OK)}
    return set()
