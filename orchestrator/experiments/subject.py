"""The one figure that a search follows: a case or a statement, its time or its memory."""

import math
import statistics
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.analysis import pairs
from orchestrator.analysis.contrasts import NOTABLE_SHARE, Contrast, contrasts
from orchestrator.analysis.intervals import MIN_ROUNDS, critical_value
from orchestrator.analysis.memory import (
    SMALLEST_CHANGE_MB,
    case_readings,
    compare_levels,
    statement_readings,
)
from orchestrator.analysis.verdicts import Timing, judge
from orchestrator.errors import InputError
from orchestrator.experiments.readings import Reading
from orchestrator.experiments.search_request import SearchRequest
from orchestrator.model.case import Case
from orchestrator.model.run import Run
from orchestrator.report.formatting import format_place

_SHORTEST_STATEMENT = 1e-3  # seconds; all that are quicker count as equal
_MEMORY_STEP_MB = 1.0  # rounds that agree better than this do so by luck
_FAINT = math.log(1.25)  # a body's change below this is better followed in its statement
_WORDS: dict[str, Literal["worse", "better", "same"]] = {
    "slower": "worse",
    "more": "worse",
    "faster": "better",
    "less": "better",
    "same": "same",
}


@dataclass(frozen=True)
class Subject:
    case: Case
    figure: Literal["time", "peak", "retained"] = "time"
    statement: int | None = None  # an index into the case's statements

    def __str__(self) -> str:
        if self.statement is None:
            return self.case.name
        return f"{self.case.name}, {format_place(self.case.regions[self.statement])}"

    def contrast(self, run: Run) -> Contrast:
        case = next((each for each in run.manifest.cases if each.name == self.case.name), self.case)
        return contrasts(run, case)[0]

    def read(self, contrast: Contrast) -> Reading:
        unread = Reading(logarithmic=self.figure == "time", rounds=len(contrast.rounds))
        if ending := contrast.ending():
            return replace(unread, failure=f"{ending.env}: {ending.reason}")
        if contrast.parting:
            return replace(unread, failure="The two sides did not run the same statements.")
        if not contrast.rounds:
            return unread
        found = self._time(contrast) if self.figure == "time" else self._memory(contrast)
        if isinstance(found, str):
            return replace(unread, failure=found)
        return replace(found, rounds=unread.rounds)

    def _time(self, contrast: Contrast) -> Reading | str:
        time = contrast.time()
        if self.statement is not None:
            paired = [
                pairs.Pair(max(p.baseline, _SHORTEST_STATEMENT), max(p.env, _SHORTEST_STATEMENT))
                for p in pairs.of_statements(contrast.rounds, frozenset([self.statement]))
            ]
            time = judge(paired, time.threshold, 1)
        if self.case.kind == "peakmem":
            return f"{self} measures memory, not time. Add --metric memory."
        return _of_timing(time) if time.ratio else f"{self} did not run, or gave no positive value."

    def _memory(self, contrast: Contrast) -> Reading | str:
        before, after = (
            case_readings(side, self.case.kind == "peakmem")
            if self.statement is None
            else statement_readings(self.statement, side)
            for side in contrast.paired_samples()
        )
        compared = compare_levels(before, after)
        change = compared and getattr(compared, self.figure)
        if not change:
            return f"The memory of {self} was not measured."
        deltas = [
            (getattr(theirs, self.figure) or 0.0) - (getattr(ours, self.figure) or 0.0)
            for ours, theirs in zip(before, after, strict=False)
        ]
        centre, half_width, count = statistics.fmean(deltas), math.inf, len(deltas)
        if count >= MIN_ROUNDS:
            error = statistics.stdev(deltas) / math.sqrt(count)
            half_width = max(_MEMORY_STEP_MB, critical_value(count, 1) * error)
        return Reading(
            centre,
            centre - half_width,
            centre + half_width,
            logarithmic=False,
            verdict=_WORDS.get(change.direction, "unclear"),
            threshold=SMALLEST_CHANGE_MB,
        )


def _of_timing(time: Timing) -> Reading:
    return Reading(
        math.log(time.ratio or 1.0),
        math.log(time.low) if time.low else -math.inf,
        math.log(time.high) if time.high else math.inf,
        verdict=_WORDS.get(time.verdict, "unclear"),
        threshold=math.log1p(time.threshold),
    )


def subject_of(contrast: Contrast, request: SearchRequest) -> Subject:
    """What shows this case's change best, within what was asked for."""
    case = contrast.case
    statement = asked_statement(case, request)
    if request.metric == "memory":
        options = [Subject(case, "peak", statement), Subject(case, "retained", statement)]
        return max(options, key=lambda subject: badness(subject.read(contrast)))
    if statement is None and case.kind == "script" and not contrast.ending():
        statement = _telling_statement(contrast)
    return Subject(case, "time", statement)


def badness(reading: Reading) -> tuple[bool, bool, bool, float]:
    verdict = reading.verdict
    return not reading.failure, verdict == "worse", verdict == "unclear", reading.change


def _telling_statement(contrast: Contrast) -> int | None:
    """The statement that is slower when the whole script is not, or barely."""

    def lost(time: Timing) -> float:
        return (time.seconds or 0.0) - (time.baseline_seconds or 0.0)

    body = contrast.time()
    slower = [
        each
        for each in contrast.regions()
        if each.time.verdict == "slower" and (each.body_share or 0.0) >= NOTABLE_SHARE
    ]
    worst = max(slower, key=lambda each: lost(each.time), default=None)
    if worst is None or math.log(body.ratio or 1.0) >= _FAINT:
        return None
    return worst.index if body.verdict != "slower" or lost(worst.time) > 0.8 * lost(body) else None


def asked_statement(case: Case, request: SearchRequest) -> int | None:
    if not (request.line or request.cell):
        return None
    if case.kind != "script":
        raise InputError("--line and --cell are for scripts and notebooks.", "Pick a case with -k.")
    # A cell's imports are a statement of their own, and seldom the one that is meant.
    for index, statement in sorted(enumerate(case.regions), key=lambda each: each[1].is_import):
        if request.cell:
            if statement.cell == request.cell:
                return index
        elif statement.cell is None and statement.line <= (request.line or 0) <= statement.end_line:
            return index
    asked = f"cell {request.cell}" if request.cell else f"line {request.line}"
    places = list(dict.fromkeys(format_place(each) for each in case.regions if each.source))
    raise InputError(
        f"{case.name} has no statement at {asked}.",
        f"It has {', '.join(places[:30])}{', …' * (len(places) > 30)}.",
    )
