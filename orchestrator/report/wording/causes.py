"""The words for a cause, and the paragraph that opens a case."""

from collections.abc import Iterator

from pydantic import JsonValue

from orchestrator.analysis.causes.findings import (
    Cause,
    Doubt,
    Evidence,
    Explanation,
    FunctionChange,
    Mention,
)
from orchestrator.report.formatting import format_share
from orchestrator.report.wording import as_json, sentence

_SECOND_CAUSE = 0.2  # the share from which it joins the first in the paragraph
_UNSEEN = "operators or native calls that cProfile does not list"
_DOUBTS: dict[Doubt, str] = {
    "not_reproduced": "under the profiler the ratio was {profiled:.2f}×, not {measured:.2f}×",
    "no_suspect": "no function stands out",
    "scattered": "the change is spread over many functions",
    "cancelling": "larger changes in both directions nearly cancel",
    "times_alone": "it rests on a small difference in time, with no change in calls",
}


@sentence.register
def _explanation(found: Explanation) -> str:
    if "not_apart" in found.doubts:
        what = "The exit" if found.line == found.exit_line else f"Line {found.line}"
        return f"{what} took too little time on one side to be profiled apart."
    if "no_python" in found.doubts:
        return "The profiler saw no Python run, so it cannot say where the time went."
    if found.in_children:
        most = f"Most of the {_change(found.change == 'slower')}"
        return f"{most} is in time spent in child processes that could not be profiled."
    return " ".join(_paragraph(found))


def _paragraph(found: Explanation) -> Iterator[str]:
    change = _change(found.change == "slower")
    if found.change is None:
        yield "No change in time was established, so no cause is claimed."
    if place := found.only_in:
        change = "line's loss"
        yield f"Gains elsewhere offset line {place.line} of {place.file}, so it was profiled alone."
    if found.causes:
        first, *others = [cause for cause in found.causes if cause.within is None]
        yield sentence(first)
        yield f"That is an estimated {format_share(first.share)} of the {change}."
        yield from [sentence(c) for c in found.causes if c.within == first.function][:1]
        if others and (others[0].share or 0) >= _SECOND_CAUSE:
            yield f"Next, at {format_share(others[0].share)}: {sentence(others[0])}"
    if found.enclosing:
        yield sentence(found.enclosing)
    if found.moved_counters:
        yield _counters(found)
    if found.mostly_native:
        yield f"Most of the {change} is in native code."
    if found.mostly_drift:
        old, new = found.pythons
        what = "'s build or to contention" if old == new else f": Python {old} → {new}"
        alike = f"Functions that did not change are all {found.change} alike"
        yield f"{alike}, which points to the interpreter{what}."
    if found.hidden:
        yield f"All the same, {sentence(found.hidden)}"
        yield f"That is about {format_share(found.hidden.share)} of the time now taken."
    if found.doubts:
        doubts = "; ".join(_DOUBTS[doubt] for doubt in found.doubts)
        ratios = {"profiled": found.profiled_ratio, "measured": found.measured_ratio}
        yield f"The evidence is weak: {doubts.format(**ratios)}."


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
    function, name = seen.function, _named(seen.function)
    old_calls, new_calls = map(_number, seen.calls)
    old, new = map(_duration, seen.seconds)
    takes = f"takes {new}{'' if function.is_statement else ' a call'} instead of {old}"
    match seen.kind, seen.other:
        case "called_by", Mention() as caller:
            return f"{_named(caller)} {_calls(_named(function, caller), seen)}{_aside(seen)}."
        case "called_under" | "one_side", caller:
            where = f", chiefly under {_named(caller)}" if caller else ""
            return f"{name} is {_called(seen)}{where}."
        case "calls", Mention() as callee:
            same = " Its source is unchanged, so look at its input." if seen.same_source else ""
            return f"{name} {_calls(callee.title, seen)}.{same}"
        case "helper", Mention() as helper:
            native = "native " if helper.is_native else ""
            return f"{name} {takes}; the difference is in {native}{helper.title}."
        case "native", caller:
            where = f", called from {_named(caller)}," if caller else ""
            return f"{'Native ' if function.is_native else ''}{function.title}{where} {takes}."
        case "part", Mention() as whole:
            how = f"which {takes}" if old_calls == new_calls else _called(seen)
            verb = "adds" if seen.slower else "saves"
            return f"Much of what {whole.title} {verb} is in {name}, {how}."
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
    return f"{name} {takes}, in its own code."


def _aside(seen: Evidence) -> str:
    if seen.displaced:
        return f", {'and no longer' if seen.slower else 'but now calls'} {seen.displaced.title}"
    return "; the old source has that call too, but did not reach it" if seen.unreached else ""


def _calls(callee: str, seen: Evidence) -> str:
    old, new = seen.calls
    if not old:
        return f"now calls {callee}, {_times(new)}{_per_call(seen)}"
    if not new:
        return f"no longer calls {callee}, which it did {_times(old)}{_per_call(seen)}"
    return f"now calls {callee} {_times(new)}{_per_call(seen)} instead of {_number(old)}"


def _called(seen: Evidence) -> str:
    old, new = seen.calls
    if not old:
        return f"newly called, {_times(new)}{_per_call(seen)}"
    if not new:
        return f"no longer called (before: {_times(old)}{_per_call(seen)})"
    return f"called {_times(new)}{_per_call(seen)} instead of {_number(old)}"


def _named(function: Mention, beside: Mention | None = None) -> str:
    """With its place, unless that of a function `beside` it in the same file was just given."""
    if not function.path or (beside and beside.path == function.path):
        return function.title
    return f"{function.title} ({function.path}:{function.line})"


def _change(slower: bool) -> str:
    return "slowdown" if slower else "speed-up"


def _per_call(finding: Evidence | Explanation) -> str:
    return "" if finding.script else " per call of the case"


def _times(count: float) -> str:
    return {"1": "once", "2": "twice"}.get(_number(count), f"{_number(count)} times")


def _number(count: float) -> str:
    """Unlike a table's figures, those in a sentence have no trailing zeros."""
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{_number(seconds / size)} {unit}"
    return f"{seconds * 1e9:.0f} ns"
