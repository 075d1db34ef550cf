"""Decides what got worse in one comparison, what to report first, and which verdict to show.

Every rendering and every `--fail-on` condition reads a `Conclusion`, and decides none of this for
itself. `headline.py` does the same for a whole run. To add an aspect, name it in `Aspect` and yield
it from `_regressions`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from orchestrator.analysis.causes.findings import Cause
from orchestrator.analysis.findings import Comparison, RegionComparison
from orchestrator.analysis.lines.findings import LineComparison, Location
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.case import Region
from orchestrator.model.estimate import Estimate, Verdict
from orchestrator.model.origin import Origin

Aspect = Literal[
    "halt",  # it hung or crashed, and the baseline did not
    "output",
    "step",  # of a job that was cut
    "time",  # of the case: a call, or a script's body
    "line",
    "statement",
    "imports",  # or a test's fixtures
    "memory",
    "line_memory",  # one line takes more, and the case does not
]
VerdictWord = Verdict | Literal["slower in part", "not slower", "too short"]

_SLOWDOWNS: tuple[Aspect, ...] = ("step", "time", "line", "statement")
_PARTS_OF_TIME: tuple[Aspect, ...] = ("step", "line", "statement", "imports")


@dataclass(frozen=True)
class WorseAspect:
    """One thing that got worse, such as time, memory or output.

    It holds the size of the change and its place in the user's code, if those are known.
    """

    aspect: Aspect
    time: Timing | None = None
    megabytes: float | None = None
    place: Location | Origin | LineComparison | RegionComparison | Region | None = None


@dataclass(frozen=True)
class Conclusion:
    """The summary of one comparison: what got worse, and the verdict to show for it."""

    regressions: dict[Aspect, WorseAspect]  # in the order of `Aspect`
    word: VerdictWord  # for the tables; it is about time, and never denies a slower part
    time_word: VerdictWord  # for the case's own time alone
    is_inconclusive: bool  # the verdict on that time is, whatever its word
    is_mainly_memory: bool  # memory grew, and by a larger factor than any slowdown
    has_slower_part: bool  # even steps that count as no regression, because the job ran whole

    def has(self, *aspects: Aspect) -> bool:
        """Returns whether any of these aspects got worse."""
        return any(aspect in self.regressions for aspect in aspects)

    @property
    def is_regression(self) -> bool:
        return bool(self.regressions)

    @property
    def is_slowdown(self) -> bool:
        """Returns whether the case or a part of it is slower. Its imports do not count."""
        return self.has(*_SLOWDOWNS)

    @property
    def lead(self) -> WorseAspect | None:
        """Returns the regression that the report mentions first, or None if there is none.

        That is the most serious one. Memory goes before a slowdown if it grew by a larger factor.
        """
        first = next(iter(self.regressions.values()), None)
        if first and first.aspect in _SLOWDOWNS and self.is_mainly_memory:
            return self.regressions["memory"]
        return first

    @property
    def located(self) -> WorseAspect | None:
        """Returns the first regression that has a place in the user's code."""
        return next((each for each in self.regressions.values() if each.place), None)


def conclusion_of(comparison: Comparison) -> Conclusion:
    """Works out what got worse in a comparison, and which verdict to show for it."""
    regressions = {each.aspect: each for each in _regressions(comparison)}
    time, steps = comparison.time, comparison.steps
    in_part = any(aspect in regressions for aspect in _PARTS_OF_TIME)
    is_slowdown = any(aspect in regressions for aspect in _SLOWDOWNS)
    word = time_word = word_for(time)
    # Sides that did different work get no verdict, whatever their imports took.
    if (in_part or falls_behind(comparison)) and word != "slower" and not comparison.parting:
        word = "slower in part"
    peak_factor = comparison.memory.peak.factor if comparison.memory.peak else 1.0
    outgrows_time = not is_slowdown or peak_factor > max(time.ratio or 1.0, 1.0)
    return Conclusion(
        regressions,
        word,
        time_word,
        is_inconclusive=time.verdict == "inconclusive",
        is_mainly_memory="memory" in regressions and outgrows_time,
        has_slower_part=in_part or (steps is not None and steps.per_step.worse),
    )


def word_for(estimate: Estimate) -> VerdictWord:
    """Returns an estimate's verdict in the words that the report shows.

    `inconclusive` becomes "too short" or "not slower" where that is true. `summary.json` and the
    CSV files keep `inconclusive`, and have a separate field `not_slower`.
    """
    if isinstance(estimate, Timing) and estimate.obstacle == "too_short":
        return "too short"
    is_open = estimate.verdict == "inconclusive"
    return "not slower" if is_open and estimate.not_slower else estimate.verdict


def falls_behind(comparison: Comparison) -> bool:
    """Returns whether start-up is faster but steps are slower, so a long enough job is slower."""
    steps = comparison.steps
    return steps is not None and bool(steps.break_even) and steps.per_step.worse


def causes_of_slowdown(comparison: Comparison) -> list[Cause]:
    """Returns the causes that the profile found, or an empty list unless they explain a slowdown.

    If only a part of the case is slower, the profile may explain a speed-up of the whole case
    instead.
    """
    found = comparison.explanation
    return found.causes if found and found.change == "slower" else []


def _regressions(comparison: Comparison) -> Iterator[WorseAspect]:
    """Yields each aspect of a comparison that got worse, the most serious first."""
    halt, steps, memory = comparison.halt, comparison.steps, comparison.memory
    if halt and halt.halt and not halt.in_baseline:
        yield WorseAspect("halt", place=halt.location)
    if comparison.output.verdict == "differs":
        yield WorseAspect("output", place=comparison.output_origin)
    if steps and steps.is_slowdown:
        yield WorseAspect("step", steps.per_step)
    if comparison.time.verdict == "slower":
        yield WorseAspect("time", comparison.time)
    if line := comparison.lines.worst:
        yield WorseAspect("line", line.time, place=line)
    if statement := comparison.worst_region:
        yield WorseAspect("statement", statement.time, place=statement)
    if comparison.has_slower_imports and comparison.imports:
        yield WorseAspect("imports", comparison.imports, place=comparison.worst_import)
    grown = comparison.lines.worst_memory
    if memory.verdict == "more":
        place = grown.location if grown else _grown_statement(comparison)
        yield WorseAspect("memory", megabytes=memory.growth[0], place=place)
    # An environment's fixed cost falls on some line too, and is not that line's fault.
    elif grown and grown.memory and memory.fixed_peak_mb <= 0:
        yield WorseAspect("line_memory", megabytes=grown.memory.delta_mb, place=grown.location)


def _grown_statement(comparison: Comparison) -> Region | None:
    """Returns the statement that leaks, or else the one whose peak memory grew most, or None."""
    if comparison.memory.leaking_region:
        return comparison.memory.leaking_region
    peaks = [(p.delta_mb, e.region) for e in comparison.regions if (p := e.memory.peak) and p.worse]
    return max(peaks, key=lambda item: item[0])[1] if peaks else None
