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
from typing import NamedTuple

from orchestrator.model.steps import UnitKind


class StepMark(NamedTuple):
    done: int
    clock: float  # the worker's
    wall: float  # since the body began
    cpu: float
    region: int


@dataclass
class Track:
    """The times at the steps of one loop or repeated call, in one execution.

    One of an execution's tracks is chosen to measure the program's progress.
    """

    key: str
    kind: UnitKind
    path: str
    line: int
    total: int | None
    checkpoints: list[StepMark] = field(default_factory=list)

    @property
    def done(self) -> int:
        return self.checkpoints[-1].done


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
        elif isinstance(entry, dict):
            earlier = self._tracks.get(entry["key"])
            checkpoints = earlier.checkpoints if earlier else []
            self._tracks[entry["key"]] = Track(**entry, checkpoints=checkpoints)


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
