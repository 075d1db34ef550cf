"""Warnings about the conditions under which the samples were taken."""

from collections.abc import Iterator

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.pairs import drift
from orchestrator.model.records import Record
from orchestrator.model.run import Run

_BUSY_LOAD = 0.15  # CPUs
_THROTTLED_SHARE = 0.01


class BusyMachine(Record):
    load: float  # measuring CPUs that other programs occupied


class Throttling(Record):
    seconds: float


class Drift(Record):
    env: str
    factor: float  # late over early time per call


class TrackedValue(Record):
    unit: str | None


def machine_notices(run: Run) -> Iterator[Record]:
    watched = [visit for visit in run.visits if visit.foreign_load is not None and visit.seconds]
    seconds = sum(visit.seconds for visit in watched)
    load = sum((visit.foreign_load or 0.0) * visit.seconds for visit in watched) / (seconds or 1)
    if load > _BUSY_LOAD:
        yield BusyMachine(load=load)
    throttled = sum(visit.throttled for visit in run.visits)
    if throttled > _THROTTLED_SHARE * sum(visit.seconds for visit in run.visits):
        yield Throttling(seconds=throttled)


def case_notices(contrast: Contrast) -> Iterator[Record]:
    sides = {
        contrast.baseline[1]: [pair.baseline_batches for pair in contrast.pairs],
        contrast.other[1]: [pair.env_batches for pair in contrast.pairs],
    }
    for env, rounds in sides.items():
        if factor := drift([batches for batches in rounds if batches is not None]):
            yield Drift(env=env, factor=factor)
    if contrast.is_tracked:
        yield TrackedValue(unit=contrast.case.unit)
