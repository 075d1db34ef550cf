"""Holds the values that traced executions computed, and finds where two sides' values differ.

A site is an expression or a statement in the user's code, and a pass is one evaluation of a site.
See `worker/probes/values/`.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from orchestrator.analysis.printed_lines import without_versions
from orchestrator.analysis.returned import largest_change
from orchestrator.model.output import ResultChange
from orchestrator.model.records import Record
from orchestrator.model.returned import Returned

# A variable's name, a site's number, or its complement for what a call did to its object.
Input = int | str

_NAMES_A_VERSION = re.compile(r"version(?:_info|__)?(?:\[\.\.\.\])?$", re.IGNORECASE)
_LONGEST_ROUND_NUMBER = 7  # characters; a longer one does not repeat by chance


class Callee(Record):
    """A library function that the user's code called, with the defaults of its parameters."""

    name: str
    defaults: dict[str, str]  # of the parameters that are not given by position
    takes_any_keyword: bool = False


class WatchedSite(Record):
    """An expression or statement in the user's code, with what one execution recorded about it.

    A pass is one evaluation of this code. A tick is the number of passes so far in the whole
    program, and serves to put events in order.
    """

    key: str  # the same on every side
    file: str  # relative to its root; empty for the workload's own
    line: int
    function: str
    label: str
    inputs: list[Input]
    passes: int
    began: int  # the tick of its first call
    last: int  # the tick of a statement's last print
    gap: int | None  # the tick from which only some of its passes were described
    blind: bool  # some value, or a part of one, could not be read
    keywords: list[str]
    callees: dict[str, Callee]
    printed: str
    printed_more: bool
    writes: bool = False  # by its name, it is a call that writes to a file


class Described(Record):
    """A snapshot of the value that one of the user's expressions had in one evaluation."""

    returned: Returned
    dtypes: list[str] = []  # of its arrays
    partial: bool = False
    left_out: int = 0  # items at the ends of long containers

    @property
    def is_opaque(self) -> bool:
        """Returns whether the value holds an object that could not be read."""
        rest = self.returned.rest
        return any(e.kind == "opaque" for e in self.returned.leaves) or bool(rest and rest.opaque)

    @property
    def parts(self) -> int:
        rest = self.returned.rest
        return len(self.returned.leaves) + (rest.count if rest else 0) + self.left_out

    @property
    def is_number(self) -> bool:
        return [(leaf.kind, leaf.shape) for leaf in self.returned.leaves] == [("numbers", [])]

    @property
    def is_coarse(self) -> bool:
        """Returns whether the value's numbers have so few digits that random ones might repeat."""
        leaves = self.returned.leaves
        numbers = [n for leaf in leaves for n in (*leaf.values, *(b[0] for b in leaf.blocks))]
        return all(len(str(number)) <= _LONGEST_ROUND_NUMBER for number in numbers)


class Passes(NamedTuple):
    """The evaluation of an expression, or the range of evaluations, that one snapshot covers."""

    first: int
    last: int  # 0 unless several were summed


class Trace(Record):
    """The values that one execution computed.

    It holds the expressions and statements that were watched, how values flow among them, and
    snapshots of the values.
    """

    sites: list[WatchedSite]
    flows: dict[str, list[Input]]  # into each variable
    events: list[tuple[int, int, int, int, int]]  # tick, site, the passes, and snapshot
    snapshots: list[str]  # each a `Described`, read only where they differ

    @cached_property
    def by_key(self) -> dict[str, WatchedSite]:
        return {site.key: site for site in self.sites}

    @cached_property
    def seen(self) -> dict[str, dict[Passes, tuple[int, str]]]:
        """Returns the recorded snapshots, as `{site key: {evaluations: (tick, snapshot)}}`."""
        seen: dict[str, dict[Passes, tuple[int, str]]] = defaultdict(dict)
        for tick, site, first, last, snapshot in self.events:
            seen[self.sites[site].key][Passes(first, last)] = tick, self.snapshots[snapshot]
        return seen

    @cached_property
    def first_ticks(self) -> dict[str, int]:
        """Returns when each snapshot was first taken, of any expression."""
        return {self.snapshots[event[4]]: event[0] for event in sorted(self.events, reverse=True)}


@dataclass(frozen=True)
class ValueChange:
    """A difference between the sides in the value of one evaluation of an expression.

    Within each side, all executions gave the same value, apart from rounding.
    """

    tick: int
    passes: Passes
    was: Described
    now: Described
    change: ResultChange | None  # None if only the dtype changed

    @property
    def is_rounding(self) -> bool:
        return self.change is not None and self.change.tolerated

    @property
    def is_text(self) -> bool:
        return [leaf.kind for leaf in self.now.returned.leaves] == ["exact"]


@dataclass(frozen=True)
class SiteComparison:
    """Whether an expression's values agree between the sides, and the first change if not."""

    agrees: bool = False  # exactly, in all of its passes
    noisy_number: bool = False  # it is a number, and differs between the executions of a side
    first: ValueChange | None = None  # past the tolerance, if any is


def compare_site(
    site: WatchedSite, baseline: Sequence[Trace], env: Sequence[Trace]
) -> SiteComparison:
    """Compares the values of one expression or statement across all executions of both sides.

    Each evaluation is compared separately. An evaluation whose value varies within one side is
    noise, and does not count as a change.
    """
    traces = [*baseline, *env]
    sites = [trace.by_key.get(site.key) for trace in traces]
    seen = [trace.seen[site.key] for trace in traces]
    if not all(seen) or _NAMES_A_VERSION.search(site.label):
        return SiteComparison()
    if all(s and not s.blind and s.passes == site.passes for s in sites):
        own = {passes: text for passes, (_, text) in seen[0].items()}
        if all({passes: text for passes, (_, text) in each.items()} == own for each in seen[1:]):
            return SiteComparison(agrees=True)
    changes, noise = [], None
    for passes in sorted(set(seen[0]).intersection(*seen[1:])):
        texts = [each[passes][1] for each in seen]
        before, after = texts[: len(baseline)], texts[len(baseline) :]
        if varied := varying_value(before) or varying_value(after):
            noise = varied
        elif not set(before) & set(after):
            change = change_between(seen[0][passes][0], passes, before[0], after[0])
            repeats = len({*before, *after}) == 2
            changes += [change] if change and (repeats or not change.is_rounding) else []
    credible = (each for each in changes if not (noise and each.was.is_coarse))
    first = min(credible, key=lambda each: each.is_rounding, default=None)
    return SiteComparison(noisy_number=noise is not None and noise.is_number, first=first)


def varying_value(texts: Sequence[str]) -> Described | None:
    """Returns the first of one side's snapshots of a value, if the value varies within the side.

    Returns None if all the snapshots agree, apart from rounding.
    """
    for other in set(texts) - {texts[0]}:
        was, now = map(Described.model_validate_json, (texts[0], other))
        change = largest_change(was.returned, now.returned)
        if change and not change.tolerated:
            return was
    return None


def change_between(tick: int, passes: Passes, before: str, after: str) -> ValueChange | None:
    """Returns how two snapshots of one evaluation differ, or None if in nothing that counts."""
    was, now = map(Described.model_validate_json, (before, after))
    change = largest_change(was.returned, now.returned)
    if change and change.what in ("paths", "count", "rest") and (was.partial or now.partial):
        return None  # what could not be read on one side has no parts there
    if change and change.what in ("leaf", "text") and _only_versions_differ(was, now):
        return None
    retyped = len(was.dtypes) == len(now.dtypes) and was.dtypes != now.dtypes
    if retyped and (change is None or change.what != "leaf"):
        return ValueChange(tick, passes, was, now, None)
    return ValueChange(tick, passes, was, now, change) if change else None


def _only_versions_differ(was: Described, now: Described) -> bool:
    before, after = ([leaf.text for leaf in each.returned.leaves] for each in (was, now))
    return before != after and [*map(without_versions, before)] == [*map(without_versions, after)]
