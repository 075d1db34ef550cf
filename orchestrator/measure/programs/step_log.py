"""Reads the log of a program's steps while the worker is still writing it.

The log holds checkpoints, which are the times at certain steps. `worker/programs/steps.py` writes
it.
"""

import json
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, cast

from orchestrator.model.steps import UnitKind
from orchestrator.worker.protocol import CutNote


class StepMark(NamedTuple):
    done: int  # in all passes of the loop
    step: int  # in the present pass
    clock: float  # the worker's
    wall: float  # since the body began
    cpu: float
    region: int
    traces: int = 0  # the graphs that TensorFlow has begun; only a survey counts them


class CutPass(NamedTuple):
    note: CutNote
    end: int  # the number of the track's checkpoints up to the cut


@dataclass
class Track:
    """The times at the steps of one loop or repeated call, in one execution.

    One of an execution's tracks is chosen to measure the program's progress. `TrackNote` explains
    the fields.
    """

    key: str
    kind: UnitKind
    path: str
    line: int
    total: int | None
    collects: bool = False
    can_end: bool = True
    fit_since: int | None = None
    ripe_at: int | None = None
    checkpoints: list[StepMark] = field(default_factory=list)
    cuts: list[CutPass] = field(default_factory=list)

    @property
    def done(self) -> int:
        return self.checkpoints[-1].done

    @property
    def span(self) -> tuple[float, float]:
        """Returns the seconds of the body at its first and at its latest checkpoint."""
        return self.checkpoints[0].wall, self.checkpoints[-1].wall

    @property
    def last_cut_at(self) -> float:
        """Returns the seconds of the body at its latest cut, or else at its latest checkpoint."""
        return self.checkpoints[self.cuts[-1].end - 1 if self.cuts else -1].wall

    @property
    def cut(self) -> CutNote | None:
        return self.cuts[-1].note if self.cuts else None


class StepLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0
        self._tracks: dict[str, Track] = {}

    def read(self) -> dict[str, Track]:
        """Reads the log's new lines, and returns the tracks that have a checkpoint, by key."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._position)
            data = file.read()
            *lines, rest = data.split(b"\n")
            self._position += len(data) - len(rest)
            for line in lines:
                # A script may close the descriptor, or a full disk cut a line short.
                with suppress(ValueError, TypeError, KeyError):
                    self._add(json.loads(line))
        return {key: track for key, track in self._tracks.items() if track.checkpoints}

    def _add(self, entry: object) -> None:
        if isinstance(entry, list):
            self._tracks[entry[0]].checkpoints.append(StepMark(*entry[1:]))
        elif isinstance(entry, dict) and "cut" in entry:
            track = self._tracks[entry["cut"]]
            end = len(track.checkpoints)
            track.cuts = [each for each in track.cuts if each.end != end]
            track.cuts.append(CutPass(cast(CutNote, entry), end))
        elif isinstance(entry, dict):
            track = Track(**entry)
            if earlier := self._tracks.get(track.key):
                track.checkpoints, track.cuts = earlier.checkpoints, earlier.cuts
            self._tracks[track.key] = track


def without_pauses(
    checkpoints: Sequence[StepMark], pauses: Sequence[tuple[float, float]]
) -> list[StepMark]:
    """Returns the checkpoints with the time for which the process was stopped subtracted.

    `pauses` holds the start and the end of each stop, by the worker's clock.
    """
    middles = [(began + ended) / 2 for began, ended in pauses]
    paused = [0.0, *accumulate(ended - began for began, ended in pauses)]
    return [
        each._replace(wall=each.wall - paused[bisect_right(middles, each.clock)])
        for each in checkpoints
    ]
