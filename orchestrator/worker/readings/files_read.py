"""Sees which of the user's data and configuration files a workload reads.

Linux's inotify reports it, so native code and child processes count too, and no call is wrapped.
Only files that were there beforehand are watched, and the first event of each decides. So a file
that the workload made or overwrote before it read it does not count. Other systems report nothing.
"""

import collections
import contextlib
import ctypes
import itertools
import os
import re
import struct
import sys
from typing import Dict, Iterator, List, Set, Tuple

from ..clocks import monotonic
from ..origins import WORKER_FOLDER
from ..protocol import Task

_IN_ACCESS, _IN_MODIFY, _IN_CLOSE_WRITE, _IN_CLOSE_NOWRITE = 0x1, 0x2, 0x8, 0x10
_IN_MOVED_TO, _IN_CREATE, _IN_ISDIR, _IN_ONESHOT = 0x80, 0x100, 0x40000000, 0x80000000
_READ = _IN_ACCESS | _IN_CLOSE_NOWRITE
_OF_A_FILE = _READ | _IN_MODIFY | _IN_CLOSE_WRITE | _IN_ONESHOT
# A folder's watch stays, so it leaves out the events that come with every read and write.
_OF_A_FOLDER = _IN_CLOSE_NOWRITE | _IN_CLOSE_WRITE | _IN_MOVED_TO | _IN_CREATE
_EVENT = struct.Struct("iIII")

# Together these stay below the 8,192 watches that older kernels give a user.
_MOST_FILES = 2000
_MOST_FOLDERS = 1000
_MOST_FILES_OF_A_FOLDER = 100
_MOST_ENTRIES = 50000  # that are listed; one folder may use an eighth of what is left
_MOST_SECONDS = 1.0  # for a slow network disk

# Code, what tools keep for themselves, and the settings of pytest, which runs without them.
_NO_INPUT = re.compile(
    r"^\.|^(__pycache__|node_modules|site-packages)$|\.(py[cio]?|so|egg-info|dist-info)$|\.so\.\d"
    r"|^((pyproject|pytest)\.toml|setup\.cfg|(tox|pytest)\.ini)$"
)
# What marks a folder as an environment, a cache or a run of verdiff's.
_MARKERS = ({"pyvenv.cfg"}, {"conda-meta"}, {"CACHEDIR.TAG"}, {"run.json", "samples.jsonl"})
_ABOVE = re.compile(r"(?<![\w./])(?:\.\./)+[\w-][\w./-]*")

_watches: List["_Watch"] = []


def watch(task: Task) -> None:
    """Starts watching the task's folders, and the paths above them that it spells with `../`."""
    if sys.platform != "linux":
        return
    cwd = task.get("cwd")
    places = list(task["roots"])
    if cwd:
        spelled = _ABOVE.findall(" ".join([task["source"], *task.get("args", [])]))
        places += [os.path.normpath(os.path.join(cwd, path)) for path in sorted(set(spelled))]
        # Paths from above the home folder would show the user's name.
        if not os.path.expanduser("~").startswith(os.path.join(cwd, "")):
            places.insert(0, cwd)
    # verdiff's scratch folder lies in the current one if that is /tmp.
    scratch = os.path.dirname(os.path.dirname(os.path.realpath(task["place"]["stdout"])))
    _watches.append(_Watch(places, {WORKER_FOLDER, scratch}))


def so_far() -> List[str]:
    """Returns the paths of the files that have been read since `watch`, if that was called."""
    return [path for each in _watches for path in each.read()]


class _Queue:
    """An inotify instance. It loses the events that follow its first 16,384."""

    def __init__(self, events: int) -> None:
        self._library = ctypes.CDLL(None)
        self._events = ctypes.c_uint32(events)
        self._descriptor: int = self._library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.paths: Dict[int, str] = {}  # by watch

    def add(self, path: str) -> bool:
        """Watches a path, and returns whether the system allowed that."""
        number = self._library.inotify_add_watch(self._descriptor, os.fsencode(path), self._events)
        if number >= 0:
            self.paths.setdefault(number, path)
        return bool(number >= 0)

    def drain(self) -> Iterator[Tuple[str, int]]:
        """Yields the path and the mask of each event that is waiting, oldest first."""
        with contextlib.suppress(OSError):  # none is left
            while True:
                data, position = os.read(self._descriptor, 2**16), 0
                while position < len(data):
                    number, mask, _, length = _EVENT.unpack_from(data, position)
                    position += _EVENT.size + length
                    name = os.fsdecode(data[position - length : position].rstrip(b"\0"))
                    if number in self.paths and not (mask & _IN_ISDIR or _NO_INPUT.search(name)):
                        path = self.paths[number]
                        yield (os.path.join(path, name) if name else path), mask


class _Watch:
    """Watches each file until its first event, after which it costs the workload nothing.

    Where a folder has too many files for that, the folder is watched as well. Those events have a
    queue of their own, so that a flood of them cannot hide a configuration file.
    """

    def __init__(self, places: List[str], ours: Set[str]) -> None:
        self._pid = os.getpid()
        self._files, self._folders = _Queue(_OF_A_FILE), _Queue(_OF_A_FOLDER)
        self._first: Dict[str, int] = {}  # each file's first event
        for path in filter(os.path.isfile, places):
            if not _NO_INPUT.search(os.path.basename(path)):
                self._files.add(path)
        for folder, files, is_complete in _walk(places, ours):
            room = max(0, min(_MOST_FILES_OF_A_FOLDER, _MOST_FILES - len(self._files.paths)))
            if sum(map(self._files.add, files[:room])) < len(files) or not is_complete:
                self._folders.add(folder)

    def read(self) -> List[str]:
        if os.getpid() != self._pid:  # a fork must leave the events to the process that reports
            return []
        for path, mask in itertools.chain(self._files.drain(), self._folders.drain()):
            self._first.setdefault(path, mask)
        read = {path for path, mask in self._first.items() if mask & _READ}
        untouched = set(self._files.paths.values()).difference(self._first)
        return sorted(read.union(_mapped(untouched)))


def _walk(tops: List[str], left_out: Set[str]) -> Iterator[Tuple[str, List[str], bool]]:
    """Yields each folder, its possible inputs, and whether those are all. The nearest come first.

    It follows links, since data often lies behind one.
    """
    waiting, seen = collections.deque(tops), set(left_out)
    entries_left, end = _MOST_ENTRIES, monotonic() + _MOST_SECONDS
    while waiting and len(seen) <= _MOST_FOLDERS and monotonic() < end:
        folder = waiting.popleft()
        real = os.path.realpath(folder)
        if real in seen:
            continue
        seen.add(real)
        limit = max(_MOST_FILES_OF_A_FOLDER, entries_left // 8)
        with contextlib.suppress(OSError):
            with os.scandir(folder) as scan:
                entries = list(itertools.islice(scan, limit))
            entries_left -= len(entries)
            names = {entry.name for entry in entries}
            if not any(map(names.issuperset, _MARKERS)):
                inputs = [entry for entry in entries if not _NO_INPUT.search(entry.name)]
                waiting.extend(sorted(e.path for e in inputs if not _is_file(e)))
                yield folder, [e.path for e in inputs if _is_file(e)], len(entries) < limit


def _is_file(entry: "os.DirEntry[str]") -> bool:
    return os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file()


def _mapped(paths: Set[str]) -> List[str]:
    """Returns those of the files that are mapped into memory, which has no event until it ends."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        mapped = {line.rstrip("\n").split(None, 5)[-1] for line in maps}
        names = set(map(os.path.basename, mapped))
        alike = (path for path in paths if os.path.basename(path) in names)
        return [path for path in alike if os.path.realpath(path) in mapped]
    return []
