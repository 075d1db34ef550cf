"""Delta debugging (Zeller and Hildebrandt, 2002), for items that are sorted by suspicion."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

_GROWTH = 4  # of the set that is tried, until one is enough
_MOST_TESTS = 60


class Minimizing(Generic[T]):
    """A search for few items that are enough together. The likeliest come first in `items`.

    A set that cannot be tested counts as not enough. So `smallest` was always seen to be enough.
    """

    def __init__(self, items: Sequence[T], is_enough: Callable[[Sequence[T]], bool]) -> None:
        self.smallest: list[T] = []
        self.is_minimal = False  # no one item can be left out
        self._items, self._is_enough = items, is_enough
        self._answers: dict[tuple[int, ...], bool] = {}

    def search(self) -> list[T]:
        """Returns the smallest set that it finds, which is empty if all are not enough."""
        count, size = len(self._items), 1
        while not self._test(kept := tuple(range(min(size, count)))):
            if size >= count:
                return []
            size *= _GROWTH
        chunk = max(1, len(kept) // 2)
        while len(self._answers) < _MOST_TESTS and not self.is_minimal:
            before = kept
            for start in reversed(range(0, len(before), chunk)):
                rest = tuple(n for n in kept if n not in before[start : start + chunk])
                if len(self._answers) >= _MOST_TESTS:
                    return self.smallest
                if self._test(rest):
                    kept = rest
            self.is_minimal = chunk == 1 and kept == before
            chunk = max(1, min(chunk, len(kept)) // 2)
        return self.smallest

    def _test(self, chosen: tuple[int, ...]) -> bool:
        items = [self._items[position] for position in chosen]
        if items and chosen not in self._answers:
            self._answers[chosen] = self._is_enough(items)
        if is_enough := self._answers.get(chosen, False):
            self.smallest = items
        return is_enough
