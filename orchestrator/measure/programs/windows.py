"""Chooses the loop or call that measures a program's progress, and where to stop a long program.

These are pure functions of the settings and of the step times logged so far.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from orchestrator.measure.programs.step_log import StepMark, Track
from orchestrator.model.run import Settings
from orchestrator.model.steps import WindowCause

# Seconds that an execution may take whole without --budget, and with --quick.
_LONG, _LONG_IF_QUICK = 30.0, 12.0
_NEVER_LONG = 2.0
_WHOLE_EXECUTIONS = 4.5  # of each side must fit the budget: three rounds and a profile
_WINDOWS_IN_A_WHOLE = 3  # so that there is room for more rounds and for every probe

_FEWEST_STEPS = 4
# To see their spread and trend. An outer loop is then preferred: an inner one, such as a solver's,
# may take more steps in one version for the same work.
_ENOUGH_STEPS = 10
_LEAST_COVERAGE = 0.3  # of the body
_NEARLY_AS_WIDE = 0.5  # of the best coverage
_LATE_START = 0.1  # of the best coverage
_LAST_STRETCHES = 8
_OVERDUE = 3.0  # times the longest of those
_LEAST_OVERDUE = 1.0  # seconds
# Where nothing needs to be cut, steps are counted only if that costs a negligible share of them.
_QUICKEST_STEP = 1e-5
_SHORTEST_LOOP = 0.1


@dataclass(frozen=True)
class Allowance:
    """How long an execution's body may run before it is cut, and how many seconds are then kept."""

    whole: float  # one that needs no more is not cut
    window: float
    cause: WindowCause


def allowance(
    settings: Settings, budget: float | None, executions: int, cuts_unasked: bool
) -> Allowance:
    """Returns how long an execution may run before it is cut.

    `executions` is the number of executions in one round of the whole run.
    """
    if settings.window:
        return Allowance(settings.window, settings.window, "window")
    whole = (_LONG_IF_QUICK if settings.quick else _LONG) if cuts_unasked else math.inf
    if budget:
        whole = max(_NEVER_LONG, budget / executions / _WHOLE_EXECUTIONS)
    cause: WindowCause = "budget" if budget else "length"
    if settings.timeout and settings.timeout < whole:
        whole, cause = settings.timeout, "timeout"
    return Allowance(whole, whole / _WINDOWS_IN_A_WHOLE, cause)


def coverage(track: Track) -> float:
    """Returns the seconds that a track's steps would take if each lasted as long as the median.

    This shows how much time the track explains. A small loop that is entered now and then spans
    much time, but explains little of it.
    """
    stretches = sorted(
        ((after.wall - before.wall) / (after.done - before.done), after.done - before.done)
        for before, after in pairwise(track.checkpoints)
    )
    steps = sum(count for _, count in stretches)
    passed = 0
    for pace, count in stretches:
        passed += count
        if 2 * passed >= steps:
            return pace * steps
    return 0.0


def is_under_way(track: Track, seconds: float) -> bool:
    """Returns whether a track was still taking steps when the body had run for `seconds`."""
    last = [each.wall for each in track.checkpoints[-_LAST_STRETCHES - 1 :]]
    longest = max((after - before for before, after in pairwise(last)), default=0.0)
    return len(last) > 1 and seconds - last[-1] <= max(_LEAST_OVERDUE, _OVERDUE * longest)


def leading(tracks: Iterable[Track]) -> Track | None:
    """Returns the track that best measures the program's progress, or None.

    The candidates are the tracks that explain about as much time as the best one. The track with
    the fewest steps wins, provided that it has enough. If none has enough, the one with the most
    steps wins. The user's loops and Keras's batches are preferred to calls, whose number may differ
    by version.
    """
    covered = [(track, coverage(track)) for track in tracks]
    best = max((seconds for _, seconds in covered), default=0.0)

    def is_wide(track: Track, seconds: float) -> bool:
        """Returns whether a track explains enough of the time to be a candidate.

        A track is also judged against its own duration. Otherwise a main loop that began late could
        lose to a helper's loop that also ran during the set-up.
        """
        span = track.checkpoints[-1].wall - track.checkpoints[0].wall
        return seconds > _NEARLY_AS_WIDE * min(best, max(span, _LATE_START * best))

    wide = [track for track, seconds in covered if is_wide(track, seconds)]

    def rank(track: Track) -> tuple[bool, bool, bool, int, bool]:
        too_few, is_call = track.done < _ENOUGH_STEPS, track.kind in ("session", "function")
        is_needed_finer = track.done < _FEWEST_STEPS
        return (
            is_needed_finer,
            is_call,
            too_few,
            -track.done if too_few else track.done,
            track.kind != "loop",
        )

    return min(wide, key=rank, default=None)


def under_way(tracks: Mapping[str, Track], seconds: float) -> list[Track]:
    return [track for track in tracks.values() if is_under_way(track, seconds)]


def reach(track: Track, window: float) -> StepMark | None:
    """Returns the checkpoint that ends a window of `window` seconds, or None if there is none yet.

    At least half of the window's length must be spent in steps after the first, however long the
    start-up was.
    """
    steady = track.checkpoints[1:]
    return next(
        (
            each
            for each in steady
            if each.done >= _FEWEST_STEPS
            and each.wall >= window
            and each.wall - steady[0].wall >= window / 2
        ),
        None,
    )


def is_long(track: Track, seconds: float, allowed: Allowance) -> bool:
    """Returns whether to stop an execution early, when its body has run for `seconds`.

    A loop that is known to be nearly over is allowed to finish, since the code after it is worth
    measuring. That does not apply if the user asked for a window.
    """
    left = _seconds_left(track)
    if left is None:
        return seconds > allowed.whole
    return seconds + left > allowed.whole and (allowed.cause == "window" or left > allowed.window)


def _seconds_left(track: Track) -> float | None:
    """Estimates the time that a loop still needs, by the pace of the later half of its steps."""
    first, last = track.checkpoints[0], track.checkpoints[-1]
    middle = next((c for c in reversed(track.checkpoints) if 2 * c.done <= last.done), first)
    if not track.total or track.total < last.done or middle is last:
        return None
    return (track.total - last.done) * (last.wall - middle.wall) / (last.done - middle.done)


def common_step(tracks: Sequence[Track], most: int) -> int | None:
    """Returns the last step, up to `most`, at which every track has a checkpoint."""
    shared = set.intersection(*({each.done for each in track.checkpoints} for track in tracks))
    return max((done for done in shared if 0 < done <= most), default=None)


def unit_of_whole(sides: Sequence[tuple[Mapping[str, Track], float]]) -> str | None:
    """Returns the key of the track whose steps to report, for executions that ran to their end.

    Each side is given as its tracks and its seconds.
    """
    shared = set.intersection(*(set(tracks) for tracks, _ in sides))
    for tracks, seconds in sorted(sides, key=lambda side: -side[1]):
        worthwhile = (
            track
            for key, track in tracks.items()
            if key in shared
            and track.done >= _FEWEST_STEPS
            and coverage(track)
            >= max(
                _SHORTEST_LOOP,
                _QUICKEST_STEP * track.done,
                _LEAST_COVERAGE * _repeating(track, seconds),
            )
        )
        if found := leading(worthwhile):
            return found.key
    return None


def _repeating(track: Track, seconds: float) -> float:
    """Returns the seconds of the body after the first step, which holds the start-up."""
    return seconds - track.checkpoints[1].wall if len(track.checkpoints) > 1 else seconds
