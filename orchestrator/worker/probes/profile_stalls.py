"""Finds the time that a function lost in one batch to something else, such as another process.

A profile of an asv case is short, and a single stall can outweigh the change being explained.
"""

import math
from typing import Any, Dict, Iterator, List, Tuple

_FEWEST_BATCHES = 4
_OUTLIER = 2.0  # times the function's lower quartile, call for call


class Stalls:
    def __init__(self) -> None:
        self.batches = 0
        # By the identity of the function's code: the code, and its calls and own time so far.
        self._history: Dict[int, Tuple[Any, List[Tuple[int, float]]]] = {}

    def note(self, entries: List[Any]) -> None:
        """`entries` are cProfile's, over all the batches so far."""
        self.batches += 1
        for entry in entries:
            _, sums = self._history.setdefault(id(entry.code), (entry.code, [(0, 0.0)]))
            sums.append((entry.callcount, entry.inlinetime))

    def found(self) -> Iterator[Tuple[Any, float, float]]:
        """Functions' code, the seconds lost to stalls, and the relative error of what is left."""
        for code, sums in self._history.values():
            batches = [(b[0] - a[0], b[1] - a[1]) for a, b in zip(sums, sums[1:]) if b[0] > a[0]]
            if len(batches) < _FEWEST_BATCHES:
                continue
            rates = [own / calls for calls, own in batches]
            usual = sorted(rates)[len(rates) // 4]
            kept = [rate if rate <= _OUTLIER * usual else usual for rate in rates]
            lost = sum((a - b) * calls for a, b, (calls, _) in zip(rates, kept, batches))
            sound = [rate for rate in rates if rate <= _OUTLIER * usual]
            mean = sum(sound) / len(sound)
            variance = sum((rate - mean) ** 2 for rate in sound) / max(len(sound) - 1, 1)
            yield code, lost, math.sqrt(variance / len(sound)) / mean if mean else 0.0
