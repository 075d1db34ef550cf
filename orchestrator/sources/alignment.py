"""Matches the lines and statements of several versions of one file, by their content."""

import difflib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

_LEAST_LIKENESS = 0.6  # difflib's own cut-off for a close match
_MOST_LINE_PAIRS = 40_000  # in one changed stretch; a larger one was rewritten


class Statement(NamedTuple):
    line: int
    is_import: bool


class Group(NamedTuple):
    """A set of statements that has a counterpart in every version of a source file."""

    position: int  # among the first version's statements
    is_same: bool  # the statement at that position, and not the differing ones before it
    is_import: bool


@functools.lru_cache(maxsize=64)
def matching_lines(theirs: str, own: str) -> Mapping[int, int]:
    """Maps line numbers in the text `theirs` to the numbers of the matching lines in `own`.

    A line without a match is left out.
    """
    old, new = ([line.strip() for line in text.split("\n")] for text in (theirs, own))
    found: dict[int, int] = {}
    for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        pairs: Iterator[tuple[int, int]] = zip(range(i, i_end), range(j, j_end), strict=False)
        if tag != "equal":
            pairs = _similar(old, range(i, i_end), new, range(j, j_end))
        found |= {before + 1: after + 1 for before, after in pairs}
    return found


def _similar(
    old: Sequence[str], these: range, new: Sequence[str], those: range
) -> Iterator[tuple[int, int]]:
    """Yields the index pairs of similar lines in two versions of a text, the most similar first.

    A pair is left out if it would contradict the line order of an earlier pair.
    """
    if len(these) * len(those) > _MOST_LINE_PAIRS:
        return
    scores = [(_likeness(old[i], new[j]), i, j) for i in these for j in those if old[i] and new[j]]
    taken: list[tuple[int, int]] = []
    alike = (each for each in scores if each[0] >= _LEAST_LIKENESS)
    for _, i, j in sorted(alike, key=lambda each: -each[0]):
        if all((i - a) * (j - b) > 0 for a, b in taken):
            taken.append((i, j))
    yield from taken


def _likeness(one: str, other: str) -> float:
    matcher = difflib.SequenceMatcher(None, one, other)
    return matcher.ratio() if matcher.quick_ratio() >= _LEAST_LIKENESS else 0.0


def shared_groups(versions: Sequence[tuple[str, Sequence[Statement]]]) -> list[list[Group]] | None:
    """Groups the statements of several versions of a file, so that the versions can be compared.

    It returns one list for each version, with the group of each statement. A statement that all
    versions share is a group. So are the differing statements between two shared ones. If some
    version has no statement there, they join the next group of the same kind (imports or other
    code). Returns None if only some versions have imports, or only some have other code.
    """
    own_source, own = versions[0]
    positions = {each: position for position, each in reversed(list(enumerate(own)))}
    counterparts = []
    for source, statements in versions:
        lines = matching_lines(source, own_source) if source != own_source else None
        moved = (
            s._replace(line=lines.get(s.line, 0)) if lines is not None else s for s in statements
        )
        # A `try` around an import stays one in a version that sets the library up there too.
        counterparts.append(
            [positions.get(s, positions.get(Statement(s.line, True))) for s in moved]
        )
    anchors = set.intersection(*map(set, counterparts)) - {None}
    grouped = []
    for (_, statements), theirs in zip(versions, counterparts, strict=True):
        groups, upcoming = [], len(own)
        for statement, position in zip(reversed(statements), reversed(theirs), strict=True):
            upcoming = position if position is not None and position in anchors else upcoming
            kind = own[upcoming] if position in anchors else statement
            groups.append(Group(upcoming, position in anchors, kind.is_import))
        grouped.append(groups[::-1])
    shared = sorted(set.intersection(*map(set, grouped)))
    joined = {}
    for group in set().union(*grouped):
        if not (kin := [each for each in shared if each.is_import == group.is_import]):
            return None
        joined[group] = next((each for each in kin if each >= group), kin[-1])
    return [[joined[group] for group in groups] for groups in grouped]
