"""Converts the times logged at an execution's steps into the data that its sample stores."""

from collections.abc import Sequence

from orchestrator.analysis.pairs import own_time
from orchestrator.measure.programs.step_log import StepMark
from orchestrator.model.case import Region
from orchestrator.model.sample import RegionSample, Sample
from orchestrator.model.steps import Steps, Unit


def steps_of(
    sample: Sample,
    regions: Sequence[Region],
    unit: Unit,
    checkpoints: Sequence[StepMark],
    count: int,
) -> Steps:
    stepped = {each.region for each in checkpoints}
    parts = [p for p in sample.regions if p.index in stepped and not regions[p.index].is_import]
    off_cpu = sum(max(0.0, p.wall - p.cpu) for p in parts)
    foreign = sum(
        p.wall - own_time(p.wall, p.cpu, p.queued, p.slept, sample.contended) for p in parts
    )
    return Steps(
        unit=unit,
        count=count,
        done=[each.done for each in checkpoints],
        wall=[round(each.wall, 6) for each in checkpoints],
        cpu=[round(each.cpu, 6) for each in checkpoints],
        foreign_share=round(foreign / off_cpu, 4) if off_cpu else 0.0,
    )


def end_at(sample: Sample, regions: Sequence[Region], last: StepMark) -> None:
    """Shortens a sample in place, as if its execution had ended at the checkpoint `last`.

    The sample's output and memory readings are dropped, since they cannot be shortened.
    """
    kept = [part for part in sample.regions if part.index < last.region]
    body = [part for part in kept if not regions[part.index].is_import]
    whole = next(part for part in sample.regions if part.index == last.region)
    wall = max(0.0, last.wall - sum(part.wall for part in body))
    cpu = max(0.0, last.cpu - sum(part.cpu for part in body))
    share = min(1.0, wall / whole.wall) if whole.wall else 0.0
    begun = RegionSample(
        index=last.region,
        wall=wall,
        cpu=cpu,
        queued=share * whole.queued,
        idle=share * whole.idle,
        slept=whole.slept,
    )
    sample.regions = [*kept, begun]
    sample.printed = sample.result = sample.memory = sample.exit_line = None
    sample.lines, sample.crashes, sample.early_returns = [], [], {}
