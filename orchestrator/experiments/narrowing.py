"""Finds the smallest set of differences that carries a change, and what each contributes.

A hybrid is the good environment with a set of differences taken from the bad one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.experiments.readings import Enough, Reading, is_precise

Hybrid = frozenset[str]
Probe = Callable[[Hybrid, Hybrid, Enough], Reading]  # the second hybrid against the first

GOOD: Hybrid = frozenset()

_CARRIES = 0.75  # of the whole change
_DOUBT = 0.15  # how far past that line an interval may reach
_NOTABLE = 0.2  # of the whole change; a part that is surely less is no culprit
_EACH_NEEDED = 0.85  # of a set's change: what every part takes away if they only act together


@dataclass(frozen=True)
class Part:
    """A difference, or some that cannot be separated."""

    names: Hybrid
    reading: Reading  # with it against without it
    share: float


class Narrowing:
    """`needs` says which differences cannot be taken without which others."""

    def __init__(self, needs: Mapping[str, Iterable[str]], whole: Reading, probe: Probe) -> None:
        self.smallest: Hybrid | None = None  # so far, of those that carry the change
        self.level = whole  # of that one, against the good environment
        self.parts: list[Part] = []
        self.failure: str | None = None  # of the last hybrid that could not be measured
        self._needs = needs
        self._whole = whole.added(whole.change)
        self._probe = probe
        self._answers: dict[Hybrid, bool | None] = {GOOD: False}

    def closed(self, names: Iterable[str]) -> Hybrid:
        """With everything that they need."""
        found, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self._needs.get(name, ())
        return frozenset(found)

    def without(self, hybrid: Hybrid, names: Hybrid) -> Hybrid:
        """Less the names, and less whatever needs them."""
        return frozenset(name for name in hybrid if not self.closed([name]) & names)

    def share(self, reading: Reading) -> float:
        """Of a hybrid against the good environment."""
        return reading.added(reading.change) / self._whole

    def search(self, suspects: Sequence[str]) -> bool:
        """The likeliest suspects come first. False if even all of them do not carry it."""
        chosen: list[str] = []
        rest = list(suspects)
        while not self._carries(chosen):
            if not (span := self._shortest_prefix(chosen, rest)):
                if not chosen:
                    return False
                break
            chosen, rest = chosen + rest[span[0] : span[1]], rest[: span[0]]
        self._apportion(suspects)
        return True

    def remainder(self, hybrid: Hybrid) -> Reading:
        """What other differences do by themselves, to the point of knowing whether it matters."""
        return self._probe(GOOD, hybrid, lambda found: self.matters(found) is not None)

    def matters(self, reading: Reading) -> bool | None:
        low, high = (reading.added(each) / self._whole for each in (reading.low, reading.high))
        return None if reading.failure else _is_notable(low, high)

    def _shortest_prefix(self, chosen: list[str], rest: list[str]) -> tuple[int, int] | None:
        """The longest start of `rest` that does not carry it, and the shortest that does."""
        innocent, guilty, tried = 0, None, set[int]()
        length = 0
        while guilty is None and length < len(rest):
            length = min(2 * length or 1, len(rest))
            tried.add(length)
            answer = self._carries(chosen + rest[:length])
            innocent = length if answer is False else innocent
            guilty = length if answer else None
        if guilty is None:
            return None
        while untried := [n for n in range(innocent + 1, guilty) if n not in tried]:
            length = untried[(len(untried) - 1) // 2]
            tried.add(length)
            answer = self._carries(chosen + rest[:length])
            innocent = length if answer is False else innocent
            guilty = length if answer else guilty
        return innocent, guilty

    def _carries(self, names: Iterable[str]) -> bool | None:
        hybrid = self.closed(names)
        if hybrid not in self._answers:
            reading = self._probe(GOOD, hybrid, lambda found: self._judge(found) is not None)
            self.failure = reading.failure or self.failure
            self._answers[hybrid] = self._judge(reading)
            if self._answers[hybrid] and len(hybrid) <= len(self.smallest or hybrid):
                self.smallest, self.level = hybrid, reading
        return self._answers[hybrid]

    def _judge(self, reading: Reading) -> bool | None:
        if reading.failure:
            return None
        if self.share(reading) >= _CARRIES:
            return reading.added(reading.low) > (_CARRIES - _DOUBT) * self._whole or None
        return False if reading.added(reading.high) < (_CARRIES + _DOUBT) * self._whole else None

    def _apportion(self, suspects: Sequence[str]) -> None:
        """Takes each group out in turn, head to head. One that makes no difference stays out."""
        kept = self.smallest or GOOD
        parts: list[Part] = []
        bound: list[Hybrid] = []  # those that the others cannot run without
        for group in self._groups(kept, suspects):
            others = kept - group
            part, notable = None, None
            if self.closed(others) == others:
                part, notable = self._contribution(others, group, self.level.change)
            if notable is False and others:
                kept = others
            elif notable and part:
                parts.append(part)
            else:
                bound.append(group)
        unseparated = GOOD
        for group in bound:
            part, notable = self._contribution(self.closed(group) - group, group, None)
            if notable:
                parts.append(part)
            elif notable is None:
                unseparated |= group
        level = self._probe(GOOD, kept, lambda found: found.convincing and is_precise(found))
        self.smallest, self.level = kept, level
        if self.matters(level) and level.convincing:
            self.parts = self._joined(parts, unseparated)

    def _joined(self, parts: list[Part], unseparated: Hybrid) -> list[Part]:
        carried = self.share(self.level)
        together = len(parts) > 1 and all(part.share > _EACH_NEEDED * carried for part in parts)
        names = unseparated.union(*(part.names for part in parts))
        explained = sum(part.share for part in parts) > carried - _NOTABLE
        if together or (unseparated and not explained):
            return [Part(names, self.level, carried)]
        if len(parts) == 1 and parts[0].names == self.smallest:
            return [Part(parts[0].names, self.level, carried)]
        return sorted(parts, key=lambda part: -part.share)

    def _groups(self, hybrid: Hybrid, suspects: Sequence[str]) -> list[Hybrid]:
        """Names that need each other are one group. Those that need most come first."""
        rank = {name: position for position, name in enumerate(suspects)}
        groups: dict[Hybrid, Hybrid] = {}
        for name in sorted(hybrid, key=lambda name: (-rank.get(name, len(rank)), name)):
            reach = self.closed([name])
            groups[reach] = groups.get(reach, GOOD) | {name}
        return [groups[reach] for reach in sorted(groups, key=len, reverse=True)]

    def _contribution(
        self, base: Hybrid, group: Hybrid, top: float | None
    ) -> tuple[Part, bool | None]:
        """`top` is the level with the group, if known; if not, `base` is taken to be good."""

        def share(reading: Reading, change: float) -> float:
            if top is None or not base:
                return reading.added(change) / self._whole
            return (reading.added(top) - reading.added(top - change)) / self._whole

        def notable(reading: Reading) -> bool | None:
            if reading.failure:
                return None
            found = _is_notable(share(reading, reading.low), share(reading, reading.high))
            return None if found and not reading.convincing else found

        def enough(reading: Reading) -> bool:
            return notable(reading) is False or bool(notable(reading) and is_precise(reading))

        reading = self._probe(base, base | group, enough)
        return Part(group, reading, share(reading, reading.change)), notable(reading)


def _is_notable(low: float, high: float) -> bool | None:
    if high < _NOTABLE:
        return False
    return low > _NOTABLE / 2 or None
