"""The text of `reduce`: its result, what stopped it, its progress, and its JSON object."""

from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.analysis.verdicts import Timing
from orchestrator.model.reproducer import ReproducerResult, SharedCause
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import (
    format_estimate,
    format_megabytes,
    format_place,
    format_seconds,
    format_share,
)
from orchestrator.report.marks import as_code, plain
from orchestrator.report.wording import as_json, sentence
from orchestrator.report.wording.search import nothing_worse

FILE = "repro.py"
NOTEBOOK = "repro.ipynb"

_GOES_ON = "--resume goes on."
OUT_OF_TIME = "The budget ran out; --resume goes on."
NO_LINE = "No line of yours was seen to call a library."
IN_CHILDREN = "The memory grew in child processes, and a reproducer measures only its own."
STOPPED = "(It did not finish, and was stopped.)"
UNCONFIRMED = "A short program seemed to show it, but fresh rounds did not confirm that."

# What a program that was tried lacked. Each completes "On seeded data, the line …".
WRITES_FILES = "wrote to the current folder"
TOO_BRIEF = "was too brief to time"
FEW_TRACES = "was slower, but not from more tracing"
DOES_NOT_LEAK = "did not keep growing"
SAME_RESULTS = "gave the same result on both sides"
RESULTS_BY_CHANCE = "gave another result each time"
ENDS_WELL = "ended well on both sides"
FAILS_OTHERWISE = "failed in another way"

_FAULTS = {
    "output": "prints another result on {bad} than on {good}",
    "exception": "raises on {bad}, and not on {good}",
    "crash": "crashes on {bad}, and not on {good}",
    "hang": "does not finish on {bad}, and does on {good}",
}
_MOST_LISTED = 30
_ROUNDED = "Its sizes, ranges and other numbers are the workload's, rounded."


def did_not_run(kind: str, error: str, side: str) -> str:
    what = f"raised {error}" if error else "took too long" if kind == "unfinished" else "crashed"
    return f"{what} on {side}"


def not_slower(ratio: float) -> str:
    return f"took only {ratio:.2f}× as long"


def no_more_memory(megabytes: float) -> str:
    return f"took only {format_megabytes(max(megabytes, 0.0))} more"


def other_cause(name: str) -> str:
    return f"was worse, but not in {_named(name)}"


def unrecorded(error: str | None) -> str:
    if error is None:
        return "This kind of workload cannot be recorded."
    return f"The workload {f'raised {error}' if error else 'did not finish'} while it was recorded."


def obstacles(lacks: Sequence[str], gaps: Sequence[str], problems: Sequence[str]) -> Iterator[str]:
    if lacks:
        yield f"On seeded data, the line {lacks[0]}."
    if others := list(dict.fromkeys(lacks[1:])):
        yield f"With more of the code around it, it {join_words(others[-2:], 'or')}."
    if gaps:
        yield f"Nothing could stand for {join_words(list(dict.fromkeys(gaps))[:3], 'or')}."
    if problems and not lacks:
        yield f"The line could not be rebuilt: {problems[0]}."
    elif not lacks:
        yield "The line was not reached in the main process while the workload was recorded."


@sentence.register
def _result(result: ReproducerResult) -> str:
    return plain(marked_reproducer(result))


def marked_reproducer(result: ReproducerResult) -> str:
    if result.whole and not result.whole.worse:
        return nothing_worse(result, result.whole)
    if result.is_withheld:
        return f"{FILE} needs some of the workload's own words, so it was left out on request."
    if not (result.source and result.estimate):
        if result.finished:
            return " ".join(["No reproducer was found.", *result.obstacles])
        return (
            f"The search for a reproducer was cut short. {' '.join(result.obstacles) or _GOES_ON}"
        )
    said = [f"{FILE}, of {plural(result.lines, 'line')}, {what_it_shows(result)}."]
    if result.region:  # the report may lead with another part
        said.append(f"It stands for {format_place(result.region)} alone.")
    if result.cause:
        said.append(_shared(result, result.cause))
    return " ".join([*said, *result.obstacles])


def what_it_shows(result: ReproducerResult) -> str:
    """Returns what the reproducer does on the two sides, as the rest of a sentence about it."""
    (good, bad), estimate = result.ends, result.estimate
    if result.kind in _FAULTS or not (estimate and result.figures):
        return _FAULTS[result.kind].format(good=good, bad=bad)
    if result.kind == "time":
        was, now = map(format_seconds, result.figures)
        return f"takes {now} on {bad} and {was} on {good}: {format_estimate(estimate)}"
    was, now = map(format_megabytes, result.figures)
    return f"grows by {now} on {bad} and by {was} on {good}"


def _shared(result: ReproducerResult, cause: SharedCause) -> str:
    if cause.kind == "call":
        return "It runs the workload's own line; that the cause is the same was not measured."
    if cause.kind == "error":
        return f"It is the same {as_code(cause.name)}, from the same function."
    alike = "and the workload traces more too" if cause.counts else "where the workload loses too"
    return f"{marked_place_of_loss(result).removesuffix('.')}, {alike}."


def marked_place_of_loss(result: ReproducerResult) -> str:
    """Returns where the reproducer's loss was measured to lie, or "" if that is not known."""
    cause = result.cause
    if cause and cause.counts:
        before, after = cause.counts
        return f"TensorFlow traces {plural(after, 'function')} there instead of {before:,}."
    if not (cause and cause.share is not None):
        return ""
    file, _, function = cause.name.partition(":")
    where = f"{as_code(function)} of {as_code(file)}" if function else f"the op {as_code(file)}"
    return f"{format_share(cause.share)} of the difference is in {where}."


def _named(name: str) -> str:
    file, _, function = name.partition(":")
    return f"{function} ({file})" if function else name


def marked_kept(result: ReproducerResult) -> str:
    """Returns a sentence that asks the user to check what is left of theirs."""
    if not result.kept:
        return f"It has none of the workload's names or texts. {_ROUNDED}"
    listed = [as_code(each) for each in result.kept[:_MOST_LISTED]]
    more = len(result.kept) - len(listed)
    listed += [f"{more} more"] if more else []
    return (
        f"Check before you share it: from the workload, it keeps {join_words(listed)}. {_ROUNDED}"
    )


def drafting(scenes: int) -> str:
    return f"Rebuilding the line on seeded data, in up to {plural(scenes, 'way')}."


def shrinking(lines: int) -> str:
    return f"A program of {plural(lines, 'line')} shows it. Shrinking that."


def timing_of(result: ReproducerResult) -> Timing | None:
    if not (result.kind == "time" and result.estimate and result.figures):
        return None
    good, bad = result.figures
    return Timing(**dict(result.estimate), baseline_seconds=good, seconds=bad)


@as_json.register
def _summary(result: ReproducerResult) -> dict[str, Any]:
    is_memory = result.kind in ("peak", "leak") and result.estimate
    return {
        "file": FILE if result.source else None,
        "lines": result.lines or None,
        "delta_mb": result.estimate.delta_mb if result.estimate and is_memory else None,
        **result.model_dump(include={"kind", "cause", "kept", "obstacles", "seen", "finished"}),
        "sentence": sentence(result),
    }
