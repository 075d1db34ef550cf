"""Warnings about the conditions under which the samples were taken."""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.pairs import drift
from orchestrator.model.records import Notice
from orchestrator.model.run import Run

_BUSY_LOAD = 0.15  # CPUs
_THROTTLED_SHARE = 0.01


def machine_notices(run: Run) -> list[Notice]:
    notices = []
    watched = [visit for visit in run.visits if visit.foreign_load is not None and visit.seconds]
    seconds = sum(visit.seconds for visit in watched)
    load = sum((visit.foreign_load or 0.0) * visit.seconds for visit in watched) / (seconds or 1)
    if load > _BUSY_LOAD:
        notices.append(
            Notice(
                message=f"The machine was busy: other programs kept {load:.1f} of the measuring "
                "CPUs occupied. Pairing allows for that, but intervals are wider, and a "
                "multi-threaded case had fewer CPUs than it seems.",
                remedy="Close other programs, or measure on an idle machine.",
            )
        )
    throttled = sum(visit.throttled for visit in run.visits)
    if throttled > _THROTTLED_SHARE * sum(visit.seconds for visit in run.visits):
        notices.append(
            Notice(
                message=f"A CPU quota throttled the machine for {throttled:.1f} s of the timing.",
                remedy="Give --cpus a number within the container's quota, or raise the quota.",
            )
        )
    return notices


def case_notices(contrast: Contrast) -> list[Notice]:
    notices = []
    sides = {
        contrast.baseline[1]: [pair.baseline_batches for pair in contrast.pairs],
        contrast.other[1]: [pair.env_batches for pair in contrast.pairs],
    }
    for env, rounds in sides.items():
        if trend := drift([batches for batches in rounds if batches is not None]):
            notices.append(
                Notice(
                    message=f"Its time drifts as it runs in {env}: late calls take {trend:.2f}× as "
                    "long as early ones. Both sides were compared after the same number of calls, "
                    "but the ratio depends on that number.",
                    remedy="To time a fixed amount of work, set `number`, or use a script.",
                )
            )
    if contrast.case.kind == "track":
        unit = contrast.case.unit
        notices.append(Notice(message=f"It tracks a value ({unit}); as in asv, more is worse."))
    return notices
