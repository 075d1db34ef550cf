"""The sentences about the causes of a change, and the paragraph that opens a case's section.

The `marked_` functions return text in which code is marked, as `report/marks.py` describes.
`sentence` returns the same text without the marks.
"""

from collections.abc import Iterator
from functools import partial

from pydantic import JsonValue

from orchestrator.analysis.causes.findings import (
    Cause,
    Doubt,
    Evidence,
    Explanation,
    FunctionChange,
    Mention,
)
from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.findings import Comparison
from orchestrator.report.formatting import format_share
from orchestrator.report.marks import as_code, as_place, plain
from orchestrator.report.wording import as_json, sentence

_SECOND_CAUSE = 0.2  # the share from which it joins the first in the paragraph
_UNSEEN = "operators or native calls that cProfile does not list"
_PART_UNEXPLAINED = "The profile does not single out the slower part, so no cause is claimed."
_DOUBTS: dict[Doubt, str] = {
    "not_reproduced": "under the profiler the ratio was {profiled:.2f}×, not {measured:.2f}×",
    "no_suspect": "no function stands out",
    "scattered": "the change is spread over many functions",
    "cancelling": "larger changes in both directions nearly cancel",
    "times_alone": "it rests on a small difference in time, with no change in calls",
}


def marked_explanation(comparison: Comparison) -> str:
    """Returns the paragraph about what a comparison's profiles show, or "" if there are none."""
    found = comparison.explanation
    return _explained(found, conclusion_of(comparison).has_slower_part) if found else ""


def marked_lack_of_cause(found: Explanation) -> str:
    """Returns the text for a slowdown for which the profile names no cause."""
    if found.change == "faster":  # the rest of its paragraph is about that gain
        return " ".join([_PART_UNEXPLAINED, *_hidden(found)])
    if found.enclosing:
        return marked_evidence(found.enclosing)
    return _explained(found, has_slower_part=True)


@sentence.register
def _explanation(found: Explanation) -> str:
    return plain(_explained(found, has_slower_part=False))


def _explained(found: Explanation, has_slower_part: bool) -> str:
    if "not_apart" in found.doubts:
        what = "The exit" if found.line == found.exit_line else f"Line {found.line}"
        return f"{what} took too little time on one side to be profiled apart."
    if "no_python" in found.doubts:
        return "The profiler saw no Python run, so it cannot say where the time went."
    if found.in_children:
        most = f"Most of the {_change(found.change == 'slower')}"
        return f"{most} is in time spent in child processes that could not be profiled."
    return " ".join(_paragraph(found, has_slower_part))


def _paragraph(found: Explanation, has_slower_part: bool) -> Iterator[str]:
    change = _change(found.change == "slower")
    if found.change is None and has_slower_part:
        yield _PART_UNEXPLAINED
    elif found.change is None:
        yield "No change in time was established, so no cause is claimed."
    if place := found.only_in:
        change = "line's loss"
        line = f"line {place.line} of {as_code(place.file)}"
        yield f"Gains elsewhere offset {line}, so it was profiled alone."
    yield from _phase(found)
    if found.causes:
        first, *others = [cause for cause in found.causes if cause.within is None]
        yield marked_evidence(first.evidence)
        yield f"That is an estimated {format_share(first.share)} of the {change}."
        if part := next((each for each in found.causes if each.within == first.function), None):
            yield marked_evidence(part.evidence)
        if others and (others[0].share or 0) >= _SECOND_CAUSE:
            yield f"Next, at {format_share(others[0].share)}: {marked_evidence(others[0].evidence)}"
    if found.enclosing:
        yield marked_evidence(found.enclosing)
    if found.moved_counters:
        yield _counters(found)
    if found.mostly_native:
        yield f"Most of the {change} is in native code."
    if found.mostly_drift:
        old, new = found.pythons
        what = "'s build or to contention" if old == new else f": Python {old} → {new}"
        alike = f"Functions that did not change are all {found.change} alike"
        yield f"{alike}, which points to the interpreter{what}."
    yield from _hidden(found)
    if found.doubts:
        doubts = "; ".join(_DOUBTS[doubt] for doubt in found.doubts)
        ratios = {"profiled": found.profiled_ratio, "measured": found.measured_ratio}
        has_any = found.causes or found.enclosing or found.mostly_drift
        lead = "The evidence is weak" if has_any else "No cause was found"
        yield f"{lead}: {doubts.format(**ratios)}."


def _phase(found: Explanation) -> Iterator[str]:
    if found.steps:
        yield f"Its {found.steps:,} steady steps were profiled apart from its start-up."
    elif found.is_of_startup:
        yield "Its start-up was profiled apart from its steady steps."
    elif scaled := describe_scaling(found):
        yield scaled


def describe_scaling(found: Explanation) -> str:
    """Returns a sentence that says that the counts are estimates, or "" if they are exact."""
    if found.profiled_share == 1:
        return ""
    return f"Counts are scaled up from {format_share(found.profiled_share)} of the loop's steps."


def _hidden(found: Explanation) -> Iterator[str]:
    if found.hidden:
        yield f"All the same, {marked_evidence(found.hidden.evidence)}"
        yield f"That is about {format_share(found.hidden.share)} of the time now taken."


def _counters(found: Explanation) -> str:
    moved, line, more = found.moved_counters, found.moved_counters_line, found.change != "faster"
    counts = ", ".join(f"{c.name} {_number(c.baseline)} → {_number(c.count)}" for c in moved)
    where = _per_call(found)
    if found.only_in:
        where = " on that line"
    elif line:
        where = " at exit" if line == found.exit_line else f" on line {line}"
    if more and any("traces" in counter.name for counter in moved):
        return f"There is more tracing (retracing){where}: {counts}."
    return f"TensorFlow builds {'more' if more else 'less'}{where}: {counts}."


@sentence.register
def _cause(cause: Cause) -> str:
    return sentence(cause.evidence)


@as_json.register
def _cause_json(cause: Cause) -> dict[str, JsonValue]:
    keys = {*FunctionChange.model_fields, "share", "path", "caller", "within"}
    return {**cause.model_dump(include=keys), "sentence": sentence(cause)}


@sentence.register
def _evidence(seen: Evidence) -> str:
    return plain(marked_evidence(seen))


def marked_evidence(seen: Evidence, *, with_places: bool = True) -> str:
    """Returns the sentence that says how one suspected function's calls or time changed.

    If `with_places` is true, function names are followed by their file and line.
    """
    said = _seen(seen, with_places)
    if seen.formerly and seen.calls[0] != seen.calls[1]:
        said += f" The earlier count is that of {as_code(seen.formerly)}, which only resembles it."
    return said


def marked_time(seen: Evidence) -> str:
    """Returns the evidence without its guess at what cProfile did not see."""
    if seen.kind not in ("operators", "input"):
        return _seen(seen, with_places=False)
    return f"{as_code(seen.function.title)} {_takes(seen)}."


def _takes(seen: Evidence) -> str:
    old, new = map(_duration, seen.seconds)
    return f"takes {new}{'' if seen.function.is_statement else ' a call'} instead of {old}"


def _seen(seen: Evidence, with_places: bool) -> str:
    named = partial(_named, with_place=with_places)
    function, name = seen.function, named(seen.function)
    old_calls, new_calls = map(_number, seen.calls)
    old, new = map(_duration, seen.seconds)
    takes = _takes(seen)
    match seen.kind, seen.other:
        case "called_by", Mention() as caller:
            return _called_by(named(caller), named(function, caller), seen)
        case "called_under" | "one_side", caller:
            where = f", chiefly under {named(caller)}" if caller else ""
            return f"{name} is {_called(seen)}{where}."
        case "calls", Mention() as callee:
            same = " Its source is unchanged, so look at its input." if seen.same_source else ""
            return f"{name} {_calls(as_code(callee.title), seen, callee)}.{same}"
        case "helper", Mention() as helper:
            native = "native " if helper.is_native else ""
            return f"{name} {takes}; the difference is in {native}{as_code(helper.title)}."
        case "native", caller:
            where = f", called from {named(caller)}," if caller else ""
            native = "Native " if function.is_native else ""
            is_dearer = (seen.seconds[1] > seen.seconds[0]) == seen.slower
            how = takes if is_dearer or old_calls == new_calls else f"is {_called(seen)}"
            return f"{native}{as_code(function.title)}{where} {how}."
        case "part", Mention() as whole:
            how = f"which {takes}" if old_calls == new_calls else _called(seen)
            verb = "adds" if seen.slower else "saves"
            return f"Much of what {as_code(whole.title)} {verb} is in {name}, {how}."
        case "collector", _:
            return f"Long garbage collections take {new}{_per_call(seen)}, against {old}."
        case "operators", _:
            return f"{name} {takes}, in {_UNSEEN}."
        case "input", _:
            return f"{name} {takes}. Its source is unchanged: look at its input, and at {_UNSEEN}."
        case "recursion", _:
            return f"{name} recurses differently: {new_calls} calls instead of {old_calls}."
        case "enclosing", _:
            return f"Most of the {_change(seen.slower)} lies under {name}, which {takes}."
    return f"{name} {takes}, in its own code and apart from its callees."


def _called_by(caller: str, callee: str, seen: Evidence) -> str:
    calls = _calls(callee, seen, seen.function)
    if seen.displaced:
        instead = "and no longer" if seen.slower else "but now calls"
        return f"{caller} {calls}, {instead} {as_code(seen.displaced.title)}."
    if seen.is_implicit:
        times = f"{_times(seen.calls[1])}{_per_call(seen)}"
        return f"Only the new profile shows {callee} as Python code under {caller}, {times}."
    if not seen.unreached:
        return f"{caller} {calls}."
    return (
        f"{caller} has a call of {callee} in both versions. Only the new profile shows it, "
        f"{_times(seen.calls[1])}{_per_call(seen)}: before, it was skipped, or went to native code "
        "that cProfile does not list."
    )


def _calls(name: str, seen: Evidence, callee: Mention) -> str:
    old, new = seen.calls
    calls = f"{'awaits' if callee.is_coroutine else 'calls'} {name}"
    if not old:
        return f"now {calls}, {_times(new)}{_per_call(seen)}"
    if not new:
        return f"no longer {calls}, which it did {_times(old)}{_per_call(seen)}"
    return f"now {calls} {_times(new)}{_per_call(seen)} instead of {_number(old)}"


def _called(seen: Evidence) -> str:
    old, new = seen.calls
    if not old:
        return f"newly called, {_times(new)}{_per_call(seen)}"
    if not new:
        return f"no longer called (before: {_times(old)}{_per_call(seen)})"
    return f"called {_times(new)}{_per_call(seen)} instead of {_number(old)}"


def _named(function: Mention, beside: Mention | None = None, *, with_place: bool) -> str:
    """Returns a function's name for a sentence, followed by its file and line if `with_place`.

    The file and line are left out if `beside`, a function that the sentence has just named, is in
    the same file.
    """
    if not (with_place and function.path) or (beside and beside.path == function.path):
        return as_code(function.title)
    return f"{as_code(function.title)} {as_place(function.path, function.line)}"


def _change(slower: bool) -> str:
    return "slowdown" if slower else "speed-up"


def _per_call(finding: Evidence | Explanation) -> str:
    return "" if finding.script else " per call of the case"


def _times(count: float) -> str:
    return {"1": "once", "2": "twice"}.get(_number(count), f"{_number(count)} times")


def _number(count: float) -> str:
    """Returns a count for a sentence, without the trailing zeros that a table would show."""
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{_number(seconds / size)} {unit}"
    return f"{seconds * 1e9:.0f} ns"
