"""The interpreters of a round: each imports the libraries once, and forks a child per case."""

import itertools
import json
import os
import random
import selectors
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from orchestrator.environments.variables import clean_variables
from orchestrator.locations import WORKER
from orchestrator.measure.host import machine
from orchestrator.model.environment import Environment
from orchestrator.model.variant import Variant
from orchestrator.worker.protocol import (
    Confinement,
    Fork,
    Forked,
    ForkReady,
    Message,
    Reap,
    Reaped,
    Start,
    Started,
)

if TYPE_CHECKING:  # it needs POSIX
    from orchestrator.measure.protection.supervision.supervisor import Supervisor

M = TypeVar("M", bound=Message)

_IMPORT_SECONDS = 300.0
_REPLY_SECONDS = 60.0
_MOST_KEPT = 8  # each may hold several hundred megabytes

# TensorFlow and JAX otherwise take most of a GPU's memory, for whichever side starts first. Each
# row has the variable that prevents it, its value, and the others by which a user decides that.
_SHARING_A_GPU = (
    ("TF_FORCE_GPU_ALLOW_GROWTH", "true", ()),
    (
        "XLA_PYTHON_CLIENT_PREALLOCATE",
        "false",
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"),
    ),
)


class Wire:
    """The orchestrator's end of the socket pair that connects it to a worker."""

    def __init__(self) -> None:
        self._socket, self.far_end = socket.socketpair()
        self._selector = selectors.PollSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._pending = bytearray()

    def send(self, message: Message) -> None:
        """Sends a message to the worker. Raises ConnectionError if the worker has gone."""
        self._socket.sendall(json.dumps(message).encode() + b"\n")

    @contextmanager
    def handing_over(self, wire: "Wire") -> Iterator[None]:
        """Passes the worker's end of another socket pair to this worker.

        The block must wait until the worker has it, and our copy is closed only then. macOS may
        discard a socket that nothing but a message in transit refers to.
        """
        with wire.far_end:
            socket.send_fds(self._socket, [b"x"], [wire.far_end.fileno()])
            yield

    def receive(self, seconds: float, expected: type[M]) -> M | None:
        """Returns the next message, taken to be as `expected`, or None if none came in time.

        Raises ConnectionError if the worker has gone.
        """
        deadline = time.monotonic() + seconds
        searched = 0
        while (end := self._pending.find(b"\n", searched)) < 0:
            searched = len(self._pending)
            if not self._selector.select(max(0.0, deadline - time.monotonic())):
                return None
            if not (chunk := self._socket.recv(1 << 20)):
                raise ConnectionError
            self._pending += chunk
        line = self._pending[:end]
        del self._pending[: end + 1]
        try:
            return cast(M, dict(json.loads(line)))
        except (ValueError, TypeError) as error:  # the workload wrote to our descriptor
            raise ConnectionError from error

    def close(self) -> None:
        self._selector.close()
        self._socket.close()
        self.far_end.close()


class Parent:
    """An environment's interpreter, which imports the libraries once and forks the children."""

    def __init__(
        self,
        environment: Environment,
        variables: dict[str, str],
        start: Start,
        log: Path,
        supervisor: "Supervisor",
    ) -> None:
        self._wire = Wire()
        self._lock = threading.Lock()
        with log.open("ab") as output:
            self._process = supervisor.launch(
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
        with suppress(ConnectionError):
            self._wire.send(start)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_for_imports(self) -> bool:
        """Waits for the imports, and returns whether the parent is alive and safe to fork."""
        try:
            reply = self._wire.receive(_IMPORT_SECONDS, Started)
        except ConnectionError:
            return False
        self._imported = reply is not None
        self.cpu_seconds = reply["cpu"] if reply else 0.0
        return bool(reply and reply["can_fork"])

    def move_to(self, cpus: machine.CpuSet) -> None:
        if machine.CAN_PIN and self.alive:
            with suppress(OSError):
                os.sched_setaffinity(self._process.pid, cpus)

    def fork(self, wire: Wire) -> int:
        """Forks a child whose connection is `wire`, and returns its process id."""
        with self._serving_this_lane():
            self._wire.send(Fork(do="fork"))
            self._reply(ForkReady)
            with self._wire.handing_over(wire):
                return self._reply(Forked)["pid"]

    def reap(self, pid: int) -> int:
        """Kills a child and all that it started, and returns its wait status."""
        with self._serving_this_lane():
            self._wire.send(Reap(do="reap", pid=pid))
            return self._reply(Reaped)["wait_status"]

    def dismiss(self) -> None:
        """Closes the channel, which tells the process to end its children and leave."""
        self._wire.close()

    def _reply(self, expected: type[M]) -> M:
        try:
            reply = self._wire.receive(_REPLY_SECONDS, expected)
        except KeyboardInterrupt:
            self._wire.close()  # a late reply would answer the wrong request
            raise
        if reply is None:
            raise ConnectionError
        return reply

    @contextmanager
    def _serving_this_lane(self) -> Iterator[None]:
        """Moves the parent to the calling lane's CPUs, so that forking disturbs no other lane."""
        with self._lock:
            self.move_to(machine.available_cpus())
            yield

    def close(self) -> None:
        self.dismiss()
        try:
            self._process.wait(10 if self._imported else 0)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


@dataclass(frozen=True, order=True)
class ParentKey:
    """Says which cases can share a parent: those with the same imports and number of CPUs.

    The number of CPUs counts because libraries size their thread pools at import.
    """

    cpus: int
    preload: tuple[str, ...] = ()


def worker_variables(variant: Variant[Environment], with_gpus: bool) -> dict[str, str]:
    """Returns a side's environment variables, which hide the GPUs or let the sides share them."""
    hidden = {} if with_gpus else {"CUDA_VISIBLE_DEVICES": "-1"}
    own = clean_variables(variant.environment) | hidden | variant.variables
    if variant.overlay:
        paths = str(variant.overlay), own.get("PYTHONPATH")
        own["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    sharing = _SHARING_A_GPU if with_gpus else ()
    return {name: value for name, value, others in sharing if not own.keys() & others} | own


class Parents:
    """Starts parent processes when they are first needed, and replaces them every round.

    The parents that are needed together start in parallel.
    """

    def __init__(
        self,
        variants: Mapping[str, Variant[Environment]],
        with_gpus: bool,
        logs: Path,
        confinement: Callable[[str], Confinement],
        supervisor: "Supervisor",
    ) -> None:
        self._supervisor = supervisor
        self._variants = variants
        self._with_gpus = with_gpus
        self._logs = logs
        self._confinement = confinement
        self._alive: dict[tuple[ParentKey, str], Parent] = {}
        self._cannot_fork: set[tuple[ParentKey, str]] = set()
        self._cpu_seconds: dict[tuple[ParentKey, str], float] = {}
        # Shared by the sides of a round, the seed is paired like the machine's drift.
        self._hash_seed, self._next_hash_seed = _new_seed(), _new_seed()
        self._early: dict[tuple[int, ParentKey, str], Parent] = {}  # by their round's seed
        self._lock = threading.Lock()
        self.import_seconds = 0.0  # waited for each key, at the latest start

    @property
    def unforkable(self) -> set[str]:
        """Returns the environments whose cases have to import their libraries themselves."""
        return {name for _, name in self._cannot_fork}

    def begin_round(self) -> None:
        self._hash_seed, self._next_hash_seed = self._next_hash_seed, _new_seed()
        self.close(but_for_seed=self._hash_seed)

    def start_early(
        self, key: ParentKey, envs: Collection[str], spare: Sequence[machine.CpuSet]
    ) -> None:
        """Starts the next round's parents now, on CPUs that this round leaves idle."""
        seed = self._next_hash_seed
        shuffled = random.sample(list(envs), len(envs))
        for env, cpus in zip(shuffled, itertools.cycle(spare)):
            if len(self._alive) + len(self._early) < _MOST_KEPT:
                self._early[seed, key, env] = self._new(seed, key, env, cpus)

    def get(self, key: ParentKey, envs: Collection[str]) -> dict[str, Parent]:
        with self._lock:
            self.start({key: envs})
            return {env: self._alive[key, env] for env in envs}

    def start(self, wanted: Mapping[ParentKey, Collection[str]]) -> None:
        """Starts the parents that are wanted, and waits for their imports.

        The parents for the first key are always started. Those for further keys are started only
        while the number of live parents stays within the limit.
        """
        for slot in [slot for slot, parent in self._alive.items() if not parent.alive]:
            self._alive.pop(slot).close()
        began, first = time.monotonic(), next(iter(wanted))
        started: list[tuple[ParentKey, str]] = []
        for key, envs in wanted.items():
            missing = [env for env in envs if (key, env) not in self._alive]
            if missing and len(self._alive) + len(missing) > _MOST_KEPT:
                if key != first:
                    break
                for slot in [slot for slot in self._alive if slot[0] != key]:
                    self._alive.pop(slot).close()
            self._spread_out(key, missing)
            started += [(key, env) for env in missing]
        for key, env in started:
            self._await_imports(key, env)
        if started:
            self.import_seconds = (time.monotonic() - began) / len({key for key, _ in started})

    def _spread_out(self, key: ParentKey, envs: list[str]) -> None:
        # Where memory was first touched must not favour one side.
        sets = machine.cpu_sets(key.cpus)
        loads = dict.fromkeys(random.sample(sets, len(sets)), 0.0)
        random.shuffle(envs)
        seconds = {env: self._cpu_seconds.get((key, env)) or 1.0 for env in envs}
        for env in sorted(envs, key=lambda each: -seconds[each]):
            freest = min(loads, key=loads.__getitem__)
            loads[freest] += seconds[env]
            self._launch(key, env, freest)

    def _await_imports(self, key: ParentKey, env: str) -> None:
        slot = key, env
        if not self._alive[slot].wait_for_imports() and slot not in self._cannot_fork:
            self._cannot_fork.add(slot)
            self._alive.pop(slot).close()
            self._launch(key, env, machine.cpu_sets(key.cpus)[0]).wait_for_imports()
        self._cpu_seconds[slot] = self._alive[slot].cpu_seconds

    def log_of(self, env: str) -> Path:
        return self._logs / f"parent-{abs(hash(env))}.log"

    def _launch(self, key: ParentKey, env: str, cpus: machine.CpuSet) -> Parent:
        parent = self._early.pop((self._hash_seed, key, env), None)
        if parent:
            parent.move_to(cpus)
        else:
            parent = self._new(self._hash_seed, key, env, cpus)
        self._alive[key, env] = parent
        return parent

    def _new(self, hash_seed: int, key: ParentKey, env: str, cpus: machine.CpuSet) -> Parent:
        variables = {"PYTHONHASHSEED": str(hash_seed), "MPLBACKEND": "agg"}
        variables |= worker_variables(self._variants[env], self._with_gpus)
        preload = () if (key, env) in self._cannot_fork else key.preload
        start = Start(
            cpus=cpus, preload=preload, seed=hash_seed, confinement=self._confinement(env)
        )
        environment = self._variants[env].environment
        return Parent(environment, variables, start, self.log_of(env), self._supervisor)

    def close(self, but_for_seed: int | None = None) -> None:
        unused = [self._early.pop(slot) for slot in list(self._early) if slot[0] != but_for_seed]
        for parent in self._alive.values():
            parent.dismiss()
        while self._alive:
            self._alive.popitem()[1].close()
        for parent in unused:
            parent.close()


def _new_seed() -> int:
    return random.SystemRandom().randrange(1, 2**32)
