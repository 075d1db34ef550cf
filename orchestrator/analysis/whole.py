"""Compares the time of a whole program, from its start to its exit.

A program that was cut has its time projected: what was measured, plus what its loops would have
taken for the steps that were left out.
"""

from orchestrator.analysis import pairs
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.pairs import Pair
from orchestrator.analysis.step_times import seconds_per_step
from orchestrator.analysis.unseen import unseen_in
from orchestrator.analysis.verdicts import Timing, judge
from orchestrator.model.sample import Sample


def projected_body(contrast: Contrast) -> Timing | None:
    """Compares the projected time of a cut program's body. Returns None if there is none."""
    paired = projected_pairs(contrast) if contrast.is_cut else []
    risk = contrast.risk("own")
    return judge(paired, contrast.threshold, risk, work=contrast.work) if paired else None


def whole_time(contrast: Contrast) -> Timing | None:
    """Compares a program's time with its imports. Returns None if that cannot be told."""
    paired = projected_pairs(contrast, with_imports=True)
    if not paired:
        return None
    body, imports = projected_body(contrast) or contrast.time(), contrast.imports()
    if not imports and body.ratio:
        return body
    is_proved = body.changed or bool(imports and imports.changed)
    risk = contrast.risk("part", is_proved=is_proved)
    return judge(paired, contrast.threshold, risk, work=contrast.work)


def imports_lost_most(contrast: Contrast) -> bool:
    """Returns whether a program's imports are slower, and lost more time than its body did."""
    return _imports_lost(contrast, 1.0)


def imports_lost_much(contrast: Contrast) -> bool:
    """Returns whether they are slower, and lost enough beside the body to need a cause too."""
    return _imports_lost(contrast, 0.5)


def _imports_lost(contrast: Contrast, of_the_bodys_loss: float) -> bool:
    imports = contrast.notable_imports() if contrast.case.is_program else None
    if not (imports and imports.worse):
        return False
    body = projected_body(contrast)
    if contrast.is_cut and body is None:  # the rest of the job is unknown, and likely much longer
        return False
    return imports.lost > of_the_bodys_loss * (body or contrast.time()).lost


def projected_pairs(contrast: Contrast, with_imports: bool = False) -> list[Pair]:
    """Returns each round's seconds for all of a program's steps.

    The list is empty unless they are known for every round, and no unseen statement could add to
    them.
    """
    case = contrast.case
    if not (case.is_program and contrast.comparable) or any(e.works for e in unseen_in(contrast)):
        return []
    counted = (i for i, region in enumerate(case.regions) if with_imports or not region.is_import)
    indexes, found = frozenset(counted), []
    for samples in pairs.counted_rounds(contrast.rounds):
        ours, theirs = map(_skipped_seconds, samples)
        if ours is None or theirs is None:
            return []
        for each in pairs.of_regions([samples], indexes):
            projected = Pair(each.baseline + ours, each.env + theirs, in_turns=each.in_turns)
            found.append(projected if ours or theirs else each)
    return found


def _skipped_seconds(sample: Sample) -> float | None:
    window, steps = sample.window, sample.steps
    if window is None:
        return 0.0
    if window.cuts:
        return window.skipped_seconds
    if not (steps and steps.unit.total and steps.unit.total > steps.count):
        return None
    return (steps.unit.total - steps.count) * seconds_per_step([steps])[0]
