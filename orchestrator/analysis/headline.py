"""Chooses the headline of a run: which claims it makes, in what order, and about which comparisons.

The first claim is the report's title. `report/wording/headline.py` has the words for each topic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.analysis.conclusion import Aspect, conclusion_of, falls_behind
from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.analysis.suites import lies_in_few_tests, newly_failing, tests_of
from orchestrator.model.run import Manifest

Topic = Literal[
    "fix",
    "blame",
    "bisect",
    "halt",
    "new_failures",  # of several tests
    "suite",  # its one verdict
    "suite_parts",
    "test_counts",
    "device",  # a side lost its GPU
    "device_reason",
    "output",
    "origin",  # of the changed output
    "slowdown",
    "whole",  # a program is slower from its start to its exit, mostly outside its body
    "with_imports",  # the ratio of a whole program, where it differs from its body's
    "unseen",
    "blind",  # why what ran gives no verdict
    "small_budget",
    "only_case",  # one comparison was timed, and is not slower
    "no_slowdown",  # several were, and a slowdown is ruled out in each
    "unsettled",  # several were, none is slower, and some may be
    "too_short",
    "odd_rounds",
    "trade",  # start-up and steps moved opposite ways
    "in_all",  # what that trade came to
    "steps",
    "imports",
    "parting",
    "memory",
    "line_memory",
    "fixed_cost",
    "no_more_memory",
    "unbuilt",
    "failures",
    "code",  # the sides have different revisions of the user's own
    "interpreters",
    "nothing",  # was measured
]
_MOST_SUITES = 3
SEARCHES: tuple[Topic, ...] = ("fix", "blame", "bisect")


@dataclass(frozen=True)
class Claim:
    """One statement of the report's headline: its topic, and the comparisons that it is about."""

    topic: Topic
    comparisons: Sequence[Comparison] = ()  # of which it holds; it names the first
    among: Sequence[Comparison] = ()  # all that it counts those against
    follows: bool = False  # it adds to an earlier claim about the same case or trouble


def choose_headline(manifest: Manifest, findings: Findings) -> list[Claim]:
    """Returns the headline's claims in order. There is always at least one.

    The answer of `blame` or `bisect` comes first. Under `fix` and `investigate` the finding does,
    unless there was nothing to search.
    """
    results = (manifest.fix, manifest.blame, manifest.bisect)
    searches = [Claim(topic) for topic, result in zip(SEARCHES, results, strict=True) if result]
    found = _of_comparisons(manifest, findings) or [Claim("nothing")]
    is_investigation = manifest.command[1:2] == ["investigate"]
    was_searched = manifest.fix and manifest.fix.whole and manifest.fix.whole.worse
    return [*found, *searches] if is_investigation or was_searched else [*searches, *found]


def worst_regressions(findings: Findings) -> list[Comparison]:
    """Returns the worst comparison of each case that got worse, the most serious case first."""
    comparisons = [c for c in findings.comparisons if not _is_told_by_tests(c, findings)]
    slowdowns = [c for c in comparisons if _is_slower(c)]
    others = _by_growth([c for c in comparisons if conclusion_of(c).is_regression])
    by_case: dict[str, Comparison] = {}
    gravest = [*_with("halt", comparisons), *_with("device", comparisons)]
    for each in [*gravest, *_with("output", comparisons), *slowdowns, *others]:
        by_case.setdefault(each.case.name, each)
    return list(by_case.values())


def _is_told_by_tests(total: Comparison, findings: Findings) -> bool:
    if not total.case.is_total or total.explanation or total.of_imports:
        return False
    return lies_in_few_tests(total.time, (c.time for c in tests_of(total, findings.comparisons)))


def _of_comparisons(manifest: Manifest, findings: Findings) -> list[Claim]:
    """Returns the claims about a run's comparisons: the main finding, then other important ones."""
    comparisons, totals = findings.of_cases, _with_a_ratio(findings.totals)
    failing = newly_failing(comparisons)
    failing = failing if len(failing) > 1 else []
    halted = [] if failing else _halted(comparisons)
    is_slower = any(map(_is_slower, findings.comparisons))
    is_single = len(comparisons) == 1 and not totals
    memory_leads = is_single and conclusion_of(comparisons[0]).is_mainly_memory
    output, imports = _of_output(comparisons), _of_imports(comparisons, is_single and is_slower)
    time = _of_time(comparisons, may_be_silent=bool(halted or failing or findings.fixed_costs))
    if totals:
        time = _of_suites(totals, comparisons, time)
    if leading := [c for c in comparisons[:1] if conclusion_of(c).whole_leads]:
        time, imports = [Claim("whole", leading), *imports, *time], []
    time += _of_limits(manifest, comparisons)
    parting = _claim("parting", [c for c in comparisons if c.parting])
    memory = _of_memory(findings, follows=is_slower and is_single and not memory_leads)
    if not is_slower and is_single and conclusion_of(comparisons[0]).suspicion_leads:
        changes = [*parting, *output, *time, *imports, *memory]
    elif not is_slower:
        changes = [*parting, *output, *imports, *memory, *time]
    elif memory_leads:
        changes = [*output, *memory, *time, *imports, *parting]
    else:
        changes = [*output, *time, *imports, *parting, *memory]
    lost = _with("device", comparisons)
    changes = [*_claim("device", lost), *_claim("device_reason", lost), *changes]
    claims = [*_claim("new_failures", failing), *_claim("halt", halted), *changes]
    claims += _of_failures(manifest, comparisons, halted or failing)
    if any(each.own_files or each.changed_files for each in manifest.environments):
        claims.append(Claim("code"))
    on_other_pythons = [c for c in _with_a_ratio(comparisons) if c.different_interpreter]
    return [*claims, *_claim("interpreters", on_other_pythons, among=comparisons)]


def _of_suites(
    totals: list[Comparison], comparisons: list[Comparison], of_cases: list[Claim]
) -> list[Claim]:
    """Returns the claims about time, where suites have totals. `of_cases` are those without."""
    totals = sorted(totals, key=lambda c: (not _is_slower(c), -conclusion_of(c).time.change))
    claims = [Claim("suite", [c], among=tests_of(c, comparisons)) for c in totals[:_MOST_SUITES]]
    claims.insert(1, Claim("suite_parts", totals[:1]))
    has_others = not all(c.case.is_test for c in comparisons)
    kept = [claim for claim in of_cases if has_others or claim.topic in ("slowdown", "odd_rounds")]
    suites = (each for each in totals if each.env == totals[0].env)
    tests = [test for each in suites for test in tests_of(each, comparisons)]
    counts = Claim("test_counts", totals[:1], among=tests)
    other_leads = any(_is_slower(c) for c in comparisons if not c.case.is_test)
    if other_leads and not _is_slower(totals[0]):
        return [*kept, *claims, counts]
    return [*claims, *kept, counts]


def _is_slower(comparison: Comparison) -> bool:
    conclusion = conclusion_of(comparison)
    return conclusion.is_slowdown or conclusion.has("whole")


def _of_limits(manifest: Manifest, comparisons: list[Comparison]) -> list[Claim]:
    """Returns the claims about what the ratios cover, and about what kept a verdict from them."""
    differing = [c for c in comparisons[:1] if imports_change_the_ratio(c)]
    blind = [c for c in comparisons if c.blind in ("idle", "unsteady") and not _is_slower(c)]
    hurried = [c for c in comparisons if c.time.obstacle == "few_rounds" and c.case.is_program]
    return [
        *(Claim("with_imports", [c], follows=len(comparisons) == 1) for c in differing),
        *_claim("blind", blind),
        *_claim("unseen", [c for c in comparisons if c.unseen]),
        *_claim("small_budget", hurried if manifest.settings.budget and manifest.complete else []),
    ]


def imports_change_the_ratio(comparison: Comparison) -> bool:
    """Returns whether a program whose body leads the report has another ratio as a whole."""
    whole, body = comparison.whole, comparison.time
    if not (whole and whole.ratio and body.ratio):
        return False
    if comparison.blind == "idle" or conclusion_of(comparison).whole_leads:
        return False
    return abs(whole.change - body.change) > math.log1p(body.threshold)


def _halted(comparisons: list[Comparison]) -> list[Comparison]:
    """Returns a list of at most one comparison, whose hang or crash opens the headline.

    If other cases were timed, a hang or crash of the baseline is not chosen, nor is one without a
    stored stack. Those are reported as ordinary failures.
    """
    is_alone = not _with_a_ratio(comparisons)
    return [c for c in comparisons if conclusion_of(c).has("halt") or (is_alone and c.halt)][:1]


def _of_output(comparisons: list[Comparison]) -> list[Claim]:
    differing = sorted(_with("output", comparisons), key=lambda c: c.output_origin is None)
    traced = [c for c in differing[:1] if c.output_origin]
    return [*_claim("output", differing), *_claim("origin", traced)]


def _of_time(comparisons: list[Comparison], may_be_silent: bool) -> list[Claim]:
    """Returns the headline's claim about time, with any claims that qualify its ratio."""
    too_short = [c for c in comparisons if conclusion_of(c).time_word == "too short"]
    timed = [
        c
        for c in comparisons
        if (c.time.ratio is not None and c.blind != "idle")
        or c.time.changed
        or conclusion_of(c).is_slowdown
    ]
    if not timed:
        may_be_silent |= any(c.blind for c in comparisons)
        return [] if may_be_silent else _claim("too_short", too_short) or _of_no_time(comparisons)
    if slowed := [c for c in timed if conclusion_of(c).is_slowdown]:
        verdict = [Claim("slowdown", slowed, among=[*timed, *too_short])]
    else:
        verdict = [_of_no_slowdown(timed), *_claim("too_short", too_short)]
    return _with_steps(verdict, _with_a_ratio(comparisons))


def _of_no_slowdown(timed: list[Comparison]) -> Claim:
    if len(timed) == 1:
        return Claim("only_case", timed)
    unsettled = [c for c in timed if conclusion_of(c).time_word == "inconclusive"]
    unsettled.sort(key=lambda c: c.time.ratio or 0.0, reverse=True)
    return Claim("unsettled" if unsettled else "no_slowdown", unsettled, among=timed)


def _of_no_time(comparisons: list[Comparison]) -> list[Claim]:
    """Returns the claim for a run in which nothing was timed.

    The list is empty if another claim already explains the run.
    """
    conclusions = [conclusion_of(c) for c in comparisons]
    if any(c.memory.verdict != "unchecked" for c in comparisons):
        return [] if any(each.has("memory") for each in conclusions) else [Claim("no_more_memory")]
    was_measured = any(c.ending and c.ending.rounds_passed for c in comparisons)
    if was_measured or any(each.is_inconclusive for each in conclusions):
        return []
    return [Claim("nothing", [c for c in comparisons if conclusion_of(c).word == "skipped"])]


def _with_steps(verdict: list[Claim], timed: list[Comparison]) -> list[Claim]:
    """Returns the claims in `verdict`, plus any claims about outlying rounds and about steps."""
    names_one = bool(timed) and (len(timed) == 1 or conclusion_of(timed[0]).is_slowdown)
    named = timed[:1] if names_one else []
    odd = _claim("odd_rounds", [c for c in named if c.time.two_speeds or c.time.set_aside])
    # The title must not say that nothing is slower, above a table that says "slower in part".
    behind = [c for c in timed if falls_behind(c)] if verdict[0].topic != "slowdown" else []
    stepping = (behind or [c for c in timed if _steps_matter(c)])[:1]
    if not stepping:
        return [*verdict, *odd]
    (comparison,) = stepping
    is_named = bool(behind) or any(each is comparison for each in named)
    steps = Claim("steps", stepping, follows=is_named)
    if not (is_named and _ratio_depends_on_length(comparison)):
        return [*verdict, *odd, steps]
    whole = [Claim("in_all", stepping)] if len(timed) == 1 else verdict
    return [Claim("trade", stepping), steps, *whole, *odd]


def _steps_matter(comparison: Comparison) -> bool:
    """Returns whether the case's ratio would mislead a reader who knew nothing of its steps."""
    steps = comparison.steps
    return steps is not None and bool(steps.window or steps.break_even or steps.grows_anew)


def _ratio_depends_on_length(comparison: Comparison) -> bool:
    """Returns whether running more or fewer steps could change which side is faster.

    That needs start-up and steps to have changed in opposite directions. A case is excluded if both
    its steps and its total are slower, since more steps would only make it slower still.
    """
    steps = comparison.steps
    if steps is None or not steps.break_even:
        return False
    return not (steps.per_step.worse and comparison.time.worse)


def _of_imports(comparisons: list[Comparison], follows: bool) -> list[Claim]:
    slower = _with("imports", comparisons)
    slower.sort(key=lambda c: c.imports.lost if c.imports else 0.0, reverse=True)
    return [Claim("imports", slower, follows=follows)] if slower else []


def _of_memory(findings: Findings, follows: bool) -> list[Claim]:
    if grown := _with("memory", findings.of_cases):
        own = [Claim("memory", _by_growth(grown), follows=follows)]
    else:
        own = _claim("line_memory", _with("line_memory", findings.comparisons))
    return [*own, Claim("fixed_cost")] if findings.fixed_costs else own


def _of_failures(
    manifest: Manifest, comparisons: list[Comparison], halted: list[Comparison]
) -> list[Claim]:
    """Returns the claims about environments that could not be built, and about failed cases.

    The comparisons in `halted` are left out, since an earlier claim reports them.
    """
    unbuilt = [environment.name for environment in manifest.environments if environment.failure]
    claims = [Claim("unbuilt")] if unbuilt else []
    told = set(map(id, halted))
    failed = [
        c
        for c in comparisons
        if conclusion_of(c).word == "failed" and c.env not in unbuilt and id(c) not in told
    ]
    if failed and not manifest.baseline.failure:
        claims.append(Claim("failures", failed, follows=bool(halted)))
    return claims


def _claim(
    topic: Topic, comparisons: list[Comparison], among: Sequence[Comparison] = ()
) -> list[Claim]:
    """Returns a list with one claim about the comparisons, or an empty list if there are none."""
    return [Claim(topic, comparisons, among)] if comparisons else []


def _with(aspect: Aspect, comparisons: list[Comparison]) -> list[Comparison]:
    return [c for c in comparisons if conclusion_of(c).has(aspect)]


def _with_a_ratio(comparisons: list[Comparison]) -> list[Comparison]:
    return [c for c in comparisons if c.time.ratio is not None]


def _by_growth(comparisons: list[Comparison]) -> list[Comparison]:
    """Returns the comparisons with leaks first, and then by how much their memory grew."""
    return sorted(comparisons, key=lambda c: (c.memory.leak, c.memory.growth), reverse=True)
