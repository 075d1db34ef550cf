"""The orchestrator's handle on one forked child: it gives the child turns and detects failures."""

import math
import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar, cast

import psutil

from orchestrator.files import remove_tree
from orchestrator.measure.host.scratch import short_path
from orchestrator.measure.processes.dumps import dumped_stack
from orchestrator.measure.processes.gpu_use import GpuWatch
from orchestrator.measure.processes.parents import Parent, Wire
from orchestrator.measure.processes.retrying import Retrying
from orchestrator.measure.protection.supervision.refusals import Refusal, Refusals
from orchestrator.model.steps import HaltKind
from orchestrator.worker.protocol import (
    Conditions,
    Failure,
    Message,
    Place,
    Reply,
    Task,
)
from orchestrator.worker.readings.gauges import resident_mb

if TYPE_CHECKING:  # it needs POSIX
    from orchestrator.measure.protection.supervision.supervisor import Supervisor

R = TypeVar("R", bound=Reply)

MAX_OUTPUT_BYTES = 256 * 2**20
KEPT_OUTPUT_BYTES = 64 * 2**10

_CHECK_SECONDS = 0.1
_FIRST_REMINDER_SECONDS = 0.02
_LEAST_FREE_MEMORY = 0.03  # of the machine's; a large child is ended before the system has to act
# A child that does no work and is refused again and again waits in vain. It is ended after so long.
_SECONDS_OF_RETRYING = 20.0
_IN_VAIN = "It did nothing but try again."


@dataclass
class CaseEnded(Exception):  # noqa: N818 (a skip is no error)
    """Says why a child ended without a result: it failed, or it skipped its case."""

    status: Literal["skipped", "failed"]
    reason: str
    detail: str | None = None
    kind: HaltKind = "crash"
    error: str = ""  # the type of an exception
    frames: Sequence[tuple[str, int, str]] = ()  # its paths, lines and functions, outermost first
    refusal: Refusal | None = None  # the connection for want of which it failed


@dataclass(frozen=True)
class Limits:
    seconds: float
    remedy: str  # how the user can give it more seconds
    memory_mb: float
    abandoned: threading.Event  # Ctrl-C reaches the main thread only


class Child:
    """A forked worker process that does one task, in a folder of its own."""

    def __init__(
        self,
        parent: Parent,
        task: Task,
        conditions: Conditions,
        folder: Path,
        limits: Limits,
        supervisor: "Supervisor",
    ) -> None:
        """Has `parent` fork the child, and sends the child its task."""
        self.refusals = Refusals(folder / "refusals", task["roots"], supervisor.refuses_unseen)
        self._supervisor = supervisor
        self._retrying: Retrying | None = None
        self.limits = limits
        self.gpu_watch = GpuWatch(visible=())
        self.pid = 0
        self._parent = parent
        self.folder = folder
        self._short_folder = short_path(folder.parent) / folder.name
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        self.step_log = folder / "steps"
        self._status: int | None = None
        self._checked = self._resumed = time.monotonic()
        self._reminder = math.inf
        self._wire = Wire()
        for name in ("cwd", "tmp"):
            (folder / name).mkdir(parents=True)
        with suppress(OSError):  # the first reply that is awaited reports it
            self.pid = parent.fork(self._wire)
        if self.pid:
            supervisor.follow(self.pid, self.refusals)
        place = Place(
            **conditions,
            cwd=str(folder / "cwd"),
            tmp=str(self._short_folder / "tmp"),
            stdout=str(self._stdout),
            stderr=str(self._stderr),
            step_log=str(self.step_log),
            refusals=str(self.refusals.notes),
        )
        placed: Task = {**task, "place": place}
        self.send(placed)

    def send(self, message: Message) -> None:
        with suppress(OSError):
            self._wire.send(message)

    def resume(self) -> None:
        self._resumed = time.monotonic()
        self._reminder = self._resumed + _FIRST_REMINDER_SECONDS
        self._signal(signal.SIGCONT)

    def stop(self) -> None:
        """Freezes the child, since idle threads spin and background ones would work ahead."""
        self._reminder = math.inf
        self._signal(signal.SIGSTOP)

    def _remind_to_go_on(self) -> None:
        """Continues the child's processes again, at intervals that double.

        If a whole pause falls within a thread's `fork`, Linux gives the new process only the signal
        to stop.
        """
        if (now := time.monotonic()) > self._reminder:
            self._reminder = now + (now - self._resumed)
            self._signal(signal.SIGCONT)

    def reply(self, expected: type[R], patience: float = 1.0) -> R:
        """Waits for the child's next message, for at most `patience` times its time limit."""
        deadline = time.monotonic() + self.limits.seconds * patience
        while (message := self.poll(_CHECK_SECONDS, expected)) is None:
            if time.monotonic() > deadline:
                raise self.timed_out()
        return message

    def poll(self, seconds: float, expected: type[R]) -> R | None:
        """Returns the child's next message, or None if none came in time. Raises CaseEnded."""
        if self.limits.abandoned.is_set():
            raise KeyboardInterrupt
        try:
            if not self.pid:
                raise ConnectionError
            message = self._wire.receive(seconds, expected)
            if message is None and not self._healthy():
                message = self._wire.receive(0, expected)  # it may have replied and left just now
                if message is None:
                    raise ConnectionError
        except ConnectionError:
            self._check_stopped()
            raise self._death() from None
        self._check_stopped()
        if message is None:
            self._remind_to_go_on()
            self._check_retrying(seconds)
            return None
        self._retrying = None
        self.gpu_watch.hear(message)
        if (failure := cast(Failure, message)).get("status"):  # it may take the place of any reply
            self._check_output()
            raise self.ending_of(failure)
        return message

    def ending_of(self, message: Failure, refused_before: int = 0) -> CaseEnded:
        """Converts a worker's message about an exception or a skip into a `CaseEnded`."""
        ending = CaseEnded(message["status"], message["reason"], message.get("detail"), "exception")
        ending.error, ending.frames = message.get("error", ""), message.get("frames", ())
        if ending.status == "failed" and (self.refusals.count or self._supervisor.refuses_unseen):
            ending.refusal = self.refusals.cause_of(message, self.errors(), refused_before)
        return ending

    def _check_stopped(self) -> None:
        """Ends the child if any of the run's executions has used code that cannot be guarded."""
        if cause := self._supervisor.stopped_by:
            raise replace(self._killed("The run was stopped before any repeat."), refusal=cause)

    def _check_retrying(self, seconds: float) -> None:
        """Ends the child if it does nothing but try a refused connection again and again.

        `seconds` is for how long it has just been allowed to run.
        """
        self.refusals.read_errors(self._stderr)
        if not self.refusals.count:
            return
        since = self._retrying = self._retrying or Retrying(self.pid, self.refusals)
        since.seconds += seconds
        if since.seconds < _SECONDS_OF_RETRYING:
            return
        if since.is_all_it_does():
            raise self._waiting_in_vain()
        self._retrying = None

    def timed_out(self) -> CaseEnded:
        seconds, remedy = round(self.limits.seconds, 1), self.limits.remedy
        return self.given_up(f"It timed out after {seconds:g} s. If it needs longer, {remedy}.")

    def given_up(self, reason: str) -> CaseEnded:
        """Kills a child that has not finished, and returns its ending with its stacks.

        If it was only waiting for a refused connection, that takes the place of `reason`.
        """
        self.resume()
        if self.only_retries():
            return self._waiting_in_vain()
        return self._killed_with_stacks(reason)

    def only_retries(self) -> bool:
        """Returns whether the child has lately done no work but to try a refused connection."""
        return self._retrying is not None and self._retrying.is_all_it_does()

    def retried_in_vain(self) -> CaseEnded:
        """Returns the ending of a child that only retried, whatever it did afterwards."""
        return CaseEnded("failed", _IN_VAIN, kind="unfinished", refusal=self.refusals.awaited([]))

    def _waiting_in_vain(self) -> CaseEnded:
        ending = self._killed_with_stacks(_IN_VAIN)
        return replace(ending, refusal=self.refusals.awaited(dumped_stack(self.all_errors())))

    def _killed_with_stacks(self, reason: str) -> CaseEnded:
        with suppress(OSError):
            os.kill(self.pid, signal.SIGUSR2)  # makes it print its stacks
        time.sleep(0.2)
        return replace(self._killed(reason), kind="unfinished")

    def _healthy(self) -> bool:
        """Returns whether the child is alive. Kills it if it is over its memory or output limit.

        The socket to the child does not reliably show that the child has died. A process that the
        child started may keep the socket open.
        """
        if time.monotonic() - self._checked < _CHECK_SECONDS:
            return True
        self._checked = time.monotonic()
        self._check_output()
        self.gpu_watch.look(self.pid)
        try:
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
            used = resident_mb(str(self.pid)) or process.memory_info().rss / 2**20
        except psutil.Error:
            return False
        if used > self.limits.memory_mb or (used > self.limits.memory_mb / 8 and _memory_is_out()):
            raise self._killed(
                f"It ran out of memory: it was ended at {used:,.0f} MB. "
                "Give it less data, or raise --memory-limit if the machine has more."
            )
        return True

    def _check_output(self) -> None:
        if _size(self._stdout) + _size(self._stderr) > MAX_OUTPUT_BYTES:
            raise self._killed(
                f"It flooded its output with more than {MAX_OUTPUT_BYTES // 2**20} MB. Print less."
            )

    def _killed(self, reason: str) -> CaseEnded:
        self.end()
        return CaseEnded("failed", reason, self.errors() or None)

    def _death(self) -> CaseEnded:
        # Closing descriptors is the start of an exit; a kill now would hide the real status.
        with suppress(psutil.Error):
            deadline = time.monotonic() + 1
            while self.pid and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return self._killed("It closed the descriptor on which it reports its times.")
                time.sleep(0.01)
        self.end()
        return self._killed(_explain(self._status))

    def end(self) -> None:
        """Kills the child and all that it started. Its output stays readable."""
        if self.pid:
            try:
                self._status = self._parent.reap(self.pid)
            except (OSError, ValueError):  # the parent has gone
                self._signal(signal.SIGKILL)
            self._supervisor.forget(self.pid)
            self.pid = 0
        self._wire.close()

    def close(self) -> None:
        self.end()
        remove_tree(self.folder)

    def printed(self) -> str:
        return self._text(self._stdout)

    def errors(self) -> str:
        return self.all_errors()[-8000:]

    def all_errors(self) -> str:
        return self._text(self._stderr)

    def without_own_folder(self, text: str) -> str:
        """Masks the paths of the child's folder, which no two executions share."""
        for folder in (self.folder, self._short_folder):
            text = text.replace(str(folder), "<scratch>")
        return text

    def _text(self, path: Path) -> str:
        return self.without_own_folder(read_ends(path))

    def _signal(self, number: int) -> None:
        if self.pid:
            with suppress(OSError):
                os.killpg(self.pid, number)


def read_ends(path: Path) -> str:
    """Returns the start and the end of an output file, as text whatever its bytes are."""
    half, size = KEPT_OUTPUT_BYTES // 2, _size(path)
    if not size:
        return ""
    with path.open("rb") as file:
        data = file.read(half)
        if size > KEPT_OUTPUT_BYTES:
            data = data.rpartition(b"\n")[0] + b"\n[...]\n"
            file.seek(-half, os.SEEK_END)
            file.readline(half // 2)
        data += file.read(half)
    return data.decode(errors="replace").replace("\0", "\ufffd")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _memory_is_out() -> bool:
    memory = psutil.virtual_memory()
    return memory.available < _LEAST_FREE_MEMORY * memory.total


def _explain(status: int | None) -> str:
    if status is None:
        return "The interpreter that started it died. See the environment's log."
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"Its process exited with code {code} before it finished, as os._exit makes it."
    if -code == signal.SIGKILL:
        return "It was killed by SIGKILL, which is how the system ends one that is out of memory."
    names = {number.value: number.name for number in signal.Signals}
    return f"It crashed with {names.get(-code, f'signal {-code}')} ({signal.strsignal(-code)})."
