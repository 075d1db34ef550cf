"""The interpreters of a round. They start together, and are replaced together."""

import itertools
import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.environments.model import Environment
from orchestrator.environments.variables import clean_variables
from orchestrator.measure import machine
from orchestrator.measure.parent import Parent
from orchestrator.measure.wire import Message

_MOST_KEPT = 8  # each may hold several hundred megabytes

_DEVICE_VARIABLES = {
    "cpu": {"CUDA_VISIBLE_DEVICES": "-1"},
    # TensorFlow otherwise takes all of a GPU's memory for whichever side starts first.
    "gpu": {"TF_FORCE_GPU_ALLOW_GROWTH": "true"},
}


@dataclass(frozen=True, order=True)
class ParentKey:
    """Thread pools are sized at import, so each number of CPUs needs its own parents."""

    cpus: int
    preload: tuple[str, ...] = ()


def worker_variables(environment: Environment, device: str) -> dict[str, str]:
    return clean_variables(environment) | _DEVICE_VARIABLES[device] | environment.record.variables


class Parents:
    """Starts parents when they are first needed, side by side, and replaces them every round."""

    def __init__(
        self, device: str, logs: Path, confinement: Callable[[str], Message] = lambda env: {}
    ) -> None:
        self._device = device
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
        """Environments whose cases import their libraries themselves."""
        return {name for _, name in self._cannot_fork}

    def begin_round(self) -> None:
        self._hash_seed, self._next_hash_seed = self._next_hash_seed, _new_seed()
        self.close(but_for_seed=self._hash_seed)

    def start_early(
        self, key: ParentKey, environments: Sequence[Environment], spare: Sequence[machine.CpuSet]
    ) -> None:
        """The next round's, on CPUs that this round leaves idle."""
        seed = self._next_hash_seed
        shuffled = random.sample(environments, len(environments))
        for environment, cpus in zip(shuffled, itertools.cycle(spare)):
            if len(self._alive) + len(self._early) < _MOST_KEPT:
                self._early[seed, key, environment.name] = self._new(seed, key, environment, cpus)

    def get(self, key: ParentKey, environments: Sequence[Environment]) -> dict[str, Parent]:
        with self._lock:
            self.start({key: environments})
            return {env.name: self._alive[key, env.name] for env in environments}

    def start(self, wanted: Mapping[ParentKey, Sequence[Environment]]) -> None:
        """Those of the first key, and of further keys as far as there is room."""
        for slot in [slot for slot, parent in self._alive.items() if not parent.alive]:
            self._alive.pop(slot).close()
        began, first = time.monotonic(), next(iter(wanted))
        started: list[tuple[ParentKey, Environment]] = []
        for key, environments in wanted.items():
            missing = [env for env in environments if (key, env.name) not in self._alive]
            if missing and len(self._alive) + len(missing) > _MOST_KEPT:
                if key != first:
                    break
                for slot in [slot for slot in self._alive if slot[0] != key]:
                    self._alive.pop(slot).close()
            self._spread_out(key, missing)
            started += [(key, environment) for environment in missing]
        for key, environment in started:
            self._await_imports(key, environment)
        if started:
            self.import_seconds = (time.monotonic() - began) / len({key for key, _ in started})

    def _spread_out(self, key: ParentKey, environments: list[Environment]) -> None:
        # Where memory was first touched must not favour one side.
        sets = machine.cpu_sets(key.cpus)
        loads = dict.fromkeys(random.sample(sets, len(sets)), 0.0)
        random.shuffle(environments)
        for environment in sorted(environments, key=lambda each: -self._seconds_for(key, each)):
            freest = min(loads, key=loads.__getitem__)
            loads[freest] += self._seconds_for(key, environment)
            self._launch(key, environment, freest)

    def _await_imports(self, key: ParentKey, environment: Environment) -> None:
        slot = key, environment.name
        if not self._alive[slot].wait_for_imports() and slot not in self._cannot_fork:
            self._cannot_fork.add(slot)
            self._alive.pop(slot).close()
            self._launch(key, environment, machine.cpu_sets(key.cpus)[0]).wait_for_imports()
        self._cpu_seconds[slot] = self._alive[slot].cpu_seconds

    def _seconds_for(self, key: ParentKey, environment: Environment) -> float:
        return self._cpu_seconds.get((key, environment.name)) or 1.0

    def log_of(self, environment: Environment) -> Path:
        return self._logs / f"parent-{abs(hash(environment.name))}.log"

    def _launch(self, key: ParentKey, environment: Environment, cpus: machine.CpuSet) -> Parent:
        parent = self._early.pop((self._hash_seed, key, environment.name), None)
        if parent:
            parent.move_to(cpus)
        else:
            parent = self._new(self._hash_seed, key, environment, cpus)
        self._alive[key, environment.name] = parent
        return parent

    def _new(
        self, hash_seed: int, key: ParentKey, environment: Environment, cpus: machine.CpuSet
    ) -> Parent:
        variables = {"PYTHONHASHSEED": str(hash_seed), "MPLBACKEND": "agg"}
        variables |= worker_variables(environment, self._device)
        preload = () if (key, environment.name) in self._cannot_fork else key.preload
        start = {"cpus": cpus, "preload": preload, "seed": hash_seed}
        start["confinement"] = self._confinement(environment.name)
        return Parent(environment, variables, start, self.log_of(environment))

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
