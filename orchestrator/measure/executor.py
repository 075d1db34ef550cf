"""What every kind of case needs in order to be measured."""

import itertools
import math
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from orchestrator.measure import machine
from orchestrator.measure.children import CaseEnded, Child, Limits
from orchestrator.measure.hints import with_hint
from orchestrator.measure.parents import Message, Parent, ParentKey, Parents
from orchestrator.measure.protection import Protection
from orchestrator.measure.recorder import Recorder
from orchestrator.model.case import Side
from orchestrator.model.environment import Environment
from orchestrator.model.sample import Sample
from orchestrator.progress import Progress
from orchestrator.store.files import writing

K = TypeVar("K")

_CONTENDED_LOAD = 0.08  # CPUs; the system's account of idle time is too coarse to show less


class Rig:
    def __init__(
        self,
        environments: Sequence[Environment],
        recorder: Recorder,
        scratch: Path,
        progress: Progress,
    ) -> None:
        self.environments = {environment.name: environment for environment in environments}
        self.recorder = recorder
        self.run = recorder.run
        self.settings = recorder.run.manifest.settings
        self.scratch = scratch
        self.cpus = machine.cpu_count(self.settings.cpus)
        self.protection = Protection(self.settings, environments, scratch)
        self.parents = Parents(self.settings.device, scratch, self.protection.for_parent)
        self.progress = progress
        self.patience = math.inf  # seconds; optional work is given only what is left of the budget
        self.abandoned = threading.Event()
        self.baseline = self.run.manifest.environments[0].name
        self._machine_id = machine.identity()
        self._memory_mb = self.settings.memory_limit_mb or 0.8 * machine.usable_memory_mb()
        self._numbers = itertools.count(100_000)  # of equal length, like every path of a child
        if notice := self.protection.notice():
            recorder.notice(notice)

    @property
    def forks_after_import(self) -> bool:
        """A GPU context does not survive a fork, and macOS's frameworks do not either."""
        return (
            machine.FORK_IS_SAFE
            and not self.settings.fresh_processes
            and self.settings.device == "cpu"
        )

    def parents_for(self, key: ParentKey, envs: Iterable[str]) -> dict[str, Parent]:
        return self.parents.get(key, [self.environments[env] for env in set(envs)])

    @contextmanager
    def crew(
        self, key: ParentKey, tasks: Mapping[tuple[K, str], Message], seconds: float
    ) -> Iterator["Crew[K]"]:
        """A child for each (anything, environment). They start at once, spread over the CPUs."""
        seconds = min(self.settings.timeout or seconds, self.patience)
        limits = Limits(seconds, self._memory_mb, self.abandoned)
        parents = self.parents_for(key, (env for _, env in tasks))
        sets = machine.cpu_sets(key.cpus)
        common = {
            "timed_cpus": sets[0],
            "compat_v1": self.settings.compat_v1,
            "allow_open_port": self.settings.allow_open_port,
        }
        with ExitStack() as stack:
            children = {}
            for position, side in enumerate(random.sample(list(tasks), len(tasks))):
                task = common | {"cpus": sets[position % len(sets)]} | tasks[side]
                folder = self.scratch / str(next(self._numbers))
                task["confinement"] = self.protection.for_child(task, side[1], folder)
                with writing(folder):
                    children[side] = Child(parents[side[1]], task, folder, limits)
                stack.callback(children[side].close)
            crew = Crew(children)
            yield crew
            if not crew.ended:
                finished = {side[1]: (tasks[side], children[side].folder) for side in tasks}
                for notice in self.protection.uneven_caches(finished):
                    self.recorder.notice(notice)

    def sample(self, side: Side, round_number: int, ending: CaseEnded | None = None) -> Sample:
        sample = Sample(case=side[0], env=side[1], round=round_number, machine=self._machine_id)
        if ending:
            sample.status, sample.detail = ending.status, ending.detail
            sample.reason = with_hint(ending.reason, self.settings)
        return sample

    def log_output(self, crew: "Crew[str]", round_number: int) -> None:
        """Later rounds say the same again, unless they fail."""
        for side, child in crew.children.items():
            if round_number == 0 or side in crew.ended:
                title = f"{side[0]}, round {round_number + 1}"
                self.recorder.log(side[1], title, child.printed()[-4000:] + child.errors())


class Crew(Generic[K]):
    """Children that work side by side. One that ends drops out, and the others go on."""

    def __init__(self, children: dict[tuple[K, str], Child]) -> None:
        self.children = children
        self.ended: dict[tuple[K, str], CaseEnded] = {}

    @property
    def working(self) -> list[tuple[K, str]]:
        """In a new order each time, so that no side always follows another."""
        sides = [side for side in self.children if side not in self.ended]
        return random.sample(sides, len(sides))

    def attempt(
        self, side: tuple[K, str], action: Callable[[Child], Message | None]
    ) -> Message | None:
        try:
            return action(self.children[side])
        except CaseEnded as ending:
            self.ended[side] = ending
            self.children[side].end()
            return None

    def replies(self, sides: Sequence[tuple[K, str]] | None = None) -> dict[tuple[K, str], Message]:
        """Wait for the next message of these children, or of all, and freeze each there."""
        sides = self.working if sides is None else sides
        patience = len(sides)  # they share the CPUs meanwhile
        found = {}
        for side in sides:
            reply = self.attempt(side, lambda child: child.reply(patience))
            if reply is not None:
                found[side] = reply
                if not reply.get("done"):  # else it is already leaving
                    self.children[side].stop()
        return found

    def together(self, request: Message) -> dict[tuple[K, str], Message]:
        """Untimed work, which all do at once."""
        return self.at_once(dict.fromkeys(self.working, request))

    def at_once(self, requests: Mapping[tuple[K, str], Message]) -> dict[tuple[K, str], Message]:
        for side, request in requests.items():
            self.children[side].send(request)
            self.children[side].resume()
        return self.replies(list(requests))

    def turn(self, side: tuple[K, str], request: Message) -> Message | None:
        """Timed work: this child alone runs."""
        child = self.children[side]
        child.resume()
        child.send(request)
        reply = self.attempt(side, Child.reply)
        child.stop()
        return reply


def is_contended(cpus: int, foreign_load: float | None) -> bool:
    """Whether waiting for a CPU was a neighbour's doing.

    On several CPUs a thread also waits for an idle one to wake, which is the case's own cost.
    """
    return cpus == 1 or (foreign_load or 0.0) >= _CONTENDED_LOAD
