"""Readings of this process, taken outside the timed code. A reading that /proc must give is None,
or zero, where there is no /proc."""

import contextlib
import ctypes
import functools
import mmap
import os
import time
from typing import Any, Dict, List, Optional, Tuple

from ..clocks import monotonic, process_time, thread_time
from ..devices import cuda
from ..protocol import Usage
from .queueing import ForeignTime, ThreadTimes, queued_seconds

with contextlib.suppress(ImportError):  # Windows lacks it, and loads this module to write a report
    import resource

_PAGE_MB = mmap.PAGESIZE / 2**20
_MOST_KEPT_OPEN = 128  # descriptors, of the 1,024 that a workload is often allowed
_UNINTERRUPTED_SECONDS = 5e-4
_BYTES_PER_CPU = 256  # of /proc/stat, at most

_foreign_time = ForeignTime()


def _read(path: str, size: int = 8192) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return os.read(descriptor, size)
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def resident_mb(process: str = "self") -> Optional[float]:
    """Returns a process's anonymous resident memory in megabytes, or None without /proc.

    Mapped files are left out, since a forked process faults their pages in again as it runs.
    """
    fields = _read(f"/proc/{process}/statm").split()
    return (int(fields[1]) - int(fields[2])) * _PAGE_MB if fields else None


def release_free_heap() -> None:
    """Gives the freed heap back to the system, where the C library can.

    Imports leave megabytes of freed heap, more in one process than in the next, and growth into
    those would go unseen.
    """
    trim = _malloc_trim()
    if trim:
        trim(0)


@functools.lru_cache(maxsize=1)
def _malloc_trim() -> Any:
    return getattr(ctypes.CDLL(None), "malloc_trim", None)


class PeakGauge:
    """Reads the peak of `resident_mb` since the last reading.

    The peak is known only if it is higher than all earlier peaks. Otherwise the present value is
    returned. The kernel's high-water mark is not reset, because the workload may be reading it too.
    """

    def __init__(self) -> None:
        self._high_water = self._of_children = 0
        self.read()
        self.of_children()

    def of_children(self) -> Optional[float]:
        """Returns the peak, with mapped files, of a child process that ended since the last call.

        It is known only if it is higher than the peaks of all earlier children, and than this
        process's own, which a child inherits. This is called after `read`.
        """
        before = max(self._of_children, self._high_water)
        self._of_children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        is_known = self._high_water and self._of_children > before
        return self._of_children / 1024 if is_known else None

    def read(self) -> Optional[float]:
        lines = (line.split() for line in _read("/proc/self/status").splitlines())
        kilobytes = {line[0]: int(line[1]) for line in lines if line[-1:] == [b"kB"]}
        if b"RssAnon:" not in kilobytes:
            return None
        anonymous, high_water = kilobytes[b"RssAnon:"], kilobytes[b"VmHWM:"]
        if high_water > self._high_water:
            self._high_water = high_water
            mapped = kilobytes[b"VmRSS:"] - anonymous
            anonymous = max(anonymous, high_water - mapped)
        return anonymous / 1024


def _threads(process: str = "self") -> List[str]:
    try:
        return os.listdir(f"/proc/{process}/task")
    except OSError:
        return []


def thread_count() -> int:
    return len(_threads())


def _schedstat(thread: str, process: str = "self") -> str:
    return f"/proc/{process}/task/{thread}/schedstat"


def queued_by_thread(process: str = "self") -> Dict[str, int]:
    """Returns the nanoseconds for which each thread was ready to run, and given no CPU."""
    stats = ((thread, _read(_schedstat(thread, process)).split()) for thread in _threads(process))
    return {thread: int(fields[1]) for thread, fields in stats if fields}


def awake_seconds() -> float:
    """Returns for how long the calling thread has run, or was ready to and given no CPU."""
    stat = _read("/proc/thread-self/schedstat")
    return thread_time() + (_thread_times(stat).queued if stat else 0.0)


def _thread_times(schedstat: bytes) -> ThreadTimes:
    ran, queued, _ = schedstat.split()
    return ThreadTimes(int(ran) / 1e9, int(queued) / 1e9)


def _times_by_thread() -> Dict[str, ThreadTimes]:
    stats = ((thread, _read(_schedstat(thread))) for thread in _threads())
    return {thread: _thread_times(stat) for thread, stat in stats if stat}


def _idle_by_cpu() -> Dict[int, float]:
    """Returns the seconds for which each of this process's CPUs has been idle."""
    cpus = os.sched_getaffinity(0)
    rows = _read("/proc/stat", _BYTES_PER_CPU * (max(cpus) + 2)).split(b"\n")[1:-1]
    ticks = {int(row[0][3:]): row[4:6] for row in map(bytes.split, rows) if row[0][:3] == b"cpu"}
    second = os.sysconf("SC_CLK_TCK")
    return {cpu: sum(map(int, ticks[cpu])) / second for cpu in cpus if cpu in ticks}


class QueueGauge:
    """Reads each thread's time on a CPU and its wait for one, from files that it keeps open.

    With the hundred threads of a gRPC server, opening the files takes as long as a batch.
    """

    def __init__(self) -> None:
        self._descriptors: Dict[str, int] = {}

    def read(self) -> Dict[str, ThreadTimes]:
        threads = _threads()
        if len(threads) > _MOST_KEPT_OPEN:
            return _times_by_thread()
        for ended in self._descriptors.keys() - threads:
            os.close(self._descriptors.pop(ended))
        times = {}
        for thread in threads:
            try:
                if thread not in self._descriptors:
                    self._descriptors[thread] = os.open(_schedstat(thread), os.O_RDONLY)
                times[thread] = _thread_times(os.pread(self._descriptors[thread], 128, 0))
            except (OSError, ValueError):  # it ended just now
                continue
        return times


class StealGauge:
    """Measures steal time: how long a virtual machine's host took this process's CPU away.

    The process must be pinned to one CPU. /proc/stat reports steal time only in ticks of 10 ms. But
    the scheduler's clock stands still during steal time, and /proc shows that clock to the
    nanosecond.
    """

    def __init__(self) -> None:
        totals = _read("/proc/stat").split(None, 9)
        # A kernel that keeps account of interrupts stops the clock for those too.
        self._usable = len(totals) > 8 and totals[8] != b"0" and totals[6] == b"0"
        self._start: Optional[Tuple[int, float]] = None

    def start(self) -> None:
        self._start = self._lag()

    def stop(self) -> float:
        before, now = self._start, self._lag()
        return max(0.0, now[1] - before[1]) if before and now and before[0] == now[0] else 0.0

    def _lag(self) -> Optional[Tuple[int, float]]:
        """Returns the CPU's number, and the seconds by which its scheduler's clock is behind.

        Returns None if that is unknown.
        """
        if not self._usable or len(os.sched_getaffinity(0)) > 1:
            return None
        began = monotonic()
        process_time()  # brings the scheduler's reading up to date
        clock = _read("/proc/self/sched").partition(b"se.exec_start")[2].split(None, 2)
        if not clock or monotonic() - began > _UNINTERRUPTED_SECONDS:
            return None
        return min(os.sched_getaffinity(0)), began - float(clock[1]) / 1e3


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return False
    return True


def other_threads_cpu() -> float:
    """Returns the CPU seconds of this process's other threads.

    It is zero where a thread's own clock is missing, as in older builds for macOS.
    """
    clock = getattr(time, "CLOCK_THREAD_CPUTIME_ID", None)
    return 0.0 if clock is None else process_time() - time.clock_gettime(clock)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def unreaped_cpu() -> float:
    """Returns the CPU seconds of the child processes that still exist, such as a fork server.

    The time of their own children is included, once those have been reaped.
    """
    pids = b" ".join(_read(f"/proc/self/task/{thread}/children") for thread in _threads()).split()
    stats = (_read(f"/proc/{int(pid)}/stat").rpartition(b") ")[2].split() for pid in pids)
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


class UsageGauge:
    """Measures how the scheduler treats this process from now until `stop`."""

    def __init__(self, batches: Optional[QueueGauge] = None) -> None:
        """`batches` is for one of many like stretches, which are not expected to start threads."""
        self._read_threads = batches.read if batches else _times_by_thread
        self._children_cpu = _children_cpu()
        self._began = monotonic()
        self._threads = self._read_threads()
        may_be_several = len(self._threads) > 1 if batches else bool(self._threads)
        self._idle = _idle_by_cpu() if may_be_several else {}
        self._switches = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        self._cpu = process_time()

    def lap(self) -> Optional[Usage]:
        """Returns the usage so far, or None if the process has slept.

        It reads no file. One that never slept was off the CPU only because of other programs.
        """
        if resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw > self._switches or not self._threads:
            return None
        cpu = process_time() - self._cpu
        return Usage(cpu=cpu, children_cpu=0.0, queued=0.0, slept=False, alone=True)

    def restart(self) -> None:
        """Starts again after a `lap`, as nearly as that is possible without reading a file."""
        self._cpu, self._began = process_time(), monotonic()

    def stop(self) -> Usage:
        cpu = process_time() - self._cpu
        slept = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw > self._switches
        queued = self._queued(cpu)
        children_cpu = _children_cpu() - self._children_cpu
        # Waiting behind one's own child processes is the case's cost, not a neighbour's.
        alone = not children_cpu and not has_children()
        if cuda.gpus_used():  # a GPU works on while its process waits for a CPU, so nothing is lost
            queued, slept = 0, True
        return {
            "cpu": cpu + children_cpu,
            "children_cpu": children_cpu,
            "queued": queued if alone else 0.0,
            # Without scheduler statistics, the count of switches is not to be trusted either.
            "slept": slept or not alone or not self._threads,
            "alone": alone,
        }

    def _queued(self, cpu: float) -> float:
        """Returns the seconds for which this process waited for a CPU that another program had."""
        active = {}
        for thread, now in self._read_threads().items():
            before = self._threads.get(thread, ThreadTimes(0.0, 0.0))
            if now.ran > before.ran:
                active[thread] = ThreadTimes(now.ran - before.ran, now.queued - before.queued)
        wall = monotonic() - self._began
        queued = queued_seconds(active, str(os.getpid()), wall)
        if len(self._threads.keys() | active.keys()) < 2 or not self._idle:
            return queued
        idle = _idle_by_cpu()
        if idle.keys() != self._idle.keys():
            return queued
        rested = sum(idle.values()) - sum(self._idle.values())
        return min(queued, _foreign_time.within(len(idle) * wall - cpu, rested))
