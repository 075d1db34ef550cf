"""Tells a child that only tries a refused connection again from one that also does work.

A loop that sleeps between its attempts uses little CPU. One that never sleeps uses as much as a
program that reports each step to a server and carries on. Its stacks tell those two apart.
"""

import random
import re
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.measure.processes.dumps import single_stacks
from orchestrator.measure.protection.supervision.refusals import NotedStack, Refusals
from orchestrator.worker import origins
from orchestrator.worker.protection.retries import STACKS_SUFFIX

_FEWEST_RETRIES = 2
_IDLE_SHARE = 0.1  # of a CPU
# The most CPU seconds that one attempt takes: if it starts a program or sets up a client with its
# certificates, and if it is little more than the system call.
_DEAR_ATTEMPT, _BARE_ATTEMPT = 0.1, 0.002
_LOOKS, _SECONDS_BETWEEN_LOOKS = 100, 0.003
_FEWEST_STACKS = 10
# What a loop does around an attempt: it makes a socket, and logs the error.
_AROUND_AN_ATTEMPT = re.compile(r"(socket|ssl|traceback)\.py|logging/.*")


class Retrying:
    """A period in which a child has been refused a connection, and has sent no message."""

    def __init__(self, pid: int, refusals: Refusals) -> None:
        self.seconds = 0.0  # for which the child has been allowed to run
        self._pid, self._refusals = pid, refusals
        self._refused, self._cpu = refusals.count, _cpu_seconds(pid)

    def is_all_it_does(self) -> bool:
        """Returns whether the child has done no work but to try again. It must not be stopped."""
        attempts = self._refusals.count - self._refused
        own, others = (
            now - then for now, then in zip(_cpu_seconds(self._pid), self._cpu, strict=True)
        )
        if attempts < _FEWEST_RETRIES:
            return False
        if own + others < _IDLE_SHARE * self.seconds:
            return True
        if own + others > attempts * _DEAR_ATTEMPT:
            return False
        if self._refusals.last.program:
            return own < others or own < attempts * _BARE_ATTEMPT
        refused = self._refusals.stacks()
        stacks = self._sampled_stacks() if refused else []
        if len(stacks) < _FEWEST_STACKS:  # native code, another thread or a fork makes them
            return own + others < attempts * _BARE_ATTEMPT
        return sum(_is_attempt(stack, refused) for stack in stacks) > len(stacks) / 2

    def _sampled_stacks(self) -> Sequence[NotedStack]:
        """Returns stacks of the child's main thread, from moments at which it was computing."""
        file = Path(f"{self._refusals.notes}{STACKS_SUFFIX}")
        with suppress(OSError, psutil.Error):
            process, before = psutil.Process(self._pid), file.stat().st_size
            for _ in range(_LOOKS):
                if process.status() == psutil.STATUS_RUNNING:
                    process.send_signal(signal.SIGURG)
                time.sleep(random.uniform(0, 2 * _SECONDS_BETWEEN_LOOKS))
            return single_stacks(file.read_bytes()[before:].decode(errors="replace"))
        return []


def _is_attempt(stack: NotedStack, refused: Sequence[NotedStack]) -> bool:
    """Returns whether a stack is in one of the `refused` calls, or in a library that made one."""
    frames = {(str(path), line) for each in refused for path, line, *_ in each}
    for path, line, *_ in reversed(stack):
        home = origins.home_of(path := str(path))
        if home and home.origin == origins.LIBRARY:
            package = f"{home.folder}/{home.name_of(path).partition('/')[0]}"
            return any(Path(other).is_relative_to(package) for other, _ in frames)
        if home and home.origin == origins.STANDARD:
            if _AROUND_AN_ATTEMPT.fullmatch(home.name_of(path)):
                return True
        elif not home and not path.startswith("<frozen"):
            return (path, line) in frames
    return False


def _cpu_seconds(pid: int) -> tuple[float, float]:
    """Returns the CPU seconds of a process, and those of all the processes that it has started."""
    own = others = 0.0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        times = process.cpu_times()
        own, others = sum(times[:2]), sum(times[2:4])
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                others += sum(child.cpu_times()[:4])
    return own, others
