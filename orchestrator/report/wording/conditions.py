"""Warnings about the conditions under which the samples were taken."""

from orchestrator.analysis.conditions import BusyMachine, Drift, Throttling, TrackedValue
from orchestrator.report.wording import sentence


@sentence.register
def _busy(found: BusyMachine) -> str:
    return (
        f"The machine was busy: other programs kept {found.load:.1f} of the measuring CPUs "
        "occupied. Pairing allows for that, but intervals are wider, and a multi-threaded case had "
        "fewer CPUs than it seems. Close other programs, or measure on an idle machine."
    )


@sentence.register
def _throttled(found: Throttling) -> str:
    return (
        f"A CPU quota throttled the machine for {found.seconds:.1f} s of the timing. "
        "Give --cpus a number within the container's quota, or raise the quota."
    )


@sentence.register
def _drifts(found: Drift) -> str:
    return (
        f"Its time drifts as it runs in {found.env}: late calls take {found.factor:.2f}× as long "
        "as early ones. Both sides were compared after the same number of calls, but the ratio "
        "depends on that number. To time a fixed amount of work, set `number`, or use a script."
    )


@sentence.register
def _tracked(found: TrackedValue) -> str:
    return f"It tracks a value ({found.unit}); as in asv, more is worse."
