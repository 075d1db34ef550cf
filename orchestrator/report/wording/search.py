"""The text of `bisect` and `blame`: results, progress messages, and objects in `summary.json`."""

from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.model.case import Region
from orchestrator.model.estimate import Estimate
from orchestrator.model.search import (
    CODE,
    PYTHON,
    BisectChange,
    BisectResult,
    BisectStep,
    BlameResult,
    BlameShare,
    SearchResult,
)
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import (
    format_change,
    format_place,
    format_share,
)
from orchestrator.report.wording import as_json, sentence

REPEATS_OF_A_SEARCH = (
    "A search makes a comparison for each release, package or fix that it tries. So the workload's "
    "requests will repeat dozens of times, and may repeat hundreds of times."
)
INTERRUPTED = "Interrupted. Writing a partial report; --resume finishes the search."

_MOSTLY = 0.7  # of the whole change; if the steps add up to less, that is said
_NEARLY_ALL = 0.9  # of the whole change; a trial is not precise enough to tell more from all
_MOST_NAMED = 3  # of the other packages that differ; more are only counted
_TROUBLE = {"time": "slowdown", "memory": "growth in memory", "output": "changed output"}
_OF_THE_LATEST = {
    "good": "is free of it",
    "bad": "still has it",
    "between": "still has part of it",
    "unclear": "could not be judged",
    "skipped": "could not be run",
}


def subject(case: str, region: Region | None) -> str:
    return f"{case}, {format_place(region)}" if region else case


@sentence.register
def _search(result: SearchResult) -> str:
    whole = result.whole
    if whole is None:
        return result.sentence
    if whole.worse and isinstance(result, BisectResult):
        return " ".join([*_bisection(result, whole), *_after_bisection(result)])
    if whole.worse and isinstance(result, BlameResult):
        return " ".join(_blame(result, whole))
    return nothing_worse(result, whole)


def nothing_worse(result: SearchResult, whole: Estimate) -> str:
    what, (good, bad) = subject(result.case, result.region), result.ends
    if result.metric == "output":
        return f"The output of {what} was not seen to differ between {good} and {bad}."
    worse = "slower" if result.metric == "time" else "heavier on memory"
    opening, size = f"{what} is not {worse} on {bad} than on {good}", _amount(whole)
    if whole.better:
        return f"{opening} but the reverse, {size}. Swap --good and --bad to search that."
    if whole.verdict == "same" or whole.not_slower:
        return f"{opening}, at {size}, so there is nothing to search."
    return (
        f"Whether {what} is {worse} on {bad} than on {good} is not settled, at {size}, "
        "so nothing was searched. --resume with a larger --budget measures further."
    )


def _trouble(result: SearchResult) -> str:
    if not (halt := result.halt):
        return _TROUBLE[result.metric]
    return halt.error if halt.kind == "exception" else halt.kind


def _whole(result: SearchResult, whole: Estimate) -> str:
    size = "" if whole.halts else f", which is {_amount(whole)}{_extent(result)}"
    return f"the {_trouble(result)} from {' to '.join(result.ends)}{size}"


def _against(result: SearchResult, bad: str, good: str, estimate: Estimate) -> str:
    if result.halt:
        return f"{bad} {'hangs' if result.halt.kind == 'hang' else 'fails'} and {good} does not"
    if result.metric == "output":
        return f"{bad} gives another output than {good}"
    return f"{bad} against {good} is {_amount(estimate)}{_extent(result)}"


def _extent(result: SearchResult) -> str:
    """Returns the words that follow a figure that is of only a part of the case."""
    if result.region:
        return f" in {format_place(result.region)}"
    return " for a step" if result.per_step else ""


def _amount(estimate: Estimate) -> str:
    if estimate.halts:
        return "bad" if estimate.halts[1] else "good"
    return format_change(estimate)


def _bisection(result: BisectResult, whole: Estimate) -> Iterator[str]:
    if result.main:
        yield _main_change(result, result.main)
    if result.stopped_between:
        yield f"The search stopped between {join_words(result.stopped_between)}."
        return
    steps = [change for change in result.changes if change.lasting]
    share = sum(step.estimate.change for step in steps) / whole.change
    if len(steps) > 1:
        each = (f"{s.last_good} → {s.first_bad} at {_amount(s.estimate)}" for s in steps)
        yield f"It came in {len(steps)} steps: {join_words(each)}."
    if not steps:
        yield f"No one release of {result.package} was shown to carry {_whole(result, whole)}."
    elif share < _MOSTLY:
        yield (
            f"That is {format_share(share)} of the {_amount(whole)} between the ends; "
            "the rest was not traced to a step."
        )
    for change in result.changes:
        if not change.confirmed:
            ends = f"{change.last_good} → {change.first_bad}"
            yield f"A step {ends} is suspected, but head to head it was not proved."


def _main_change(result: BisectResult, change: BisectChange) -> str:
    package, trouble = result.package, _trouble(result)
    if change.within_release:
        measured = _against(result, change.first_bad, change.last_good, change.estimate)
        measured = f"a release of {package}: {measured}"
        if change.kind == "python":
            return f"The {trouble} comes with the interpreter, not with {measured}."
        return (
            f"The {trouble} comes with something other than {measured}. `verdiff blame` finds what."
        )
    good, bad = change.versions
    measured = _against(result, bad, good, change.estimate)
    if change.pythons:
        measured += f", which includes the step from Python {' to '.join(change.pythons)}"
    if change.names_one_release:
        found = f"{good} fixed it" if result.fixed else f"{bad} is the first bad release"
        return f"{package} {found}: {measured}."
    what, older, newer = ("fix", bad, good) if result.fixed else (trouble, good, bad)
    opening = f"The {what} came after {package} {older} and by {newer}"
    if change.kind == "gradual":
        return f"{opening}, a little at a time: {measured}."
    skipped = f" {join_words(change.skipped)} could not be judged." if change.skipped else ""
    return f"{opening}: {measured}.{skipped}"


def _after_bisection(result: BisectResult) -> Iterator[str]:
    if latest := result.latest:
        yield f"The latest release, {latest.version}, {_OF_THE_LATEST[latest.outcome]}."
        if caveat := _other_python(latest):
            yield caveat
    if others := result.also_differing:
        many = len(others) > _MOST_NAMED
        which = f"{len(others)} other imported packages" if many else join_words(others)
        remedy = f"`verdiff blame` tells those from {result.package} itself"
        yield f"The two also differ in {which}; {remedy}."


def _other_python(step: BisectStep) -> str:
    before = step.against_python
    return f"That includes the step from Python {before} to {step.python}." if before else ""


def _blame(result: BlameResult, whole: Estimate) -> Iterator[str]:
    what = _whole(result, whole)
    if result.shares:
        yield f"{join_words(_share(each, result) for each in result.shares)} {what}."
        yield from filter(None, (companions(result), _rest(result)))
        return
    if result.finished:
        yield f"No difference was shown to carry {what}."
    else:
        yield f"The search stopped before it found what carries {what}."
    if result.among:
        yield f"It lies among {', '.join(result.among)}."
    elif result.finished and result.failure:
        yield f"A hybrid failed: {result.failure}"
    elif result.finished:
        yield "Hybrids made from the two lists of versions do not clearly show it."


def companions(result: BlameResult) -> str:
    """Returns a sentence on what the culprits need in order to run, or "" if that is nothing."""
    needed = result.companions
    which = f"{len(needed)} more packages" if len(needed) > _MOST_NAMED else join_words(needed)
    return f"It needs {which}, harmless alone." if needed else ""


def _rest(result: BlameResult) -> str:
    if not result.rest:
        return ""
    size = "" if result.rest.halts else f", at {_amount(result.rest)}"
    return f"The other differences also matter{size}."


def fault(result: BlameResult | None) -> str:
    """Names the culprits in a few words, for a report whose title has already given the figures."""
    if not (result and result.shares):
        return sentence(result)
    named = []
    for each in result.shares:
        share = result.share_of(each)
        is_part = share is not None and (share < _NEARLY_ALL or len(result.shares) > 1)
        size = f", {format_share(share)} of it" if is_part and not each.estimate.halts else ""
        named.append(f"{_culprit(each)}{size}")
    return f"{'; '.join(named)}. {_rest(result)}".strip()


def _culprit(share: BlameShare) -> str:
    if len(names := share.names) > 1:
        more = [f"{len(names) - _MOST_NAMED} more"] if names[_MOST_NAMED:] else []
        return f"{join_words([*names[:_MOST_NAMED], *more])}, together"
    good, bad = (values[0] or "absent" for values in (share.good, share.bad))
    name = {PYTHON: "Python", CODE: "The project's own code"}.get(names[0], names[0])
    return f"{name} ({good} → {bad})"


def _share(share: BlameShare, result: BlameResult) -> str:
    size = "" if share.estimate.halts else f" {share_in_words(share, result)} of"
    if len(share.names) > 1:
        return f"{join_words(share.names)}, which cannot be separated, carry{size}"
    if share.names == [PYTHON]:
        good, bad = (values[0] or "absent" for values in (share.good, share.bad))
        return f"The interpreter, Python {bad} in place of {good}, carries{size}"
    return f"{_culprit(share)} carries{size}"


def share_in_words(part: BlameShare, result: BlameResult) -> str:
    """Returns a culprit's share of the whole, such as "60%" or "all"."""
    share = result.share_of(part)
    return "all" if share == 1 else format_share(share)


def followed(result: SearchResult) -> str:
    """Returns what a search's figures are of, such as "train, line 7"."""
    return f"a step of {result.case}" if result.per_step else subject(result.case, result.region)


# summary.json. Its keys are a contract, so each is named here.


@as_json.register
def _summary(result: BisectResult | BlameResult) -> dict[str, Any]:
    shared = {
        "metric": result.metric,
        "halt": result.halt and result.halt.model_dump(include={"kind", "error"}),
        "subject": subject(result.case, result.region),
        "sentence": sentence(result),
    }
    if isinstance(result, BlameResult):
        return {
            **result.model_dump(include={"culprits", "companions", "cleared", "never_imported"}),
            "shares": [
                _row(each, "names", "good", "bad") | {"share": result.share_of(each)}
                for each in result.shares
            ],
            **shared,
        }
    of_a_change = ("last_good", "first_bad", "skipped", "kind", "confirmed", "lasting")
    return {
        **result.model_dump(include={"status", "package", "fixed", "last_good", "first_bad"}),
        "steps": [step_row(step) for step in result.steps],
        "changes": [_row(change, *of_a_change) for change in result.changes],
        "latest": result.latest and step_row(result.latest),
        **shared,
    }


@sentence.register
def _step(step: BisectStep) -> str:
    return step.estimate.reason or _other_python(step)


def step_row(step: BisectStep) -> dict[str, Any]:
    row = _row(step, "version", "against", "outcome", "python", "level")
    return row | {"reason": sentence(step) or None}


def _row(part: BisectStep | BisectChange | BlameShare, *keys: str) -> dict[str, Any]:
    """Returns a JSON object with the attributes `keys` of `part`, and its estimate's figures.

    `low` and `high` are the ends of a ratio's interval, so they are null for memory.
    """
    estimate, megabytes = part.estimate, part.estimate.delta_mb
    return {key: getattr(part, key) for key in keys} | {
        **{key: estimate.ratio and getattr(estimate, key) for key in ("ratio", "low", "high")},
        "delta_mb": megabytes and round(megabytes, 3),
    }


# Progress.


def following(what: str, cases: int) -> str:
    return f"Following {what}, the worst of {cases} cases. -k picks another."


def nothing_to_search(whole: Estimate) -> str:
    return f"There is nothing to search. {whole.reason}"


def differing(what: str, sides: str, whole: Estimate) -> str:
    if whole.halts:
        return f"{what} is right only on the good side, so that is what the search follows."
    return f"{what}: the {sides} differ, by {_amount(whole)}."


def looking(ends: tuple[str, str], releases: int) -> str:
    if not releases:
        return f"Checking the step between {join_words(ends)}."
    return f"Looking between {join_words(ends)}, with {plural(releases, 'release')} in between."


def release_tried(known: str, release: str, estimate: Estimate) -> str:
    return f"{release} against {known}: {_found(estimate)}"


def to_try(suspects: Sequence[str]) -> str:
    return f"{plural(len(suspects), 'difference')} to try: {', '.join(suspects) or 'none'}."


def hybrid_tried(base: Sequence[str], added: Sequence[str], estimate: Estimate) -> str:
    on_top = f", on top of {', '.join(base)}" if base else ""
    return f"With the bad side's {', '.join(added)}{on_top}: {_found(estimate)}"


def _found(estimate: Estimate) -> str:
    return f"skipped. {estimate.reason}" if estimate.reason else _amount(estimate)
