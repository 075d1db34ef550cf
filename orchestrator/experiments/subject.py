"""Chooses the one quantity that a search measures in all its trials, called the subject."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.analysis import pairs
from orchestrator.analysis.compare import analyse, compare_sides
from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.contrasts import NOTABLE_SHARE, SHORTEST_REGION, Contrast, contrasts
from orchestrator.analysis.devices import used_gpu
from orchestrator.analysis.halts import one_sided_halt
from orchestrator.analysis.lines.compare import compare_lines, time_of_line
from orchestrator.analysis.memory import compare_memory, estimate_memory
from orchestrator.analysis.outputs import output_of
from orchestrator.analysis.steps import compare_steps, per_step
from orchestrator.analysis.verdicts import Timing, judge
from orchestrator.analysis.whole import imports_lost_most
from orchestrator.errors import InputError
from orchestrator.experiments.request import SearchRequest
from orchestrator.model.case import Case, Region
from orchestrator.model.estimate import Estimate
from orchestrator.model.lines import SourceLine
from orchestrator.model.run import Run
from orchestrator.model.search import SearchMetric
from orchestrator.model.steps import Halt
from orchestrator.report.formatting import format_place
from orchestrator.report.wording import search as wording
from orchestrator.report.wording import sentence

_FAINT = math.log(1.25)  # a body's change below this is better followed in its region
_MUCH_MORE_MEMORY = 1.5  # as a factor of the whole process
_DEFINITION = re.compile(r"\s*(@|(async +)?def |class )")


@dataclass(frozen=True)
class Subject:
    """The quantity that a search measures in all its trials.

    It is the time or memory of a case, a region or a line, or whether the output changes. If `halt`
    is set, trials check instead whether the case hangs or crashes in that way.
    """

    case: Case
    figure: Literal["time", "step", "peak", "retained", "output"] = "time"
    index: int | None = None  # into the case's regions
    line: SourceLine | None = None
    halt: Halt | None = None
    halt_step: int = 0  # a side that was cut sooner has not shown that it would go on
    on_gpu: bool | None = None  # the device of both ends, if they agree

    @property
    def region(self) -> Region | None:
        if self.line:
            return Region(file=self.line.file, line=self.line.line, end_line=self.line.line)
        return None if self.index is None else self.case.regions[self.index]

    @property
    def metric(self) -> SearchMetric:
        if self.figure in ("peak", "retained"):
            return "memory"
        return "output" if self.figure == "output" else "time"

    @property
    def is_binary(self) -> bool:
        """Returns whether the regression is a hang, a crash or a changed output, which has no size.

        Such a regression shows only in a comparison with the good side.
        """
        return self.halt is not None or self.figure == "output"

    def __str__(self) -> str:
        return wording.subject(self.case.name, self.region)

    def case_in(self, run: Run) -> Case:
        return next((each for each in run.manifest.cases if each.name == self.case.name), self.case)

    def contrast(self, run: Run) -> Contrast:
        return contrasts(run, self.case_in(run))[0]

    def estimate(self, contrast: Contrast) -> Estimate:
        if self.halt and (halt := _new_halt(contrast)) and _is_alike(halt, self.halt):
            return Estimate(verdict="failed", halts=(False, True))
        if ending := contrast.ending():
            return failed(f"{ending.env}: {sentence(ending)}")
        if contrast.parting:
            return failed("The two sides did not run the same statements.")
        if not contrast.rounds:
            return Estimate()
        if self.on_gpu is not None and _devices(contrast) != {self.on_gpu}:
            return failed(f"A side ran on the {'CPU' if self.on_gpu else 'GPU'}, unlike both ends.")
        if self.is_binary:
            return self._fault(contrast)
        if self.figure == "peak" or self.figure == "retained":
            found = estimate_memory(contrast, self.figure, self.index)
            return found or failed(f"The memory of {self} was not measured.")
        if self.case.metric == "memory":
            return failed(f"{self} measures memory, not time. Add --metric memory.")
        time = self._time(contrast)
        if not (time and time.ratio):
            return failed(f"{self} did not run, or gave no positive value.")
        return Estimate.model_validate(dict(time) | {"rounds": len(contrast.rounds)})

    def all_clear(self, run: Run) -> Estimate:
        """Returns the estimate to report for two ends between which the subject got no worse.

        For a program's time, that is the estimate for the whole, as far as it was seen.
        """
        own = self.estimate(self.contrast(run))
        if own.reason or self.figure != "time" or self.region or not self.case.is_program:
            return own
        found = next(c for c in analyse(run, ()).comparisons if c.case.name == self.case.name)
        time = found.whole or found.time
        return Estimate(ratio=time.ratio) if time.worse else Estimate.model_validate(dict(time))

    def _fault(self, contrast: Contrast) -> Estimate:
        rounds = len(contrast.rounds)
        if self.halt:
            windows = [sample.window for _, sample in contrast.rounds]
            if all(window and window.steps <= self.halt_step for window in windows):
                return failed("It was stopped before the step in question. Raise --budget.")
            return Estimate(halts=(False, False), rounds=rounds)
        verdict = output_of(contrast).verdict
        halts = None if verdict == "unchecked" else (False, verdict == "differs")
        return Estimate(halts=halts, rounds=rounds)

    def _time(self, contrast: Contrast) -> Timing | None:
        if self.line:
            return time_of_line(contrast, self.line)
        if self.index is not None:
            paired = [  # all times that are too short to tell count as equal
                pairs.Pair(max(p.baseline, SHORTEST_REGION), max(p.env, SHORTEST_REGION))
                for p in pairs.of_regions(contrast.rounds, frozenset([self.index]))
            ]
            return judge(paired, contrast.threshold, 1)
        return (per_step(contrast) if self.figure == "step" else None) or contrast.time()


def failed(reason: str) -> Estimate:
    return Estimate(verdict="failed", reason=reason)


def subject_of(contrast: Contrast, request: SearchRequest) -> Subject:
    """Chooses the quantity that a search measures: the one that best shows a case's regression."""
    devices = _devices(contrast)
    on_gpu = devices.pop() if len(devices) == 1 else None
    return replace(_quantity(contrast, request), on_gpu=on_gpu)


def _devices(contrast: Contrast) -> set[bool]:
    """Returns whether the sides used a GPU, as one value if they agree."""
    return {used_gpu(samples) for samples in zip(*contrast.rounds, strict=True)}


def _quantity(contrast: Contrast, request: SearchRequest) -> Subject:
    case, metric = contrast.case, request.metric
    index = _asked_region(case, request)
    halted = one_sided_halt(contrast) if _new_halt(contrast) else None
    # One that comes and goes would make any release look good.
    if halted and not halted.rounds_passed and metric in ("time", "any") and index is None:
        steps = min(halted.steps or 0, (halted.other_steps or 1) - 1)
        return Subject(case, halt=halted.halt, halt_step=steps)
    if metric == "output":
        return Subject(case, "output")
    grown = _grown_import(contrast) if index is None else index
    options = [Subject(case, "peak", grown), Subject(case, "retained", grown)]
    memory = max(options, key=lambda subject: badness(subject.estimate(contrast)))
    if metric == "memory" or (metric == "any" and case.metric == "memory"):
        return memory
    time = _of_time(contrast, index, request)
    if metric == "time":
        return time
    if request.is_for_reproducer and time.estimate(contrast).worse:
        found = compare_memory(case, *contrast.paired_samples())
        if found.is_in_children:  # a reproducer measures only its own
            return time
    return _worst_kind(contrast, time, memory)


def _grown_import(contrast: Contrast) -> int | None:
    """Returns the index of the import that grew most, if memory grew mainly in the imports."""
    memory = compare_memory(contrast.case, *contrast.paired_samples())
    if memory.imports and memory.is_of_imports and memory.verdict == "more":
        return contrast.case.regions.index(memory.imports.region)
    return None


def badness(estimate: Estimate) -> tuple[bool, bool, bool, bool, float]:
    is_open, is_time = estimate.verdict == "inconclusive", estimate.delta_mb is None
    return not estimate.reason, estimate.worse, is_open, is_time, estimate.change


def _worst_kind(contrast: Contrast, time: Subject, memory: Subject) -> Subject:
    """Chooses whether a search measures time, memory or output.

    If time and memory both got worse, it chooses time, unless peak memory grew by a larger factor.
    If only one got worse, it chooses that one. Without a slowdown, a changed output comes before
    a little more memory.
    """
    slower, peak = time.estimate(contrast), estimate_memory(contrast, "peak", memory.index)
    output, factor = Subject(contrast.case, "output"), peak.factor if peak else 1.0
    is_changed = not slower.worse and output.estimate(contrast).worse
    if memory.estimate(contrast).worse and not (is_changed and factor < _MUCH_MORE_MEMORY):
        # Memory is judged in fewer rounds, and must not win only because time is still open.
        is_likely = slower.verdict == "inconclusive" and slower.change > _FAINT
        return time if (slower.worse or is_likely) and factor <= (slower.ratio or 1) else memory
    return output if is_changed else time


def _of_time(contrast: Contrast, index: int | None, request: SearchRequest) -> Subject:
    case = contrast.case
    if not case.regions or not contrast.comparable:
        return Subject(case, "time", index)
    lines = compare_lines(contrast)
    if index is not None:
        # The time of a function's line is spent in whichever statement calls it.
        inside = _DEFINITION.match(case.regions[index].source)
        places = (each.location for each in lines.ranked)
        found = next((at for at in places if at.in_workload and at.line == request.line), None)
        return Subject(case, line=found.key) if inside and found else Subject(case, "time", index)
    # A reproducer will stand beside *Where* and *Why*, and must be of the same part.
    if imports_lost_most(contrast) and not (request.is_for_reproducer and _body_leads(contrast)):
        imports = (each for each in contrast.regions() if each.region.is_import)
        return Subject(case, "time", max(imports, key=lambda each: each.time.lost).index)
    if contrast.is_cut and (steps := compare_steps(contrast)) and steps.per_step.worse:
        return Subject(case, "step")
    if (index := _telling_region(contrast)) is None and lines.worst and not contrast.time().worse:
        return Subject(case, line=lines.worst.location.key)
    return Subject(case, "time", index)


def _body_leads(contrast: Contrast) -> bool:
    """Returns whether the report's line and cause are of a slowdown after the imports."""
    conclusion = conclusion_of(compare_sides(contrast))
    return conclusion.is_slowdown and not conclusion.whole_leads


def _new_halt(contrast: Contrast) -> Halt | None:
    found = one_sided_halt(contrast)
    return found.halt if found and not found.in_baseline else None


def _is_alike(halt: Halt, other: Halt) -> bool:
    """Returns whether two hangs or failures are the same fault.

    A hang may be caught at any line of its loop, but an exception must come from the same place.
    """
    same_place = halt.kind == "hang" or halt.place == other.place
    return (halt.kind, halt.error) == (other.kind, other.error) and same_place


def _telling_region(contrast: Contrast) -> int | None:
    """Returns the index of a statement or cell that shows a slowdown better than the whole case.

    It returns None if there is none, or if the whole case is much slower.
    """
    body = contrast.time()
    slower = [
        each
        for each in contrast.regions()
        if each.time.worse and (each.body_share or 0.0) >= NOTABLE_SHARE
    ]
    worst = max(slower, key=lambda each: each.time.lost, default=None)
    if worst is None or body.change >= _FAINT or not contrast.case.is_program:
        return None
    return worst.index if not body.worse or worst.time.lost > 0.8 * body.lost else None


def _asked_region(case: Case, request: SearchRequest) -> int | None:
    if not (request.line or request.cell):
        return None
    if not case.is_program:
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
        f"It has {', '.join(places[:30])}{', …' if len(places) > 30 else ''}.",
    )
