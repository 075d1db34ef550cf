"""Finds a side that hung or crashed where the other did not."""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.lines.compare import locate
from orchestrator.analysis.lines.findings import Location
from orchestrator.analysis.step_findings import OneSidedHalt
from orchestrator.model.case import Case
from orchestrator.model.lines import SourceLine
from orchestrator.model.sample import Sample


def one_sided_halt(contrast: Contrast) -> OneSidedHalt | None:
    """Returns a description of the failure, if a case failed on one side and ran on the other.

    Returns None if both sides or neither failed, or if the other side has no successful round. It
    also returns None if verdiff caused the failure by refusing a connection, or if the failed side
    only ran out of time and the other side was stopped early too.
    """
    sides = [contrast.run.samples(*side) for side in (contrast.other, contrast.baseline)]
    failed = [next((s for s in samples if s.status == "failed"), None) for samples in sides]
    if all(failed) or not (sample := failed[0] or failed[1]):
        return None
    if sample.needs:  # verdiff refused a connection, so the version is not at fault
        return None
    ours, theirs = sides if failed[0] else reversed(sides)
    other = next((s for s in reversed(theirs) if s.status == "ok"), None)
    if other is None or (sample.halt and sample.halt.kind == "unfinished" and other.window):
        return None
    return OneSidedHalt(
        case=contrast.case.name,
        env=sample.env,
        in_baseline=not failed[0],
        reason=sample.reason or "",
        halt=sample.halt,
        location=_location(sample, contrast),
        steps=sample.steps.count if sample.steps else None,
        unit=sample.steps.unit if sample.steps else None,
        rounds_passed=sum(s.status == "ok" for s in ours),
        other=other.env,
        other_seconds=_body_seconds(contrast.case, other),
        other_steps=other.steps.count if other.steps else None,
        other_unit=other.steps.unit if other.steps else None,
        other_was_cut=other.window is not None,
    )


def _location(sample: Sample, contrast: Contrast) -> Location | None:
    frame = sample.halt and sample.halt.place
    if not frame:
        return None
    return locate(SourceLine(file=frame.file, line=frame.line, function=frame.function), contrast)


def _body_seconds(case: Case, sample: Sample) -> float | None:
    body = [each.wall for each in sample.regions if not case.regions[each.index].is_import]
    return sum(body) if body else None
