"""Whether two environments gave the same answer, apart from what varies by itself."""

from collections.abc import Sequence

from pydantic import ValidationError

from orchestrator.analysis.findings import Output
from orchestrator.analysis.printed import compare_printed
from orchestrator.analysis.returned import compare_returned
from orchestrator.model.returned import Returned
from orchestrator.model.sample import Sample


def compare_outputs(baseline: Sequence[Sample], env: Sequence[Sample]) -> Output:
    if not baseline or not env:
        return Output(basis="not_run")
    if all(texts := (_printed(baseline), _printed(env))):
        return compare_printed(*texts)
    if all(sample.result is None for sample in (*baseline, *env)):
        return Output(basis="nothing_returned")
    try:
        return _compare_results(baseline, env)
    except ValidationError:
        return Output(basis="unreadable")


def _printed(samples: Sequence[Sample]) -> list[str]:
    """Runs that were not sliced come first: a sliced script's own timers count its pauses."""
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
