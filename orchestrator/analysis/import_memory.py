"""Compares the memory that a program's imports take, and its peak from start to exit.

The body is judged apart from its imports, so that a large library cannot hide its growth.
"""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from orchestrator.analysis.verdicts import MemoryEstimate, judge_memory
from orchestrator.model.case import Case, Region
from orchestrator.model.records import Record
from orchestrator.model.sample import Sample

# Most releases of a library add a few megabytes, which are paid once however long the job is. So
# the noise floor of imports is never below that of a program of this size.
LEAST_IMPORT_SCALE_MB = 200.0


class ImportMemory(Record):
    """The memory of a program's imports. Megabytes are counted from the program's start."""

    taken: MemoryEstimate  # the most that the imports held
    whole: MemoryEstimate  # the peak of the imports and the body together
    region: Region  # the import whose memory moved furthest in the direction of `taken`

    def decides_over(self, body: MemoryEstimate) -> bool:
        """Returns whether the verdict on the whole peak takes the place of that on the body.

        Growth in the body is never excused by the imports, and yields only to larger growth there.
        A saving in the body is none if it merely moved into the imports.
        """
        if self.taken.verdict == "same":
            return False
        if body.worse:
            return self.whole.worse and self.taken.delta_mb > body.delta_mb
        if body.better:
            return self.taken.delta_mb > 0 and not self.whole.better
        return self.whole.verdict != "same"


class _Levels(NamedTuple):
    imports: float
    whole: float
    by_import: dict[int, float]


def compare_import_memory(
    case: Case, baseline: Sequence[Sample], env: Sequence[Sample]
) -> ImportMemory | None:
    """Returns the comparison, or None unless the case is a program whose imports were measured."""
    sides = [
        [levels for sample in side if (levels := _levels(case, sample))]
        for side in ((baseline, env) if case.is_program else ((), ()))
    ]
    if not all(sides):
        return None
    taken = _judged(*([each.imports for each in side] for side in sides))

    def moved(index: int) -> float:
        before, after = (median(each.by_import.get(index, 0.0) for each in side) for side in sides)
        return (after - before) * taken.delta_mb

    return ImportMemory(
        taken=taken,
        whole=_judged(*([each.whole for each in side] for side in sides)),
        region=case.regions[max(sides[1][0].by_import, key=moved)],
    )


def _judged(baseline: list[float], env: list[float]) -> MemoryEstimate:
    scale = max(LEAST_IMPORT_SCALE_MB, min(median(baseline), median(env)))
    return judge_memory(baseline, env, scale, heap=0.0)


def _levels(case: Case, sample: Sample) -> _Levels | None:
    """Returns an execution's levels. A region's own are counted without the imports before it."""
    kept = imports = whole = 0.0
    by_import = {}
    for part in sample.regions if sample.memory else ():
        if part.memory_peak is None:
            continue
        whole = max(whole, kept + part.memory_peak)
        if case.regions[part.index].is_import:
            imports = max(imports, kept + part.memory_peak)
            by_import[part.index] = part.memory_peak
            kept += part.memory_after or 0.0
    return _Levels(imports, whole, by_import) if by_import else None
