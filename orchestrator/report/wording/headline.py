"""The finding, in words."""

from collections.abc import Callable

from orchestrator.analysis.findings import Comparison, Findings, Memory
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.run import Manifest, Run
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import (
    format_estimate,
    format_file,
    format_interval,
    format_megabytes,
    format_place,
    format_ratio,
    format_seconds,
    format_threshold,
    format_value,
    format_verdict,
)
from orchestrator.report.wording import sentence
from orchestrator.report.wording.caveats import describe_parting
from orchestrator.report.wording.interpreters import differing_interpreters
from orchestrator.report.wording.lines import takes_memory
from orchestrator.report.wording.places import worst_place
from orchestrator.report.wording.rounds import describe_odd_rounds
from orchestrator.report.wording.steps import headline_of_steps

_MOST_ENVIRONMENTS = 3  # that one sentence names
_MOST_FILES = 3
_STANDS_OUT = 1.15  # a statement's ratio over the body's, past which both are worth giving


def headline(run: Run, findings: Findings) -> str:
    return " ".join(headline_sentences(run, findings))


def headline_sentences(run: Run, findings: Findings) -> list[str]:
    """A search opens with its answer, and an investigation with the finding."""
    manifest = run.manifest
    searches = [sentence(each) for each in (manifest.fix, manifest.blame, manifest.bisect) if each]
    found = finding_sentences(run, findings)
    is_investigation = manifest.command[1:2] == ["investigate"]
    first, *rest = [*found, *searches] if is_investigation else [*searches, *found]
    return [first if manifest.complete else f"Partial run: {first}", *rest]


def finding_sentences(run: Run, findings: Findings) -> list[str]:
    """The main finding, then whatever a reader must not miss beside it."""
    manifest, comparisons = run.manifest, findings.comparisons
    time, output = _time(manifest, findings), _output(comparisons)
    imports, parted = _imports(manifest, comparisons), _parted(comparisons)
    slowed = any(comparison.is_slowdown for comparison in comparisons)
    halted = _halted(comparisons)
    timing = _with_steps(time, manifest, comparisons)
    memory_leads = len(comparisons) == 1 and comparisons[0].is_mainly_memory
    memory = _memory(findings, follows=slowed and len(comparisons) == 1 and not memory_leads)
    changes = (
        [memory, *timing, imports, parted] if memory_leads else [*timing, imports, parted, memory]
    )
    sentences = [
        sentence(halted.halt) if halted else "",
        *([*output, *changes] if slowed else []),
        *([] if slowed else [parted, *output, imports, memory, *timing]),
        _failures(manifest, comparisons, halted),
        _code(manifest),
        *differing_interpreters(manifest, comparisons),
    ]
    return [text for text in sentences if text] or ["Nothing was measured."]


def memory_growth(memory: Memory) -> tuple[float, str]:
    """The figure that carries a memory verdict, and which one it is."""
    peak = (memory.figures["net_peak_delta_mb"] or 0.0, "at peak")
    retained = (memory.figures["net_retained_delta_mb"] or 0.0, "retained")
    if memory.leak:
        return retained
    return min(peak, retained) if memory.verdict == "less" else max(peak, retained)


def _cases(comparisons: list[Comparison], test: Callable[[Comparison], bool] = bool) -> int:
    return len({comparison.case.name for comparison in comparisons if test(comparison)})


def _halted(comparisons: list[Comparison]) -> Comparison | None:
    """The hang or crash to open with. Beside a suite's timings, a plain failure is only counted."""
    alone = all(comparison.time.ratio is None for comparison in comparisons)
    return next((c for c in comparisons if c.newly_halts or (alone and c.halt)), None)


def _with_steps(time: str, manifest: Manifest, comparisons: list[Comparison]) -> list[str]:
    """The sentence on time, with what qualifies the ratio that it gives."""
    timed = [comparison for comparison in comparisons if comparison.time.ratio is not None]
    named = timed[0] if timed and (len(timed) == 1 or timed[0].is_slowdown) else None
    said = [time, describe_odd_rounds(named.time) if named else ""]
    told = ((c, c.steps, headline_of_steps(c.steps, c.env)) for c in timed if c.steps)
    if not (found := next((each for each in told if each[2]), None)):
        return said
    comparison, steps, text = found
    name, env, baseline = comparison.case.name, comparison.env, manifest.environments[0].name
    if comparison is not named:
        return [*said, f"{name} on {env}: {text}"]
    if not steps.break_even or (steps.per_step.worse and comparison.time.worse):
        return [*said, text]
    # The whole's ratio then holds only for this number of steps.
    start, then = ("sooner", "slower") if steps.per_step.worse else ("later", "faster")
    trade = f"{name} gets going {start} on {env} than on {baseline}, and then its steps are {then}."
    whole = f"In all it {_measure(comparison)}." if len(timed) == 1 else time
    return [trade, text, whole, *said[1:]]


def _measure(comparison: Comparison) -> str:
    """What the ratio says, as the end of a sentence about the case."""
    case, time = comparison.case, comparison.time
    if time.ratio is None:
        before, after = (format_value(v, case) for v in (time.baseline_seconds, time.seconds))
        return f"reports {after} in place of {before}"
    if case.metric == "value":
        return f"reports {_times(time, 'the value')}"
    steps = comparison.steps
    part = f" up to step {steps.count:,}" if steps and steps.window else ""
    return f"takes {_times(time, 'as long')}{part}"


def _times(timing: Timing, what: str) -> str:
    interval = format_interval(timing)
    return f"{format_ratio(timing)} {what}" + (f" ({interval})" if interval else "")


def _time(manifest: Manifest, findings: Findings) -> str:
    comparisons = findings.comparisons
    timed = [c for c in comparisons if c.time.ratio is not None or c.is_slowdown or c.time.changed]
    if not timed:
        return "" if findings.fixed_costs or _halted(comparisons) else _nothing_timed(comparisons)
    baseline = manifest.environments[0].name
    total = _cases(timed) + _cases(comparisons, _is_too_short)
    worst = next((c for c in timed if c.is_slowdown), None)
    if worst is None:
        said = _one_case(timed[0], baseline) if len(timed) == 1 else _no_slowdown(timed, baseline)
        return f"{said} {_too_short(comparisons)}".strip()
    slower = _cases(timed, lambda c: c.is_slowdown)
    if slower == 1:
        which = worst.case.name + (f", alone of {total:,} cases," if total > 1 else "")
        return f"{which} is slower on {worst.env} than on {baseline}: {_how(worst)}."
    suspect = _cases(timed, lambda c: c.is_slowdown or c.time.looks_slower) - slower
    unsettled = f", and {suspect:,} more may be" if suspect else ""
    return (
        f"{slower:,} of {total:,} cases are slower than on {baseline}{unsettled}. "
        f"The worst is {worst.case.name} on {worst.env}: {_how(worst)}."
    )


def _is_too_short(comparison: Comparison) -> bool:
    return comparison.time.obstacle == "too_short"


def _too_short(comparisons: list[Comparison]) -> str:
    count = _cases(comparisons, _is_too_short)
    return f"{plural(count, 'test')} took under a millisecond, too little to time." * bool(count)


def _nothing_timed(comparisons: list[Comparison]) -> str:
    if said := _too_short(comparisons):
        return said
    memory = {comparison.memory.verdict for comparison in comparisons} - {"unchecked"}
    if memory:
        return "" if "more" in memory else "No case was found to use more memory."
    if any(comparison.time.verdict == "inconclusive" for comparison in comparisons):
        return ""
    if skipped := _cases(comparisons, lambda c: c.time.verdict == "skipped"):
        return f"Nothing was measured: {plural(skipped, 'case')} skipped."
    return "Nothing was measured."


def _how(comparison: Comparison) -> str:
    worst = worst_place(comparison)
    if comparison.steps and comparison.has_slower_steps:
        where = f", with the largest loss in {worst.words}" if worst else ""
        return f"a step takes {_times(comparison.steps.per_step, 'as long')}{where}"
    if worst is None:
        return f"it {_measure(comparison)}"
    place, estimate = worst.words, worst.estimate
    if comparison.time.verdict == "slower":
        if worst.is_new or (worst.time.ratio or 0) < _STANDS_OUT * (comparison.time.ratio or 0):
            return f"it {_measure(comparison)}, with the largest loss in {place}"
        return f"it {_measure(comparison)}, and {place} takes {estimate}"
    verdict = format_verdict(comparison.time).replace("same", "the same")
    whole = f"{verdict}, at {format_estimate(comparison.time)}"
    takes = f"{estimate} as long" if worst.bounded else _times(worst.time, "as long")
    return f"{place} takes {takes}, though the whole is {whole}"


def _one_case(comparison: Comparison, baseline: str) -> str:
    name, env, time = comparison.case.name, comparison.env, comparison.time
    rest = comparison.has_slower_imports
    name, inner_name = (f"The rest of {name}", f"the rest of {name}") if rest else (name, name)
    if time.verdict == "faster":
        return f"{name} is faster on {env} than on {baseline}: it {_measure(comparison)}."
    if time.verdict == "same":
        within = format_threshold(time.threshold)
        return (
            f"{name} is the same on {env} as on {baseline}, within {within}: "
            f"it {_measure(comparison)}."
        )
    if time.not_slower:
        return f"{name} is not slower on {env} than on {baseline}: it {_measure(comparison)}."
    return (
        f"It is not settled whether the time of {inner_name} differs between {baseline} and {env}: "
        f"so far it {_measure(comparison)}."
    )


def _no_slowdown(timed: list[Comparison], baseline: str) -> str:
    verdicts = [format_verdict(comparison.time) for comparison in timed]
    counts = [
        f"{verdicts.count(verdict):,} {verdict}"
        for verdict in ("faster", "same", "not slower", "inconclusive")
        if verdict in verdicts
    ]
    tally = f"of {len(timed):,} comparisons, {join_words(counts)}"
    if len(counts) == 1:
        every = "both" if len(timed) == 2 else f"all {len(timed):,}"
        tally = f"{every} comparisons came out {verdicts[0]}"
    unsettled = [c for c in timed if format_verdict(c.time) == "inconclusive"]
    if not unsettled:
        nothing = "Nothing else" if any(c.has_slower_imports for c in timed) else "Nothing"
        return f"{nothing} is slower than on {baseline}: {tally}."
    top = max(unsettled, key=lambda c: c.time.ratio or 0.0)
    return (
        f"No slowdown is established against {baseline}: {tally}. So far {top.case.name} "
        f"{_measure(top)} on {top.env}."
    )


def _imports(manifest: Manifest, comparisons: list[Comparison]) -> str:
    slower = [(c, c.imports) for c in comparisons if c.has_slower_imports and c.imports]
    if not slower:
        return ""
    worst, time = max(slower, key=lambda item: item[1].lost)
    several = sum(each.region.is_import for each in worst.regions) > 1
    line = worst.worst_import if several else None
    where = f", with the largest loss in {format_place(line.region)}" if line else ""
    others = _cases(comparisons, lambda c: c.has_slower_imports) - 1
    also = f" Those of {plural(others, 'other case')} are slower too." if others else ""
    return (
        f"The {worst.case.preparation} of {worst.case.name} are slower on {worst.env} than on "
        f"{manifest.environments[0].name}: they take {_times(time, 'as long')}, "
        f"{format_seconds(time.lost)} more{where}.{also}"
    )


def _code(manifest: Manifest) -> str:
    files = sorted({format_file(path) for e in manifest.environments for path in e.own_files})
    which = join_words(files) if len(files) <= _MOST_FILES else plural(len(files), "file")
    return f"The code differs too, in {which}." if files else ""


def _parted(comparisons: list[Comparison]) -> str:
    parted = [comparison for comparison in comparisons if comparison.parting]
    if not parted:
        return ""
    others = _cases(parted) - 1
    also = f" The same holds for {plural(others, 'other case')}." if others else ""
    return f"{parted[0].case.name} has no verdict on time. {describe_parting(parted[0])}{also}"


def _memory(findings: Findings, follows: bool) -> str:
    costs = sorted(findings.fixed_costs, key=lambda cost: -cost.mb)
    said = [sentence(cost) for cost in costs[:_MOST_ENVIRONMENTS]]
    return " ".join(filter(None, [_own_memory(findings.comparisons, follows), *said]))


def _own_memory(comparisons: list[Comparison], follows: bool) -> str:
    """It `follows` the slowdown of the only case."""
    grown = [comparison for comparison in comparisons if comparison.memory.verdict == "more"]
    if not grown:
        found = ((c, line) for c in comparisons if (line := c.grown_line))
        return next(
            (f"In {c.case.name} on {c.env}, {takes_memory(at)} memory." for c, at in found), ""
        )
    worst = max(grown, key=lambda c: (c.memory.leak, memory_growth(c.memory)))
    megabytes, when = memory_growth(worst.memory)
    what = "leaks memory" if worst.memory.leak else "uses more memory"
    others = _cases(grown) - 1
    also = f", and memory grew in {plural(others, 'other case')}" if others else ""
    amount = format_megabytes(megabytes, signed=True)
    where = f", most of all in {sentence(line.location)}" if (line := worst.grown_line) else ""
    subject = worst.case.name + " also" * follows
    return f"{subject} {what} on {worst.env} ({amount} {when}){where}{also}."


def _output(comparisons: list[Comparison]) -> list[str]:
    differing = [c for c in comparisons if c.output.verdict == "differs"]
    if not differing:
        return []
    first = next((c for c in differing if c.output_origin), differing[0])
    what = "printed output" if first.case.is_program else "result"
    others = _cases(differing) - 1
    also = f", as in {plural(others, 'other case')}" if others else ""
    differs = f"The {what} of {first.case.name} differs on {first.env}{also}."
    return [differs, sentence(first.output_origin)]


def _failures(manifest: Manifest, comparisons: list[Comparison], told: Comparison | None) -> str:
    unbuilt = [environment.name for environment in manifest.environments if environment.failure]
    failed = [c for c in comparisons if c.time.verdict == "failed" and c.env not in unbuilt]
    failed = [comparison for comparison in failed if comparison is not told]
    count = _cases(failed)
    parts = [f"{join_words(unbuilt)} could not be built."] if unbuilt else []
    if count and not manifest.environments[0].failure:
        which = failed[0].case.name if count == 1 else plural(count, "case")
        envs = list(dict.fromkeys(c.ending.env for c in failed if c.ending))
        too = f" on {join_words(envs[:_MOST_ENVIRONMENTS])} too" if told else ""
        is_offline = all(c.ending and c.ending.refused for c in failed)
        why = " for want of a network connection, which needs --allow-network" if is_offline else ""
        parts.append(f"{which} failed{too}{why}.")
    return " ".join(parts)
