"""Reads from a comparison's findings what a reproducer has to show, and from which line."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from orchestrator.analysis.causes.findings import Cause
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.lines.findings import Location
from orchestrator.analysis.native import ops_that_grew, ops_that_lost
from orchestrator.model.case import Region
from orchestrator.model.reproducer import ReproducerKind
from orchestrator.model.search import SearchMetric
from orchestrator.report.wording.why import says_nothing, why_slower

# A reproducer must keep half of the slowdown on a log scale, within these bounds.
_LEAST_RATIO, _CLEAR_RATIO = 1.1, 2.0
_LEAST_MB, _CLEAR_MB = 8.0, 50.0
_LEAST_SHARE_OF_A_CAUSE = 0.05  # of the loss, for it to be what a reproducer is held to
_TRACES = "tf.function traces"
_STEP = re.compile(r"(?P<function>\S+) \((?P<file>[^()]+\.py):\d+\)")


@dataclass(frozen=True)
class Goal:
    kind: ReproducerKind
    file: str | None = None  # None for the workload's own
    line: int = 0  # 0 if it is not known
    least: float = 0.0  # the ratio or the megabytes that count as showing it
    least_factor: float = 1.0  # of memory: the bad side's growth over the good side's
    function: str = ""  # "file.py:name"; it, or else the op, must carry much of the loss
    op: str = ""
    share: float = 0.0  # of the loss, which that had in the user's program
    # The further traces for each second that was lost, if *Why* counts them. Much of what a trace
    # costs comes later, when its graph is optimised, so the time in tracing would not show it.
    traces_per_second: float = 0.0
    is_of_import: bool = False  # of a library, which cannot be repeated to make it longer
    error: str = ""  # the type of the exception
    is_of_numbers: bool = False  # the results differ in their numbers, and by more than rounding


def goal_of(
    comparison: Comparison, metric: SearchMetric, region: Region | None, libraries: Collection[str]
) -> Goal:
    """Returns the goal for the regression that a search follows, in `region` if it has one.

    `libraries` are the top-level modules of those that the workload imported.
    """
    found, origin = comparison.halt, comparison.output_origin
    if found and found.halt and not found.in_baseline:
        kind: ReproducerKind = "hang" if found.halt.kind == "unfinished" else found.halt.kind
        frames = [each for each in found.halt.stack[-1:] if not each.is_users]
        function = "".join(function_key(each.file, each.function) for each in frames)
        return _at(Goal(kind, error=found.halt.error, function=function), found.location)
    if metric == "output":
        if not origin:
            return Goal("output")
        return Goal("output", origin.file, origin.line, is_of_numbers=origin.what == "numbers")
    if metric == "memory":
        return _of_memory(comparison, region)
    return _of_time(comparison, region, libraries)


def _of_memory(comparison: Comparison, region: Region | None) -> Goal:
    memory, grown = comparison.memory, comparison.lines.worst_memory
    megabytes = memory.growth[0]
    goal = Goal(
        "leak" if memory.leak else "peak", least=_within(megabytes / 4, _LEAST_MB, _CLEAR_MB)
    )
    if ops := [] if memory.leak else ops_that_grew(comparison.probes.get("ops", []), megabytes):
        share = (ops[0].peak_mb - ops[0].baseline_peak_mb) / megabytes
        goal = replace(goal, op=ops[0].name.rpartition(" ")[2], share=min(share, 1.0))
    if grown and not (region and region.is_import):
        return _at(goal, grown.location)
    region = region or memory.leaking_region
    return replace(goal, line=region.line if region else 0)


def _of_time(comparison: Comparison, region: Region | None, libraries: Collection[str]) -> Goal:
    lines = comparison.lines
    if region and region.is_import:
        line, explained = lines.within_an_import, comparison.of_imports or comparison
    else:
        inside = (
            e for e in lines.ranked if region and region.line <= e.location.line <= region.end_line
        )
        line, explained = next(inside, None) or lines.worst or lines.unproved, comparison
    ratio = max((line and line.time.ratio) or 1.0, explained.measured.ratio or 1.0)
    goal = Goal("time", least=_within(math.sqrt(ratio), _LEAST_RATIO, _CLEAR_RATIO))
    goal = _at(goal, line.location) if line else replace(goal, line=region.line if region else 0)
    at = line.location.source if line else region.source if region else ""
    if imported := re.match(r"\s*(?:import|from) (\w+)", at):
        goal = replace(goal, is_of_import=imported[1] in libraries)
    lost = explained.measured.lost
    if ops := ops_that_lost(explained.probes.get("ops", []), lost):
        return replace(goal, op=ops[0].name.rpartition(" ")[2], share=min(ops[0].lost / lost, 1.0))
    users = {PurePosixPath(each.location.file).name for each in [*lines.ranked, *lines.imports]}
    # The first cause of the whole program may be that of another line.
    own = why_slower(explained, line) if line else None
    cause = (own and own.cause) or why_slower(explained).cause
    moved = explained.explanation.moved_counters if explained.explanation else []
    traces = sum(each.count - each.baseline for each in moved if each.name == _TRACES)
    seconds = max(lost, line.time.lost if line else 0.0)
    if traces > 0 and seconds > 0 and why_slower(explained).basis == "counted":
        return replace(goal, traces_per_second=traces / seconds)
    if cause and (cause.share or 0.0) >= _LEAST_SHARE_OF_A_CAUSE and not says_nothing(cause):
        return replace(goal, function=_marker(cause, users), share=min(cause.share or 0.0, 1.0))
    return goal


def _marker(cause: Cause, users_files: set[str]) -> str:
    """Returns a cause's function or, if that has no Python frame, the library's above it."""
    own = cause.evidence.function
    steps = filter(None, map(_STEP.fullmatch, cause.path))
    found = [(step["file"], step["function"]) for step in steps]
    if own.path.endswith(".py") and not (own.is_native or own.is_statement):
        found.append((own.path, own.title))
    theirs = [each for each in found if PurePosixPath(each[0]).name not in users_files]
    # From Python 3.12 on, a comprehension has no frame.
    named = [each for each in theirs if not each[1].endswith("comp>")]
    return function_key(*named[-1]) if named else ""


def function_key(path: str, function: str) -> str:
    """Returns "file.py:name", by which a function is known in any version and to any instrument."""
    return f"{PurePosixPath(path).name}:{function.rpartition('.')[2]}"


def _at(goal: Goal, place: Location | None) -> Goal:
    if not place:
        return goal
    return replace(goal, file=None if place.in_workload else place.file, line=place.line)


def _within(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)
