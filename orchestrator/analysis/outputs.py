"""Decides whether two environments gave the same result, ignoring what varies between rounds."""

from collections.abc import Sequence

from pydantic import ValidationError

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.printed import compare_printed
from orchestrator.analysis.returned import compare_returned
from orchestrator.model.output import Output
from orchestrator.model.returned import Returned
from orchestrator.model.sample import Sample

_WEIGHTIEST_FIRST = ("differs", "equal", "unchecked")


def output_of(contrast: Contrast) -> Output:
    """Compares what the two sides of a contrast printed or returned.

    A bundle does not hold the outputs, only the stored result of comparing them. If there are both
    stored results and rounds with outputs, the strongest verdict is returned: `differs`, then
    `equal`, then `unchecked`.
    """
    whole = [pair for pair in contrast.rounds if not any(each.evidence_only for each in pair)]
    samples = contrast.run.samples(*contrast.other)
    found = [
        each.output for s in samples for each in s.outputs if each.against == contrast.baseline
    ]
    found.append(compare_outputs([pair[0] for pair in whole], [pair[1] for pair in whole]))
    return min(found, key=lambda output: _WEIGHTIEST_FIRST.index(output.verdict))


def compare_outputs(baseline: Sequence[Sample], env: Sequence[Sample]) -> Output:
    """Compares the samples' printed text if both sides have any, and else their returned values."""
    if not baseline or not env:
        return Output(basis="not_run")
    if all(texts := (_printed(baseline), _printed(env))):
        return compare_printed(*texts, cut=any(sample.window for sample in (*baseline, *env)))
    if all(sample.result is None for sample in (*baseline, *env)):
        return Output(basis="nothing_returned")
    try:
        return _compare_results(baseline, env)
    except ValidationError:
        return Output(basis="unreadable")


def _printed(samples: Sequence[Sample]) -> list[str]:
    """Returns the text that each sample printed, with the rounds that were not sliced first.

    Unsliced rounds are better to show, because a sliced script is paused for the other side's
    turns, and its own timers count those pauses.
    """
    plain = [sample.printed for sample in samples if sample.printed is not None]
    sliced = [s.result for s in samples if s.printed is None and isinstance(s.result, str)]
    return plain + sliced


def _distinct_results(samples: Sequence[Sample]) -> list[Returned]:
    distinct = []
    for sample in samples:
        if sample.result not in distinct:
            distinct.append(sample.result)
    nothing = {"leaves": [{"path": "", "kind": "exact", "text": "None"}]}
    return [Returned.model_validate(nothing if found is None else found) for found in distinct]


def _compare_results(baseline: Sequence[Sample], env: Sequence[Sample]) -> Output:
    """Compares the values that a case returned on two sides, over all rounds.

    The verdict is `differs` only if each side returned a consistent value in at least two rounds.
    """
    before, after = _distinct_results(baseline), _distinct_results(env)
    for (first, *others), samples in ((before, baseline), (after, env)):
        if any(compare_returned(first, other).verdict == "differs" for other in others):
            return Output(basis="unstable", subject=samples[0].env)
    output = compare_returned(before[0], after[0])
    if output.verdict != "differs":
        return output
    if min(len(baseline), len(env)) < 2:  # one round cannot show whether it varies by itself
        return Output(basis="returned", change=output.change)
    # Rounds that each wobble within the tolerance can be further apart than it by chance.
    across = (compare_returned(old, new) for old in before for new in after)
    return next((other for other in across if other.verdict != "differs"), output)
