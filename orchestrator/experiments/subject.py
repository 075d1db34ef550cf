"""The one figure that trials follow: a case or one of its regions, its time or its memory."""

import math
from dataclasses import dataclass
from typing import Literal

from orchestrator.analysis import pairs
from orchestrator.analysis.contrasts import NOTABLE_SHARE, Contrast, contrasts
from orchestrator.analysis.memory import estimate_memory
from orchestrator.analysis.verdicts import judge
from orchestrator.errors import InputError
from orchestrator.experiments.request import SearchRequest
from orchestrator.model.case import Case, Region
from orchestrator.model.estimate import Estimate
from orchestrator.model.run import Run
from orchestrator.report.formatting import format_place
from orchestrator.report.wording import search as wording
from orchestrator.report.wording import sentence

_SHORTEST_REGION = 1e-3  # seconds; all that are quicker count as equal
_FAINT = math.log(1.25)  # a body's change below this is better followed in its region


@dataclass(frozen=True)
class Subject:
    case: Case
    figure: Literal["time", "peak", "retained"] = "time"
    index: int | None = None  # into the case's regions

    @property
    def region(self) -> Region | None:
        return None if self.index is None else self.case.regions[self.index]

    def __str__(self) -> str:
        return wording.subject(self.case.name, self.region)

    def contrast(self, run: Run) -> Contrast:
        case = next((each for each in run.manifest.cases if each.name == self.case.name), self.case)
        return contrasts(run, case)[0]

    def estimate(self, contrast: Contrast) -> Estimate:
        if ending := contrast.ending():
            return failed(f"{ending.env}: {sentence(ending)}")
        if contrast.parting:
            return failed("The two sides did not run the same statements.")
        if not contrast.rounds:
            return Estimate()
        if self.figure != "time":
            found = estimate_memory(contrast, self.figure, self.index)
            return found or failed(f"The memory of {self} was not measured.")
        if self.case.metric == "memory":
            return failed(f"{self} measures memory, not time. Add --metric memory.")
        time = contrast.time()
        if self.index is not None:
            paired = [
                pairs.Pair(max(p.baseline, _SHORTEST_REGION), max(p.env, _SHORTEST_REGION))
                for p in pairs.of_regions(contrast.rounds, frozenset([self.index]))
            ]
            time = judge(paired, time.threshold, 1)
        if not time.ratio:
            return failed(f"{self} did not run, or gave no positive value.")
        return Estimate.model_validate(dict(time) | {"rounds": len(contrast.rounds)})


def failed(reason: str) -> Estimate:
    return Estimate(verdict="failed", reason=reason)


def subject_of(contrast: Contrast, request: SearchRequest) -> Subject:
    """Returns what shows this case's change best, within what was asked for."""
    case = contrast.case
    index = _asked_region(case, request)
    if request.metric == "memory":
        options = [Subject(case, "peak", index), Subject(case, "retained", index)]
        return max(options, key=lambda subject: badness(subject.estimate(contrast)))
    if index is None and case.regions and not contrast.ending():
        index = _telling_region(contrast)
    return Subject(case, "time", index)


def badness(estimate: Estimate) -> tuple[bool, bool, bool, float]:
    return not estimate.reason, estimate.worse, estimate.verdict == "inconclusive", estimate.change


def _telling_region(contrast: Contrast) -> int | None:
    """Returns the region that is slower when the whole case is not, or barely."""
    body = contrast.time()
    slower = [
        each
        for each in contrast.regions()
        if each.time.worse and (each.body_share or 0.0) >= NOTABLE_SHARE
    ]
    worst = max(slower, key=lambda each: each.time.lost, default=None)
    if worst is None or body.change >= _FAINT:
        return None
    return worst.index if not body.worse or worst.time.lost > 0.8 * body.lost else None


def _asked_region(case: Case, request: SearchRequest) -> int | None:
    if not (request.line or request.cell):
        return None
    if not case.regions:
        raise InputError("--line and --cell are for scripts and notebooks.", "Pick a case with -k.")
    # A cell's imports are a region of their own, and seldom the one that is meant.
    for index, region in sorted(enumerate(case.regions), key=lambda each: each[1].is_import):
        if request.cell:
            if region.cell == request.cell:
                return index
        elif region.cell is None and region.line <= (request.line or 0) <= region.end_line:
            return index
    asked = f"cell {request.cell}" if request.cell else f"line {request.line}"
    places = list(dict.fromkeys(format_place(each) for each in case.regions if each.source))
    raise InputError(
        f"{case.name} has no statement at {asked}.",
        f"It has {', '.join(places[:30])}{', …' * (len(places) > 30)}.",
    )
