"""Probes: instruments, such as a profiler, that run a case again after it has been timed.

They run it in separate processes. Each module here defines `PROBE`. A probe's other half runs
inside the environments, and is the module of `worker/probes/` that has the probe's `name`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from pydantic import ValidationError

from orchestrator import plugins
from orchestrator.analysis import compare
from orchestrator.analysis.contrasts import Contrast, sides_of
from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.model.case import Side
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.records import Record
from orchestrator.model.run import Run, Settings
from orchestrator.worker.protocol import ProbeOptions as ProbeOptions

R = TypeVar("R", bound=Record)

Targets = dict[str, list[Contrast]]  # by the name of the job that measured them


class RunSides(Protocol):
    def __call__(
        self, sides: Sequence[Side], more: ProbeOptions | None = None
    ) -> Mapping[Side, Any]: ...


class Probe(ABC, Generic[R]):
    name: str  # of its record in a diagnosis, and of its finding in a comparison
    label: str  # shown while it runs
    record_type: type[R]
    order = 100  # lower goes first, and so is likelier to fit the budget
    most: int | None = None  # jobs
    longest_visit = math.inf  # seconds; a slower job is passed over
    fixed_seconds = 0.0  # what it costs for each job, besides running it
    any_order = False  # without a budget, its jobs may be regrouped to share their imports
    call_seconds = 0.2  # it watches as many calls of an asv case as take this long unwatched
    untimed = False  # it takes no times, so the sides of a case may run at once
    executions = 1.0  # of each side, for one job
    is_urgent = False  # under a budget it runs as soon as it applies, before any further round
    watches_imports = False  # so they cannot be done once for all probes
    needs_first_side = False  # it stores what it found against that side, and no other
    slows_libraries = True  # and not only the user's own lines

    def applies(self, contrast: Contrast) -> bool:
        return True

    def rides_with(self, other: str, found: Sequence[Contrast]) -> bool:
        """Returns whether to watch a program during the executions of the probe `other` too.

        That suits a probe that is likely to apply later, and does not disturb the other. What it
        saw is used only if it does apply.
        """
        return False

    def was_disturbed(self, found: Sequence[Contrast]) -> bool:
        """Returns whether the probe that it rode with turned out to distort what it saw."""
        return False

    def order_for(self, measured: Targets) -> float:
        return self.order

    def select(self, measured: Targets, settings: Settings) -> Targets:
        """Returns the jobs to probe, in order, each with the pairs of sides to probe.

        `measured` holds all the measured jobs, the worst slowdowns first.
        """
        found = ((job, list(filter(self.applies, each))) for job, each in measured.items())
        return first((f for f in found if visit_seconds(f[1]) < self.longest_visit), self.most)

    def has_enough(self, probed: Targets, settings: Settings) -> bool:
        """Returns whether probing may stop after the jobs in `probed`, and skip the rest."""
        return False

    def options(self, found: Sequence[Contrast]) -> ProbeOptions:
        """Returns the options for the worker's half of the probe, when it watches a program."""
        return {}

    def observe(self, watch: RunSides, found: Sequence[Contrast]) -> Mapping[Side, Any]:
        """Runs a job under the probe, and returns the data to store for each side.

        `watch` runs some sides once, and returns each side's result. The result is an exception
        for a side that failed or was skipped.
        """
        return watch(sides_of(found))

    def problem(self, record: R) -> str | None:
        """Returns why the probe's newly recorded data cannot be trusted, or None if it can."""
        return None

    @abstractmethod
    def compare(self, baseline: R, env: R, comparison: Comparison) -> object:
        """Compares the probe's data from two sides, and returns what it found, or None.

        The result is a `Record` or plain JSON data.
        """

    def store(self, diagnosis: Diagnosis, result: object) -> None:
        """Stores a worker's result in `diagnosis`, or the reason why the result cannot be used."""
        if record := self._parsed(diagnosis, result):
            if problem := self.problem(record):
                diagnosis.problems[self.name] = problem
            else:
                diagnosis.records[self.name] = record

    def finding(self, baseline: Diagnosis, env: Diagnosis, comparison: Comparison) -> object:
        before, after = (self._parsed(d, d.records.get(self.name)) for d in (baseline, env))
        return self.compare(before, after, comparison) if before and after else None

    def _parsed(self, diagnosis: Diagnosis, data: object) -> R | None:
        try:
            return None if data is None else self.record_type.model_validate(data)
        except ValidationError as error:
            why = error.errors()[0]["msg"]
            diagnosis.problems[self.name] = f"The probe's result cannot be used: {why}."
            return None


def all_probes() -> list[Probe[Any]]:
    """Returns every probe, in the order in which they run."""
    found = (plugins.load("probes", name).PROBE for name in plugins.names("probes"))
    return sorted(found, key=lambda probe: probe.order)


def probe_named(name: str) -> Probe[Any]:
    return next(each for each in all_probes() if each.name == name)


def analyse(run: Run, most_detailed: int = compare.MOST_DETAILED) -> Findings:
    return compare.analyse(run, all_probes(), most_detailed)


def first(targets: Iterable[tuple[str, list[Contrast]]], count: int | None) -> Targets:
    """Returns the first `count` jobs that have sides to probe, or all such jobs if it is None."""
    return dict(islice((item for item in targets if item[1]), count))


def visit_seconds(found: Sequence[Contrast]) -> float:
    """Returns the seconds that all the sides in `found` took together in their last round."""
    return sum(side_seconds(found))


def side_seconds(found: Sequence[Contrast]) -> list[float]:
    """Returns the seconds that each of the sides in `found` took in its last round."""
    samples = [found[0].run.samples(*side)[-1] for side in sides_of(found)]
    return [sum(s.batches.wall) + sum(each.wall for each in s.regions) for s in samples]
