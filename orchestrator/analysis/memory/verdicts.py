"""The memory verdict of a case or a statement. The samples are the ok ones, paired by round."""

from collections.abc import Sequence

from orchestrator.analysis.memory import curves, leaks
from orchestrator.analysis.memory.leaks import Curve, Trend
from orchestrator.analysis.memory.levels import (
    Levels,
    case_readings,
    compare_levels,
    statement_readings,
    statement_samples,
)
from orchestrator.analysis.memory.model import Memory, MemoryDetail
from orchestrator.analysis.memory.sentences import leak_sentence, level_sentence
from orchestrator.analysis.memory.sites import grown_sites
from orchestrator.results.manifest import Case
from orchestrator.results.memory import Growth
from orchestrator.results.samples import Sample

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
        imports = {index for index, found in enumerate(case.statements) if found.is_import}
        before, after = (curves.over_script(sample, imports) for sample in sides)
    else:
        before, after = (curves.over_calls(sample) for sample in sides)
    sites = grown_sites(baseline_growth, env_growth)
    if not (before and after) and not sites:
        return None
    return MemoryDetail(
        axis="seconds" if case.kind == "script" else "calls",
        baseline=curves.thin(before),
        env=curves.thin(after),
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
        return _new_late_growth(*([curves.over_calls(s) for s in side] for side in (baseline, env)))
    return max(
        (
            _new_late_growth(_statement_curves(index, baseline), _statement_curves(index, env))
            for index, statement in enumerate(case.statements)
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
    return [curves.over_statement(found) for found in statement_samples(index, samples)]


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
    if index is None or not 0 <= index < len(case.statements):
        return ""
    statement = case.statements[index]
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
