"""How a run's time is shared between rounds and probes, by what each has cost so far."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from orchestrator.analysis.contrasts import (
    Contrast,
    contrasts,
    sides_of,
)
from orchestrator.analysis.intervals import MAX_ROUNDS, MIN_ROUNDS
from orchestrator.analysis.memory import is_worth_watching
from orchestrator.analysis.whole import imports_lost_much
from orchestrator.measure.scheduling.stopping import (
    ROUNDS_FOR_A_TOTAL,
    ROUNDS_FOR_DETAIL,
    looks_slower,
)
from orchestrator.model.case import Case, Side
from orchestrator.model.run import Run, Settings
from orchestrator.model.sample import Visit
from orchestrator.probes.cprofile import QUICK_PROFILES

# The sides to measure, by the name of their job, in the order in which the jobs are to start.
Work = dict[str, list[Side]]

_LEAST_SIDE_SECONDS = 0.1  # for each side of a case in a round
_ROUND_SECONDS = (0.3, 0.5)  # a round of few cases may as well run as long as its imports
_QUICK_SHORTENING = 2.5
_LIKELY_FURTHER_ROUNDS = 5  # as long as this one; they get shorter as cases settle

# The most of the time that is kept for the probes.
_SHARE_FOR_SUSPECTS = 0.5
_SHARE_FOR_ALL = 1 / 3
_SHARE_FOR_ALL_OF_A_BUDGET = 0.1


@dataclass(frozen=True)
class JobInfo:
    """What the scheduler knows of a job."""

    cases: Sequence[Case]
    group: int  # the jobs of a group share their imports, and groups run in this order
    shares_machine: bool = False
    probe_cost: float = 1.0  # in visits


@dataclass(frozen=True)
class _Defaults:
    """How many rounds and seconds a run may spend if the user gave no --budget."""

    assured_rounds: int  # for an open case, however long they take
    total_rounds: int  # likewise for a suite's total, if a verdict is expected of them
    most_rounds: int
    least_seconds: float
    most_seconds: float
    assured_jobs: int | None = None  # how many have their assured rounds; None for all


_USUAL = _Defaults(ROUNDS_FOR_DETAIL, ROUNDS_FOR_A_TOTAL, MAX_ROUNDS, 150.0, 240.0)
_QUICK = _Defaults(MIN_ROUNDS, MIN_ROUNDS, ROUNDS_FOR_DETAIL, 60.0, 100.0, assured_jobs=5)


@dataclass(frozen=True)
class Budget:
    """The time that a run may spend, and what things have cost since it began or was resumed."""

    settings: Settings
    job_count: int
    limit: float | None = None  # the deadline's seconds; without one, `defaults` apply
    spent: float = 0.0
    import_seconds: float = 0.0  # for each group, in every round
    first_round_seconds: float = 0.0
    # What the probes are expected to take: on all jobs, on those that look slower or are, and on
    # those that are.
    probe_seconds: float = 0.0
    suspect_seconds: float = 0.0
    slower_seconds: float = 0.0
    side_seconds: Mapping[str, float] = field(default_factory=dict)  # in each job's latest visit
    # Likewise for a side of a suite's total, whose visit runs every test.
    total_seconds: Mapping[str, float] = field(default_factory=dict)

    @property
    def defaults(self) -> _Defaults:
        return _QUICK if self.settings.quick else _USUAL

    def after(self, name: str, job: JobInfo, visit: Visit) -> Self:
        first = 0.0 if name in self.side_seconds else visit.seconds
        seconds = (visit.next_seconds or visit.seconds) / visit.lanes
        has_total = any(case.is_total for case in job.cases)
        totals = sum(has_total and sample.case == name for sample in visit.samples)
        sides = totals * len(job.cases) if totals else len(visit.samples)
        each = seconds / max(1, sides)
        # The share of the jobs that is profiled, roughly, before anything is known of them.
        most = 2 * QUICK_PROFILES if self.settings.quick else self.job_count
        profiled = min(1.0, most / self.job_count) if self.settings.profile_all else 0.0
        return replace(
            self,
            first_round_seconds=self.first_round_seconds + first,
            # Lanes speed up the profiles, and the other probes take about what that saves.
            probe_seconds=self.probe_seconds + first * job.probe_cost * profiled,
            side_seconds={**self.side_seconds, name: each},
            total_seconds={**self.total_seconds, **({name: seconds / totals} if totals else {})},
        )

    def cost(self, name: str, sides: Sequence[Side]) -> float:
        """Returns the expected seconds of one more visit to a job, or zero before its first."""
        if totals := self.totals_among(name, sides):
            return self.total_seconds[name] * totals
        return self.side_seconds.get(name, 0.0) * len(sides)

    def totals_among(self, name: str, sides: Sequence[Side]) -> int:
        """Returns how many of a visited job's sides are those of a suite's total."""
        return sum(case == name for case, _ in sides) if name in self.total_seconds else 0

    def with_suspects(self, run: Run, jobs: Mapping[str, JobInfo]) -> Self:
        suspect = slower = 0.0
        for name, job in jobs.items():
            found = [c for case in job.cases if case.probeable for c in contrasts(run, case)]
            suspects = [each for each in found if looks_slower(each)]
            seconds = job.probe_cost * self.cost(name, sides_of(suspects))
            suspect += seconds
            if any(each.time().worse for each in suspects):
                slower += seconds
            if owed := [each for each in found if each.case.is_program and _is_owed_a_probe(each)]:
                further = job.probe_cost * self.cost(name, sides_of(owed))
                suspect += further
                if all(each.time().obstacle != "few_rounds" for each in owed):  # those come first
                    slower += further
        return replace(self, suspect_seconds=suspect, slower_seconds=slower)

    def without_probes(self) -> Self:
        return replace(self, probe_seconds=0.0, suspect_seconds=0.0, slower_seconds=0.0)

    def left(self, reserving: bool) -> float:
        """Returns the seconds that are left for rounds.

        Time for the probes that explain a proven slowdown is always set aside. With `reserving`,
        time for the other probes is set aside too.
        """
        usual = max(self.defaults.least_seconds, 20 * self.first_round_seconds)
        # Half the threshold needs half the error, and so four times the samples.
        usual *= max(1.0, Settings().threshold / self.settings.threshold) ** 2
        whole = self.limit or min(self.defaults.most_seconds, usual)
        share = _SHARE_FOR_ALL_OF_A_BUDGET if self.limit else _SHARE_FOR_ALL
        causes = self.suspect_seconds if reserving else self.slower_seconds
        others = min(self.probe_seconds, share * whole) if reserving else 0.0
        return whole - max(min(causes, _SHARE_FOR_SUSPECTS * whole), others) - self.spent

    def seconds_per_side(self, work: Work) -> float:
        """Returns how long a round measures each side, where the job has the choice."""
        least, most = _ROUND_SECONDS
        shared = min(most, max(least, self.import_seconds / 2)) / len(work)
        return max(_LEAST_SIDE_SECONDS, shared) / (_QUICK_SHORTENING if self.settings.quick else 1)

    def forecast(self, number: int, in_round: float, round_seconds: float) -> float | None:
        """Estimates the seconds until the run ends, with `in_round` seconds left of this round."""
        if not round_seconds:
            return None
        assured = max(0, self.defaults.assured_rounds - number - 1) * round_seconds
        likely = min(_LIKELY_FURTHER_ROUNDS * round_seconds, self.left(reserving=True) - in_round)
        expected = in_round + max(assured, likely) + self.probe_seconds
        return min(expected, max(in_round, (self.limit or math.inf) - self.spent))


def _is_owed_a_probe(contrast: Contrast) -> bool:
    """Returns whether a program may leak, or has lost much time in its imports."""
    return is_worth_watching(contrast) or imports_lost_much(contrast)
