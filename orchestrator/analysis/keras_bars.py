"""Reads the metrics in Keras's progress bar, of Keras 2 or 3 and with `verbose` 1 or 2.

A bar is one line of output, which is drawn again after each carriage return. Keras draws the first
step and the end of an epoch, and between them at most one step in 50 ms. So two executions draw
different steps.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

AVERAGED = "~"  # marks a metric that the sides average in different ways

_TIME = r"\d+[mun]?s(?:/\w+)?"
_BAR = re.compile(
    r"\s*(?:(?P<done>\d+)/(?P<total>\d+|Unknown)(?P<drawn> \[[=>.]+\]| ━+| =+)?)?"
    rf"(?: -)? (?:(?P<eta>ETA: [\d:s]+|\d+(?::\d\d)+)|{_TIME})(?: {_TIME})?"
    rf"(?: - (?:{_TIME}|[^\s:]+: \S+))*\s*"
)
_METRIC = re.compile(r" - (?!ETA)([^\s:]+): (\S+)")
_RENAMED = {
    "acc": "accuracy",
    "lr": "learning_rate",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
}


class Drawing(NamedTuple):
    """One state of a bar."""

    text: str
    step: int
    total: str  # of steps, or of samples in an old Keras
    is_last: bool  # it shows the end of its epoch
    is_live: bool  # the bar is drawn during the epoch, as with `verbose=1`
    metrics: dict[str, str]


Bar = list[Drawing]


def read_bar(line: str) -> Bar:
    """Returns the states through which a line went, or an empty list if it is no Keras bar."""
    *earlier, last = line.split("\r")
    final = _drawing(last)
    return [*filter(None, map(_drawing, earlier)), final] if final else []


def _drawing(text: str) -> Drawing | None:
    if not (match := _BAR.fullmatch(text)):
        return None
    step, total = int(match["done"] or 0), match["total"] or "0"
    is_unknown = total == "Unknown"
    is_last = not (match["eta"] or is_unknown or step < int(total))
    metrics = {_usual_name(name): value for name, value in _METRIC.findall(text)}
    return Drawing(text.rstrip(), step, total, is_last, bool(match["drawn"]) or is_unknown, metrics)


def _usual_name(name: str) -> str:
    bare = name.removeprefix("val_")
    return name.removesuffix(bare) + _RENAMED.get(bare, bare)


def at_one_step(sides: Sequence[Sequence[Bar]]) -> list[Drawing] | None:
    """Returns each execution's drawing of an unfinished bar, at the latest step that all can show.

    Two executions of each side must have drawn that step, or its only one. An execution that
    skipped it gets the drawing of another of its side. Returns None if there is no such step.
    """
    if len({bar[-1].total for side in sides for bar in side} - {"Unknown"}) > 1:
        return None  # they count different things
    drawn = [[{each.step: each for each in bar} for bar in side] for side in sides]
    counts = [Counter(step for bar in side for step in bar) for side in drawn]
    needed = [min(2, len(side)) for side in sides]
    shared = set.intersection(
        *({step for step in c if c[step] >= n} for c, n in zip(counts, needed, strict=True))
    )
    if not shared:
        return None
    step = max(shared)
    return [
        next(each[step] for each in (bar, *side) if step in each) for side in drawn for bar in side
    ]


class Averages(NamedTuple):
    """Says where two versions of Keras show different figures in a live bar for one loss.

    Keras 2 shows the mean over the epoch so far. Keras 3 shows the mean of those means, and from
    3.11 on only until the epoch's end.
    """

    differ_midway: bool = False
    differ_at_end: bool = False

    @classmethod
    def between(cls, *versions: str | None) -> Self:
        """None stands for a Keras that is part of TensorFlow."""
        releases = [tuple(map(int, re.findall(r"\d+", each or "2")[:2])) for each in versions]
        return cls(
            differ_midway=len({release >= (3,) for release in releases}) > 1,
            differ_at_end=len({(3,) <= release < (3, 11) for release in releases}) > 1,
        )

    def differ_in(self, drawing: Drawing, metric: str) -> bool:
        """Returns whether the sides would show different figures here after equal training."""
        is_a_mean = drawing.is_live and drawing.step > 1 and not metric.startswith("val_")
        return is_a_mean and (self.differ_at_end if drawing.is_last else self.differ_midway)


ALIKE = Averages()
