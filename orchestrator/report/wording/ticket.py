"""The words of a ticket: where it goes, its title, and the account of the regression."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.environments.packages import is_tensorflow
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.estimate import Estimate
from orchestrator.model.reproducer import NewestResult, ReproducerResult
from orchestrator.model.run import Manifest
from orchestrator.model.search import BisectStep, SearchResult
from orchestrator.phrases import join_words
from orchestrator.report.formatting import format_change, format_megabytes, format_ratio
from orchestrator.report.marks import as_code
from orchestrator.report.wording import reproducer
from orchestrator.report.wording.change import marked_commit, marked_undoing

FILE = "ticket.md"
PYTHON = "Python"

_FORGE = re.compile(r"https://(github\.com|gitlab\.com|codeberg\.org|bitbucket\.org)/[\w./-]+")
_TENSORFLOW = "https://github.com/tensorflow/tensorflow"
_KERAS, _KERAS_2 = "https://github.com/keras-team/keras", "https://github.com/keras-team/tf-keras"
_CPYTHON = "https://github.com/python/cpython"
_HOW_IT_DOES = {
    "good": "is free of it",
    "bad": "still has it",
    "between": "still has a part of it",
    "unclear": "could not be judged",
    "skipped": "could not run the program",
}
_MOST_FUNCTIONS = 2  # in a title


class Tracker(NamedTuple):
    package: str
    versions: tuple[str, str]  # the last that is known to be good, and the first that is bad
    url: str  # of a new ticket; empty if it is not known

    @property
    def has_tensorflows_form(self) -> bool:
        return self.url.startswith(_TENSORFLOW)


def tracker_of(manifest: Manifest) -> Tracker | None:
    """Returns where an investigation's ticket goes, or None if there is none to file."""
    change, bisect = manifest.change, manifest.bisect
    main = bisect.main if bisect and not bisect.fixed else None
    if manifest.command[1:2] != ["investigate"] or not (manifest.reproducer and bisect):
        return None
    if main and main.kind == "python" and main.pythons:
        return Tracker(PYTHON, main.pythons, f"{_CPYTHON}/issues/new")
    if not main or main.within_release:
        return None
    package, versions, home = bisect.package, main.versions, ""
    if change and (change.package == package or change.is_placed):
        package, versions, home = change.package, change.versions, change.repository
    if is_tensorflow(package):
        package, home = "tensorflow", _TENSORFLOW
    elif package in ("keras", "tf-keras"):
        home = _KERAS_2 if versions[1].startswith("2.") else _KERAS
    return Tracker(package, versions, f"{home}/issues/new" if forge_link(home) else "")


def forge_link(url: str) -> str:
    """Returns a link if it is to a public forge, and otherwise "". A stored run may hold any."""
    return url if _FORGE.fullmatch(url) else ""


def side_labels(manifest: Manifest) -> tuple[str, str]:
    """Returns names for the two sides, from the packages in which they differ."""
    good, bad = manifest.environments[:2]
    tracker, result = tracker_of(manifest), manifest.reproducer
    pinned = [pin.partition("==")[0] for pin in result.pins[1]] if result else []
    asked = [name for name in pinned if any(each.startswith(name) for each in bad.requirements)]
    wanted = [*filter(is_tensorflow, pinned), *([tracker.package] if tracker else []), *asked]
    names = [n for n in dict.fromkeys(wanted) if good.packages.get(n) != bad.packages.get(n)]

    def label(packages: dict[str, str], python: str) -> str:
        own = [
            n
            for n in packages
            if n in names or (is_tensorflow(n) and any(map(is_tensorflow, names)))
        ]
        own.sort(key=lambda name: not is_tensorflow(name))
        return " with ".join(f"{n} {packages[n]}" for n in own[:2]) or f"Python {python}"

    labels = label(good.packages, good.python), label(bad.packages, bad.python)
    return labels if labels[0] != labels[1] else ("the good side", "the bad side")


def marked_title(manifest: Manifest) -> str:
    tracker, result, change = tracker_of(manifest), manifest.reproducer, manifest.change
    assert tracker
    assert result
    functions = change.undoing.functions if change and change.undoing else []
    names = [as_code(each.rpartition(":")[2]) for each in functions]
    where = f", from a change to {join_words(names)}" if 0 < len(names) <= _MOST_FUNCTIONS else ""
    good, bad = (_version_on(side, tracker) for side in manifest.environments[:2])
    first_bad, trouble = tracker.versions[1], f"{_subject(result)} {_trouble(result)}"
    is_found = manifest.bisect and manifest.bisect.status == "found"
    since = f", since {first_bad}" if is_found and not (change and change.is_rewrite) else ""
    if since and first_bad == bad:
        return f"{trouble} since {tracker.package} {bad} ({good} is fine){where}"
    return f"{trouble} in {tracker.package} {bad} ({good} is fine){since}{where}"


def _subject(result: ReproducerResult) -> str:
    if result.source and result.call:
        return as_code(result.call)
    if result.source and result.cause and result.cause.kind in ("function", "op"):
        return f"Code that runs {as_code(result.cause.name.rpartition(':')[2])}"
    return "A program"


def _version_on(side: EnvironmentRecord, tracker: Tracker) -> str:
    """Returns a side's version of the guilty package, with which the figures were measured."""
    if tracker.package == PYTHON:
        return side.python
    is_tensorflows = tracker.package == "tensorflow"
    own = (
        n for n in side.packages if n == tracker.package or (is_tensorflows and is_tensorflow(n))
    )
    return side.packages.get(next(own, ""), "")


def _trouble(result: ReproducerResult) -> str:
    estimate = (result.estimate if result.source else None) or result.whole or Estimate()
    match result.kind:
        case "time":
            return f"takes {format_ratio(estimate)} as long"
        case "peak":
            return f"needs {format_megabytes(estimate.delta_mb)} more memory"
        case "exception":
            is_named = result.source and result.halt  # otherwise the type may be the user's own
            return f"raises {as_code(result.halt.error)}" if is_named and result.halt else "raises"
    words = {"leak": "leaks memory", "output": "gives another result", "hang": "never finishes"}
    return words.get(result.kind, "crashes")


def marked_account(manifest: Manifest) -> Iterator[str]:
    """Yields the paragraphs that say what happens, since when, why, and in the newest builds."""
    tracker, result = tracker_of(manifest), manifest.reproducer
    assert tracker
    assert result
    good, bad = side_labels(manifest)
    if result.source:
        shown = reproducer.what_it_shows(result.model_copy(update={"ends": (good, bad)}))
        cause = reproducer.marked_place_of_loss(result)
        expected = f"We expect it to do as it does on {good}."
        yield " ".join(filter(None, [f"The script below {shown}.", cause, expected]))
    origin = "The program that it was cut down from" if result.source else "A program of ours"
    yield f"{origin} {_of_the_program(result, good, bad)} {_since(manifest, tracker)}"
    yield from filter(None, [" ".join(_change(manifest)), " ".join(_newest(manifest.newest))])


def _of_the_program(result: SearchResult, good: str, bad: str) -> str:
    whole = result.whole
    if not whole or whole.halts:
        return f"shows it on {bad}, and not on {good}."
    if whole.ratio:
        return f"takes {format_ratio(whole)} as long on {bad}."
    return f"needs {format_megabytes(whole.delta_mb)} more on {bad}."


def _since(manifest: Manifest, tracker: Tracker) -> str:
    bisect, (good, bad) = manifest.bisect, tracker.versions
    assert bisect
    if tracker.package == PYTHON:
        return f"With the same packages, that comes with the step from Python {good} to {bad}."
    span = f"{bisect.package} {bisect.last_good} is the last good release, and {bisect.first_bad}"
    said = f"{span} the first bad one."
    if bisect.status != "found":
        said = f"It came after {bisect.package} {bisect.last_good} and by {bisect.first_bad}."
    else:
        said = f"Bisecting that program shows that {said}"
    if (good, bad) != (bisect.last_good, bisect.first_bad):
        said += f" It shows with {tracker.package} {bad}, and not with {good}."
    return said


def _change(manifest: Manifest) -> Iterator[str]:
    if not (change := manifest.change):
        return
    if change.commit:
        yield f"It came with commit {marked_commit(change.commit, change)}."
    if change.undoing:
        yield marked_undoing(change, change.undoing)
        if change.commit:
            yield "That trial and the diff below are of the commit, and not of a later release."
        paths = dict.fromkeys(each.partition(":")[0] for each in change.undoing.functions)
        yield f"See {join_words(map(as_code, list(paths)[:3]))}."
    elif change.is_native:
        yield "It lies in native code, which was not rebuilt."
    elif change.is_rewrite:
        yield "The two versions share too little code to undo a part of the change."
    if change.shortlist:
        yield "The commits listed below are candidates; none was measured alone."


def _newest(newest: NewestResult | None) -> Iterator[str]:
    if newest is None or not (newest.release or newest.is_bad_side):
        yield "The newest release was not measured."
        return
    if newest.release:
        yield f"The newest release, {_how(newest.package, newest.release)}"
    else:
        yield f"The bad side has the newest release of {newest.package}."
    if newest.nightly:
        yield f"The nightly, {_how(newest.package, newest.nightly)}"
    elif not newest.is_cured:
        yield (
            "The nightly was not measured."
            if newest.has_nightlies
            else "No newer nightly was found."
        )


def _how(package: str, step: BisectStep) -> str:
    estimate = step.estimate
    has_size = estimate.ratio or estimate.delta_mb is not None
    size = f", at {format_change(estimate)} against the good side" if has_size else ""
    python = f" on Python {step.python}" if step.against_python else ""
    is_small_rest = step.outcome == "good" and estimate.worse and has_size
    how = "has little of it left" if is_small_rest else _HOW_IT_DOES[step.outcome]
    return f"{package} {step.version}{python}, {how}{size}."


def marked_advice(manifest: Manifest) -> str:
    """Returns what to do with the ticket, or "" if there is none."""
    tracker, newest = tracker_of(manifest), manifest.newest
    if not tracker:
        return ""
    if newest and newest.is_cured:
        advice = "Upgrade, and do not file a ticket."
    elif newest and newest.nightly and newest.nightly.outcome == "good":
        advice = "It seems mended for the next release, so a ticket may be needless."
    else:
        place = tracker.url or f"the tracker of {tracker.package}"
        advice = f"{FILE} is ready to paste at {place}."
    return " ".join([advice, *_newest(newest)])


def marked_setup(manifest: Manifest) -> Iterator[str]:
    bad = manifest.environments[1]
    if bad.packages.get("keras", "").startswith("3.") and "keras" in bad.imported:
        used = [name for name in ("tensorflow", "jax", "torch") if name in bad.imported]
        named = bad.variables.get("KERAS_BACKEND") or (used[0] if len(used) == 1 else "")
        yield from [f"Keras backend: {named}."] if named else []


def form_fields(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yields the labels and values of the short fields of TensorFlow's form."""
    result, newest = manifest.reproducer, manifest.newest
    host, bad = manifest.machines[-1], manifest.environments[1]
    own = next(filter(is_tensorflow, bad.packages), "")
    is_in_nightly = newest and newest.nightly and newest.nightly.outcome in ("bad", "between")
    is_speed = result and result.kind in ("time", "peak", "leak")
    source = bad.private.get(own)
    yield "Issue type", "Performance" if is_speed else "Bug"
    yield "Have you reproduced the bug with TensorFlow Nightly?", "Yes" if is_in_nightly else "No"
    yield "Source", "binary" if not source or source.may_be_public else "not from the index"
    yield "TensorFlow version", f"{own} {bad.packages.get(own, '')}"
    yield "Custom code", "Yes"
    yield "OS platform and distribution", f"{host.os}, {host.architecture}; {host.cpu}"
    yield "Python version", bad.python
    yield "GPU model and memory", join_words(host.gpus) or "None was used"
