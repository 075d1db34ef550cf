"""Holds one returned value against another, within a tolerance that suits their precision."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

from orchestrator.analysis.findings import Output
from orchestrator.model.returned import Block, Leaf, Pool, Returned

# Relative. Versions sum in different orders and fuse different ops, so these are far wider than
# one rounding, and far narrower than a wrong formula.
TOLERANCE = {
    "int": 0.0,
    "float64": 1e-7,
    "float32": 1e-4,
    "float16": 1e-2,
    "bfloat16": 5e-2,
    "float8": 0.25,
}
# A lone number has no neighbours to give it a scale, and may be what is left of a cancellation.
NEGLIGIBLE = {"float64": 1e-14, "float32": 1e-6, "float16": 1e-3, "bfloat16": 1e-2}
# A block's sum moves by about the error of its elements times its norm.
BLOCK_ALLOWANCE = 2.0


@dataclass(frozen=True)
class Difference:
    sentence: str
    size: float = math.inf  # a change of shape or text outranks any number
    tolerated: bool = False


def compare_returned(baseline: Returned, env: Returned) -> Output:
    if len(baseline.leaves) != len(env.leaves) or baseline.leaves[0].path != env.leaves[0].path:
        unpacked = _as_lists(baseline), _as_lists(env)
        if len(unpacked[0].leaves) == len(unpacked[1].leaves):
            baseline, env = unpacked
    differences = list(_differences(baseline, env))
    if serious := [found for found in differences if not found.tolerated]:
        return Output(verdict="differs", sentence=max(serious, key=lambda d: d.size).sentence)
    pairs = list(zip(baseline.leaves, env.leaves, strict=True))
    opaque = [leaf for pair in pairs for leaf in pair if leaf.kind == "opaque"]
    if all("opaque" in (old.kind, new.kind) for old, new in pairs):
        return Output(sentence=f"The result holds a {opaque[0].text}, which cannot be compared.")
    sentence = "The results are equal."
    if differences:
        largest = max(differences, key=lambda found: found.size)
        sentence = f"The results are equal within the tolerance. {largest.sentence}"
    if opaque or env.cut_short or (env.rest and env.rest.opaque):
        sentence += " Some parts of them could not be compared."
    return Output(verdict="equal", sentence=sentence)


def _as_lists(returned: Returned) -> Returned:
    """Small arrays number by number, as a short list of the same values is described."""
    leaves = []
    for leaf in returned.leaves:
        if leaf.positions is not None or not leaf.values:
            leaves.append(leaf)
            continue
        for position, value in enumerate(leaf.values):
            path = leaf.path + _index(position, leaf.shape).replace(", ", "][")
            leaves.append(leaf.model_copy(update={"path": path, "shape": [], "values": [value]}))
    return returned.model_copy(update={"leaves": leaves})


def _differences(baseline: Returned, env: Returned) -> Iterator[Difference]:
    before, after = ([leaf.path for leaf in side.leaves] for side in (baseline, env))
    counts = [len(side.leaves) + (side.rest.count if side.rest else 0) for side in (baseline, env)]
    if before != after or counts[0] != counts[1]:
        yield Difference(_structure_change(before, after, counts))
        return
    for old, new in zip(baseline.leaves, env.leaves, strict=True):
        yield from _leaf_differences(old, new)
    if baseline.rest and env.rest and _pools_differ(baseline.rest, env.rest):
        yield Difference(f"The results differ somewhere after result{after[-1]}.", size=0.0)


def _structure_change(before: list[str], after: list[str], counts: list[int]) -> str:
    gone = [f"result{path} is gone" for path in before if path and path not in after]
    new = [f"result{path} is new" for path in after if path and path not in before]
    what = " and ".join(gone[:1] + new[:1]) or f"{counts[0]:,} parts became {counts[1]:,}"
    return f"The result's structure changed: {what}."


def _leaf_differences(old: Leaf, new: Leaf) -> Iterator[Difference]:
    name = f"result{new.path}"
    if "opaque" in (old.kind, new.kind):
        return
    if old.kind != new.kind or old.shape != new.shape or old.text != new.text:
        yield Difference(f"The {name} was {_in_words(old)} and is {_in_words(new)}.")
    elif old.kind == "exact":
        if old.digest != new.digest:
            yield Difference(f"The text of {name} differs after {new.text}")
    else:
        yield from _number_differences(old, new, name)


def _in_words(leaf: Leaf) -> str:
    if leaf.kind == "exact":
        return leaf.text
    return f"an array of shape {tuple(leaf.shape)}" if leaf.shape else "a number"


def _number_differences(old: Leaf, new: Leaf, name: str) -> Iterator[Difference]:
    dtype = _coarser(old.dtype, new.dtype)
    if old.non_finite != new.non_finite:
        was, now = ("{} NaN, {} +inf and {} -inf".format(*leaf.non_finite) for leaf in (old, new))
        yield Difference(f"The {name} had {was}, and has {now}.")
    elements = list(_element_differences(old, new, name, dtype))
    yield from elements
    if any(not found.tolerated for found in elements):
        return
    if moved := _moved_block(old.blocks, new.blocks, dtype):
        number, size = moved
        total, count = math.prod(new.shape), len(new.blocks)
        first, last = total * number // count, total * (number + 1) // count - 1
        yield Difference(
            f"The {name} differs between {_index(first, new.shape)} and "
            f"{_index(last, new.shape)}: the checksum of those elements moved by {size:.3g}.",
            size,
        )
    elif dtype == "int" and old.digest != new.digest:
        yield Difference(f"The {name} differs in elements that were not sampled.", size=0.0)


def _element_differences(old: Leaf, new: Leaf, name: str, dtype: str) -> Iterator[Difference]:
    pairs = list(zip(old.values, new.values, strict=False))
    sizes = [abs(value) for value in old.values if value and not isinstance(value, str)]
    # An element near zero carries the rounding errors of the typical ones that made it.
    typical = median_low(sizes) if len(sizes) > 1 else 0.0
    negligible = NEGLIGIBLE.get(dtype, 0.0) if len(pairs) == 1 else 0.0
    among = "" if new.positions is None else " among the sampled elements"
    for position, (was, now) in zip(new.positions or range(len(pairs)), pairs, strict=False):
        if was == now:
            continue
        place = name + _index(position, new.shape)
        if isinstance(was, str) or isinstance(now, str):
            yield Difference(f"The {place} was {_spelt(was)} and is {_spelt(now)}.")
            continue
        size = abs(now - was)
        allowed = TOLERANCE[dtype] * (max(abs(was), abs(now)) + typical) + negligible
        yield Difference(
            f"The largest difference{among} is {size:.3g}: "
            f"{place} was {_spelt(was)} and is {_spelt(now)}.",
            size,
            tolerated=size <= allowed,
        )


def _pools_differ(old: Pool, new: Pool) -> bool:
    if old.opaque != new.opaque:
        return False
    moved = _moved_block(old.blocks, new.blocks, _coarser(old.dtype, new.dtype))
    return old.digest != new.digest or moved is not None


def _moved_block(
    old: Sequence[Block], new: Sequence[Block], dtype: str
) -> tuple[int, float] | None:
    """The block whose sum moved most, if any moved by more than rounding explains."""
    # Even the sums of integers are rounded.
    tolerance = BLOCK_ALLOWANCE * (TOLERANCE[dtype] or TOLERANCE["float64"])
    moved = [
        (number, abs(now - was))
        for number, ((was, old_norm), (now, new_norm)) in enumerate(zip(old, new, strict=False))
        if abs(now - was) > tolerance * max(old_norm, new_norm)
    ]
    return max(moved, key=lambda block: block[1], default=None)


def _coarser(*dtypes: str) -> str:
    known = [dtype if dtype in TOLERANCE else "float64" for dtype in dtypes]
    return max(known, key=TOLERANCE.__getitem__)


def _index(position: int, shape: Sequence[int]) -> str:
    indices: list[int] = []
    for length in reversed(shape):
        position, index = divmod(position, max(length, 1))
        indices.insert(0, index)
    return str(indices) if indices else ""


def _spelt(value: float | str) -> str:
    if isinstance(value, str):
        return "an integer of more than 64 bits" if value.startswith("#") else value
    return f"{value:.9g}" if isinstance(value, float) else str(value)
