"""Warnings about the conditions under which the samples were taken."""

from collections.abc import Iterator

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.pairs import drift
from orchestrator.model.records import Record
from orchestrator.model.run import Run

# Other programs may occupy this many of the measuring CPUs, on average, without a warning.
_MOST_FOREIGN_CPUS = 0.15
# Throttling can move a ratio by its share of the time, so it is reported from a fifth of the
# threshold.
_THRESHOLD_OVER_THROTTLING = 5


class BusyMachine(Record):
    """A warning that other programs used the CPUs on which the run was measuring."""

    load: float  # measuring CPUs that other programs occupied


class Throttling(Record):
    """A warning that a CPU quota paused the measurements, with the total seconds of the pauses."""

    seconds: float


class Drift(Record):
    """A warning that a case's time per call rises or falls as it runs in one environment."""

    env: str
    factor: float  # late over early time per call


class TrackedValue(Record):
    """A warning that a case reports a value other than a time, so lower may not be better."""

    unit: str | None


class OtherBaseline(Record):
    """A warning that the rounds and the profiles were chosen with another side as the baseline."""

    measured_with: str


def baseline_notices(run: Run) -> Iterator[Record]:
    """Yields a warning if the baseline is not the one that the run measured with."""
    if run.manifest.has_other_baseline:
        yield OtherBaseline(measured_with=run.manifest.environments[0].name)


def machine_notices(run: Run) -> Iterator[Record]:
    """Yields a warning if other programs used the measuring CPUs, and one for throttling."""
    watched = [visit for visit in run.visits if visit.foreign_load is not None and visit.seconds]
    seconds = sum(visit.seconds for visit in watched)
    load = sum((visit.foreign_load or 0.0) * visit.seconds for visit in watched) / (seconds or 1)
    if load > _MOST_FOREIGN_CPUS:
        yield BusyMachine(load=load)
    throttled = sum(visit.throttled for visit in run.visits)
    tolerated_share = run.manifest.settings.threshold / _THRESHOLD_OVER_THROTTLING
    if throttled > tolerated_share * sum(visit.seconds for visit in run.visits):
        yield Throttling(seconds=throttled)


def case_notices(contrast: Contrast) -> Iterator[Record]:
    """Yields a warning for each side whose time per call rises or falls as the case runs.

    It yields another warning if the case reports a value other than a time.
    """
    sides = {
        contrast.baseline[1]: [pair.baseline_batches for pair in contrast.pairs],
        contrast.other[1]: [pair.env_batches for pair in contrast.pairs],
    }
    for env, rounds in sides.items():
        batched = [batches for batches in rounds if batches is not None]
        if factor := drift(batched, contrast.threshold):
            yield Drift(env=env, factor=factor)
    if contrast.is_tracked:
        yield TrackedValue(unit=contrast.case.unit)
