"""Decides whether a program computed the same values under a candidate fix as without it.

What counts most is what the slow line gives, and all that is computed from that. A value is right
if either end of the regression has it too.
"""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.analysis.printed import NUMBER
from orchestrator.analysis.tolerance import RELATIVE, is_float32, precision_of
from orchestrator.analysis.traces import (
    Described,
    Input,
    Passes,
    Trace,
    ValueChange,
    WatchedSite,
    change_between,
    varying_value,
)
from orchestrator.model.output import Output, ResultChange
from orchestrator.model.records import Record
from orchestrator.model.returned import Leaf

# Rounding errors grow, as they do in training. They pass the tolerance little by little, where a
# wrong result jumps. Past the second limit, a user would call it another result whatever began it.
_MOST_FIRST_DRIFT = 10  # tolerances
_MOST_DRIFT = 0.01
_OF_FORM = ("rest", "count")
# A fix may change what these give, and so all that a program chooses by them.
_OF_THE_SETUP = re.compile(r"(?i)environ|getenv|version")

_End = tuple[Trace, dict[int, WatchedSite]]  # with its sites by the fixed side's numbers


class ValuesVerdict(Record):
    """What the traced values say of a candidate fix.

    It is `doubtful` if values differ that a right fix may change too.
    """

    verdict: Literal["equal", "differs", "doubtful", "unchecked"] = "unchecked"
    rounding: float | None = None  # the largest relative difference, if there is any
    line: int | None = None  # where the first value differs
    may_be_chance: bool = False  # that value has so few digits
    is_sampled: bool = False  # some values were too large to be read whole
    prints_nothing_of_it: bool = False  # what is printed owes nothing to the slow line
    matched: str = ""  # the end whose values it has, if the other's are known to differ


@dataclass
class _Finding:
    """How one site of the fixed side compares with its counterpart in one end."""

    changes: list[ValueChange]  # in the order of its passes, rounding included
    is_new: bool  # it gave something that no value before the slow line had
    is_opaque: bool  # it gave an object that could not be read
    is_sampled: bool

    @property
    def real(self) -> list[ValueChange]:
        return [each for each in self.changes if each.change and not each.is_rounding]


def agreement(
    fixed: Sequence[Trace],
    ends: Sequence[Trace],
    is_slow: Callable[[WatchedSite], bool],
    is_other_release: bool,
) -> ValuesVerdict:
    """Compares one or more executions of the fixed side with one of each end.

    Another release may change how anything is labelled or stored. So there, only the numbers that
    come of the slow line count, and only where the ends agree on them.
    """
    compared = _Compared(fixed, ends, is_slow, is_other_release)
    return compared.difference() or compared.likeness()


class _Compared:
    """The fixed side's sites, by number, sorted by how their values compare with the ends'."""

    def __init__(
        self,
        fixed: Sequence[Trace],
        ends: Sequence[Trace],
        is_slow: Callable[[WatchedSite], bool],
        is_other_release: bool,
    ) -> None:
        own = self.own = fixed[0]
        self.is_other_release = is_other_release
        self.sides = [(end, _paired(own, end)) for end in ends]
        self.working = _working(own, (n for n, other in self.sides[0][1].items() if is_slow(other)))
        self.slow = _outermost(own, self.working)
        self.follows = _following(own, self.slow, ())
        began = min((own.sites[n].began for n in self.slow), default=0)
        self.noisy = {n for n, site in enumerate(own.sites) if _varies((e, site) for e in fixed)}
        self.findings = {
            n: min(found, key=lambda each: (bool(each.real), bool(each.changes)))
            for n in range(len(own.sites))
            if n not in self.noisy and (found := [*_findings(n, own, self.sides, began)])
        }
        differing = {n for n, each in self.findings.items() if each.real}
        self.settled = self.findings.keys() - differing
        self.chosen = self._chosen_by_setup(differing)
        self.differing = differing - self.chosen - self._derived(differing)
        self.counted = self._counted()

    def difference(self) -> ValuesVerdict | None:
        """Returns the verdict if a value that counts differs by more than rounding, else None."""
        found = ((change, n) for n in self.counted for change in self.findings[n].real)
        changes = sorted(found, key=lambda each: each[0].tick)
        if not changes or _began_as_rounding([change for change, _ in changes]):
            return None
        change, first = changes[0]
        is_shared = not self.is_other_release or _ends_agree(first, self.sides)
        return ValuesVerdict(
            verdict="differs" if is_shared else "doubtful",
            line=next(pairs[first].line for _, pairs in self.sides if first in pairs),
            may_be_chance=change.was.is_coarse and change.now.is_coarse,
        )

    def likeness(self) -> ValuesVerdict:
        """Returns the verdict where nothing differs: `equal` only if enough was seen."""
        sites, findings, slow, follows = self.own.sites, self.findings, self.slow, self.follows
        readable = {n for n in self.settled | self.counted if not findings[n].is_opaque}
        if slow:
            witnesses = {n for n in readable & follows if n in slow or findings[n].is_new}
            is_seen = bool(witnesses) and not slow & (self.noisy | self.chosen)
        else:
            witnesses = {n for n in readable if sites[n].callees}
            is_seen = bool(witnesses) and self.differing == self.counted
        drifts = [
            _drift(change)
            for n in self.settled | self.counted
            for change in findings[n].changes
            if change.change and (n in follows or not change.now.is_number)  # which may be the time
        ]
        return ValuesVerdict(
            verdict="equal" if is_seen else "unchecked",
            rounding=max((each for each in drifts if 0 < each < math.inf), default=None),
            is_sampled=any(findings[n].is_sampled for n in witnesses),
            prints_nothing_of_it=bool(slow) and not any(sites[n].printed for n in follows),
        )

    def _chosen_by_setup(self, differing: set[int]) -> set[int]:
        """Returns the sites that differ because the program reads a variable or a version."""
        of_setup = (n for n, site in enumerate(self.own.sites) if _OF_THE_SETUP.search(site.label))
        # No snapshot is taken of None, which is what an unset variable gives.
        read = {n for n in of_setup if n in differing or _is_alone(n, self.own, self.sides)}
        return _following(self.own, read, self.settled) & differing

    def _derived(self, differing: set[int]) -> set[int]:
        """Returns the sites that come of a random value, or are text that spells out numbers.

        Such text is judged by those numbers.
        """
        findings = self.findings
        of_noise = _following(self.own, self.noisy, self.settled) & differing
        moved = {n for n, each in findings.items() if any(not c.is_text for c in each.changes)}
        spelt = _following(self.own, moved, ()) & differing - moved
        return {n for n in of_noise if _is_plain(findings[n])} | spelt

    def _counted(self) -> set[int]:
        """Returns the differing sites that would make a fix wrong."""
        of_the_line, findings = self.follows | self.working, self.findings
        counted = {n for n in self.differing if n in of_the_line or not _is_plain(findings[n])}
        if self.is_other_release:
            return {n for n in counted & self.follows if _is_of_numbers(findings[n])}
        return counted


def is_only_rounded(output: Output) -> bool:
    """Returns whether results that differ do so by no more than grown rounding errors could."""
    if change := output.change:
        was, now = change.was, change.now
        if not (isinstance(was, float) and isinstance(now, float)):
            return False
        if not math.isclose(was, now, rel_tol=_MOST_DRIFT):
            return False
    rows = (output.diff or "").split("\n") if output.changed_lines else []
    old, new = ("\n".join(row[1:] for row in rows if row.startswith(sign)) for sign in "-+")
    if re.sub(NUMBER, "#", old).split() != re.sub(NUMBER, "#", new).split():
        return False
    numbers = zip(re.findall(NUMBER, old), re.findall(NUMBER, new), strict=True)
    return bool(change or rows) and all(_is_near(was, now) for was, now in numbers)


def _is_near(was: str, now: str) -> bool:
    if was == now or precision_of([was, now]).dtype == "int":
        return was == now
    last_digit = 10.0 ** -len(was.lower().partition("e")[0].partition(".")[2]) * ("e" not in was)
    return math.isclose(float(was), float(now), rel_tol=_MOST_DRIFT, abs_tol=1.5 * last_digit)


def _paired(own: Trace, end: Trace) -> dict[int, WatchedSite]:
    """Maps the fixed side's sites to an end's. An edited expression stands for the one before."""
    ours, theirs = ([(s.file, s.function, s.label) for s in each.sites] for each in (own, end))
    if ours == theirs:
        return dict(enumerate(end.sites))
    pairs: dict[int, WatchedSite] = {}
    for tag, i, i_end, j, _ in difflib.SequenceMatcher(None, ours, theirs, False).get_opcodes():
        if tag == "equal":
            pairs |= {n: end.sites[j + n - i] for n in range(i, i_end)}
        elif tag == "replace" and own.sites[i].passes == end.sites[j].passes:
            pairs[i] = end.sites[j]
    return pairs


def _working(trace: Trace, on_the_line: Iterable[int]) -> set[int]:
    """Returns those of a line's expressions that ran, and that do some work."""
    labels = ((n, trace.sites[n].label) for n in on_the_line if trace.sites[n].passes)
    return {n for n, text in labels if text.endswith((")", "]")) and text != "print(...)"}


def _outermost(trace: Trace, working: Collection[int]) -> set[int]:
    """Returns those of some expressions that are no part of another."""
    inner = [each for n in working for each in trace.sites[n].inputs]
    lines = {trace.sites[n].line for n in working}
    for each in inner:
        if isinstance(each, int) and each >= 0 and trace.sites[each].line in lines:
            inner += (more for more in trace.sites[each].inputs if more not in inner)
    return set(working).difference(inner)


def _varies(sites: Iterable[tuple[Trace, WatchedSite]]) -> bool:
    """Returns whether a site's values differ between executions, by more than rounding."""
    seen = [trace.seen[site.key] for trace, site in sites]
    shared = set(seen[0]).intersection(*seen[1:])
    return any(varying_value([each[passes][1] for each in seen]) for passes in shared)


def _is_alone(number: int, own: Trace, sides: Sequence[_End]) -> bool:
    """Returns whether a site has snapshots where no end has any, or the other way round."""
    theirs = {bool(end.seen[pairs[number].key]) for end, pairs in sides if number in pairs}
    return theirs == {not own.seen[own.sites[number].key]}


def _findings(number: int, own: Trace, sides: Sequence[_End], began: int) -> Iterator[_Finding]:
    ours = own.seen[own.sites[number].key]
    for end, pairs in sides:
        theirs = end.seen[pairs[number].key] if number in pairs else {}
        if not (shared := sorted(ours.keys() & theirs.keys())):
            continue
        unlike = [(ours[e][0], e, theirs[e][1], ours[e][1]) for e in shared]
        unlike = [each for each in unlike if each[2] != each[3]]
        changes = [change_between(*each) or _change_of_size(*each) for each in unlike]
        texts = {side[each][1] for each in shared for side in (ours, theirs)}
        values = {text: Described.model_validate_json(text) for text in texts}
        fresh = (values[ours[e][1]] for e in shared if own.first_ticks[ours[e][1]] > began)
        yield _Finding(
            [*filter(None, changes)],
            is_new=any(map(_has_substance, fresh)),
            is_opaque=any(each.is_opaque for each in values.values()),
            is_sampled=any(each.partial for each in values.values()),
        )


def _change_of_size(tick: int, passes: Passes, before: str, after: str) -> ValueChange | None:
    """Returns a change in the number of a value's items, which shows even if none can be read."""
    was, now = map(Described.model_validate_json, (before, after))
    change = ResultChange(what="count", was=was.parts, now=now.parts)
    differs = (was.partial or now.partial) and was.parts != now.parts
    return ValueChange(tick, passes, was, now, change) if differs else None


def _has_substance(value: Described) -> bool:
    leaves = value.returned.leaves
    return not value.is_coarse or len(leaves) > 1 or math.prod(leaves[0].shape) > 1


def _following(trace: Trace, start: Iterable[int], stops: Collection[int]) -> set[int]:
    """Returns the sites in `start` and those that are computed from them, not through `stops`."""
    users: dict[Input, list[Input]] = defaultdict(list)
    for number, site in enumerate(trace.sites):
        for each in site.inputs:
            users[each] += [number, ~number]
    for variable, inputs in trace.flows.items():
        for each in inputs:
            users[each].append(variable)
    reached: list[Input] = [each for number in start for each in (number, ~number)]
    met = set(reached)
    for each in reached:
        further = [user for user in users[each] if user not in met and user not in stops]
        met.update(further)
        reached += further
    return {each for each in met if isinstance(each, int) and each >= 0}


def _is_plain(finding: _Finding) -> bool:
    """Returns whether a changed value is text or one short number, as a count or a rounded time."""
    first = finding.real[0]
    is_short = all(each.is_number and each.is_coarse for each in (first.was, first.now))
    return first.is_text or is_short


def _is_of_numbers(finding: _Finding) -> bool:
    first = finding.real[0]
    return not (first.is_text or (first.change and first.change.what in ("paths", "text")))


def _ends_agree(number: int, sides: Sequence[_End]) -> bool:
    return not _varies((end, pairs[number]) for end, pairs in sides if number in pairs)


def _began_as_rounding(changes: Sequence[ValueChange]) -> bool:
    tolerance = max(map(_tolerance, changes[0].was.returned.leaves))
    drifts = list(map(_drift, changes))
    return drifts[0] <= _MOST_FIRST_DRIFT * tolerance and max(drifts) <= _MOST_DRIFT


def _tolerance(leaf: Leaf) -> float:
    """Returns a part's relative tolerance. Python's floats often hold a library's narrower ones."""
    floats = [each for each in leaf.values if isinstance(each, float) and not each.is_integer()]
    is_narrow = leaf.dtype == "float64" and floats and all(map(is_float32, floats))
    return RELATIVE.get("float32" if is_narrow else leaf.dtype, 0.0)


def _drift(change: ValueChange) -> float:
    """Returns the largest difference in a value, relative to the size of the numbers around it."""
    before, after = change.was.returned, change.now.returned
    if len(before.leaves) != len(after.leaves) or (
        change.change and change.change.what in _OF_FORM
    ):
        return math.inf
    return max(map(_drift_of_part, before.leaves, after.leaves))


def _drift_of_part(old: Leaf, new: Leaf) -> float:
    if old == new:
        return 0.0
    forms = [(each.kind, each.shape, each.non_finite, len(each.values)) for each in (old, new)]
    if forms[0] != forms[1] or old.kind != "numbers" or "int" in (old.dtype, new.dtype):
        return math.inf
    pairs = list(zip(old.values, new.values, strict=True))
    numbers = [(a, b) for a, b in pairs if not (isinstance(a, str) or isinstance(b, str))]
    if any(a != b and (isinstance(a, str) or isinstance(b, str)) for a, b in pairs):
        return math.inf  # a number became infinite, or ceased to be one
    scale = max((abs(a) for a, _ in numbers), default=0.0)
    moves = [(abs(b - a), scale) for a, b in numbers]
    moves += [(abs(b[0] - a[0]), a[1]) for a, b in zip(old.blocks, new.blocks, strict=False)]
    return max((move / size if size else math.inf for move, size in moves if move), default=0.0)
