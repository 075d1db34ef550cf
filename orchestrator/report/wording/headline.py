"""The words for each claim of the headline. `analysis/headline.py` chooses the claims."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.analysis.headline import Claim, choose_headline, imports_change_the_ratio
from orchestrator.analysis.lines.findings import Location
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.run import Manifest, Run
from orchestrator.phrases import allowing, join_words, plural
from orchestrator.report.formatting import (
    format_estimate,
    format_file,
    format_interval,
    format_megabytes,
    format_place,
    format_ratio,
    format_seconds,
    format_threshold,
    format_time,
    format_value,
)
from orchestrator.report.marks import plain
from orchestrator.report.wording import sentence, suites
from orchestrator.report.wording.caveats import describe_parting
from orchestrator.report.wording.change import in_another_package
from orchestrator.report.wording.devices import describe_lost_gpu, describe_reason
from orchestrator.report.wording.interpreters import differing_interpreters
from orchestrator.report.wording.lines import marked_place
from orchestrator.report.wording.memory import parts_of_growth, per_call
from orchestrator.report.wording.outputs import what_differs
from orchestrator.report.wording.places import worst_place
from orchestrator.report.wording.rounds import describe_odd_rounds
from orchestrator.report.wording.steps import headline_of_steps
from orchestrator.report.wording.unseen import (
    describe_blindness,
    describe_small_budget,
    describe_unseen,
)

_MOST_ENVIRONMENTS = 3  # that one sentence names
_MOST_FILES = 3
_STANDS_OUT = 1.15  # a statement's ratio over the body's, past which both are worth giving


def headline(run: Run, findings: Findings) -> str:
    """Returns the whole headline as one paragraph."""
    return " ".join(text for _, text in worded_claims(run.manifest, findings))


def worded_claims(manifest: Manifest, findings: Findings) -> list[tuple[Claim, str]]:
    """Returns each claim of the headline with its words. The first is the title."""
    claims = choose_headline(manifest, findings)
    # A search that an earlier release stored may have no words.
    (first, title), *rest = [(c, text) for c in claims if (text := _words(c, manifest, findings))]
    return [(first, title if manifest.complete else f"Partial run: {title}"), *rest]


def _words(claim: Claim, manifest: Manifest, findings: Findings) -> str:  # noqa: C901
    """Returns the text of one claim of the headline.

    The function is one flat `match`, so that mypy reports any topic that is missing.
    """
    about, baseline = claim.comparisons, manifest.baseline.name
    match claim.topic:
        case "bisect":
            return f"{sentence(manifest.bisect)} {in_another_package(manifest)}".strip()
        case "fix" | "blame":
            return sentence(getattr(manifest, claim.topic))
        case "halt":
            return sentence(about[0].halt)
        case "new_failures":
            return suites.new_failures(about, baseline)
        case "suite":
            is_only = len({each.case.name for each in findings.totals}) == 1
            return suites.verdict_of_suite(about[0], claim.among, baseline, is_only)
        case "suite_parts":
            return suites.parts_of_suite(about[0])
        case "test_counts":
            return suites.count_of_tests(claim.among)
        case "device":
            return describe_lost_gpu(about, baseline)
        case "device_reason":
            return describe_reason(about[0])
        case "output":
            return _output(about)
        case "origin":
            return sentence(about[0].output_origin)
        case "slowdown":
            return _slowdown(about, claim.among, baseline)
        case "whole":
            return _whole(about[0], baseline)
        case "with_imports":
            return _with_imports(about[0], is_named=claim.follows)
        case "unseen":
            return " ".join(map(describe_unseen, about[:_MOST_ENVIRONMENTS]))
        case "blind":
            return describe_blindness(about[0])
        case "small_budget":
            return describe_small_budget(about, manifest.settings.budget or 0.0)
        case "only_case":
            return _only_case(about[0], baseline)
        case "no_slowdown":
            return _no_slowdown(claim.among, baseline)
        case "unsettled":
            return _unsettled(about[0], claim.among, baseline)
        case "too_short":
            return f"{plural(_cases(about), 'test')} took under a millisecond, too little to time."
        case "odd_rounds":
            return describe_odd_rounds(about[0].time)
        case "trade":
            return _trade(about[0], baseline)
        case "in_all":
            return f"In all it {_measure(about[0])}."
        case "steps":
            return _steps(about[0], claim.follows)
        case "imports":
            return _imports(about, baseline, claim.follows)
        case "parting":
            return _parting(about)
        case "memory":
            return _memory(about, claim.follows)
        case "line_memory":
            return _line_memory(about[0])
        case "fixed_cost":
            costs = sorted(findings.fixed_costs, key=lambda cost: -cost.mb)
            return " ".join(map(sentence, costs[:_MOST_ENVIRONMENTS]))
        case "no_more_memory":
            return "No case was found to use more memory."
        case "unbuilt":
            unbuilt = (each.name for each in manifest.environments if each.failure)
            return f"{join_words(unbuilt)} could not be built."
        case "failures":
            return _failures(about, claim.follows)
        case "code":
            return _code(manifest)
        case "interpreters":
            return differing_interpreters(manifest, about, is_only=len(claim.among) == 1)
        case "nothing":
            skipped = f": {plural(_cases(about), 'case')} skipped" if about else ""
            return f"Nothing was measured{skipped}."
    assert_never(claim.topic)


def _cases(comparisons: Iterable[Comparison]) -> int:
    return len({comparison.case.name for comparison in comparisons})


def _other_cases(comparisons: Sequence[Comparison]) -> str:
    """Returns a phrase such as "2 other cases", or "" if all the comparisons are of one case."""
    others = _cases(comparisons) - 1
    return plural(others, "other case") if others else ""


def _measure(comparison: Comparison) -> str:
    """Returns the end of a sentence about a case, such as "takes 1.31× as long (1.28–1.34)"."""
    case, time = comparison.case, comparison.time
    if time.ratio is None:
        before, after = (format_value(v, case) for v in (time.baseline_seconds, time.seconds))
        return f"reports {after} in place of {before}"
    if case.metric == "value":
        return f"reports {_times(time, 'the value')}"
    if comparison.is_projected:
        return f"would take {_times(time, 'as long')} for all its steps"
    part = " in the part that ran" if comparison.windowed else ""
    return f"takes {_times(time, 'as long')}{part}"


def _times(timing: Timing, what: str) -> str:
    interval = format_interval(timing)
    return f"{format_ratio(timing)} {what}" + (f" ({interval})" if interval else "")


def _whole(comparison: Comparison, baseline: str) -> str:
    found = conclusion_of(comparison).regressions["whole"]
    where = ""
    if found.place and comparison.worst_import:
        line = format_place(comparison.worst_import.region)
        where = f", with the largest loss in the import at {line}"
    if conclusion_of(comparison).is_slowdown:
        where += ", and the rest is slower too"
    return (
        f"{comparison.case.name} is slower on {comparison.env} than on {baseline}: from start to "
        f"exit it {_takes_in_all(comparison)}{where}."
    )


def _with_imports(comparison: Comparison, is_named: bool) -> str:
    subject = "it" if is_named else f"{comparison.case.name} on {comparison.env}"
    whole = comparison.whole or Timing()
    times = f"{format_time(whole.baseline_seconds)} → {format_time(whole.seconds)}"
    return f"From start to exit, with its imports, {subject} {_takes_in_all(comparison)}: {times}."


def _takes_in_all(comparison: Comparison) -> str:
    verb = "would take" if comparison.is_projected else "takes"
    return f"{verb} {_times(comparison.whole or Timing(), 'as long')}"


def _slowdown(slowed: Sequence[Comparison], among: Sequence[Comparison], baseline: str) -> str:
    worst, slower, total = slowed[0], _cases(slowed), _cases(among)
    open_cases = _cases([worst, *(c for c in among if conclusion_of(c).is_unsettled)]) - 1
    if slower == 1:
        is_alone = total > 1 and not open_cases
        which = worst.case.name + (f", alone of {total:,} cases," if is_alone else "")
        if conclusion_of(worst).whole_leads:
            return f"In the rest of {which}, {_how(worst)}."
        rest = f" It is not settled for {plural(open_cases, 'other case')}." if open_cases else ""
        return f"{which} is slower on {worst.env} than on {baseline}: {_how(worst)}.{rest}"
    suspect = _cases([*slowed, *(c for c in among if c.time.looks_slower)]) - slower
    unsettled = f", and {suspect:,} more may be" if suspect else ""
    return (
        f"{slower:,} of {total:,} cases are slower than on {baseline}{unsettled}. "
        f"The worst is {worst.case.name} on {worst.env}: {_how(worst)}."
    )


def _how(comparison: Comparison) -> str:
    """Returns a clause that says how much slower a case is, and in which line or statement."""
    conclusion, worst = conclusion_of(comparison), worst_place(comparison)
    if (step := conclusion.regressions.get("step")) and step.time:
        where = f", with the largest loss in {worst.words}" if worst else ""
        return f"a step takes {_times(step.time, 'as long')}{where}"
    if (startup := conclusion.regressions.get("startup")) and startup.time:
        more = format_seconds(startup.time.lost)
        is_negligible = comparison.whole and comparison.whole.not_slower
        whole = ", though the whole job is not slower" if is_negligible else ""
        return f"its start-up takes {_times(startup.time, 'as long')}, {more} more{whole}"
    it = "after its imports it" if imports_change_the_ratio(comparison) else "it"
    if worst is None:
        return f"{it} {_measure(comparison)}"
    place, estimate = worst.words, worst.estimate
    if conclusion.has("time"):
        if worst.is_new or (worst.time.ratio or 0) < _STANDS_OUT * (comparison.time.ratio or 0):
            return f"{it} {_measure(comparison)}, with the largest loss in {place}"
        return f"{it} {_measure(comparison)}, and {place} takes {estimate}"
    verdict = "the same" if conclusion.time_word == "same" else conclusion.time_word
    whole = f"{verdict}, at {format_estimate(comparison.time)}"
    takes = f"{estimate} as long" if worst.bounded else _times(worst.time, "as long")
    if comparison.blind:
        return f"{place} takes {takes}"
    return f"{place} takes {takes}, though {'its body' if it != 'it' else 'the whole'} is {whole}"


def _only_case(comparison: Comparison, baseline: str) -> str:
    conclusion, name, env = conclusion_of(comparison), comparison.case.name, comparison.env
    subject = name
    if conclusion.has("imports", "whole"):
        subject, name = f"The rest of {name}", f"the rest of {name}"
    word, measure = conclusion.time_word, _measure(comparison)
    if imports_change_the_ratio(comparison) and not conclusion.has("imports"):
        subject = f"After its imports, {name}"
    if comparison.blind:
        return _only_a_part(comparison, baseline)
    if word in ("faster", "not slower"):
        return f"{subject} is {word} on {env} than on {baseline}: it {measure}."
    if word == "same":
        within = format_threshold(comparison.time.threshold)
        return f"{subject} is the same on {env} as on {baseline}, within {within}: it {measure}."
    return (
        f"It is not settled whether the time of {name} differs between {baseline} and {env}: "
        f"so far it {measure}."
    )


def _only_a_part(comparison: Comparison, baseline: str) -> str:
    """Returns the title for a cut job that has no verdict as a whole, and no slower part."""
    name, env, steps = comparison.case.name, comparison.env, comparison.steps
    why = "some of it never ran" if comparison.blind == "unseen" else "it cannot be projected"
    if comparison.blind == "unprojected" and steps and steps.total is None:
        why = "it does not say how many steps it will take"
    if steps and steps.per_step.not_slower:
        return (
            f"The steps of {name} that ran are not slower on {env} than on {baseline}, but the "
            f"whole has no verdict, since {why}."
        )
    return f"{name} has no verdict on {env} against {baseline}, since {why}."


def _no_slowdown(timed: Sequence[Comparison], baseline: str) -> str:
    in_part = any(conclusion_of(c).word in ("slower", "slower in part") for c in timed)
    nothing = "Nothing else" if in_part else "Nothing"
    return f"{nothing} is slower than on {baseline}: {_tally(timed)}."


def _unsettled(top: Comparison, timed: Sequence[Comparison], baseline: str) -> str:
    return (
        f"No slowdown is established against {baseline}: {_tally(timed)}. So far {top.case.name} "
        f"{_measure(top)} on {top.env}."
    )


def _tally(timed: Sequence[Comparison]) -> str:
    words = [conclusion_of(comparison).time_word for comparison in timed]
    counts = [
        f"{words.count(word):,} {word}"
        for word in ("faster", "same", "not slower", "inconclusive")
        if word in words
    ]
    if len(counts) == 1:
        every = "both" if len(timed) == 2 else f"all {len(timed):,}"
        return f"{every} comparisons came out {words[0]}"
    return f"of {len(timed):,} comparisons, {join_words(counts)}"


def _trade(comparison: Comparison, baseline: str) -> str:
    name, env, steps = comparison.case.name, comparison.env, comparison.steps
    start, then = ("sooner", "slower") if steps and steps.per_step.worse else ("later", "faster")
    return f"{name} gets going {start} on {env} than on {baseline}, and then its steps are {then}."


def _steps(comparison: Comparison, is_named: bool) -> str:
    text = headline_of_steps(comparison.steps, comparison.env) if comparison.steps else ""
    return text if is_named else f"{comparison.case.name} on {comparison.env}: {text}"


def _imports(slower: Sequence[Comparison], baseline: str, follows: bool) -> str:
    worst, others = slower[0], _other_cases(slower)
    time = worst.imports or Timing()
    several = sum(each.region.is_import for each in worst.regions) > 1
    line = worst.worst_import if several else None
    where = f", with the largest loss in {format_place(line.region)}" if line else ""
    also = f" Those of {others} are slower too." if others else ""
    take = f"take {_times(time, 'as long')}, {format_seconds(time.lost)} more"
    if follows:
        is_told = conclusion_of(worst).whole_leads
        return f"Its {worst.case.preparation} {take}{'' if is_told else where}."
    return (
        f"The {worst.case.preparation} of {worst.case.name} are slower on {worst.env} than on "
        f"{baseline}: they {take}{where}.{also}"
    )


def _code(manifest: Manifest) -> str:
    code = sorted({format_file(path) for e in manifest.environments for path in e.own_files})
    others = sorted({path for each in manifest.environments for path in each.changed_files})
    said = []
    if code:
        which = join_words(code) if len(code) <= _MOST_FILES else plural(len(code), "file")
        said.append(f"The code differs too, in {which}.")
    if others:
        rest = [f"{len(others) - _MOST_FILES:,} more"] if len(others) > _MOST_FILES else []
        said.append(f"The files that differ include {join_words([*others[:_MOST_FILES], *rest])}.")
    return " ".join(said)


def _parting(parted: Sequence[Comparison]) -> str:
    others = _other_cases(parted)
    also = f" The same holds for {others}." if others else ""
    return f"{parted[0].case.name} has no verdict on time. {describe_parting(parted[0])}{also}"


def _memory(grown: Sequence[Comparison], follows: bool) -> str:
    worst, others = grown[0], _other_cases(grown)
    found = conclusion_of(worst).regressions["memory"]
    subject = f"{worst.case.name} also" if follows else worst.case.name
    what = "keeps taking more memory" if worst.memory.leak else "uses more memory"
    amount = format_megabytes(found.megabytes, signed=True)
    when = "at peak" if worst.memory.growth[1] == "peak" else "retained"
    leak = worst.memory.new_leak
    if leak and leak.statement is None and (found.megabytes or 0.0) < 1:  # a round has few calls
        amount, when = f"about {per_call(leak)}", "a call"
    where = ""
    if isinstance(found.place, Location):
        where = f", most of all in {plain(marked_place(found.place))}"
        if (line := worst.lines.worst_memory) and line.memory_is_unproved:
            where = f", perhaps in {plain(marked_place(found.place))}, which lost the most time"
    also = f", and memory grew in {others}" if others else ""
    parts = parts_of_growth(worst.memory)
    return f"{subject} {what} on {worst.env} ({amount} {when}){where}{also}. {parts}".strip()


def _line_memory(comparison: Comparison) -> str:
    found = conclusion_of(comparison).regressions["line_memory"]
    takes = f"{sentence(found.place)} takes {format_megabytes(found.megabytes)} more memory"
    return f"In {comparison.case.name} on {comparison.env}, {takes}."


def _output(differing: Sequence[Comparison]) -> str:
    first, others = differing[0], _other_cases(differing)
    what = what_differs(first.output) if first.case.is_program else "result"
    also = f", as in {others}" if others else ""
    return f"The {what} of {first.case.name} differs on {first.env}{also}."


def _failures(failed: Sequence[Comparison], follows: bool) -> str:
    count = _cases(failed)
    which = failed[0].case.name if count == 1 else plural(count, "case")
    envs = list(dict.fromkeys(c.ending.env for c in failed if c.ending))
    too = f" on {join_words(envs[:_MOST_ENVIRONMENTS])} too" if follows else ""
    if all(c.ending and c.ending.is_on_both for c in failed):
        too = " on both sides"
    needs = [c.ending.needs if c.ending else [] for c in failed]
    flags = allowing(need for each in needs for need in each)
    what = "a network connection" if flags == "--allow-network" else "permission"
    why = f" for want of {what}, which needs {flags}" if all(needs) else ""
    passed = failed[0].ending.rounds_passed if count == 1 and failed[0].ending else 0
    after = f", after {plural(passed, 'round')} that it had passed" if passed else ""
    return f"{which} failed{too}{why}{after}."
