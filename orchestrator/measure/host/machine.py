"""The host: its description, its CPUs, and who else is using them."""

import hashlib
import os
import platform
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from orchestrator.environments.variables import tuning_variables
from orchestrator.errors import InputError
from orchestrator.measure.host.cgroups import Cgroups
from orchestrator.model.run import Machine
from orchestrator.progress import Progress

CpuSet = tuple[int, ...]

FORK_IS_SAFE = sys.platform == "linux"
CAN_PIN = hasattr(os, "sched_setaffinity")

_CGROUPS = Cgroups.of()
_SHORTEST_METERED = 0.03  # idle time is counted in hundredths of a second


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def available_cpus() -> CpuSet:
    """Returns the CPUs that the calling thread may use."""
    if CAN_PIN:
        return tuple(sorted(os.sched_getaffinity(0)))
    return tuple(range(os.cpu_count() or 1))


def cpu_count(requested: int | None) -> int:
    available = len(available_cpus())
    if requested and requested > available:
        raise InputError(
            f"--cpus {requested} asks for more than the {available} CPUs available.",
            f"Give a number from 1 to {available}.",
        )
    return requested or available


def cpu_sets(count: int) -> list[CpuSet]:
    """Returns disjoint sets of `count` CPUs. Timing uses the first, and other work all of them.

    The first holds the highest numbers, since CPU 0 usually serves most interrupts.
    """
    cpus = available_cpus()
    return [cpus[end - count : end] for end in range(len(cpus), count - 1, -count)]


def core_of(cpu: int) -> str:
    """Returns a name for a CPU's physical core, which its hyperthreads share."""
    topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
    return _read(topology / "thread_siblings_list") or str(cpu)


def cpu_quota() -> float:
    """Returns how many CPUs a container or a batch job may keep busy."""
    return _CGROUPS.cpu_quota()


@contextmanager
def staying_on_one_cpu() -> Iterator[None]:
    """Pins the calling thread to one CPU for the length of the block.

    The kernel then wakes the children that take turns on one other CPU, so all see its load.
    """
    if not CAN_PIN:
        yield
        return
    cpus = available_cpus()
    os.sched_setaffinity(0, cpus[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


@contextmanager
def visiting(cpu: int) -> Iterator[None]:
    """Runs the block on this CPU, so that nothing else runs there meanwhile, and then leaves it."""
    cpus = os.sched_getaffinity(0)
    with suppress(OSError):  # a cgroup keeps us off it
        os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus - {cpu} or cpus)
        os.sched_setaffinity(0, cpus)


def identity() -> str:
    """Returns a short digest that tells hosts apart and does not give a host's name away."""
    private = f"{platform.node()} {_read(Path('/etc/machine-id'))}"
    return hashlib.sha256(private.encode()).hexdigest()[:6]


def describe(cpus: int) -> Machine:
    model = re.search(r"model name\s*:\s*(.+)", _read(Path("/proc/cpuinfo")))
    system = f"{platform.system()} {platform.release().split('-')[0]}"
    with suppress(OSError):
        system = f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {system}"
    return Machine(
        id=identity(),
        os=system,
        architecture=platform.machine(),
        cpu=model[1].strip() if model else platform.processor() or "unknown",
        cores=cpus,
        memory_gb=round(psutil.virtual_memory().total / 2**30, 1),
        variables=tuning_variables(),
    )


def usable_memory_mb() -> float:
    return min(psutil.virtual_memory().available, _CGROUPS.memory_limit()) / 2**20


class LoadMeter:
    """Measures how much time other programs and CPU quotas take from the given CPUs.

    The measurement starts when the meter is created.
    """

    def __init__(self, cpus: Sequence[int]) -> None:
        self._cpus = cpus
        self._throttled = _CGROUPS.throttled_seconds()
        self._idle = self._idle_seconds()
        self._own = time.thread_time()
        self._began = time.monotonic()

    def _idle_seconds(self) -> float | None:
        times = psutil.cpu_times(percpu=True)
        if max(self._cpus) >= len(times) or not any(cpu.idle for cpu in times):
            return None  # some sandboxes keep no such account
        return sum(times[cpu].idle + getattr(times[cpu], "iowait", 0.0) for cpu in self._cpus)

    def foreign_load(self, workers_cpu: float) -> float | None:
        """Returns how many of the CPUs other programs kept busy on average, or None if unknown."""
        elapsed, idle = time.monotonic() - self._began, self._idle_seconds()
        if idle is None or self._idle is None or elapsed < _SHORTEST_METERED:
            return None
        ours = workers_cpu + time.thread_time() - self._own
        return max(0.0, len(self._cpus) - (idle - self._idle + ours) / elapsed)

    def throttled(self) -> float:
        return _CGROUPS.throttled_seconds() - self._throttled


@contextmanager
def exclusive_use(progress: Progress) -> Iterator[None]:
    """Waits for the machine-wide measuring lock, and holds it for the length of the block.

    Two runs that measured at the same time would slow each other down.
    """
    path = os.environ.get("VERDIFF_MACHINE_LOCK", "/tmp/verdiff-measuring.lock")
    lock = FileLock(path, mode=0o666)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress.say("Another verdiff run is measuring on this machine. Waiting for it to finish.")
        lock.acquire(poll_interval=0.5)
    except OSError as error:
        progress.say(f"Cannot lock {path} ({error.strerror}); make sure no other run is measuring.")
    try:
        yield
    finally:
        lock.release()
