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
        return Output(sentence="The case did not run in both environments.")
    if all(texts := (_printed(baseline), _printed(env))):
        return compare_printed(*texts)
    if all(sample.result is None for sample in (*baseline, *env)):
        return Output(sentence="The case returns nothing to compare.")
    try:
        return _compare_results(_distinct_results(baseline), _distinct_results(env), baseline, env)
    except ValidationError:
        return Output(sentence="The stored result is in a form that this version cannot read.")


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


def _compare_results(
    before: list[Returned], after: list[Returned], baseline: Sequence[Sample], env: Sequence[Sample]
) -> Output:
    for (first, *others), samples in ((before, baseline), (after, env)):
        if any(compare_returned(first, other).verdict == "differs" for other in others):
            return Output(
                sentence=f"The result differs between two rounds of {samples[0].env}, so it was "
                "not compared. Seed its random numbers to have it checked."
            )
    output = compare_returned(before[0], after[0])
    if output.verdict != "differs":
        return output
    if min(len(baseline), len(env)) < 2:
        return Output(
            sentence=f"{output.sentence} One round cannot show whether that happens by itself."
        )
    # Rounds that each wobble within the tolerance can be further apart than it by chance.
    across = (compare_returned(old, new) for old in before for new in after)
    return next((other for other in across if other.verdict != "differs"), output)
