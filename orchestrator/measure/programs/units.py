"""Chooses the loop or call whose steps measure a program's progress, which is called the unit.

These are pure functions of the step times logged so far.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from orchestrator.measure.programs.step_log import Track
from orchestrator.worker.programs.survey import FEWEST_STEPS

_NO_UNITS = ("epochs", "validation")  # a fit is measured by its training batches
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
_CLEARLY_SLOWER = 1.25  # a step, in one round


def coverage(track: Track) -> float:
    """Returns the seconds that a track's steps would take if each lasted as long as the median.

    This shows how much time the track explains. A small loop that is entered now and then spans
    much time, but explains little of it.
    """
    stretches = sorted(
        ((after.wall - before.wall) / (after.done - before.done), after.done - before.done)
        for before, after in pairwise(track.checkpoints)
        if after.done > before.done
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
    covered = [(track, coverage(track)) for track in tracks if track.kind not in _NO_UNITS]
    best = max((seconds for _, seconds in covered), default=0.0)

    def is_wide(track: Track, seconds: float) -> bool:
        """Returns whether a track explains enough of the time to be a candidate.

        A track is also judged against its own duration. Otherwise a main loop that began late could
        lose to a helper's loop that also ran during the set-up.
        """
        first, last = track.span
        return seconds > _NEARLY_AS_WIDE * min(best, max(last - first, _LATE_START * best))

    wide = [track for track, seconds in covered if is_wide(track, seconds)]

    def rank(track: Track) -> tuple[bool, bool, bool, int, bool]:
        too_few, is_call = track.done < _ENOUGH_STEPS, track.kind in ("session", "function")
        is_needed_finer = track.done < FEWEST_STEPS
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


def unit_of_cut(sides: Sequence[Mapping[str, Track]], cut: Mapping[str, int]) -> str | None:
    """Returns the key of the track whose steps to report, if loops are `cut` at these steps.

    That is the cut loop that would take the longest. If that is not known, it is one whose steps
    are clearly slower on a later side, or else the last. If it has few steps, it is one within it.
    """
    shared = [track for key, track in sides[0].items() if all(key in side for side in sides)]
    long = [track for track in shared if track.key in cut]
    if not long:
        return None

    def slowest(track: Track) -> float:
        return max(_pace(side[track.key]) for side in sides)

    def slowdown(track: Track) -> float:
        return slowest(track) if slowest(track) > _CLEARLY_SLOWER * _pace(track) else 0.0

    if all(track.total for track in long):
        main = max(long, key=lambda track: (track.total or 0) * slowest(track))
    else:
        main = max(long, key=lambda track: (slowdown(track), track.last_cut_at))
    if cut[main.key] >= _ENOUGH_STEPS and main.kind not in _NO_UNITS:
        return main.key
    began, ended = main.span
    within = (t for t in shared if min(ended, t.span[1]) > max(began, t.span[0]))
    return (leading(within) or main).key


def _pace(track: Track) -> float:
    return coverage(track) / max(1, track.done - track.checkpoints[0].done)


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
            and track.done >= FEWEST_STEPS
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
