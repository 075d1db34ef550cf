"""One interpreter that imports the libraries once, and forks a child per case."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.environments.model import Environment
from orchestrator.locations import WORKER
from orchestrator.measure import machine
from orchestrator.measure.wire import Message, Wire

_IMPORT_SECONDS = 300.0
_REPLY_SECONDS = 60.0


class Parent:
    def __init__(
        self, environment: Environment, variables: dict[str, str], start: Message, log: Path
    ) -> None:
        self._wire = Wire()
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [environment.executable, WORKER / "launch.py", str(self._wire.far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env=variables,
                pass_fds=[self._wire.far_end.fileno()],
                start_new_session=True,  # Ctrl-C is ours to handle
            )
        self._wire.far_end.close()
        self.cpu_seconds = 0.0  # of its imports
        self._imported = False
        self._lock = threading.Lock()
        with suppress(ConnectionError):
            self._wire.send(start)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_for_imports(self) -> bool:
        """Whether it survived them, in a state from which forking is safe."""
        try:
            reply = self._wire.receive(_IMPORT_SECONDS)
        except ConnectionError:
            return False
        self._imported = reply is not None
        self.cpu_seconds = reply["cpu"] if reply else 0.0
        return bool(reply and reply["can_fork"])

    def fork(self, wire: Wire) -> int:
        with self._serving_this_lane():
            self._ask({"do": "fork"})
            self._wire.send_descriptor(wire.far_end.fileno())
            wire.far_end.close()
            return int(self._reply()["pid"])

    def reap(self, pid: int) -> int:
        with self._serving_this_lane():
            return int(self._ask({"do": "reap", "pid": pid})["status"])

    def move_to(self, cpus: machine.CpuSet) -> None:
        if machine.CAN_PIN and self.alive:
            with suppress(OSError):
                os.sched_setaffinity(self._process.pid, cpus)

    @contextmanager
    def _serving_this_lane(self) -> Iterator[None]:
        """On the lane's own CPUs, where forking disturbs no other."""
        with self._lock:
            self.move_to(machine.available_cpus())
            yield

    def _ask(self, request: Message) -> Message:
        self._wire.send(request)
        return self._reply()

    def _reply(self) -> Message:
        try:
            reply = self._wire.receive(_REPLY_SECONDS)
        except KeyboardInterrupt:
            self._wire.close()  # a late reply would answer the wrong request
            raise
        if reply is None:
            raise ConnectionError
        return reply

    def dismiss(self) -> None:
        """The end of the channel tells it to end its children and leave."""
        self._wire.close()

    def close(self) -> None:
        self.dismiss()
        try:
            self._process.wait(10 if self._imported else 0)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
