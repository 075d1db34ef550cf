"""A copy of a script's process as it was after its imports. Its forks run the rest again."""

import math
import os
import shutil
import signal
import stat
import sys
import time
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple, cast

from ..channel import Channel
from ..protection import view
from ..protocol import Orders, StandbyNews, Task
from ..readings import gauges
from . import forks, pages

_STATELESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_THREAD_EXIT_SECONDS = 0.02  # a thread that was joined is still listed for a moment


def leave(channel: Channel, task: Task, most_mb: float) -> Optional[Orders]:
    """Forks a standby from this process, if that is safe.

    The orchestrator is told, on the standby's connection, whether there is one or why not. This
    function returns None in the script's own process. It returns again in each fork of the standby,
    with that fork's orders.
    """
    spare = Channel(task.pop("standby_descriptor"))
    try:
        hazard = _hazard(
            [0, 1, 2, task.get("step_descriptor", 0), channel.descriptor, spare.descriptor],
            most_mb,
        )
        if not hazard:
            files, resident, restore_random = _Files(task), pages.resident(), _random_restorer()
            sys.stdout.flush()
            go_between = os.fork()
    except Exception as error:  # no fault of the script's
        hazard = f"forking failed with {type(error).__name__}"
    if not hazard and go_between == 0:
        try:
            # The script must not find a child that it did not start.
            pid = forks.fork_group()
            if pid:
                spare.send(StandbyNews(pid=pid))
                os._exit(0)
            channel.switch_to(spare.descriptor)
            forks.serve(channel, files.objection)
            orders = cast(Orders, channel.receive())
            restore_random()
            pages.touch(resident)
            return orders
        except BaseException:
            os._exit(0)
    if not hazard:
        # Only now: a pool that survives a fork, as OpenBLAS's does, has stopped for it.
        if not _spin(lambda: gauges.thread_count() == 1, _THREAD_EXIT_SECONDS):
            hazard = "a library's native threads are running"
            os.kill(go_between, signal.SIGKILL)  # it may be waiting for a lock of theirs
        _spin(lambda: os.waitpid(go_between, os.WNOHANG)[0] != 0, math.inf)
        pages.touch(resident)
    spare.send(StandbyNews(is_settled=True, hazard=hazard))
    os.close(spare.descriptor)
    return None


def _hazard(ours: Sequence[int], most_mb: float) -> Optional[str]:
    """Returns the reason why this process cannot safely be forked, or None if it can.

    Most reasons are state that a fork would lose or share, such as a thread or an open file.
    """
    if not pages.can_touch():
        return "that needs Linux 5.14"
    if (gauges.resident_mb() or 0.0) > most_mb:
        return "there is too little memory for its copies"
    if len(sys._current_frames()) > 1:
        return "a thread is running"
    if gauges.has_children() or signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
        return "it has child processes, or watches for them"
    if any(signal.getitimer(timer)[0] for timer in _TIMERS):
        return "a timer is set"
    for name in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{name}"  # that of the listing itself is gone by now
        is_theirs = int(name) not in ours and os.path.lexists(link)
        if is_theirs and os.readlink(link) not in _STATELESS_DEVICES:
            return "a file, socket or device is open"
    if pages.has_shared_memory():
        return "it has shared memory"
    return None


def _spin(is_done: Callable[[], bool], seconds: float) -> bool:
    """Waits without sleeping until `is_done()` is true. Returns False if `seconds` pass first.

    A side that slept in its turn would seem to wait for another side's lock.
    """
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if is_done():
            return True
        os.sched_yield()
    return is_done()


def _random_restorer() -> Any:
    """Returns a function that gives `random` its present state back.

    Python seeds `random` anew in a fork, and would undo the script's own seed.
    """
    generator = getattr(sys.modules.get("random"), "_inst", None)
    state = generator and generator.getstate()
    return lambda: generator and generator.setstate(state)


class _Files:
    """Checks that the files which the script can write to have not changed.

    All forks of a standby share those files, so each fork must find them the same.
    """

    def __init__(self, task: Task) -> None:
        self._temporary = task["place"]["tmp"]
        self._folders: List[str] = [self._temporary, *view.layers(), *task["mirrors"]]
        self._before = self._survey()

    def objection(self) -> Optional[str]:
        for entry in list(os.scandir(self._temporary)):
            if entry.path in self._before:
                continue
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry.path, ignore_errors=True)
            else:
                os.remove(entry.path)
        return None if self._survey() == self._before else "it writes files"

    def _survey(self) -> Dict[str, Tuple[int, ...]]:
        found = {}
        for top in self._folders:
            for parent, folders, files in os.walk(top):
                for path in (os.path.join(parent, name) for name in folders + files):
                    now = os.lstat(path)
                    content = () if stat.S_ISDIR(now.st_mode) else (now.st_size, now.st_ctime_ns)
                    found[path] = (now.st_ino, now.st_mode, *content)
        return found
