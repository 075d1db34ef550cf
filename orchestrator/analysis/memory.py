"""What is said about memory, in megabytes over the state after imports."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import PurePosixPath
from statistics import median, stdev
from typing import Literal, NamedTuple

from orchestrator.analysis import leaks
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.intervals import MIN_ROUNDS, critical_value
from orchestrator.analysis.leaks import Curve, Trend
from orchestrator.model.case import Case
from orchestrator.model.diagnosis import Growth, Site
from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Record
from orchestrator.model.sample import RegionSample, Sample

# What is said about memory, in megabytes over the state after imports.

# What is said about memory, in megabytes over the state after imports.


class AllocationSite(Record):
    site: str  # "package/module.py:12"
    baseline_mb: float
    mb: float


class Memory(Record):
    verdict: Literal["more", "less", "same", "inconclusive", "unchecked"] = "unchecked"
    peak_delta_mb: float | None = None
    retained_delta_mb: float | None = None
    leak: bool = False
    baseline_peak_mb: float | None = None
    peak_mb: float | None = None
    baseline_retained_mb: float | None = None
    retained_mb: float | None = None
    noise_floor_mb: float | None = None
    sentence: str = ""


class MemoryDetail(Record):
    axis: Literal["seconds", "calls"] = "seconds"
    baseline: list[tuple[float, float]] = []  # (position on the axis, megabytes)
    env: list[tuple[float, float]] = []
    sites: list[AllocationSite] = []


# Whether one side uses more memory than the other, beyond what allocators do by chance.

BYTES_PER_MB = 2**20

# Resident memory moves in jumps (an arena, a thread's heap) that a few rounds may never show, so
# their spread alone is no guide. A change must also be this large, in megabytes and as a share.
SMALLEST_CHANGE_MB = 4.0
SMALLEST_SHARE = 0.10
SHARE_WITH_FEW_ROUNDS = {1: 0.40, 2: 0.25, 3: 0.15}
# Two processes of one environment that copy 4 MB arrays were seen to keep 9 MB and 33 MB.
MB_WITH_FEW_ROUNDS = {1: 32.0, 2: 8.0}
# A statement can reuse what earlier ones freed, so its noise follows the size of the whole heap.
SHARE_OF_HEAP = 0.03
SHARE_OF_A_STRAY = 0.4

Direction = Literal["more", "less", "same", "inconclusive"]


class Reading(NamedTuple):
    """One round on one side."""

    peak: float
    retained: float | None
    heap: float = 0.0  # what was there before


@dataclass(frozen=True)
class Change:
    baseline: float
    env: float
    floor: float
    direction: Direction

    @property
    def delta(self) -> float:
        return self.env - self.baseline


@dataclass(frozen=True)
class Levels:
    peak: Change
    retained: Change | None

    @property
    def deciding(self) -> Change:
        """Bad news first: a lower peak does not excuse keeping more."""
        changes = [self.peak] if self.retained is None else [self.peak, self.retained]
        order = ("more", "less", "inconclusive", "same")
        return min(changes, key=lambda change: order.index(change.direction))


def case_readings(samples: Sequence[Sample], peakmem: bool) -> list[Reading]:
    if peakmem:
        return [Reading(s.value / BYTES_PER_MB, None) for s in samples if s.value is not None]
    return [Reading(s.memory.peak, s.memory.retained) for s in samples if s.memory is not None]


def statement_samples(index: int, samples: Sequence[Sample]) -> list[RegionSample]:
    return [found for sample in samples for found in sample.regions if found.index == index]


def statement_readings(index: int, samples: Sequence[Sample]) -> list[Reading]:
    """Over the statement's own start, so that it is not blamed for those before it."""
    readings = []
    for statement in statement_samples(index, samples):
        before, after = statement.memory_before, statement.memory_after
        if before is not None and after is not None:
            peak = max(before, after, statement.memory_peak or before)
            readings.append(Reading(peak - before, after - before, before))
    return readings


def compare_levels(baseline: Sequence[Reading], env: Sequence[Reading]) -> Levels | None:
    if not baseline or not env:
        return None
    peaks = [r.peak for r in baseline], [r.peak for r in env]
    kept = (
        [r.retained for r in baseline if r.retained is not None],
        [r.retained for r in env if r.retained is not None],
    )
    # Whether freed memory goes back to the system is chance, so the peak sets the scale for both.
    scale = min(median(side) for side in peaks)
    heap = min(median(r.heap for r in side) for side in (baseline, env))
    smallest = max(SMALLEST_CHANGE_MB, SHARE_OF_HEAP * heap)
    return Levels(
        peak=_compare(*peaks, scale, smallest),
        retained=_compare(*kept, scale, smallest) if all(kept) else None,
    )


def estimate_memory(
    contrast: Contrast, figure: Literal["peak", "retained"], region: int | None = None
) -> Estimate | None:
    """Of the case, or of the region at that index. Returns None if it was not measured."""
    before, after = (
        case_readings(side, contrast.case.metric == "memory")
        if region is None
        else statement_readings(region, side)
        for side in contrast.paired_samples()
    )
    levels = compare_levels(before, after)
    if not (change := levels and getattr(levels, figure)):
        return None
    deltas = [getattr(b, figure) - getattr(a, figure) for a, b in zip(before, after, strict=False)]
    found = Estimate(
        verdict=change.direction,
        delta_mb=change.delta,
        threshold=SMALLEST_CHANGE_MB,
        rounds=len(deltas),
    )
    if found.rounds >= MIN_ROUNDS:
        error = stdev(deltas) / math.sqrt(found.rounds)
        half_width = max(1.0, critical_value(found.rounds, 1) * error)
        found.low, found.high = change.delta - half_width, change.delta + half_width
    return found


def _compare(baseline: list[float], env: list[float], scale: float, smallest: float) -> Change:
    rounds = min(len(baseline), len(env))
    matters = max(smallest, SMALLEST_SHARE * scale)
    floor = max(
        matters,
        MB_WITH_FEW_ROUNDS.get(rounds, 0.0),
        SHARE_WITH_FEW_ROUNDS.get(rounds, 0.0) * scale,
        # The ranges of two or three rounds understate the noise.
        _noise(baseline, env, strays=rounds // 5) * (2.0 if rounds < 4 else 1.0),
        # A stray round shows how far the allocator can move a process, and so a median.
        _noise(baseline, env, strays=0) * SHARE_OF_A_STRAY,
    )
    before, after = median(baseline), median(env)
    direction: Direction
    if abs(after - before) > floor:
        direction = "more" if after > before else "less"
    else:
        direction = "same" if abs(after - before) <= matters else "inconclusive"
    return Change(before, after, floor, direction)


def _noise(baseline: list[float], env: list[float], strays: int) -> float:
    """What moves both sides of a round alike, as a cold first round does, is not noise."""
    apart = _spread(baseline, strays) + _spread(env, strays)
    if len(baseline) != len(env):
        return apart
    differences = [after - before for before, after in zip(baseline, env, strict=True)]
    return min(apart, 1.5 * _spread(differences, strays))  # alike, for independent noise


def _spread(values: list[float], strays: int) -> float:
    """The range, less so many rounds at each end."""
    ordered = sorted(values)
    return ordered[-1 - strays] - ordered[strays]


# Memory over time, as the timing rounds saw it.

MOST_POINTS = 100


def over_calls(sample: Sample) -> Curve:
    batches = sample.batches
    points = zip(accumulate(batches.calls_made()), batches.memory, strict=True)
    return [(calls, mb) for calls, mb in points if mb is not None]


def over_statement(statement: RegionSample) -> Curve:
    before, after = statement.memory_before, statement.memory_after
    if before is None or after is None:
        return []
    inside = sorted(point for point in statement.trace if 0 < point[0] < statement.wall)
    return [(0.0, before), *inside, (statement.wall, after)]


def over_script(sample: Sample, imports: set[int]) -> Curve:
    points: list[tuple[float, float]] = []
    elapsed = 0.0
    for statement in sample.regions:
        if statement.index not in imports:
            points += [(elapsed + seconds, mb) for seconds, mb in over_statement(statement)]
            elapsed += statement.wall
    return points


def thin(curve: Curve) -> list[tuple[float, float]]:
    """Keeps both ends, and the highest and lowest point of each stretch, so no spike is lost."""
    if len(curve) > MOST_POINTS:
        stretches = (MOST_POINTS - 2) // 2
        kept = {0, len(curve) - 1}
        for number in range(stretches):
            start, stop = (len(curve) * n // stretches for n in (number, number + 1))
            levels = [mb for _, mb in curve[start:stop]]
            kept.update(start + levels.index(extreme(levels)) for extreme in (min, max))
        curve = [curve[index] for index in sorted(kept)]
    return [(round(position, 6), round(mb, 3)) for position, mb in curve]


# The lines whose Python objects take more memory than they did.

MOST_SITES = 10
SMALLEST_GROWTH_MB = 0.1


def grown_sites(baseline: Growth | None, env: Growth | None) -> list[AllocationSite]:
    if baseline is None or env is None:
        return []
    before, after = _by_identity(baseline), _by_identity(env)
    grown = [
        AllocationSite(
            site=f"{sites[0].path}:{sites[0].line}",
            baseline_mb=round(sum(site.mb for site in before.get(identity, [])), 3),
            mb=round(sum(site.mb for site in sites), 3),
        )
        for identity, sites in after.items()
    ]
    grown.sort(key=lambda site: site.baseline_mb - site.mb)
    return [site for site in grown[:MOST_SITES] if site.mb - site.baseline_mb >= SMALLEST_GROWTH_MB]


def _by_identity(growth: Growth) -> dict[tuple[str, str], list[Site]]:
    """Folders are renamed and lines shift, but a file keeps its name and a line its text."""
    found = defaultdict(list)
    for site in sorted(growth.sites, key=lambda site: -site.mb):
        found[PurePosixPath(site.path).name, site.code or str(site.line)].append(site)
    return found


# The memory verdict of a case or a statement. The samples are the ok ones, paired by round.

# A timing round is about a tenth as long as the probe, and sees that much less of a leak.
SUSPECT_GROWTH_OF_CALLS_MB = 0.05
SUSPECT_GROWTH_OF_STATEMENT_MB = 1.0


def compare_memory(
    case: Case,
    baseline: Sequence[Sample],
    env: Sequence[Sample],
    baseline_growth: Growth | None,
    env_growth: Growth | None,
) -> Memory:
    levels = _case_levels(case, baseline, env)
    if levels is None:
        return Memory(sentence="Memory was not measured.")
    if baseline_growth is None or env_growth is None:
        return _without_leak(levels, None)
    if found := _new_leaks(env, baseline_growth, env_growth):
        return _leaking(levels, found[0], _place(case, found[0].statement))
    return _without_leak(levels, _grows_on_both_sides(levels, baseline_growth, env_growth))


def compare_statement_memory(
    index: int,
    baseline: Sequence[Sample],
    env: Sequence[Sample],
    baseline_growth: Growth | None,
    env_growth: Growth | None,
) -> Memory:
    """Its figures are what the statement added to the memory that it started with."""
    levels = compare_levels(statement_readings(index, baseline), statement_readings(index, env))
    if levels is None:
        return Memory(sentence="Memory was not measured.")
    if baseline_growth is None or env_growth is None:
        return _without_leak(levels, None)
    if not leaks.steady_spans(env_growth, only=index):
        return _without_leak(levels, grows_on_both_sides=False)
    for leak in _new_leaks(env, baseline_growth, env_growth):
        if leak.statement == index:
            return _leaking(levels, leak)
    return _without_leak(levels, bool(leaks.steady_spans(baseline_growth, only=index)))


def memory_detail(
    case: Case,
    baseline: Sequence[Sample],
    env: Sequence[Sample],
    baseline_growth: Growth | None,
    env_growth: Growth | None,
) -> MemoryDetail | None:
    """Memory over time in a typical round, and the allocation sites that grew."""
    if not baseline or not env:
        return None
    sides = _typical_round(baseline, env)
    if case.kind == "script":
        imports = {index for index, found in enumerate(case.regions) if found.is_import}
        before, after = (over_script(sample, imports) for sample in sides)
    else:
        before, after = (over_calls(sample) for sample in sides)
    sites = grown_sites(baseline_growth, env_growth)
    if not (before and after) and not sites:
        return None
    return MemoryDetail(
        axis="seconds" if case.kind == "script" else "calls",
        baseline=thin(before),
        env=thin(after),
        sites=sites,
    )


def needs_growth_probe(case: Case, baseline: Sequence[Sample], env: Sequence[Sample]) -> bool:
    """Whether the environment keeps more memory than the baseline, or goes on growing."""
    if case.kind not in ("time", "script"):
        return False
    levels = _case_levels(case, baseline, env)
    if levels is None or levels.retained is None:
        return False
    if levels.retained.direction == "more":
        return True
    smallest = SUSPECT_GROWTH_OF_CALLS_MB if case.kind == "time" else SUSPECT_GROWTH_OF_STATEMENT_MB
    return levels.retained.delta >= smallest and leak_suspicion(case, baseline, env) >= smallest


def leak_suspicion(case: Case, baseline: Sequence[Sample], env: Sequence[Sample]) -> float:
    """Megabytes of new growth late in the rounds. Where not all can be probed, take the highest."""
    if case.kind != "script":
        return _new_late_growth(*([over_calls(s) for s in side] for side in (baseline, env)))
    return max(
        (
            _new_late_growth(_statement_curves(index, baseline), _statement_curves(index, env))
            for index, statement in enumerate(case.regions)
            if not statement.is_import
        ),
        default=0.0,
    )


def _new_leaks(env: Sequence[Sample], baseline_growth: Growth, env_growth: Growth) -> list[Trend]:
    """Those that the probe found and the timing rounds do not contradict."""
    confirmed = []
    for leak in leaks.new_leaks(baseline_growth, env_growth):
        rounds = [] if leak.statement is None else _statement_curves(leak.statement, env)
        if 2 * sum(leaks.levelled_off(curve, leak) for curve in rounds) <= len(rounds):
            confirmed.append(leak)
    return confirmed


def _grows_on_both_sides(levels: Levels, baseline_growth: Growth, env_growth: Growth) -> bool:
    """Whether steady growth that both share accounts for most of what is retained."""
    before, after = leaks.steady_spans(baseline_growth), leaks.steady_spans(env_growth)
    shared = sum(after[span].kept for span in before.keys() & after.keys())
    return shared > 0 and (levels.retained is None or shared >= levels.retained.env / 2)


def _new_late_growth(baseline: Sequence[Curve], env: Sequence[Curve]) -> float:
    before, after = leaks.typical_late_growth(baseline), leaks.typical_late_growth(env)
    return after - before if after >= 2 * before else 0.0


def _statement_curves(index: int, samples: Sequence[Sample]) -> list[Curve]:
    return [over_statement(found) for found in statement_samples(index, samples)]


def _case_levels(case: Case, baseline: Sequence[Sample], env: Sequence[Sample]) -> Levels | None:
    peakmem = case.kind == "peakmem"
    return compare_levels(case_readings(baseline, peakmem), case_readings(env, peakmem))


def _typical_round(baseline: Sequence[Sample], env: Sequence[Sample]) -> tuple[Sample, Sample]:
    """Both from one round, since the number of calls differs between rounds."""
    pairs = sorted(
        zip(baseline, env, strict=False),
        key=lambda pair: pair[1].memory.peak if pair[1].memory else 0.0,
    )
    return pairs[len(pairs) // 2]


def _place(case: Case, index: int | None) -> str:
    if index is None or not 0 <= index < len(case.regions):
        return ""
    statement = case.regions[index]
    if statement.cell is not None:
        return f"cell {statement.cell}"
    return f"the statement at line {statement.line}"


def _leaking(levels: Levels, leak: Trend, place: str = "") -> Memory:
    """A leak is `more` however little it has taken so far."""
    memory = _figures(levels)
    memory.verdict, memory.leak = "more", True
    memory.sentence = leak_sentence(leak, place)
    if levels.deciding.direction == "more":
        memory.sentence += f" {level_sentence(levels)}"
    return memory


def _without_leak(levels: Levels, grows_on_both_sides: bool | None) -> Memory:
    """`grows_on_both_sides` is None where the probe did not run."""
    memory = _figures(levels)
    keeps_more = levels.retained is not None and levels.retained.direction == "more"
    if grows_on_both_sides:
        memory.sentence += " It grows steadily in both environments, so the growth is not new."
    elif keeps_more and grows_on_both_sides is None:
        memory.sentence += " Whether it is a leak was not checked."
    elif keeps_more:
        memory.sentence += " No leak was found."
    return memory


def _figures(levels: Levels) -> Memory:
    peak, retained = levels.peak, levels.retained
    return Memory(
        verdict=levels.deciding.direction,
        peak_delta_mb=round(peak.delta, 3),
        baseline_peak_mb=round(peak.baseline, 3),
        peak_mb=round(peak.env, 3),
        retained_delta_mb=round(retained.delta, 3) if retained else None,
        baseline_retained_mb=round(retained.baseline, 3) if retained else None,
        retained_mb=round(retained.env, 3) if retained else None,
        noise_floor_mb=round(levels.deciding.floor, 3),
        sentence=level_sentence(levels),
    )


# A memory verdict in words.


def leak_sentence(leak: Trend, place: str = "") -> str:
    if leak.statement is None:
        per_call = _size(leak.late / (leak.length / 2))
        return (
            f"A leak: memory grows by about {per_call} a call, was still growing after "
            f"{leak.length:,.0f} calls, and survives garbage collection."
        )
    return (
        f"A leak: memory grows by {_size(leak.kept)} in {place or 'this statement'}, "
        "is still growing when it ends, and survives garbage collection."
    )


def level_sentence(levels: Levels) -> str:
    deciding = levels.deciding
    if deciding.direction == "same":
        return "Memory use is the same, within the noise."
    if deciding.direction == "inconclusive":
        name = "Peak" if deciding is levels.peak else "Retained"
        return (
            f"{name} memory {_movement(deciding)}, which is within the noise floor of "
            f"{deciding.floor:.1f} MB. More rounds may settle it."
        )
    named = (("Peak", levels.peak), ("Retained", levels.retained))
    return " ".join(
        f"{name} memory {_movement(change)}."
        for name, change in named
        if change is not None and change.direction in ("more", "less")
    )


def _movement(change: Change) -> str:
    verb = "rose" if change.delta > 0 else "fell"
    return f"{verb} from {change.baseline:z,.1f} to {change.env:z,.1f} MB"


def _size(mb: float) -> str:
    if mb >= 1:
        return f"{mb:,.1f} MB"
    return f"{mb * 2**10:,.1f} kB" if mb >= 2**-10 else f"{mb * 2**20:,.0f} bytes"
