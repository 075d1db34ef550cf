"""Reads from outside how much anonymous memory a process and all its descendants hold together.

The kernel's counters are cheap to read, but a fork's include the pages that it shares with its
parent. So a fork counts only for what it has gained. That leaves out the shared pages that either
side has written to since, and so copied. Only a walk through the page tables shows those, at about
10 ms a gigabyte. A walk is made when page faults suggest such copies, and as often as a fixed share
of the time allows.
"""

import mmap
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.worker.readings.gauges import resident_mb

_PAGE_MB = mmap.PAGESIZE / 2**20
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags of /proc/PID/stat
# A child of vfork runs in its parent's memory until it calls exec, and has hardly a page fault.
_FEWEST_FAULTS_OF_A_FORK = 32
_LOOKING_SHARE = 0.02  # of one CPU
_WALKING_SHARE = 0.01
_MOST_SAVED_SECONDS = 0.05  # so that a quiet hour does not pay for a burst of readings
# Copies that are worth a walk. Both are below the least change that gets a verdict.
_LEAST_COPIED_MB = 2.0
_LEAST_COPIED_SHARE = 0.03
_STATUS = re.compile(rb"VmHWM:\s*(\d+).*?VmRSS:\s*(\d+).*?RssAnon:\s*(\d+)", re.DOTALL)
_PROPORTIONAL = re.compile(rb"Pss_Anon:\s*(\d+)")  # Linux 5.3


class TreeLevel(NamedTuple):
    """The megabytes of a process tree."""

    total: float
    descendants: float  # their part of `total`
    peak: float  # the most that the total has surely been since the reading before


@dataclass
class _Process:
    parent: int
    started: int  # tells it from a later process with the same id
    is_fork: bool
    faults: int
    anonymous: float
    mapped: float
    high_water: float  # of `anonymous` and `mapped` together
    shared: float = 0.0  # the part of `anonymous` that is counted for another process

    @property
    def own(self) -> float:
        return max(0.0, self.anonymous - self.shared)

    def continues(self, earlier: "_Process") -> bool:
        return (self.started, self.is_fork) == (earlier.started, earlier.is_fork)


class _Allowance:
    """Keeps the CPU time of a repeated job to a share of the time that passes."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._free_at = time.monotonic()

    @property
    def is_left(self) -> bool:
        return time.monotonic() >= self._free_at

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        saved_since = max(self._free_at, time.monotonic() - _MOST_SAVED_SECONDS / self._share)
        self._free_at = saved_since + (time.thread_time() - began) / self._share


class TreeMemory:
    """Follows the memory of a process tree, in which a page that forks share counts once."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._processes: dict[int, _Process] = {}  # empty while the root has no descendant
        self._root_mb = 0.0
        self._most_mapped = 0.0  # by a descendant
        self._maybe_copied = 0.0  # since the last walk
        self._looking, self._walking = _Allowance(_LOOKING_SHARE), _Allowance(_WALKING_SHARE)

    def read(self) -> TreeLevel | None:
        """Returns the tree's memory, or None if it is unknown or too costly to read just now."""
        if self._looking.is_left:
            with self._looking.spending():
                level = self._look()
            return self._after_walk(level)
        return None if self._processes else self._root_alone()

    def descendants_mb(self) -> float:
        """Returns what the descendants hold. It always looks, so call it when nothing is timed."""
        level = self._after_walk(self._look())
        return level.descendants if level else 0.0

    def anonymous_part(self, resident: float) -> float:
        """Returns how many of a descendant's `resident` megabytes were not mapped files."""
        root = _read_process(self._pid)
        return resident - (self._most_mapped or (root.mapped if root else resident))

    def _root_alone(self) -> TreeLevel | None:
        if not (megabytes := resident_mb(str(self._pid))):
            return None
        self._root_mb = megabytes
        return TreeLevel(megabytes, 0.0, megabytes)

    def _look(self) -> TreeLevel | None:
        before, found = self._processes, self._descendants()
        root = _read_process(self._pid) if found else None
        if root is None:
            self._processes, self._maybe_copied = {}, 0.0
            return self._root_alone()
        self._most_mapped = max(self._most_mapped, *(each.mapped for each in found.values()))
        self._processes = {self._pid: root, **found}
        throughout = spike = 0.0
        for pid, now in self._processes.items():
            last = before.get(pid)
            if last is None or not now.continues(last):
                last = self._at_first(pid, now, before)
            now.shared = last.shared
            self._maybe_copied += (now.faults - last.faults) * _PAGE_MB - (now.own - last.own)
            least = min(now.own, last.own)
            throughout += least
            if now.high_water > last.high_water:
                top = now.high_water - max(now.mapped, last.mapped) - now.shared
                spike = max(spike, top - least)
        self._root_mb, self._maybe_copied = root.anonymous, max(0.0, self._maybe_copied)
        # Two processes need not have had their spikes at the same moment.
        return self._level(throughout + spike)

    def _at_first(self, pid: int, now: _Process, before: dict[int, _Process]) -> _Process:
        """Returns the state from which a process that is seen for the first time has come."""
        if pid == self._pid:  # its faults are not read while it is alone, so any may be copies
            return replace(now, anonymous=self._root_mb, faults=0)
        inherited = 0.0
        if now.is_fork:
            parents = (tree[now.parent] for tree in (before, self._processes) if now.parent in tree)
            earlier = self._root_mb if now.parent == self._pid else 0.0
            inherited = max((each.anonymous for each in parents), default=now.anonymous)
            inherited = min(max(inherited, earlier), now.high_water - now.mapped)
        return _Process(now.parent, now.started, now.is_fork, 0, inherited, 0.0, 0.0, inherited)

    def _descendants(self) -> dict[int, _Process]:
        """Returns the root's descendants, with any that were seen before their parent ended."""
        found = {}
        waiting = dict.fromkeys([*_children(self._pid), *self._processes.keys() - {self._pid}])
        queue = list(waiting)
        for pid in queue:
            if (process := _read_process(pid)) is None:
                continue
            known = self._processes.get(pid)
            if known and known.started != process.started:
                continue
            if not process.is_fork or process.faults >= _FEWEST_FAULTS_OF_A_FORK:
                found[pid] = process
            new = [child for child in _children(pid) if child not in waiting]
            waiting |= dict.fromkeys(new)
            queue += new
        return found

    def _level(self, peak: float) -> TreeLevel:
        total = sum(each.own for each in self._processes.values())
        return TreeLevel(total, total - self._root_mb, max(total, peak))

    def _after_walk(self, level: TreeLevel | None) -> TreeLevel | None:
        """Returns the level, corrected by a walk through the page tables if one is due."""
        forks = (each.is_fork for pid, each in self._processes.items() if pid != self._pid)
        if level is None or not any(forks) or not self._walking.is_left:
            return level
        if self._maybe_copied < max(_LEAST_COPIED_MB, _LEAST_COPIED_SHARE * level.total):
            return level
        with self._walking.spending():
            self._walk()
        return self._level(level.peak)

    def _walk(self) -> None:
        """Finds how much of each descendant's memory is counted for another process."""
        shared = {}
        for pid in self._processes:
            rollup = _read(f"/proc/{pid}/smaps_rollup")
            whole, share = re.search(rb"Anonymous:\s*(\d+)", rollup), _PROPORTIONAL.search(rollup)
            if not (whole and share):
                return
            shared[pid] = (int(whole[1]) - int(share[1])) / 1024
        # If a process let go of its pages meanwhile, those read after it had too large a share.
        for pid, process in self._processes.items():
            if (now := _read_process(pid)) is None or not now.continues(process):
                return
        # The root counts in full, so the others' shares of its pages are taken off them.
        of_root, of_others = shared.pop(self._pid), sum(shared.values())
        for pid, megabytes in shared.items():
            self._processes[pid].shared = megabytes and megabytes * (1 + of_root / of_others)
        self._maybe_copied = 0.0


def _read_process(pid: int) -> _Process | None:
    """Returns a process's counters, or None if it has ended."""
    # In this order, the memory of a process that calls exec just now is never taken as its own.
    fields = _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    status = _STATUS.search(_read(f"/proc/{pid}/status"))
    if not (fields and status):
        return None
    high_water, resident, anonymous = (int(each) / 1024 for each in status.groups())
    return _Process(
        parent=int(fields[1]),
        started=int(fields[19]),
        is_fork=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        faults=int(fields[7]),
        anonymous=anonymous,
        mapped=resident - anonymous,
        high_water=high_water,
    )


def _children(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            yield from map(int, _read(f"/proc/{pid}/task/{thread}/children").split())


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(2**16)
    return b""
