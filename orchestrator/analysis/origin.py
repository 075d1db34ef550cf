"""Finds the line at which a changed result begins.

The search starts at each statement whose printed output changed or, if only a file did, at each
call that writes. It goes back through the values from which that output was computed, and stops at
values that agree on both sides. The origin is the earliest differing value that it reaches. So a
value that differs but never reaches the output is not blamed.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from orchestrator.analysis.printed import compare_printed, first_changed_number
from orchestrator.analysis.traces import Input, Trace, ValueChange, WatchedSite, compare_site
from orchestrator.model.origin import ChangedDefault, Origin, Values
from orchestrator.model.output import ResultChange
from orchestrator.model.returned import Leaf

_MOST_LISTED_DEFAULTS = 10
_ATTRIBUTE = re.compile(r"\['(\.\w+)'\]")  # as a snapshot holds one: a key that starts with a dot
_COSMETIC_PARAMETERS = {"verbose", "name", "n_jobs"}  # their defaults change no value


@dataclass(frozen=True)
class _Lead:
    """A candidate for the origin: where the change in one statement's printed output begins."""

    site: int
    tick: int
    change: ValueChange | None = None  # None if it is that statement itself
    printed: tuple[str, str] | None = None  # then the first number that changed, if one did


class LeftOut(NamedTuple):
    site: str  # the key of a call
    callee: str
    default: ChangedDefault


class OriginSearch:
    """Searches the traced executions of two sides for the origin of a changed output.

    Each side must have at least two executions. `cut` says that the executions were stopped early.
    A site is an expression or a statement in the user's code. `stored_as` maps a site's file to the
    name under which the run stores that file.
    `in_files` says that only written files changed.
    """

    def __init__(
        self,
        baseline: Sequence[Trace],
        env: Sequence[Trace],
        cut: bool,
        stored_as: Callable[[str], str],
        in_files: bool = False,
    ) -> None:
        self._baseline, self._env, self._cut, self._stored_as = baseline, env, cut, stored_as
        self._sites, self._flows = baseline[0].sites, baseline[0].flows
        self._compared = cache(lambda number: compare_site(self._sites[number], baseline, env))
        # Changed wording, as in a model's summary, must not hide a changed number after it.
        self._lead = min(
            self._leads_of_files() if in_files else self._leads(),
            key=lambda lead: (not (lead.change or lead.printed), lead.tick),
            default=None,
        )

    @property
    def may_be_chance(self) -> bool:
        """Returns whether the differing values have so few digits that they could be random.

        A value such as a coin toss can repeat on each side, and still differ between the sides.
        """
        change = self._lead.change if self._lead else None
        return change is not None and change.was.is_coarse and change.now.is_coarse

    def origin(self) -> Origin | None:
        """Returns the earliest differing value that reaches the changed output, or None."""
        if not (lead := self._lead):
            return None
        site = self._sites[lead.site]
        before = self._leading_to(lead)
        changed = (each.default for each in self.left_out_arguments())
        origin = Origin(
            file=self._stored_as(site.file),
            line=site.line,
            function=site.function,
            what="printing",
            exact=not any(s.blind and (s.gap or lead.tick) < lead.tick for s in before),
            defaults=[each for each in changed if each.was and each.now][:_MOST_LISTED_DEFAULTS],
        )
        if lead.change:
            _describe(origin, site.label, lead.change)
        elif lead.printed:
            outermost = site.inputs[-1]
            label = self._sites[outermost].label if isinstance(outermost, int) else ""
            origin.values = Values(expression=label, was=lead.printed[0], now=lead.printed[1])
        return origin

    def _leads(self) -> Iterator[_Lead]:
        """Yields a candidate origin for each statement whose output changed, or may have."""
        for number, site in enumerate(self._sites):
            changed = self._printed(site) == "differs"
            if not (changed or site.printed_more):
                continue
            if lead := self._earliest_change(number):
                yield lead
            elif changed:
                yield _Lead(number, site.last, printed=first_changed_number(*self._texts(site)))

    def _leads_of_files(self) -> Iterator[_Lead]:
        """Yields the earliest changed value that flows into each call that writes to a file."""
        writing = (~number for number, site in enumerate(self._sites) if site.writes)
        yield from filter(None, map(self._earliest_change, writing))

    def _earliest_change(self, statement: int) -> _Lead | None:
        """Returns the earliest changed value that flows into a statement or a call, or None.

        Changes that may be random are left out.
        """
        last = self._sites[statement].last if statement >= 0 else 0
        leads = [
            _Lead(number, change.tick, change)
            for number in self._reached(statement)
            if number >= 0 and (change := self._compared(number).first)
            if change.tick < last or not last or change.passes.last
        ]
        credible = list(self._without_noise(sorted(leads, key=lambda lead: lead.tick)))
        # Rounding differs everywhere. It is the origin only if no larger change follows, or if
        # the first that does is text, which merely spells the rounded number.
        for lead in credible:
            if lead.change and not lead.change.is_rounding:
                return credible[0] if lead.change.is_text else lead
        return next(iter(credible), None)

    def _without_noise(self, leads: Sequence[_Lead]) -> Iterator[_Lead]:
        """Yields the candidate origins, except those whose change may be random.

        A candidate is left out if its value has few digits and was computed from a number that
        varies between executions. Such a value, a rounded time for example, may repeat on each side
        by chance.
        """
        noisy: set[int] = set()
        values = []  # the noisy sites' values, to recognise them when read from a variable
        for lead in leads:
            assert lead.change
            value = lead.change.was, lead.change.now
            operands = (n for n in self._sites[lead.site].inputs if isinstance(n, int))
            if value[0].is_coarse and (
                value in values
                or any(n in noisy or self._compared(n).noisy_number for n in operands)
            ):
                noisy.add(lead.site)
                values.append(value)
            else:
                yield lead

    def _reached(self, start: int) -> Iterator[int]:
        """Yields the site number `start`, then those of the sites whose values flow into it.

        The nearest come first. The search does not pass through a site whose value agrees on both
        sides.
        """
        waiting, met = deque[Input]([start]), set[Input]([start])
        while waiting:
            node = waiting.popleft()
            if isinstance(node, str):
                inputs = self._flows.get(node, [])
            elif node >= 0 and self._compared(node).agrees:
                continue
            else:
                yield node
                inputs = self._sites[max(node, ~node)].inputs
            waiting += (each for each in dict.fromkeys(inputs) if each not in met)
            met.update(inputs)

    def is_cured_in(self, other: "OriginSearch") -> bool:
        """Returns whether, in another search, the sides agree on all that differs in this one.

        That no difference shows is not enough, since a value may have begun to vary by itself.
        """
        if not self._lead or other._lead:
            return False
        changed = [site for site in self._sites if self._printed(site) == "differs"]
        if any(other._printed(site) != "equal" for site in changed):
            return False
        key = self._sites[self._lead.site].key
        values = [other._compared(n) for n, site in enumerate(other._sites) if site.key == key]
        if any(each.first and not each.first.is_rounding for each in values):
            return False
        return bool(changed) or any(each.agrees or each.first for each in values)

    def _texts(self, site: WatchedSite) -> tuple[list[str], list[str], bool]:
        """Returns what a statement printed in each side's executions, and whether it is cut."""
        sides = [[t.by_key.get(site.key) for t in side] for side in (self._baseline, self._env)]
        before, after = ([s.printed if s else "" for s in side] for side in sides)
        return before, after, self._cut or any(s and s.printed_more for side in sides for s in side)

    def _printed(self, site: WatchedSite) -> str:
        before, after, cut = self._texts(site)
        return (
            "equal" if len({*before, *after}) == 1 else compare_printed(before, after, cut).verdict
        )

    def _leading_to(self, lead: _Lead) -> list[WatchedSite]:
        return [self._sites[max(each, ~each)] for each in self._reached(lead.site)]

    def left_out_arguments(self) -> list[LeftOut]:
        """Returns the arguments that the calls before the origin leave out, if the sides differ.

        They differ in the default, or in whether they have the parameter. The nearest come first.
        """
        found: dict[tuple[str, str], LeftOut] = {}
        lead = self._lead
        for call in (s for s in self._leading_to(lead) if 0 < s.began <= lead.tick) if lead else ():
            theirs = self._env[0].by_key.get(call.key)
            for key, old in call.callees.items():
                if not (theirs and (new := theirs.callees.get(key))):
                    continue
                given = {*call.keywords, *theirs.keywords, *_COSMETIC_PARAMETERS}
                for argument in {**old.defaults, **new.defaults}:
                    was, now = (side.defaults.get(argument, "") for side in (old, new))
                    is_known = (was or not old.takes_any_keyword) and (
                        now or not new.takes_any_keyword
                    )
                    if now != was and is_known and argument not in given:
                        changed = ChangedDefault(
                            file=self._stored_as(call.file),
                            line=call.line,
                            function=new.name,
                            argument=argument,
                            was=was,
                            now=now,
                        )
                        found.setdefault((new.name, argument), LeftOut(call.key, key, changed))
        return list(found.values())


def _describe(origin: Origin, expression: str, found: ValueChange) -> None:
    """Fills in `origin` with the kind of change, and with the value on each side."""
    origin.execution, origin.summed = found.passes.first, bool(found.passes.last)
    values = origin.values = Values(expression=expression)
    change = found.change
    if change is None:
        pairs = zip(found.was.dtypes, found.now.dtypes, strict=True)
        origin.what = "dtype"
        values.was, values.now = next(pair for pair in pairs if pair[0] != pair[1])
    elif change.what in ("element", "special"):
        origin.what = "rounding" if change.tolerated else "numbers"
        values.path = change.path
        values.was, values.now = _told_apart(change)
    elif change.what == "leaf":
        _describe_leaves(origin, values, change)
    elif change.what == "text":
        origin.what, values.path = "text", change.path
    elif change.what in ("paths", "count"):
        origin.what = "structure"
    else:
        origin.what, values.path = "numbers", "" if change.what == "rest" else change.path
    values.path = _ATTRIBUTE.sub(r"\1", values.path)


def _describe_leaves(origin: Origin, values: Values, change: ResultChange) -> None:
    leaves = [leaf for leaf in (change.was, change.now) if isinstance(leaf, Leaf)]
    values.path = change.path
    if all(leaf.kind == "numbers" for leaf in leaves):
        origin.what = "shape"
        values.was, values.now = (str(tuple(leaf.shape)) for leaf in leaves)
    else:
        origin.what = "text" if all(leaf.digest for leaf in leaves) else "structure"


def _told_apart(change: ResultChange) -> tuple[str, str]:
    """Formats a change's two values with the fewest of 6, 9 or 17 digits that tell them apart."""
    for digits in (6, 9, 17):
        was, now = (
            f"{value:.{digits}g}" if isinstance(value, float) else str(value)
            for value in (change.was, change.now)
        )
        if was != now:
            break
    return was, now
