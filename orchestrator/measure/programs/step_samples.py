"""Converts the times logged at an execution's steps into the data that its sample stores.

For an execution that was cut, that includes the time that the steps left out would have taken.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from orchestrator.analysis.pairs import region_seconds
from orchestrator.analysis.step_times import seconds_per_step
from orchestrator.measure.programs.step_log import CutPass, StepMark, Track, without_pauses
from orchestrator.model.case import Region
from orchestrator.model.sample import RegionSample, Sample
from orchestrator.model.steps import LoopCut, Steps, Unit

# Code that follows a shortened loop may have got less data. That is let pass if the code took less
# than this share of the loop's time.
_MOST_WORK_ON_LESS_DATA = 0.5


class Timeline:
    """The checkpoints of one execution, on a clock that also counts the steps left out.

    At each cut, that clock jumps by the remaining steps times the time of a steady step. So the
    step of an outer loop includes all of its shortened inner loops.
    """

    def __init__(
        self,
        sample: Sample,
        regions: Sequence[Region],
        tracks: Mapping[str, Track],
        cuts: Sequence[LoopCut],
        pauses: Sequence[tuple[float, float]],
    ) -> None:
        self._sample, self._regions, self._pauses = sample, regions, pauses
        self._tracks, self._cuts = tracks, {cut.loop.key: cut for cut in cuts}
        self._jumps: list[tuple[float, float]] = []  # the worker's clock, and the seconds
        self._is_complete = True
        passes = [(track, each) for track in tracks.values() for each in track.cuts]
        for track, each in sorted(passes, key=lambda p: p[0].checkpoints[p[1].end - 1].clock):
            self._jump(track, each)

    @property
    def skipped_seconds(self) -> float | None:
        """Returns what the steps left out would have taken, or None if that cannot be told."""
        if not self._is_complete or any(map(self._starved_later_work, self._cuts.values())):
            return None
        return round(sum(seconds for _, seconds in self._jumps), 6)

    def steps(self, unit: Unit, count: int) -> Steps:
        checkpoints = self._tracks[unit.key].checkpoints
        return self._as_steps(unit, [each for each in checkpoints if each.done <= count], count)

    def _jump(self, track: Track, cut_pass: CutPass) -> None:
        note, cut, last = cut_pass.note, self._cuts[track.key], track.checkpoints[cut_pass.end - 1]
        length = note["length"] or cut.length
        left = length and length - last.step
        if note["stops"] and cut.loop.total != length:  # the loops around it were stopped too
            left = None
        before = last.done - last.step
        marks = [m for m in track.checkpoints[: cut_pass.end] if m.done - m.step == before]
        if left is None or left < 0 or len(marks) < 2:
            self._is_complete = False
            return
        self._is_complete &= cut.steady and note["regular"]
        (pace,) = seconds_per_step([self._as_steps(cut.loop, marks, last.done)])
        self._jumps.append((last.clock, left * pace))

    def _starved_later_work(self, cut: LoopCut) -> bool:
        """Returns whether much of the program worked on what a shortened loop had collected."""
        track = self._tracks[cut.loop.key]
        if cut.ran_whole or not track.collects:
            return False
        first, *_, last = without_pauses(track.checkpoints, self._pauses)
        body = sum(p.wall for p in self._sample.regions if not self._regions[p.index].is_import)
        follows_a_cut = any(t.cut and t.span[0] > track.span[1] for t in self._tracks.values())
        later, own = body - last.wall, last.wall - first.wall
        return follows_a_cut or later > _MOST_WORK_ON_LESS_DATA * own

    def _as_steps(self, unit: Unit, checkpoints: Sequence[StepMark], count: int) -> Steps:
        real = without_pauses(checkpoints, self._pauses)
        jumps = (sum(s for at, s in self._jumps if at < each.clock) for each in real)
        marks = _joined([_shifted(m, jump, jump) for m, jump in zip(real, jumps, strict=True)])
        # Other programs take time from one that wants a CPU, so in proportion to its CPU time.
        sample, stepped = self._sample, {each.region for each in real}
        parts = [p for p in sample.regions if p.index in stepped]
        taken = sum(p.wall - region_seconds(p, sample.contended) for p in parts)
        taken /= max(sum(p.cpu for p in parts), 1e-6)
        first, cpu = real[0], real[-1].cpu - real[0].cpu
        off_cpu = real[-1].wall - first.wall - cpu
        return Steps(
            unit=unit,
            count=count,
            done=[each.done for each in marks],
            wall=[round(each.wall, 6) for each in marks],
            cpu=[round(each.cpu, 6) for each in marks],
            foreign_share=round(min(1.0, taken * cpu / off_cpu), 4) if off_cpu > 0 else 0.0,
            foreign_before=round(max(0.0, min(first.wall - first.cpu, taken * first.cpu)), 6),
            keeps_tracing=_keeps_tracing(real),
        )


def _keeps_tracing(marks: Sequence[StepMark]) -> bool:
    """Returns whether the later half of the steps began at least as many graphs as it has steps."""
    last = marks[-1]
    middle = next(each for each in marks if 2 * each.done >= last.done)
    return 0 < last.done - middle.done <= last.traces - middle.traces


def _shifted(mark: StepMark, wall: float, cpu: float) -> StepMark:
    return mark._replace(wall=mark.wall + wall, cpu=mark.cpu + cpu)


def _joined(marks: Sequence[StepMark]) -> list[StepMark]:
    """Returns a loop's checkpoints without what lies between a pass that was cut and the next.

    That, and the extra time of a pass's first step, come once a pass. A shortened pass has too few
    steps to share them out.
    """
    joined, wall, cpu, restarts = list(marks[:1]), 0.0, 0.0, False
    for before, after in pairwise(marks):
        spent, worked = after.wall - before.wall, after.cpu - before.cpu
        kept = 1.0 if after.done > before.done else 0.0
        if restarts and kept and len(joined) > 1 and spent > 0:
            usual = (joined[-1].wall - joined[-2].wall) / (joined[-1].done - joined[-2].done)
            kept = min(1.0, usual * (after.done - before.done) / spent)
        wall, cpu = wall - (1 - kept) * spent, cpu - (1 - kept) * worked
        restarts = after.done == before.done
        if not restarts:
            joined.append(_shifted(after, wall, cpu))
    return joined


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
