"""Keeps the candidates for a fix in the order in which they are worth trying."""

from collections.abc import Iterable

from orchestrator.fixes.candidate import LIKELY, SURE, Candidate, Lead


def worth(item: Candidate | Lead) -> float:
    """Returns the chance of a cure for each execution spent. What must be tried comes first."""
    return item.chance if item.chance >= SURE else item.chance / item.price


class Agenda:
    def __init__(self) -> None:
        self._waiting: list[Candidate | Lead] = []
        self._known: set[str] = set()

    def __len__(self) -> int:
        """Returns how many candidates wait. A lead counts as one."""
        return len(self._waiting)

    def add(self, items: Iterable[Candidate | Lead]) -> None:
        """Adds candidates and leads, except a candidate that changes what an earlier one did."""
        for each in items:
            key = repr(each.changes) if isinstance(each, Candidate) else ""
            if not key or key not in self._known:
                self._known.add(key)
                self._waiting.append(each)
        self._waiting.sort(key=lambda each: -worth(each))

    def next_group(self, least: float, most: int) -> list[Candidate]:
        """Returns up to `most` candidates to screen together, each worth `least` or more.

        A group shares the executions of the side that it is measured against. It is no larger than
        it takes to make a cure likely, since the rest would probably be tried in vain.
        """
        group: list[Candidate] = []
        while len(group) < min(most, len(self._waiting)):
            item = self._waiting[len(group)]
            is_enough = sum(each.chance for each in group) >= LIKELY and item.chance < SURE
            is_alike = not group or (worth(item) >= worth(group[0]) / 2 and not _builds(group[0]))
            if worth(item) < least or is_enough or not (is_alike or item.chance >= SURE):
                break
            if isinstance(item, Lead):
                found = list(item.follow())
                self._waiting.remove(item)
                self.add(found)
                group = []
            elif group and _builds(item) and item.chance < SURE:
                break
            else:
                group.append(item)
        return group

    def remove(self, done: Iterable[Candidate]) -> None:
        for each in done:
            self._waiting.remove(each)


def _builds(candidate: Candidate) -> bool:
    return bool(candidate.layer or candidate.spec)
