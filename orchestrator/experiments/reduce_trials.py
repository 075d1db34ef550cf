"""Judges whether a candidate reproducer shows the regression, and for the same cause."""

import ast
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.analysis.intervals import LOOKS
from orchestrator.analysis.native import compare_native
from orchestrator.analysis.pairs import Pair
from orchestrator.analysis.returned import compare_returned
from orchestrator.analysis.verdicts import judge
from orchestrator.experiments.trial import OutOfTimeError
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.programs.sandbox import Order, Reading, Sandbox
from orchestrator.model.estimate import DEFAULT_THRESHOLD, Estimate
from orchestrator.model.reproducer import SharedCause
from orchestrator.model.returned import Returned
from orchestrator.reduction.edits import repeated
from orchestrator.reduction.goal import Goal, function_key
from orchestrator.reduction.sketch import Sketch
from orchestrator.report.wording import reproducer as wording

AIMED_SECONDS = 0.8  # of the bad side
_SHORTEST_SECONDS = 0.25  # of the bad side; less is lost in what else the machine does
FIRST_LIMIT = 40.0  # seconds for one side of a draft

_PART_OF_THE_SHARE = 0.3  # that a cause had of the user's loss; another instrument measured that
_MOST_LENGTHENINGS = 2  # the first pass may have been most of the time
_IDLE_SECONDS = 1e-5
_NEAR = 1.4  # a ratio within this factor of the least one is measured twice
_LEAST_RELATIVE_CHANGE = 1e-3  # of a result, for it to be more than rounding
_PATIENCE_WITH_A_HANG = 5.0  # seconds, and also times the good side's
_FEWEST_FRESH_ROUNDS, _MOST_FRESH_ROUNDS = 3, 10


@dataclass(frozen=True)
class Showing:
    """What a trial of one program came to. It shows the regression if there is no `lack`."""

    lack: str = ""
    figures: tuple[float, float] = (0.0, 0.0)  # seconds or megabytes, of the good and the bad side
    share: float | None = None  # of the loss, in the goal's function or op
    traces: tuple[int, int] | None = None  # on the two sides, if the goal counts them
    seconds: float = 0.0  # that the longest execution took in all
    measured_seconds: float = 0.0  # of the bad side
    results: tuple[Returned | None, ...] = ()
    failed: ast.stmt | None = None  # the statement that raised, and should not have
    is_too_long: bool = False
    wrote: bool = False

    def __bool__(self) -> bool:
        return not self.lack


class _LackError(Exception):
    def __init__(self, showing: Showing) -> None:
        self.showing = showing


class ReduceTrials:
    def __init__(
        self, sandbox: Sandbox, goal: Goal, sides: tuple[str, str], left: Callable[[], float]
    ) -> None:
        """`left` returns the seconds that the budget still has."""
        self.goal, self.tried = goal, 0
        self.limit = FIRST_LIMIT
        self.latest: dict[str, Reading | CaseEnded] = {}  # a recent execution of each side
        self._sandbox, (self._good, self._bad), self._left = sandbox, sides, left
        self._imports: Sequence[str] = ()
        self._longest = 0.0
        self._known: dict[str, Showing] = {}

    def showing(self, program: Sketch) -> Showing:
        """Tries a program on both sides, unless it has been tried."""
        rendered = program.rendered()
        if rendered.source not in self._known or self._known[rendered.source].is_too_long:
            if self._left() <= 0:
                raise OutOfTimeError
            self.tried += 1
            # Importing more than a program needs does no harm, and saves starting anew.
            if not rendered.modules or set(rendered.modules) - set(self._imports):
                self._imports = rendered.modules and sorted({*self._imports, *rendered.modules})
            order = replace(self._order(program), imports=self._imports)
            found = self._judged(self._with_instruments(order))
            self._known[rendered.source] = found
        return self._known[rendered.source]

    def long_enough(self, program: Sketch) -> tuple[Sketch, Showing]:
        """Tries a program and, if it is too brief to time, with more passes of what it measures."""
        showing = self.showing(program)
        for _ in range(_MOST_LENGTHENINGS):
            if showing.lack != wording.TOO_BRIEF or showing.measured_seconds < _IDLE_SECONDS:
                break
            program = repeated(program, AIMED_SECONDS / showing.measured_seconds)
            showing = self.showing(program)
        return program, showing

    def confirmed(self, program: Sketch) -> tuple[Estimate, tuple[float, float]] | None:
        """Runs a program in fresh rounds, and returns its figures if it holds."""
        rounds: list[Showing] = []
        executions = []
        order = replace(self._order(program), seconds=self.limit + FIRST_LIMIT)
        for _ in range(_MOST_FRESH_ROUNDS):
            self._sandbox.begin_round()
            rounds.append(self._judged(order, is_fresh=True))
            executions.append(dict(self.latest))
            if not rounds[-1]:
                return None
            if estimate := self._settled([each.figures for each in rounds]):
                good, bad = map(statistics.fmean, zip(*(e.figures for e in rounds), strict=True))
                # What one round printed will stand beside the figures, so it must be a usual one.
                gaps = [
                    abs(e.figures[0] - good) * bad + abs(e.figures[1] - bad) * good for e in rounds
                ]
                self.latest = executions[gaps.index(min(gaps))]
                return (estimate, (good, bad)) if estimate.worse else None
        return None

    def shared_cause(self, showing: Showing) -> SharedCause:
        goal = self.goal
        if goal.kind == "exception":
            return SharedCause(kind="error", name=goal.error)
        if showing.traces:
            return SharedCause(kind="traces", counts=showing.traces)
        if showing.share is None:
            return SharedCause(kind="call")
        name = goal.op or goal.function
        return SharedCause(kind="op" if goal.op else "function", name=name, share=showing.share)

    def _order(self, program: Sketch) -> Order:
        rendered, functions = program.rendered(), list(filter(None, [self.goal.function]))
        return Order(rendered.source, rendered.measured_lines, self.limit, (), functions)

    def _with_instruments(self, order: Order) -> Order:
        goal = self.goal
        return replace(order, times_ops=bool(goal.op), counts_traces=bool(goal.traces_per_second))

    def _settled(self, figures: list[tuple[float, float]]) -> Estimate | None:
        count = len(figures)
        if self.goal.kind not in ("time", "peak", "leak"):
            return Estimate(halts=(False, True), rounds=count) if count > 1 else None
        if count < _FEWEST_FRESH_ROUNDS:
            return None
        if self.goal.kind != "time":
            grown = [bad - good for good, bad in figures]
            found = Estimate(delta_mb=statistics.median(grown), low=min(grown), high=max(grown))
            found.verdict = "more" if min(grown) >= self.goal.least / 2 else "inconclusive"
            return found.model_copy(update={"rounds": count})
        if count not in (*LOOKS, _FEWEST_FRESH_ROUNDS, _MOST_FRESH_ROUNDS):
            return None
        timing = judge([Pair(*each) for each in figures], DEFAULT_THRESHOLD, 1)
        is_clear = (timing.ratio or 1.0) ** 2 >= self.goal.least
        if is_clear and not timing.worse:
            return None
        return Estimate.model_validate(dict(timing) | {"rounds": count}) if is_clear else Estimate()

    def _judged(self, order: Order, is_fresh: bool = False) -> Showing:
        self._longest = 0.0
        try:
            match self.goal.kind:
                case "time":
                    found = self._of_time(order, is_fresh)
                case "peak" | "leak":
                    found = self._of_memory(order, is_fresh)
                case "output":
                    found = self._of_output(order)
                case _:
                    found = self._of_halt(order)
        except _LackError as error:
            found = error.showing
        return replace(found, seconds=self._longest)

    def _attempt(self, order: Order, side: str) -> Reading | CaseEnded:
        began = time.monotonic()
        found = self._sandbox.run(order, side)
        self._longest = max(self._longest, time.monotonic() - began)
        self.latest[side] = found
        return found

    def _read(self, order: Order, side: str) -> Reading:
        found = self._attempt(order, side)
        if isinstance(found, CaseEnded):
            failed = _statement_at(order.source, self._sandbox.line_of(found))
            lack = wording.did_not_run(found.kind, found.error, side)
            raise _LackError(Showing(lack, failed=failed, is_too_long=found.kind == "unfinished"))
        if found.wrote_at_home:
            raise _LackError(Showing(wording.WRITES_FILES))
        return found

    def _of_time(self, order: Order, is_fresh: bool) -> Showing:
        bad = self._read(order, self._bad)
        found = Showing(measured_seconds=bad.seconds, wrote=bad.wrote_aside)
        if bad.seconds < _SHORTEST_SECONDS and not (is_fresh or self.goal.is_of_import):
            return replace(found, lack=wording.TOO_BRIEF)
        good = self._read(order, self._good)
        if not is_fresh and 1 / _NEAR**0.5 < bad.seconds / good.seconds / self.goal.least < _NEAR:
            bad = min(bad, self._read(order, self._bad), key=lambda each: each.seconds)
            good = min(good, self._read(order, self._good), key=lambda each: each.seconds)
        found = replace(found, figures=(good.seconds, bad.seconds))
        if is_fresh:
            return found
        if bad.seconds < self.goal.least * good.seconds:
            return replace(found, lack=wording.not_slower(bad.seconds / good.seconds))
        return self._with_cause(found, good, bad)

    def _of_memory(self, order: Order, is_fresh: bool) -> Showing:
        bad, good = self._read(order, self._bad), self._read(order, self._good)
        found = Showing("", (good.peak_mb, bad.peak_mb), wrote=bad.wrote_aside)
        found = replace(found, measured_seconds=bad.seconds)
        if is_fresh:
            return found
        if bad.peak_mb < max(good.peak_mb + self.goal.least, good.peak_mb * self.goal.least_factor):
            return replace(found, lack=wording.no_more_memory(bad.peak_mb - good.peak_mb))
        if self.goal.kind == "leak" and bad.late_mb - good.late_mb < self.goal.least / 4:
            return replace(found, lack=wording.DOES_NOT_LEAK)
        return self._with_cause(found, good, bad)

    def _with_cause(self, found: Showing, good: Reading, bad: Reading) -> Showing:
        goal, lost = self.goal, found.figures[1] - found.figures[0]
        if goal.traces_per_second:
            if bad.traces - good.traces < _PART_OF_THE_SHARE * goal.traces_per_second * lost:
                return replace(found, lack=wording.FEW_TRACES)
            return replace(found, traces=(good.traces, bad.traces))
        if goal.op:
            ops = compare_native(good.ops, bad.ops) if good.ops and bad.ops else []
            own = [each for each in ops if each.name.rpartition(" ")[2] == goal.op]
            is_time = goal.kind == "time"
            part = sum(op.lost if is_time else op.peak_mb - op.baseline_peak_mb for op in own)
        elif goal.function:
            part = bad.in_functions[goal.function] - good.in_functions[goal.function]
        else:
            return found
        found = replace(found, share=min(max(part / lost, 0.0), 1.0))
        if part < _PART_OF_THE_SHARE * goal.share * lost:
            return replace(found, lack=wording.other_cause(goal.op or goal.function))
        return found

    def _of_output(self, order: Order) -> Showing:
        bad, good = self._read(order, self._bad), self._read(order, self._good)
        found = Showing(results=(good.result, bad.result), wrote=bad.wrote_aside)
        if not self._differ(good.result, bad.result):
            return replace(found, lack=wording.SAME_RESULTS)
        if not are_equal([good.result], [self._read(order, self._good).result]):
            return replace(found, lack=wording.RESULTS_BY_CHANCE)
        return found

    def _differ(self, good: Returned | None, bad: Returned | None) -> bool:
        output = compare_returned(good, bad) if good and bad else None
        if not (output and output.change and output.verdict == "differs"):
            return False
        if not self.goal.is_of_numbers:
            return True
        was, now = output.change.was, output.change.now
        if isinstance(was, int | float) and isinstance(now, int | float):
            is_large = abs(now - was) > _LEAST_RELATIVE_CHANGE * max(abs(was), abs(now))
            return is_large and output.change.what == "element"
        return output.change.what in ("block", "special", "non_finite", "rest")

    def _of_halt(self, order: Order) -> Showing:
        goal, found = self.goal, Showing(wrote=self._read(order, self._good).wrote_aside)
        if goal.kind == "hang":
            order = replace(order, seconds=_PATIENCE_WITH_A_HANG * (1 + self._longest / 2))
        longest, ended = self._longest, self._attempt(order, self._bad)
        self._longest = longest
        if not isinstance(ended, CaseEnded):
            return replace(found, lack=wording.ENDS_WELL)
        innermost = "".join(function_key(path, name) for path, _, name in ended.frames[-1:])
        kind = "hang" if ended.kind == "unfinished" else ended.kind
        is_alike = kind != "exception" or (
            ended.error == goal.error and goal.function in ("", innermost)
        )
        if kind == goal.kind and is_alike:
            return found
        failed = _statement_at(order.source, self._sandbox.line_of(ended))
        return replace(found, lack=wording.FAILS_OTHERWISE, failed=failed)


def are_equal(first: Sequence[Returned | None], second: Sequence[Returned | None]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a and b and compare_returned(a, b).verdict == "equal" for a, b in pairs)


def _statement_at(source: str, line: int | None) -> ast.stmt | None:
    """Returns the innermost statement that holds a line."""
    statements: Iterator[ast.stmt] = (
        n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.stmt)
    )
    holding = [n for n in statements if line and n.lineno <= line <= (n.end_lineno or 0)]
    return holding[-1] if holding else None
