"""Finds where a behaviour begins in a sequence of versions, or in a history with merges."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

_MOST_UNUSABLE = 10  # within the range that is left; more mean that nothing there runs


class Boundary(NamedTuple, Generic[T]):
    """The last version that was seen without the behaviour, and the first with it."""

    before: T
    after: T
    between: list[T]  # those that could not be judged


class History(Protocol):
    def first_parents(self, old: str, new: str) -> list[str]:
        """Returns the commits along first parents that `new` has and `old` lacks, oldest first."""

    def parents(self, commit: str) -> list[str]: ...


def find_boundary(points: Sequence[T], has_it: Callable[[T], bool | None]) -> Boundary[T]:
    """Bisects `points`, of which the first is taken to lack the behaviour and the last to have it.

    `has_it` returns None for a point that cannot be judged. The next one tried is then far from it.
    """
    low, high = 0, len(points) - 1
    unusable: list[int] = []
    while len(unusable) < min(high - low - 1, _MOST_UNUSABLE):
        tried = (low, *unusable, high)
        middle = max(range(low + 1, high), key=lambda n: min(abs(n - each) for each in tried))
        answer = has_it(points[middle])
        if answer is None:
            unusable.append(middle)
        else:
            low, high = (low, middle) if answer else (middle, high)
            unusable = [each for each in unusable if low < each < high]
    return Boundary(points[low], points[high], list(points[low + 1 : high]))


def find_commit(
    history: History, old: str, new: str, has_it: Callable[[str], bool | None]
) -> list[Boundary[str]]:
    """Returns the boundary on the main line, and then the boundary within each merge that it meets.

    The main line comes first because a branch may have left it long ago. The list is empty if no
    commit lies in the range.
    """
    found: list[Boundary[str]] = []
    line, merge = history.first_parents(old, new), list[str]()
    while line:
        start = next(iter(history.parents(line[0])), old)
        boundary = find_boundary([start, *line, *merge], has_it)
        if boundary.after in merge:  # its branch is free of it, or does not run
            break
        found.append(boundary)
        parents, merge = history.parents(boundary.after), [boundary.after]
        is_one_merge = len(parents) == 2 and not boundary.between
        line = history.first_parents(*parents) if is_one_merge else []
    return found
