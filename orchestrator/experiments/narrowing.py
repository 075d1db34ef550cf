"""Finds the smallest set of differences between two environments that causes a regression.

It also measures how much each difference contributes. It does so with hybrids. A hybrid is the good
environment with a set of differences taken from the bad one.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.measure.scheduling.stopping import (
    LEAST_CULPRIT_SHARE,
    Trial,
    is_convincing,
    is_precise,
)
from orchestrator.model.estimate import Estimate

Hybrid = frozenset[str]

GOOD: Hybrid = frozenset()

_LEAST_CARRIED_SHARE = 0.75  # of the whole change, for a hybrid to count as bad
_MOST_DOUBT = 0.15  # how far past that share an interval may reach
_LEAST_JOINT_SHARE = 0.85  # of a set's change, which each part takes away if all are needed


@dataclass(frozen=True)
class Culprit:
    """A difference between two environments that causes a regression, with its share of it.

    Several differences that cannot be separated count as one culprit.
    """

    names: Hybrid
    estimate: Estimate  # with it against without it
    share: float


class Narrowing:
    """A search for the fewest differences between two environments that cause a regression.

    `needs` maps each difference to the others that must be applied together with it.
    """

    def __init__(
        self, needs: Mapping[str, Iterable[str]], whole: Estimate, trial: Trial[Hybrid]
    ) -> None:
        self.smallest: Hybrid | None = None  # so far, of those that carry the change
        self.culprits: list[Culprit] = []
        self.failure: str | None = None  # of the last hybrid that could not be measured
        self._level = whole  # of the smallest, against the good environment
        self._needs = needs
        # Shares are of an amount: megabytes, or time in units of the baseline's.
        self._amount = math.expm1 if whole.delta_mb is None else float
        self._whole = self._amount(whole.change)
        self._trial = trial
        self._answers: dict[Hybrid, bool | None] = {GOOD: False}

    def without_culprits(self, names: Iterable[str]) -> Hybrid:
        """Returns the named differences, except the regression's causes and any that need them."""
        guilty = GOOD.union(*(culprit.names for culprit in self.culprits))
        return frozenset(name for name in names if not self._closed([name]) & guilty)

    def matters(self, estimate: Estimate) -> bool | None:
        """Returns whether a change is a notable part of the regression, or None if unclear."""
        return None if estimate.reason else _is_notable(*map(self._share, estimate.bounds))

    def search(self, suspects: Sequence[str]) -> None:
        """Finds which of the differences in `suspects` cause the regression, and sets `culprits`.

        `suspects` is sorted with the likeliest first. `smallest` stays None if even all the
        suspects together do not reproduce the regression.
        """
        chosen: list[str] = []
        rest = list(suspects)
        while not self._carries(chosen) and (span := self._shortest_prefix(chosen, rest)):
            chosen, rest = chosen + rest[span[0] : span[1]], rest[: span[0]]
        if chosen:
            self._apportion(suspects)

    def _closed(self, names: Iterable[str]) -> Hybrid:
        """Returns the named differences, plus all that they depend on, directly or indirectly."""
        found, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self._needs.get(name, ())
        return frozenset(found)

    def _share(self, change: float) -> float:
        """Returns a change against the good environment as a fraction of the whole regression."""
        return self._amount(change) / self._whole

    def _shortest_prefix(self, chosen: list[str], rest: list[str]) -> tuple[int, int] | None:
        """Finds how many differences from the start of `rest` it takes to cause the regression.

        They are applied together with those in `chosen`. Returns two counts: the largest known to
        be too few, and the smallest known to be enough. Returns None if no count is enough.
        """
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
        hybrid = self._closed(names)
        if hybrid not in self._answers:
            estimate = self._trial(GOOD, hybrid, lambda found: self._judge(found) is not None)
            self.failure = estimate.reason or self.failure
            self._answers[hybrid] = self._judge(estimate)
            if self._answers[hybrid] and len(hybrid) <= len(self.smallest or hybrid):
                self.smallest, self._level = hybrid, estimate
        return self._answers[hybrid]

    def _judge(self, estimate: Estimate) -> bool | None:
        if estimate.reason:
            return None
        low, high = map(self._share, estimate.bounds)
        if self._share(estimate.change) >= _LEAST_CARRIED_SHARE:
            return low > _LEAST_CARRIED_SHARE - _MOST_DOUBT or None
        return False if high < _LEAST_CARRIED_SHARE + _MOST_DOUBT else None

    def _apportion(self, suspects: Sequence[str]) -> None:
        """Measures how much of the regression each cause explains, and sets `culprits`.

        It removes one group of differences at a time from the smallest set that reproduces the
        regression. A group whose removal changes nothing stays out of the set.
        """
        kept = self.smallest or GOOD
        parts: list[Culprit] = []
        bound: list[Hybrid] = []  # those that the others cannot run without
        for group in self._groups(kept, suspects):
            others = kept - group
            part, notable = None, None
            if self._closed(others) == others:
                part, notable = self._contribution(others, group, self._level.change)
            # What the others run without, and seems to add little, is no companion of theirs.
            is_small = part and not part.estimate.reason and part.share < LEAST_CULPRIT_SHARE
            if (notable is False or (is_small and not notable)) and others:
                kept = others
            elif notable and part:
                parts.append(part)
            else:
                bound.append(group)
        unseparated = GOOD
        # They are mostly harmless companions, and then one trial clears them all.
        together = self._closed(GOOD.union(*bound))
        if len(bound) > 1 and together < kept:
            _, notable = self._contribution(GOOD, together, None)
            if notable is False:
                bound = []
        for group in bound:
            part, notable = self._contribution(self._closed(group) - group, group, None)
            if notable:
                parts.append(part)
            elif notable is None:
                unseparated |= group
        level = self._trial(GOOD, kept, lambda found: is_convincing(found) and is_precise(found))
        self.smallest, self._level = kept, level
        if self.matters(level) and is_convincing(level):
            self.culprits = self._joined(parts, unseparated)

    def _joined(self, parts: list[Culprit], unseparated: Hybrid) -> list[Culprit]:
        carried = self._share(self._level.change)
        together = len(parts) > 1 and min(p.share for p in parts) > _LEAST_JOINT_SHARE * carried
        names = unseparated.union(*(part.names for part in parts))
        explained = sum(part.share for part in parts) > carried - LEAST_CULPRIT_SHARE
        if together or (unseparated and not explained):
            return [Culprit(names, self._level, carried)]
        if len(parts) == 1 and parts[0].names == self.smallest:
            return [Culprit(parts[0].names, self._level, carried)]
        return sorted(parts, key=lambda part: -part.share)

    def _groups(self, hybrid: Hybrid, suspects: Sequence[str]) -> list[Hybrid]:
        """Splits a set of differences into groups whose members depend on each other.

        The group that depends on the most differences is first.
        """
        rank = {name: position for position, name in enumerate(suspects)}
        groups: dict[Hybrid, Hybrid] = {}
        for name in sorted(hybrid, key=lambda name: (-rank.get(name, len(rank)), name)):
            reach = self._closed([name])
            groups[reach] = groups.get(reach, GOOD) | {name}
        return [groups[reach] for reach in sorted(groups, key=len, reverse=True)]

    def _contribution(
        self, base: Hybrid, group: Hybrid, top: float | None
    ) -> tuple[Culprit, bool | None]:
        """Measures how much worse the differences in `group` make the mixed environment `base`.

        Returns the measured share of the regression, and whether that share is notable (None if
        unclear).

        `top` is the change of `base` plus `group` against the good environment. If `top` is None,
        `base` is assumed to be as fast as the good environment.
        """

        def share(change: float) -> float:
            if top is None or not base:
                return self._share(change)
            return self._share(top) - self._share(top - change)

        def notable(estimate: Estimate) -> bool | None:
            if estimate.reason:
                return None
            found = _is_notable(*map(share, estimate.bounds))
            return None if found and not is_convincing(estimate) else found

        def enough(estimate: Estimate) -> bool:
            return notable(estimate) is False or bool(notable(estimate) and is_precise(estimate))

        estimate = self._trial(base, base | group, enough)
        return Culprit(group, estimate, share(estimate.change)), notable(estimate)


def _is_notable(low: float, high: float) -> bool | None:
    if high < LEAST_CULPRIT_SHARE:
        return False
    return low > LEAST_CULPRIT_SHARE / 2 or None
