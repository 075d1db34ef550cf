"""Works out the times at which the two sides of a round reached the same steps."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.pairs import Floats
from orchestrator.model.sample import Sample
from orchestrator.model.steps import Steps

_BATCH_MEANS_BLOCKS = 9  # few enough that each is long, and so nearly independent of the next
_FEWEST_BLOCKS_FOR_VARIANCE = 4
_MOST_CORRELATION = 0.6  # a cap, since so few blocks estimate the correlation only roughly
# An early cost belongs to start-up if it is this many times any that comes later, and also the next
# share of all the steps' time.
_ONE_OFF_TIMES_LATER_COSTS = 2.0
_LEAST_ONE_OFF_SHARE = 0.01
_SLOW_OVER_LATE_STEPS = 1.1  # the margin keeps ordinary scatter from passing for warm-up
_LEAST_SLOW_SHARE = 0.8
_SHORTEST_RUN = 5  # stretches; fewer are often slow by chance, and count only as one-time costs


@dataclass(frozen=True)
class Course:
    """The time that each side of one round had used, at each checkpoint that both recorded.

    A checkpoint is a reading of the clocks after a certain number of steps. `done` holds those
    numbers. `seconds` and `cpu` have a row for each side, the baseline first, and count from the
    start of the body.
    """

    done: Floats
    seconds: Floats
    cpu: Floats
    sliced: bool

    def after(self, steps: float) -> "Course":
        """Returns a copy that starts at the first checkpoint with at least `steps` steps done.

        The last two checkpoints are always kept.
        """
        start = min(int(np.searchsorted(self.done, steps)), len(self.done) - 2)
        return self._at(np.arange(start, len(self.done)))

    def blocks(self, count: int = _BATCH_MEANS_BLOCKS) -> "Course":
        """Returns a copy with only the checkpoints that divide the steps into `count` blocks.

        The blocks are as equal in length as the checkpoints allow.
        """
        wanted = np.linspace(self.done[0], self.done[-1], count + 1)
        return self._at(np.unique(np.abs(self.done[:, None] - wanted).argmin(axis=0)))

    def per_step(self) -> Floats:
        """Returns each side's seconds per step in each stretch between two checkpoints."""
        return np.diff(self.seconds) / np.diff(self.done)

    def mean(self, column: Floats) -> Floats:
        """Returns each side's mean seconds per step. `column` is `self.seconds` or `self.cpu`."""
        means: Floats = (column[:, -1] - column[:, 0]) / (self.done[-1] - self.done[0])
        return means

    def variance(self) -> float:
        """Estimates the variance of the round's log ratio by the method of batch means.

        Neighbouring steps share the machine's state, so the lag-1 correlation between blocks of
        steps widens the estimate. Returns 0 if there are too few blocks. It also returns 0 if the
        sides ran one after the other: they then met different machine loads, which their step times
        do not show.
        """
        spent = np.diff(self.blocks().seconds)
        count = spent.shape[1]
        if not self.sliced or count < _FEWEST_BLOCKS_FOR_VARIANCE or spent.sum(axis=1).min() <= 0:
            return 0.0
        shares = spent / spent.sum(axis=1, keepdims=True)
        residuals = shares[1] - shares[0]
        squares = float(residuals @ residuals)
        lagged = float(residuals[1:] @ residuals[:-1]) / squares if squares else 0.0
        # The sample correlation is too low by about 1 / count.
        correlation = min(max(lagged + 1 / count, 0.0), _MOST_CORRELATION)
        return float(squares * count / (count - 1) * (1 + correlation) / (1 - correlation))

    def _at(self, kept: NDArray[np.intp]) -> "Course":
        return Course(self.done[kept], self.seconds[:, kept], self.cpu[:, kept], self.sliced)


def course(baseline: Sample, env: Sample) -> Course | None:
    """Returns the times of two samples at the step counts that both recorded.

    Returns None unless both count the same loop or call, and share at least two step counts.
    """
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
    """Returns the elapsed seconds at each recorded step, minus time lost to other programs."""
    wall, cpu = (np.diff(column, prepend=0.0) for column in (steps.wall, steps.cpu))
    foreign = steps.foreign_share * np.maximum(0.0, wall - cpu)
    if steps.foreign_before is not None:
        foreign[0] = steps.foreign_before
    return np.cumsum(wall - foreign)


def seconds_per_step(sides: Sequence[Steps]) -> list[float]:
    """Returns each side's mean seconds per step in one round, after every side's start-up."""
    done = functools.reduce(np.intersect1d, (each.done for each in sides), np.array(sides[0].done))
    seconds = np.array([own_seconds(each)[np.isin(each.done, done)] for each in sides])
    whole = Course(done.astype(float), seconds, seconds, sliced=False)
    steady = whole.after(warm_up([whole]))
    return [float(each) for each in steady.mean(steady.seconds)]


def warm_up(courses: Sequence[Course]) -> float:
    """Returns the number of the step at which start-up is over on every side.

    Start-up always includes the first step. It lasts until the last early step that has a one-time
    cost, such as tracing the first validation, or until the steps stop being slower than they end
    up. Most rounds must show that cost.
    """
    sides = range(len(courses[0].seconds))
    ends = np.array(
        [[max(_last_one_off(c, side), _last_slow_step(c, side)) for side in sides] for c in courses]
    )
    agreed = np.sort(ends, axis=0)[(len(courses) - 1) // 2]
    return max(courses[0].done[0] + 1, float(agreed.max()))


def _last_one_off(course: Course, side: int) -> float:
    """Returns the number of the last step at which one side paid a one-time cost, or 0.

    A one-time cost is extra time in the first half of the steps that is much larger than any extra
    time in the second half.
    """
    steps, spent = np.diff(course.done), np.diff(course.seconds[side])
    late = course.done[1:] > (course.done[0] + course.done[-1]) / 2
    excess = spent - steps * spent[late].sum() / steps[late].sum()
    least = max(_ONE_OFF_TIMES_LATER_COSTS * excess[late].max(), _LEAST_ONE_OFF_SHARE * spent.sum())
    return float(course.done[1:][~late & (excess > least)].max(initial=0.0))


def _last_slow_step(course: Course, side: int) -> float:
    """Returns the number of the step that ends an opening run of slow steps on one side, or 0.

    A stretch of steps is slow if they take clearly longer than nearly all in the last third. The
    run may have a few stretches that are not.
    """
    paces = course.per_step()[side]
    late = course.done[1:] > (course.done[0] + 2 * course.done[-1]) / 3
    slow = ~late & (paces > _SLOW_OVER_LATE_STEPS * np.quantile(paces[late], 0.9))
    so_far = np.cumsum(slow)
    is_run = so_far >= np.maximum(_SHORTEST_RUN, _LEAST_SLOW_SHARE * np.arange(1, len(slow) + 1))
    return float(course.done[1:][slow & is_run].max(initial=0.0))


def of_equal_work(rounds: Sequence[tuple[Sample, Sample]]) -> Sequence[tuple[Sample, Sample]]:
    """Returns the largest group of rounds in which both sides were always cut alike.

    A first round may have run whole, or have been interrupted. If several groups are equally large,
    the one that began latest is returned.
    """
    groups: dict[object, list[tuple[Sample, Sample]]] = {}
    for pair in rounds:
        if pair[0].extent == pair[1].extent:
            groups.setdefault(pair[0].extent, []).append(pair)
    return max(reversed(groups.values()), key=len, default=[])
