"""Repeats a script's body in forks of a standby, so that the imports need not run again.

A round's outputs, memory and imports always come from a fresh process. A problem in a fork is never
reported as a finding. It stops further forking, and costs only time.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from orchestrator.measure.host import machine
from orchestrator.measure.processes.children import Child
from orchestrator.measure.processes.executor import Executor, Workers
from orchestrator.measure.processes.parents import ParentKey, RefusedError
from orchestrator.measure.programs import fork_plan
from orchestrator.measure.programs.executions import BlockedError
from orchestrator.measure.recorder import Recorder
from orchestrator.model.case import Region, Side
from orchestrator.model.sample import RegionSample, Sample
from orchestrator.worker.protocol import Account, Orders

T = TypeVar("T")

_COPIES = 4  # of a side's memory that must fit: its own, its standby's, a fork's, and one to spare


class Forks:
    def __init__(self, regions: Sequence[Region], executor: Executor, recorder: Recorder) -> None:
        self._regions, self._executor, self._recorder = regions, executor, recorder
        # With the network, the user has agreed to a number of executions. Forks would add to it.
        self._allowed = executor.forks_after_import and not executor.settings.allow_network
        self._at = 0

    def prepare(self, sides: Sequence[Side], indexes: Sequence[int]) -> Orders:
        """Returns the orders that make a fresh execution leave a standby behind.

        The orders are empty if the script is not to be forked.
        """
        self._executor.dismiss_standbys()
        earlier = self._earlier(sides)
        at = fork_plan.fork_point(earlier, self._regions, indexes) if self._allowed else None
        if at is None:
            return {}
        self._at = at
        room = machine.usable_memory_mb() / len(sides) / _COPIES
        return {"standby": {"at": at, "most_mb": room}}

    def review(self, children: Mapping[Side, Child]) -> None:
        """Turns forking off if one of these ended children could not leave a standby."""
        for side, child in children.items():
            if child.hazard:
                self._give_up([side], child.hazard)

    def repeat(
        self,
        samples: Sequence[Sample],
        key: ParentKey,
        orders: Orders,
        execute: Callable[[Workers], Mapping[Side, Sequence[RegionSample]]],
    ) -> None:
        """Runs the script's body again in forks, and adds their times to the round's samples."""
        sides = [(sample.case, sample.env) for sample in samples]
        if any(sample.status != "ok" for sample in samples) or not self._has_standbys(sides):
            return
        left = 0.0 if self._executor.settings.quick else self._executor.deadline.left()
        # Going by this round's own ratio would leave just its odd values without repeats.
        for _ in range(fork_plan.repeats(self._earlier(sides), self._at, left)):
            found = self._run(key, sides, orders, samples, execute, _cpu_of)
            if found is None:
                return
            for sample, side in zip(samples, sides, strict=True):
                sample.repeats = [*sample.repeats, list(map(_times_of, found[side]))]

    def watch(
        self,
        sides: Sequence[Side],
        key: ParentKey,
        orders: Orders,
        execute: Callable[[Workers], Mapping[Side, Account]],
    ) -> Mapping[Side, Account] | None:
        """Runs a probe in forks of the standbys, and returns each side's final report.

        Returns None if the probe has to run in fresh processes instead.
        """
        if not self._has_standbys(sides):
            return None
        samples = [each[-1] for each in self._earlier(sides)]
        return self._run(key, sides, orders, samples, execute, lambda m: m["cpu"])

    def _earlier(self, sides: Sequence[Side]) -> list[list[Sample]]:
        samples = self._recorder.run.samples
        return [[each for each in samples(*side) if each.status == "ok"] for side in sides]

    def _has_standbys(self, sides: Sequence[Side]) -> bool:
        return all(side in self._executor.standbys for side in sides)

    def _run(
        self,
        key: ParentKey,
        sides: Sequence[Side],
        orders: Orders,
        samples: Sequence[Sample],
        execute: Callable[[Workers], Mapping[Side, T]],
        cpu_of: Callable[[T], float],
    ) -> Mapping[Side, T] | None:
        seconds = fork_plan.patience(samples, self._at, probed=bool(orders.get("probe")))
        try:
            with self._executor.forks(key, dict.fromkeys(sides, orders), seconds) as workers:
                found = execute(workers)
        except RefusedError as refusal:
            why = str(refusal)
        except BlockedError:
            why = "a fork was blocked"
        else:
            if workers.ended:
                why = f"a fork failed ({next(iter(workers.ended.values())).reason})"
            elif fork_plan.did_less(samples, [cpu_of(found[side]) for side in sides], self._at):
                why = "a fork did far less work"
            else:
                return found
        self._give_up(sides, why)
        return None

    def _give_up(self, sides: Sequence[Side], why: str) -> None:
        self._allowed = False
        self._executor.dismiss_standbys()
        for case, env in sides:
            self._recorder.log(env, case, f"It is not forked after its imports: {why}.")


def _cpu_of(parts: Sequence[RegionSample]) -> float:
    return sum(part.cpu for part in parts)


def _times_of(part: RegionSample) -> RegionSample:
    return RegionSample(**part.model_dump(include={"index", "wall", "cpu", "queued", "slept"}))
