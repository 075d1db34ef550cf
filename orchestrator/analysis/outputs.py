"""Decides whether two environments gave the same result, ignoring what varies between rounds."""

import math
from collections.abc import Iterator, Sequence
from statistics import median_low

from pydantic import ValidationError

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.printed import compare_printed
from orchestrator.model.output import Output, ResultChange
from orchestrator.model.returned import Block, Leaf, Pool, Returned
from orchestrator.model.sample import Sample

# Versions sum in different orders and fuse different ops, so these are far wider than one rounding,
# and far narrower than a wrong formula.
_RELATIVE_TOLERANCE = {
    "int": 0.0,
    "float64": 1e-7,
    "float32": 1e-4,
    "float16": 1e-2,
    "bfloat16": 5e-2,
    "float8": 0.25,
}
# These apply to a lone number. It has no neighbours to give it a scale, and may be what is left of
# a cancellation.
_ABSOLUTE_TOLERANCE = {"float64": 1e-14, "float32": 1e-6, "float16": 1e-3, "bfloat16": 1e-2}
# A block's sum moves by about the error of its elements times its norm.
_TOLERANCES_PER_BLOCK = 2.0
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
        if any(_compare_returned(first, other).verdict == "differs" for other in others):
            return Output(basis="unstable", subject=samples[0].env)
    output = _compare_returned(before[0], after[0])
    if output.verdict != "differs":
        return output
    if min(len(baseline), len(env)) < 2:  # one round cannot show whether it varies by itself
        return Output(basis="returned", change=output.change)
    # Rounds that each wobble within the tolerance can be further apart than it by chance.
    across = (_compare_returned(old, new) for old in before for new in after)
    return next((other for other in across if other.verdict != "differs"), output)


def _compare_returned(baseline: Returned, env: Returned) -> Output:
    """Compares two returned values, within a tolerance that suits the precision of their dtype."""
    baseline, env = _aligned(baseline, env)
    largest = largest_change(baseline, env)
    if largest and not largest.tolerated:
        return Output(verdict="differs", basis="returned", change=largest)
    pairs = list(zip(baseline.leaves, env.leaves, strict=True))
    opaque = [leaf for pair in pairs for leaf in pair if leaf.kind == "opaque"]
    if all("opaque" in (old.kind, new.kind) for old, new in pairs):
        return Output(basis="opaque", subject=opaque[0].text)
    partial = bool(opaque or env.cut_short or (env.rest and env.rest.opaque))
    return Output(verdict="equal", basis="returned", change=largest, partial=partial)


def largest_change(baseline: Returned, env: Returned) -> ResultChange | None:
    """Returns the largest difference between two values, or None if there is none.

    A difference that is past the tolerance outranks any that is within it.
    """
    changes = _changes(*_aligned(baseline, env))
    return max(changes, key=lambda each: (not each.tolerated, each.size), default=None)


def _aligned(baseline: Returned, env: Returned) -> tuple[Returned, Returned]:
    """Returns both values in a form in which a small array equals a list of the same numbers."""
    if len(baseline.leaves) != len(env.leaves) or baseline.leaves[0].path != env.leaves[0].path:
        unpacked = _as_lists(baseline), _as_lists(env)
        if len(unpacked[0].leaves) == len(unpacked[1].leaves):
            return unpacked
    return baseline, env


def _as_lists(returned: Returned) -> Returned:
    """Returns a copy of a value in which each small array is described as a list of numbers."""
    leaves = []
    for leaf in returned.leaves:
        if leaf.positions is not None or not leaf.values:
            leaves.append(leaf)
            continue
        for position, value in enumerate(leaf.values):
            path = leaf.path + _index(position, leaf.shape).replace(", ", "][")
            leaves.append(leaf.model_copy(update={"path": path, "shape": [], "values": [value]}))
    return returned.model_copy(update={"leaves": leaves})


def _changes(baseline: Returned, env: Returned) -> Iterator[ResultChange]:
    before, after = ([leaf.path for leaf in side.leaves] for side in (baseline, env))
    counts = [len(side.leaves) + (side.rest.count if side.rest else 0) for side in (baseline, env)]
    if before != after or counts[0] != counts[1]:
        gone = next((path for path in before if path and path not in after), None)
        added = next((path for path in after if path and path not in before), None)
        if gone or added:
            yield ResultChange(what="paths", was=gone, now=added)
        else:
            yield ResultChange(what="count", was=counts[0], now=counts[1])
        return
    for old, new in zip(baseline.leaves, env.leaves, strict=True):
        yield from _leaf_changes(old, new)
    if baseline.rest and env.rest and _pools_differ(baseline.rest, env.rest):
        yield ResultChange(what="rest", path=after[-1], size=0.0)


def _leaf_changes(old: Leaf, new: Leaf) -> Iterator[ResultChange]:
    if "opaque" in (old.kind, new.kind):
        return
    if old.kind != new.kind or old.shape != new.shape or old.text != new.text:
        yield ResultChange(what="leaf", path=new.path, was=old, now=new)
    elif old.kind == "numbers":
        yield from _number_changes(old, new)
    elif old.digest != new.digest:
        yield ResultChange(what="text", path=new.path, now=new.text)


def _number_changes(old: Leaf, new: Leaf) -> Iterator[ResultChange]:
    dtype = _coarser(old.dtype, new.dtype)
    if old.non_finite != new.non_finite:
        yield ResultChange(what="non_finite", path=new.path, was=old.non_finite, now=new.non_finite)
    elements = list(_element_changes(old, new, dtype))
    yield from elements
    if any(not found.tolerated for found in elements):
        return
    if moved := _moved_block(old.blocks, new.blocks, dtype):
        number, size = moved
        total, count = math.prod(new.shape), len(new.blocks)
        first, last = total * number // count, total * (number + 1) // count - 1
        between = _index(first, new.shape), _index(last, new.shape)
        yield ResultChange(what="block", path=new.path, between=between, size=size)
    elif dtype == "int" and old.digest != new.digest:
        yield ResultChange(what="unsampled", path=new.path, size=0.0)


def _element_changes(old: Leaf, new: Leaf, dtype: str) -> Iterator[ResultChange]:
    pairs = list(zip(old.values, new.values, strict=False))
    sizes = [abs(value) for value in old.values if value and not isinstance(value, str)]
    # An element near zero carries the rounding errors of the typical ones that made it.
    typical = median_low(sizes) if len(sizes) > 1 else 0.0
    negligible = _ABSOLUTE_TOLERANCE.get(dtype, 0.0) if len(pairs) == 1 else 0.0
    for position, (was, now) in zip(new.positions or range(len(pairs)), pairs, strict=False):
        if was == now:
            continue
        path = new.path + _index(position, new.shape)
        change = ResultChange(what="special", path=path, was=was, now=now)
        if not (isinstance(was, str) or isinstance(now, str)):
            allowed = _RELATIVE_TOLERANCE[dtype] * (max(abs(was), abs(now)) + typical) + negligible
            change.what, change.size = "element", abs(now - was)
            change.sampled, change.tolerated = new.positions is not None, change.size <= allowed
        yield change


def _pools_differ(old: Pool, new: Pool) -> bool:
    if old.opaque != new.opaque:
        return False
    moved = _moved_block(old.blocks, new.blocks, _coarser(old.dtype, new.dtype))
    return old.digest != new.digest or moved is not None


def _moved_block(
    old: Sequence[Block], new: Sequence[Block], dtype: str
) -> tuple[int, float] | None:
    """Returns the index of the block of numbers whose sum changed most, and the size of the change.

    Returns None if no sum changed by more than rounding explains.
    """
    # Even the sums of integers are rounded.
    tolerance = _TOLERANCES_PER_BLOCK * (
        _RELATIVE_TOLERANCE[dtype] or _RELATIVE_TOLERANCE["float64"]
    )
    moved = [
        (number, abs(now - was))
        for number, ((was, old_norm), (now, new_norm)) in enumerate(zip(old, new, strict=False))
        if abs(now - was) > tolerance * max(old_norm, new_norm)
    ]
    return max(moved, key=lambda block: block[1], default=None)


def _coarser(*dtypes: str) -> str:
    """Returns the dtype with the widest tolerance. An unknown one counts as float64."""
    known = [dtype if dtype in _RELATIVE_TOLERANCE else "float64" for dtype in dtypes]
    return max(known, key=_RELATIVE_TOLERANCE.__getitem__)


def _index(position: int, shape: Sequence[int]) -> str:
    """Formats a position in a flattened array as an index into its shape, such as `[0, 3]`."""
    indices: list[int] = []
    for length in reversed(shape):
        position, index = divmod(position, max(length, 1))
        indices.insert(0, index)
    return str(indices) if indices else ""
