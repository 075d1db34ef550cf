"""Compares the memory of a case or a region: peak, retained, growth over time, and leaks.

The samples that these functions take are those with the status `ok`, paired by round.
"""

from collections.abc import Sequence
from itertools import accumulate
from statistics import median
from typing import Literal, NamedTuple

from orchestrator.analysis import leaks
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import AllocationSite, FixedCost, Memory, MemoryDetail
from orchestrator.analysis.import_memory import LEAST_IMPORT_SCALE_MB, compare_import_memory
from orchestrator.analysis.leaks import Curve, Trend
from orchestrator.analysis.verdicts import MemoryEstimate, judge_memory
from orchestrator.model.case import Case
from orchestrator.model.diagnosis import Growth
from orchestrator.model.sample import RegionSample, Sample

# A timing round is about a tenth as long as the probe, and sees that much less of a leak.
SUSPECT_GROWTH_OF_CALLS_MB = 0.05
_SUSPECT_GROWTH_OF_REGION_MB = 1.0
_BYTES_PER_MB = 2**20
_MOST_PLOTTED_POINTS = 100  # of one curve, to keep the report small

Samples = Sequence[Sample]


class _Level(NamedTuple):
    """The megabytes that one side used in one round."""

    peak: float
    retained: float | None
    heap: float = 0.0  # what was there before


def compare_memory(
    case: Case,
    baseline: Samples,
    env: Samples,
    growth: tuple[Growth, Growth] | None = None,
    region: int | None = None,
) -> Memory:
    """Compares the peak and retained memory of a case, or of its region at the index `region`.

    Leaks are looked for only if `growth` holds the memory probe's records of both sides.
    """
    is_import = region is not None and case.regions[region].is_import
    memory = _compare_levels(
        *(_levels(case, side, region) for side in (baseline, env)),
        least_scale=LEAST_IMPORT_SCALE_MB if is_import else 0.0,
    )
    if region is None and memory.peak:
        memory.imports = compare_import_memory(case, baseline, env)
        memory.children_delta_mb = _in_children(env) - _in_children(baseline)
    memory.misses_children = any(s.memory and s.memory.misses_children for s in (*baseline, *env))
    after_imports = [sample.memory.after_imports for sample in baseline if sample.memory]
    for estimate in (memory.peak, memory.retained):
        if estimate and after_imports:
            estimate.after_imports_mb = median(after_imports)
    if not (memory.peak and growth):
        return memory
    before, after = (leaks.steady_spans(side, only=region) for side in growth)
    if region is not None:
        growing = _confirmed_growth(env, *growth) if after else []
        memory.new_leak = next((each for each in growing if each.statement == region), None)
        memory.grows_on_both_sides = bool(before and after)
        return memory
    growing = _confirmed_growth(env, *growth)
    if found := [each for each in growing if each.steady]:
        memory.new_leak = found[0]
        memory.leaking_region = next(
            (r for i, r in enumerate(case.regions) if i == found[0].statement), None
        )
    else:
        # Growth that both share is worth a word only if it accounts for most of what is retained.
        shared = sum(after[span].kept for span in before.keys() & after.keys())
        retained = memory.retained.mb if memory.retained else 0.0
        memory.grows_on_both_sides = shared > 0 and shared >= retained / 2
        memory.grows_unevenly = bool(growing)
    return memory


def _in_children(samples: Samples) -> float:
    return median([sample.memory.in_children for sample in samples if sample.memory] or [0.0])


def net_of(cost: FixedCost, memory: Memory, contrast: Contrast) -> Memory:
    """Returns a case's memory comparison, judged again without the environment's fixed cost.

    A fixed cost is memory that the environment adds equally to most cases. Only the verdicts and
    noise floors change; the measured megabytes stay as they are.
    """
    if memory.peak is None:
        return memory
    peak = _paid(cost.peak_mb, memory.peak)
    kept = _paid(cost.retained_mb, memory.retained) if memory.retained else 0.0
    before, after = (_levels(contrast.case, side, None) for side in contrast.paired_samples())
    after = [
        _Level(e.peak - peak, None if e.retained is None else e.retained - kept) for e in after
    ]
    net = _compare_levels(before, after)
    judged = memory.model_copy(deep=True, update={"fixed_peak_mb": peak, "fixed_retained_mb": kept})
    for whole, own in ((judged.peak, net.peak), (judged.retained, net.retained)):
        if whole and own:
            whole.verdict, whole.noise_floor_mb = own.verdict, own.noise_floor_mb
    return judged


def _paid(cost: float, change: MemoryEstimate) -> float:
    """Returns how many megabytes of an environment's fixed memory cost apply to one case.

    That is the case's own change, limited to between 0 and `cost`. A case that never uses the
    library pays less or nothing, and subtracting the full cost would make it seem to have improved.
    """
    return median((0.0, change.delta_mb, cost))


def estimate_memory(
    contrast: Contrast, figure: Literal["peak", "retained"], region: int | None = None
) -> MemoryEstimate | None:
    """Compares one memory figure of a case, or of its region at the index `region`.

    Returns None if it was not measured.
    """
    memory = compare_memory(contrast.case, *contrast.paired_samples(), region=region)
    return memory.peak if figure == "peak" else memory.retained


def _levels(case: Case, samples: Samples, region: int | None) -> list[_Level]:
    if region is not None:
        # A region is counted from its own start, so that it is not blamed for those before it.
        return [
            _Level(max(start, end, each.memory_peak or start) - start, end - start, start)
            for each in _region_samples(region, samples)
            if (start := each.memory_before) is not None and (end := each.memory_after) is not None
        ]
    if case.metric == "memory":
        return [_Level(s.value / _BYTES_PER_MB, None) for s in samples if s.value is not None]
    return [_Level(s.memory.peak, s.memory.retained) for s in samples if s.memory is not None]


def _compare_levels(*sides: Sequence[_Level], least_scale: float = 0.0) -> Memory:
    if not all(sides):
        return Memory(unmeasured=True)
    peaks = [[each.peak for each in side] for side in sides]
    kept = [[each.retained for each in side if each.retained is not None] for side in sides]
    # Whether freed memory goes back to the system is chance, so the peak sets the scale for both.
    scale = max(least_scale, min(map(median, peaks)))
    heap = min(median(each.heap for each in side) for side in sides)
    return Memory(
        peak=judge_memory(peaks[0], peaks[1], scale, heap),
        retained=judge_memory(kept[0], kept[1], scale, heap) if all(kept) else None,
    )


def growth_of(contrast: Contrast) -> tuple[Growth, Growth] | None:
    """Returns the memory probe's readings of both sides, or None unless both were probed."""
    baseline, env = (diagnosis.records.get("growth") for diagnosis in contrast.diagnoses())
    return (baseline, env) if baseline and env else None


def needs_growth_probe(case: Case, baseline: Samples, env: Samples) -> bool:
    """Returns whether a case should be probed for a memory leak.

    It should if it retains more memory than the baseline, or if its memory keeps growing.
    """
    if case.self_timed or not case.probeable:
        return False
    if (retained := compare_memory(case, baseline, env).retained) is None:
        return False
    smallest = _SUSPECT_GROWTH_OF_REGION_MB if case.regions else SUSPECT_GROWTH_OF_CALLS_MB
    return retained.worse or (
        retained.delta_mb >= smallest and leak_suspicion(case, baseline, env) >= smallest
    )


def is_worth_watching(contrast: Contrast) -> bool:
    """Returns whether the memory probe could tell something that the user came for.

    A slower program often keeps more, without the steady growth of a leak. The probe does not see
    what child processes hold.
    """
    case, samples = contrast.case, contrast.paired_samples()
    if not (contrast.comparable and needs_growth_probe(case, *samples)):
        return False
    if not (case.is_program and contrast.time().worse):
        return True
    if compare_memory(case, *samples).is_in_children:
        return False
    body = (index for index, region in enumerate(case.regions) if not region.is_import)
    curves = ([_region_curves(index, side) for side in samples] for index in body)
    return any(leaks.look_like_a_leak(*each) for each in curves) or outgrows_time(contrast)


def outgrows_time(contrast: Contrast) -> bool:
    """Returns whether a case's memory grew by a larger factor than its time did."""
    peak = compare_memory(contrast.case, *contrast.paired_samples()).peak
    return peak is not None and peak.factor > (contrast.time().ratio or 1.0)


def leak_suspicion(case: Case, baseline: Samples, env: Samples) -> float:
    """Returns a score, in megabytes, for how likely a case is to have a new leak.

    The score is how much more memory the case gains than the baseline in the second half of a timed
    round. For a case with regions, it is the highest score of any region. When there is no time to
    probe every case, those with the highest score go first.
    """
    if not case.regions:
        return leaks.new_late_growth(*([_over_calls(s) for s in side] for side in (baseline, env)))
    return max(
        (
            leaks.new_late_growth(_region_curves(index, baseline), _region_curves(index, env))
            for index, region in enumerate(case.regions)
            if not region.is_import
        ),
        default=0.0,
    )


def _confirmed_growth(env: Samples, baseline_growth: Growth, env_growth: Growth) -> list[Trend]:
    """Returns the new growth that the memory probe found and the timed rounds do not contradict.

    A trend is dropped if memory stops growing in most of the timed rounds.
    """
    confirmed = []
    for trend in leaks.new_growth(baseline_growth, env_growth):
        rounds = [] if trend.statement is None else _region_curves(trend.statement, env)
        if 2 * sum(leaks.levelled_off(curve, trend) for curve in rounds) <= len(rounds):
            confirmed.append(trend)
    return confirmed


def memory_detail(
    case: Case, baseline: Samples, env: Samples, sites: Sequence[AllocationSite] = ()
) -> MemoryDetail | None:
    """Returns both sides' memory over time, for plotting, from the round with the median peak.

    `sites` are the allocation sites that grew. Returns None if there is nothing to show.
    """
    # Both sides come from one round, since the number of calls differs between rounds.
    rounds = sorted(
        zip(baseline, env, strict=True),
        key=lambda pair: pair[1].memory.peak if pair[1].memory else 0.0,
    )
    before, after = (
        _thinned(_over_body(case, sample) if case.regions else _over_calls(sample))
        for sample in rounds[len(rounds) // 2]
    )
    if not (before and after) and not sites:
        return None
    return MemoryDetail(
        axis="seconds" if case.regions else "calls", baseline=before, env=after, sites=list(sites)
    )


def _region_samples(index: int, samples: Samples) -> list[RegionSample]:
    return [found for sample in samples for found in sample.regions if found.index == index]


def _region_curves(index: int, samples: Samples) -> list[Curve]:
    return [_over_region(found) for found in _region_samples(index, samples)]


def _over_calls(sample: Sample) -> Curve:
    batches = sample.batches
    points = zip(accumulate(batches.calls_made()), batches.memory, strict=True)
    return [(calls, mb) for calls, mb in points if mb is not None]


def _over_region(region: RegionSample) -> Curve:
    before, after = region.memory_before, region.memory_after
    if before is None or after is None:
        return []
    inside = sorted(point for point in region.trace if 0 < point[0] < region.wall)
    return [(0.0, before), *inside, (region.wall, after)]


def _over_body(case: Case, sample: Sample) -> Curve:
    imports = {index for index, region in enumerate(case.regions) if region.is_import}
    points: list[tuple[float, float]] = []
    elapsed = 0.0
    for region in sample.regions:
        if region.index not in imports:
            points += [(elapsed + seconds, mb) for seconds, mb in _over_region(region)]
            elapsed += region.wall
    return points


def _thinned(curve: Curve) -> list[tuple[float, float]]:
    """Returns a series of memory readings, reduced to few enough points to plot.

    It keeps both ends, and the highest and lowest point of each stretch, so no spike is lost.
    """
    if len(curve) > _MOST_PLOTTED_POINTS:
        stretches = (_MOST_PLOTTED_POINTS - 2) // 2
        kept = {0, len(curve) - 1}
        for number in range(stretches):
            start, stop = (len(curve) * n // stretches for n in (number, number + 1))
            levels = [mb for _, mb in curve[start:stop]]
            kept.update(start + levels.index(extreme(levels)) for extreme in (min, max))
        curve = [curve[index] for index in sorted(kept)]
    return [(round(position, 6), round(mb, 3)) for position, mb in curve]
