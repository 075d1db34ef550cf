"""The text about the change in a library that caused a regression, and about its commit."""

from collections.abc import Iterator, Sequence, Sized

from pydantic import JsonValue

from orchestrator.environments.packages import is_tensorflow
from orchestrator.model.change import ChangeResult, Commit, StepBasis, Undoing
from orchestrator.model.estimate import Estimate
from orchestrator.model.run import Manifest
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import format_change, format_share
from orchestrator.report.marks import as_code, plain
from orchestrator.report.wording import as_json, sentence

SHORT_ID = 10
_MOST_NAMED = 3
_BY: dict[StepBasis, str] = {
    "calls": "Counts of calls tell the two apart, so one execution decides each step.",
    "ops": "Counts of ops tell the two apart, so one execution decides each step.",
    "trials": "No count tells the two apart, so each step is a trial.",
}
_MOSTLY = 0.7  # of the whole change; if a step is less, that is said
MISLED = "The steps led to nothing that fresh rounds confirm. Searching again, with more rounds."
ASK_FOR_COMMITS = "--commits looks for the commit."
NEEDS_A_BUILD = "The repository's files do not run without a build, so no commit was tried."
NO_COMMIT = "No one commit was shown to carry it."


def marked_undoing(result: ChangeResult, undoing: Undoing) -> str:
    """Returns the measured cause: the functions, and what undoing their change did."""
    names = [as_code(each.rpartition(":")[2]) for each in undoing.functions]
    if names[_MOST_NAMED + 1 :]:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    good, bad = result.versions
    if result.commit:
        change = f"The change to {join_words(names)} in commit {_short(result.commit)}"
    else:
        older, newer = (bad, good) if result.fixed else (good, bad)
        change = f"The change to {join_words(names)} from {result.package} {older} to {newer}"
    doing = "mended it. Applying" if result.fixed else "did it. Undoing"
    return f"{change} {doing} that alone {_effect(result, undoing)}, as measured."


def _effect(result: ChangeResult, undoing: Undoing) -> str:
    if result.halt:
        return "lets it end well"
    if result.metric == "output":
        return "gives the good side's results"
    what = "loss" if result.metric == "time" else "extra memory"
    if undoing.recovered >= 1:
        return f"wins back all of the {what}"
    return f"wins back {format_share(undoing.recovered)} of the {what}"


@sentence.register
def _result(result: ChangeResult) -> str:
    return plain(marked_change(result))


def marked_change(result: ChangeResult) -> str:
    """Returns what was found of the package, the release and the commit."""
    return " ".join([*_place(result), *_limits(result)])


def _place(result: ChangeResult) -> Iterator[str]:
    good, bad = result.versions
    older, newer = (bad, good) if result.fixed else (good, bad)
    span = f"{result.package} {older} and {newer}"
    step = f", at {format_change(result.step)}" if result.step and not result.step.halts else ""
    came = "was mended" if result.fixed else "came"
    if result.commit:
        yield f"It {came} with commit {marked_commit(result.commit, result)}, between {span}."
        if result.merge:
            yield f"That was merged by {marked_commit(result.merge, result)}."
        if step:
            sides = "Before it against with it" if result.fixed else "With it against before it"
            yield f"{sides} is{step.removeprefix(', at')}."
    elif result.is_traced or result.undoing:
        yield f"It {came} with the Python code that changed between {span}{step}."
    elif result.is_rewrite:
        too_little = f"shares too little with {good} for a part to be undone"
        yield f"It shows with {result.package} {bad}, which {too_little}."
    elif result.is_native:
        yield f"It {came} between {span}, in native code, which is not tried without a build."
    elif result.finished and result.package:
        yield f"No change in Python code between {span} was shown to carry it."
    if step and result.step and result.whole and result.step.change < _MOSTLY * result.whole.change:
        yield f"That is only a part of the {format_change(result.whole)} between the two sides."


def _limits(result: ChangeResult) -> Iterator[str]:
    if result.shortlist and result.is_native:
        yield "These commits change the native code in question. None of them was measured:"
    elif result.shortlist:
        yield f"It is one of {plural(len(result.shortlist), 'commit')}, most of which do not run:"
    if not result.finished:
        yield "The search for the change was cut short; --resume goes on."
    elif (result.is_traced or result.commit) and result.sought_functions and not result.undoing:
        yield "No few functions were found whose undoing removes it."
    if result.problem:
        yield result.problem


def in_another_package(manifest: Manifest) -> str:
    """Returns a sentence that clears the bisected package, if the change lies in a dependency."""
    change, bisect = manifest.change, manifest.bisect
    if not (change and bisect and (change.commit or change.undoing or change.is_traced)):
        return ""
    is_own = change.package == bisect.package or is_tensorflow(change.package)
    return "" if is_own else f"The change itself is in {change.package}, which came with it."


def marked_commit(commit: Commit, result: ChangeResult) -> str:
    subject = f", “{commit.subject}”" if commit.subject else ""
    is_told = f"#{commit.pull_request}" in commit.subject
    pull = f", pull request {commit.pull_request}" if commit.pull_request and not is_told else ""
    return f"{as_code(_short(commit))} of {result.package}{subject}{pull}"


def shortlist_lines(result: ChangeResult) -> str:
    return "\n".join(f"{_short(c)} {c.day} {c.subject}".rstrip() for c in result.shortlist)


def link_to(commit: Commit, result: ChangeResult) -> str:
    """Returns the commit's page on the forge that the package names, or ""."""
    word = "commits" if "//bitbucket.org/" in result.repository else "commit"
    return f"{result.repository}/{word}/{commit.id}" if result.repository else ""


def _short(commit: Commit) -> str:
    return commit.id[:SHORT_ID]


@as_json.register
def _json(result: ChangeResult) -> dict[str, JsonValue]:
    commit, undoing = result.commit, result.undoing
    pulls = (each.pull_request for each in (commit, result.merge) if each)
    return {
        "package": result.package or None,
        "last_good": result.versions[0] or None,
        "first_bad": result.versions[1] or None,
        "fixed": result.fixed,
        "commit": commit.id if commit else None,
        "subject": (commit and commit.subject) or None,
        "pull_request": next(filter(None, pulls), None),
        "merge": result.merge.id if result.merge else None,
        "shortlist": [{"commit": each.id, "subject": each.subject} for each in result.shortlist],
        "functions": [*undoing.functions] if undoing else [],
        "recovered": undoing.recovered if undoing else None,
        "diff": (undoing and undoing.diff) or None,
        "decided_by": result.basis,
        "sentence": sentence(result),
    }


# Progress.


def searching(package: str, versions: tuple[str, str], basis: StepBasis) -> str:
    return f"Looking for the change between {package} {join_words(versions)}. {_BY[basis]}"


def cloning(url: str) -> str:
    return f"Cloning {url}. The search runs the code of its commits, as it runs the workload."


def no_repository(package: str) -> str:
    return f"No public repository is known for {package}, so its commits need --repo."


def tried(label: str, left: float | None, limit: float, reason: str) -> str:
    if left is None:
        return f"{label}: skipped. {reason}".strip()
    return f"{label}: {'good' if left < limit else 'bad'}."


def undoing_label(names: Sequence[str], fixed: bool) -> str:
    what = join_words(names) if len(names) <= _MOST_NAMED else f"{len(names)} changes"
    return f"{'Applying' if fixed else 'Undoing'} {what}"


def of_hunks(some: Sized, every: Sized) -> str:
    return f"{len(some)} of their {len(every)} hunks"


def confirmed(label: str, estimate: Estimate) -> str:
    found = "confirmed" if estimate.worse else "not confirmed"
    size = "" if estimate.halts or estimate.reason else f", at {format_change(estimate)}"
    return f"{label}, in fresh rounds: {found}{size}. {estimate.reason or ''}".strip()
