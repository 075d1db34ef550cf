"""The times at which two sides of a round reached the same steps."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.pairs import Floats
from orchestrator.model.sample import Sample
from orchestrator.model.steps import Steps

_BLOCKS = 9
_FEWEST_BLOCKS = 4
_MOST_CORRELATION = 0.6  # so few blocks give only a rough figure
# A cost is start-up's if it is this many times any that comes later, and this share of the steps.
_STANDS_OUT = 2.0
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Course:
    """One round. Row 0 of `seconds` and `cpu` is the baseline's, since the body began."""

    done: Floats
    seconds: Floats
    cpu: Floats
    sliced: bool

    def after(self, steps: float) -> "Course":
        """From the first checkpoint past so many steps. At least the last stretch is left."""
        start = min(int(np.searchsorted(self.done, steps)), len(self.done) - 2)
        return self._at(np.arange(start, len(self.done)))

    def blocks(self, count: int = _BLOCKS) -> "Course":
        """With only those checkpoints that cut it into about equal parts."""
        wanted = np.linspace(self.done[0], self.done[-1], count + 1)
        return self._at(np.unique(np.abs(self.done[:, None] - wanted).argmin(axis=0)))

    def per_step(self) -> Floats:
        """Of each side, in each stretch between two checkpoints."""
        return np.diff(self.seconds) / np.diff(self.done)

    def mean(self, column: Floats) -> Floats:
        """For a step, on each side."""
        means: Floats = (column[:, -1] - column[:, 0]) / (self.done[-1] - self.done[0])
        return means

    def variance(self) -> float:
        """Of the log ratio, by batch means. Neighbouring steps share the machine's state, and
        what correlation is left between the blocks widens it. Zero where it cannot be told: sides
        that ran one after the other met different loads, which their steps do not show."""
        spent = np.diff(self.blocks().seconds)
        count = spent.shape[1]
        if not self.sliced or count < _FEWEST_BLOCKS or spent.sum(axis=1).min() <= 0:
            return 0.0
        shares = spent / spent.sum(axis=1, keepdims=True)
        residuals = shares[1] - shares[0]
        squares = float(residuals @ residuals)
        lagged = float(residuals[1:] @ residuals[:-1]) / squares if squares else 0.0
        correlation = min(max(lagged + 1 / count, 0.0), _MOST_CORRELATION)  # less its bias
        return float(squares * count / (count - 1) * (1 + correlation) / (1 - correlation))

    def _at(self, kept: NDArray[np.intp]) -> "Course":
        return Course(self.done[kept], self.seconds[:, kept], self.cpu[:, kept], self.sliced)


def course(baseline: Sample, env: Sample) -> Course | None:
    ours, theirs = baseline.steps, env.steps
    if ours is None or theirs is None or ours.unit.key != theirs.unit.key:
        return None
    done, left, right = np.intersect1d(ours.done, theirs.done, return_indices=True)
    if len(done) < 2:
        return None
    seconds = np.array([own_seconds(ours)[left], own_seconds(theirs)[right]])
    cpu = np.array([np.array(ours.cpu)[left], np.array(theirs.cpu)[right]])
    return Course(done.astype(float), seconds, cpu, baseline.sliced)


def own_seconds(steps: Steps) -> Floats:
    """At each checkpoint, less what other programs took."""
    wall, cpu = (np.diff(column, prepend=0.0) for column in (steps.wall, steps.cpu))
    return np.cumsum(wall - steps.foreign_share * np.maximum(0.0, wall - cpu))


def seconds_per_step(sides: Sequence[Steps]) -> list[float]:
    """For each side of one round, after the steps that hold any side's start-up."""
    done = functools.reduce(np.intersect1d, (each.done for each in sides), np.array(sides[0].done))
    seconds = np.array([own_seconds(each)[np.isin(each.done, done)] for each in sides])
    whole = Course(done.astype(float), seconds, seconds, sliced=False)
    steady = whole.after(warm_up([whole]))
    return [float(each) for each in steady.mean(steady.seconds)]


def warm_up(courses: Sequence[Course]) -> float:
    """The steps that hold the start-up: the first, and up to the last early one with a cost that
    never comes again, such as tracing the first validation. Most rounds must agree."""
    sides = range(len(courses[0].seconds))
    ends = np.array([[_last_one_off(each, side) for side in sides] for each in courses])
    agreed = np.sort(ends, axis=0)[(len(courses) - 1) // 2]
    return max(courses[0].done[0] + 1, float(agreed.max()))


def _last_one_off(course: Course, side: int) -> float:
    steps, spent = np.diff(course.done), np.diff(course.seconds[side])
    late = course.done[1:] > (course.done[0] + course.done[-1]) / 2
    excess = spent - steps * spent[late].sum() / steps[late].sum()
    least = max(_STANDS_OUT * excess[late].max(), _LEAST_SHARE * spent.sum())
    return float(course.done[1:][~late & (excess > least)].max(initial=0.0))


def of_equal_work(rounds: Sequence[tuple[Sample, Sample]]) -> Sequence[tuple[Sample, Sample]]:
    """A timeout or an interruption cuts a round at another step than the rest. Those count that
    most rounds share, or else the latest."""
    groups: dict[int | None, list[tuple[Sample, Sample]]] = {}
    for pair in rounds:
        if pair[0].last_step == pair[1].last_step:
            groups.setdefault(pair[0].last_step, []).append(pair)
    return max(reversed(groups.values()), key=len, default=[])
