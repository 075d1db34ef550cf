"""Works out the cuts that suit every side, from the logs of a round in which each chose its own.

These are pure functions.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.measure.programs.step_log import Track
from orchestrator.worker.programs.survey import FEWEST_STEPS
from orchestrator.worker.protocol import CutNote


@dataclass(frozen=True)
class Journey:
    """What one execution did with its loops."""

    tracks: Mapping[str, Track]
    counts: Mapping[str, tuple[int, int]]  # steps in all, and in the longest pass
    has_ended: bool = True  # otherwise it failed, and has no counts

    @property
    def cuts(self) -> dict[str, CutNote]:
        """Returns the cuts by the key of their loop, in the order of their last use."""
        cut = sorted((t for t in self.tracks.values() if t.cut), key=lambda t: t.last_cut_at)
        return {track.key: track.cuts[-1].note for track in cut}

    @property
    def was_stopped(self) -> bool:
        return any(note["stops"] for note in self.cuts.values())

    @property
    def finished(self) -> dict[str, int]:
        """Returns the steps of each loop that was not cut."""
        cuts = self.cuts
        return {key: steps for key, (steps, _) in self.counts.items() if key not in cuts}

    def without_cuts(self) -> "Journey":
        return replace(self, tracks={key: replace(t, cuts=[]) for key, t in self.tracks.items()})

    def steps_of(self, key: str) -> int:
        """Returns how many steps a loop took, as far as that is known."""
        if key in self.counts:
            return self.counts[key][0]
        return self.tracks[key].done if key in self.tracks else 0


class CutChoice(NamedTuple):
    """Where to cut a loop in the rounds to come."""

    steps: int
    stops: bool
    steady: bool
    length: int | None = None  # of a pass that ran to its end


def as_made(journey: Journey) -> dict[str, CutChoice]:
    return {k: CutChoice(n["steps"], n["stops"], n["steady"]) for k, n in journey.cuts.items()}


def follows(journey: Journey, first: Journey) -> bool:
    """Returns whether an execution made only cuts that the first made too, and at the same steps.

    A loop that had a longer pass before it was first cut does not count: later rounds would cut
    that pass too.
    """
    theirs = first.cuts
    return all(
        key in theirs
        and (note["steps"], note["stops"]) == (theirs[key]["steps"], theirs[key]["stops"])
        and note["longest"] <= note["steps"]
        for key, note in journey.cuts.items()
    )


def common_cuts(journeys: Sequence[Journey]) -> dict[str, CutChoice] | None:
    """Returns cuts that every side can make, or None if one side lacks the steps for that."""
    chosen = {}
    for key in dict.fromkeys(key for journey in journeys for key in journey.cuts):
        tracks = [journey.tracks[key] for journey in journeys if key in journey.tracks]
        notes = [track.cut for track in tracks if track.cut]
        # A side that was cut before it was ripe could not afford more.
        unripe = [track.cut["steps"] for track in tracks if track.cut and not track.ripe_at]
        steps = min(filter(None, [_ripe_for_all(tracks), *unripe]))
        for journey in journeys:
            if key not in journey.cuts and journey.has_ended and not journey.was_stopped:
                most = journey.counts.get(key, (0, 0))[1] - 1
                if most < min(steps, FEWEST_STEPS):
                    return None
                steps = min(steps, most)
        is_steady = all(note["steady"] for note in notes) and all(
            steps >= (track.fit_since or 0) for track in tracks
        )
        chosen[key] = CutChoice(steps, any(note["stops"] for note in notes), is_steady)
    return chosen


def stopped_instead(journey: Journey) -> dict[str, CutChoice]:
    """Returns the cuts for a program that could not go on after its loops were shortened.

    It is to stop where it was last shortened.
    """
    chosen, last = as_made(journey), list(journey.cuts)[-1]
    return chosen | {last: chosen[last]._replace(stops=True)}


def shorter_cuts(journeys: Sequence[Journey]) -> dict[str, CutChoice]:
    """Returns cuts for the loops that ran at least twice as long as a comparison of them needs."""
    chosen = {}
    for key, first in journeys[0].tracks.items():
        tracks = [journey.tracks[key] for journey in journeys if key in journey.tracks]
        counts = {tuple(journey.counts.get(key, ())) for journey in journeys}
        if len(tracks) < len(journeys) or len(counts) > 1 or not (count := counts.pop()):
            continue
        is_fit = all(track.fit_since for track in tracks if track.ripe_at or track.cut)
        steps, note = _ripe_for_all(tracks), first.cut
        if steps and is_fit and 2 * steps <= count[1] and (first.can_end or note):
            stops = bool(note and note["stops"])
            chosen[key] = CutChoice(steps, stops, steady=True, length=None if note else count[1])
    return chosen


def _ripe_for_all(tracks: Sequence[Track]) -> int | None:
    """Returns the first step at which one side had enough steps, and all were in steady state."""
    ripe = min((track.ripe_at for track in tracks if track.ripe_at), default=None)
    return ripe and max(ripe, *(track.fit_since or 0 for track in tracks))


def last_shared_step(key: str, journeys: Iterable[Journey]) -> int | None:
    """Returns the last checkpoint of a loop that every side passed before it made any cut.

    Returns None if that is only the first step, which holds the start-up.
    """
    passed = []
    for journey in journeys:
        cut = (track for track in journey.tracks.values() if track.cut)
        until = min((t.checkpoints[t.cuts[0].end - 1].wall for t in cut), default=math.inf)
        passed.append({each.done for each in journey.tracks[key].checkpoints if each.wall <= until})
    return max((done for done in set.intersection(*passed) if done > 1), default=None)


def seconds_saved(journey: Journey, chosen: Mapping[str, CutChoice]) -> float:
    """Estimates the time that an execution would have saved with these cuts, at the least."""
    stretches = []
    for key, choice in chosen.items():
        track = journey.tracks[key]
        began, ended = track.span
        share = choice.steps / max(1, journey.counts[key][1])
        stretches.append((began + share * (ended - began), ended))
    saved = reached = 0.0
    for began, ended in sorted(stretches):
        saved += max(0.0, ended - max(began, reached))
        reached = max(reached, ended)
    return saved
