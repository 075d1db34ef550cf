"""Decides whether shortened repeats of a long program show all that its first round showed."""

import math
from collections.abc import Sequence

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.memory import compare_memory
from orchestrator.analysis.outputs import output_of
from orchestrator.analysis.steps import per_step
from orchestrator.analysis.whole import projected_pairs
from orchestrator.model.case import Case
from orchestrator.model.run import Run
from orchestrator.model.sample import Sample

_MOST_MISJUDGED = 1.3  # a time or a growth in memory, against that of the first round
_NOISE_OF_A_CHANGE = 0.2  # of a log ratio: a large slowdown need not come out just as large again


def must_run_whole_again(run: Run, case: Case, first: Sequence[Sample]) -> bool:
    """Returns whether a whole round gave results that differ, which only another can confirm."""
    is_whole = not any(each.window for each in first)
    return is_whole and any(output_of(each).is_unconfirmed for each in _contrasts(run, case, first))


def are_faithful(run: Run, case: Case, first: Sequence[Sample], short: Sequence[Sample]) -> bool:
    """Returns whether a round with shortened loops can stand in for the first round.

    Each round has a sample for every side, the baseline's first. The shortened round must predict
    the first one's time, and must not hide a slowdown, a changed result or a change in memory.
    """
    if len(first) != len(short) or any(each.status != "ok" for each in (*first, *short)):
        return False
    sides = zip(_contrasts(run, case, first), _contrasts(run, case, short), strict=True)
    return all(_has_its_times(a, b) and _has_its_findings(a, b) for a, b in sides)


def _contrasts(run: Run, case: Case, samples: Sequence[Sample]) -> list[Contrast]:
    ours, *others = samples
    baseline = (case.name, ours.env)
    return [Contrast(run, case, baseline, (case.name, e.env), [(ours, e)]) for e in others]


def _has_its_times(first: Contrast, short: Contrast) -> bool:
    if not (first.comparable and short.comparable):
        return False
    if real := projected_pairs(first):
        if not (guessed := projected_pairs(short)):
            return False
        was, now = (real[0].baseline, real[0].env), (guessed[0].baseline, guessed[0].env)
    else:
        steps = per_step(first), per_step(short)
        if not (steps[0] and steps[0].ratio and steps[1] and steps[1].ratio):
            return False
        was, now = ((each.baseline_seconds or 0.0, each.seconds or 0.0) for each in steps if each)
    if any(max(a, b) > _MOST_MISJUDGED * min(a, b) for a, b in zip(was, now, strict=True)):
        return False
    change, shown = math.log(was[1] / was[0]), math.log(now[1] / now[0])
    return abs(change - shown) <= math.log1p(first.threshold) + _NOISE_OF_A_CHANGE * abs(shown)


def _has_its_findings(first: Contrast, short: Contrast) -> bool:
    if output_of(first).is_unconfirmed != output_of(short).is_unconfirmed:
        return False
    was, now = (compare_memory(each.case, *each.paired_samples()) for each in (first, short))
    is_understated = was.verdict == "more" and _MOST_MISJUDGED * now.growth[0] < was.growth[0]
    return was.verdict == now.verdict and not is_understated
