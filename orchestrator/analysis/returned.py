"""Finds the differences between two described values, such as what a case returned."""

import math
from collections.abc import Iterator, Sequence
from statistics import median_low

from orchestrator.analysis.tolerance import RELATIVE, Precision, allowance, coarser
from orchestrator.model.output import Output, ResultChange
from orchestrator.model.returned import Block, Leaf, Pool, Returned

# A block's sum moves by about the error of its elements times its norm.
_TOLERANCES_PER_BLOCK = 2.0


def compare_returned(baseline: Returned, env: Returned) -> Output:
    """Compares two returned values, within a tolerance that suits the precision of their dtype."""
    baseline, env = _aligned(baseline, env)
    largest = largest_change(baseline, env)
    if largest and not largest.tolerated:
        return Output(verdict="differs", basis="returned", change=largest)
    pairs = list(zip(baseline.leaves, env.leaves, strict=True))
    opaque = [leaf for pair in pairs for leaf in pair if leaf.kind == "opaque"]
    sides = baseline, env
    if opaque or any(side.rest and side.rest.opaque for side in sides):
        return Output(basis="opaque", subject=opaque[0].text if opaque else "object")
    if any(side.cut_short or any(map(is_only_sampled, side.leaves)) for side in sides):
        return Output(basis="too_large")
    return Output(verdict="equal", basis="returned", change=largest)


def is_only_sampled(leaf: Leaf) -> bool:
    """Returns whether an array was too large for checksums, so that most of it is unknown."""
    return leaf.positions is not None and not leaf.blocks


def largest_change(baseline: Returned, env: Returned) -> ResultChange | None:
    """Returns the largest difference between two values, or None if there is none.

    A difference that is past the tolerance outranks any that is within it.
    """
    return largest_of(_changes(*_aligned(baseline, env)))


def largest_of(changes: Iterator[ResultChange]) -> ResultChange | None:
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
        yield from leaf_changes(old, new)
    if baseline.rest and env.rest and _pools_differ(baseline.rest, env.rest):
        yield ResultChange(what="rest", path=after[-1], size=0.0)


def leaf_changes(old: Leaf, new: Leaf) -> Iterator[ResultChange]:
    """Yields the differences between two parts of values, also those within the tolerance."""
    if "opaque" in (old.kind, new.kind):
        return
    if old.kind != new.kind or old.shape != new.shape or old.text != new.text:
        yield ResultChange(what="leaf", path=new.path, was=old, now=new)
    elif old.kind == "numbers":
        yield from _number_changes(old, new)
    elif old.digest != new.digest:
        yield ResultChange(what="text", path=new.path, now=new.text)


def _number_changes(old: Leaf, new: Leaf) -> Iterator[ResultChange]:
    dtype = coarser(old.dtype, new.dtype)
    if old.non_finite != new.non_finite:
        yield ResultChange(what="non_finite", path=new.path, was=old.non_finite, now=new.non_finite)
    elements = list(_element_changes(old, new))
    yield from elements
    if any(not found.tolerated for found in elements):
        return
    if moved := _moved_block(old.blocks, new.blocks, dtype, _rounding(old, new, dtype)):
        number, size = moved
        total, count = math.prod(new.shape), len(new.blocks)
        first, last = total * number // count, total * (number + 1) // count - 1
        between = _index(first, new.shape), _index(last, new.shape)
        yield ResultChange(what="block", path=new.path, between=between, size=size)
    elif dtype == "int" and old.digest != new.digest:
        yield ResultChange(what="unsampled", path=new.path, size=0.0)


def _element_changes(old: Leaf, new: Leaf) -> Iterator[ResultChange]:
    pairs = list(zip(old.values, new.values, strict=False))
    sizes = [abs(value) for value in old.values if value and not isinstance(value, str)]
    # An element near zero carries the rounding errors of the typical ones that made it.
    typical = None if len(pairs) == 1 else median_low(sizes) if len(sizes) > 1 else 0.0
    precisions = Precision(old.dtype, old.step), Precision(new.dtype, new.step)
    for position, (was, now) in zip(new.positions or range(len(pairs)), pairs, strict=False):
        if was == now:
            continue
        path = new.path + _index(position, new.shape)
        change = ResultChange(what="special", path=path, was=was, now=now)
        if not (isinstance(was, str) or isinstance(now, str)):
            allowed = allowance(max(abs(was), abs(now)), *precisions, typical)
            change.what, change.size = "element", abs(now - was)
            change.sampled, change.tolerated = new.positions is not None, change.size <= allowed
        yield change


def _rounding(old: Leaf, new: Leaf, dtype: str) -> float:
    """Returns how far a block's sum may move because its numbers were rounded to be printed."""
    if not (old.blocks and (step := max(old.step, new.step))):
        return 0.0
    count = math.prod(old.shape) / len(old.blocks)
    # In one format, a last digit flips only where the error carries a number across its edge.
    error = RELATIVE[dtype] * max(norm for _, norm in old.blocks) * math.sqrt(count)
    flips = min(count, 1 + error / step) if old.step == new.step else count
    return _TOLERANCES_PER_BLOCK * step * math.sqrt(flips)


def _pools_differ(old: Pool, new: Pool) -> bool:
    if old.opaque != new.opaque:
        return False
    dtype = coarser(old.dtype, new.dtype)
    moved = _moved_block([*old.blocks, *old.evened], [*new.blocks, *new.evened], dtype)
    return old.digest != new.digest or moved is not None


def _moved_block(
    old: Sequence[Block], new: Sequence[Block], dtype: str, rounding: float = 0.0
) -> tuple[int, float] | None:
    """Returns the index of the block of numbers whose sum changed most, and the size of the change.

    Returns None if no sum changed by more than rounding explains.
    """
    # Even the sums of integers are rounded.
    tolerance = _TOLERANCES_PER_BLOCK * (RELATIVE[dtype] or RELATIVE["float64"])
    moved = [
        (number, abs(now - was))
        for number, ((was, old_norm), (now, new_norm)) in enumerate(zip(old, new, strict=False))
        if abs(now - was) > tolerance * max(old_norm, new_norm) + rounding
    ]
    return max(moved, key=lambda block: block[1], default=None)


def _index(position: int, shape: Sequence[int]) -> str:
    """Formats a position in a flattened array as an index into its shape, such as `[0, 3]`."""
    indices: list[int] = []
    for length in reversed(shape):
        position, index = divmod(position, max(length, 1))
        indices.insert(0, index)
    return str(indices) if indices else ""
