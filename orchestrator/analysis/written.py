"""Compares the files that two sides wrote, leaving out what varies between one side's own runs."""

import math
from collections.abc import Iterator, Sequence

from orchestrator.analysis.returned import is_only_sampled, largest_of, leaf_changes
from orchestrator.model.output import Output, ResultChange
from orchestrator.model.returned import Leaf
from orchestrator.model.written import FilePart, PartRole, WrittenFile

_FEWEST_READINGS_THAT_ARE_DATA = 8  # no timer repeats itself in so many rows


def compare_files(
    baseline: Sequence[Sequence[WrittenFile]], env: Sequence[Sequence[WrittenFile]], cut: bool
) -> list[Output]:
    """Returns a finding on each file but the logs. Each side has one list for each execution.

    `cut` says that the executions were stopped early, perhaps in the middle of a file.
    """
    sides = [[{file.name: file for file in run} for run in side] for side in (baseline, env)]
    logs = {file.name for run in (*baseline, *env) for file in run if file.form == "log"}
    before, after = ({name for run in side for name in run} - logs for side in sides)
    found = []
    for name in sorted(before | after):
        old, new = ([run[name] for run in side if name in run] for side in sides)
        if len(old) == len(baseline) and len(new) == len(env):
            output = compare_file(old, new, cut)
        elif len(old) not in (0, len(baseline)) or len(new) not in (0, len(env)):
            output = Output(basis="file_varies")
        elif new or cut or after - before:  # it may have another name now
            output = Output(basis="file_unmatched")
        else:
            output = _difference(Output(basis="file_missing"), baseline, env)
        found.append(output.model_copy(update={"file": name}))
    return found


def compare_file(old: Sequence[WrittenFile], new: Sequence[WrittenFile], cut: bool) -> Output:
    """Compares one file, as each execution of the two sides wrote it."""
    files = [*old, *new]
    forms = {file.form for file in files}
    if "unread" in forms:
        return Output(basis="too_large")
    if "opaque" in forms:
        if len({file.digest for file in files}) == 1:
            return Output(verdict="equal", basis="written")
        return Output(basis="file_unreadable")
    sides = [[{part.key: part for part in file.parts} for file in side] for side in (old, new)]
    keys = dict.fromkeys(part.key for file in files for part in file.parts)
    parts = [[[run.get(key) for run in side] for side in sides] for key in keys]
    # Versions rename columns and keys, and add some. Only if none is new is a lost one a change.
    has_new_names = "text" not in forms and any(not any(before) for before, _ in parts)
    is_strict = not (cut or has_new_names)
    found = [_compare_part(before, after, cut, is_strict) for before, after in parts]
    changes = (each.change for each in found if each.verdict == "differs" and each.change)
    if change := largest_of(changes):
        return _difference(Output(basis="written", change=change), old, new)
    doubts = (each for each in found if each.verdict == "unchecked" and each.basis != "none")
    agreeing = (each for each in found if each.verdict == "equal")
    return next(doubts, None) or next(agreeing, None) or Output(basis="no_substance")


def _difference(output: Output, baseline: Sequence[object], env: Sequence[object]) -> Output:
    if min(len(baseline), len(env)) > 1:  # one run cannot show what varies by itself
        output.verdict = "differs"
    return output


def _compare_part(
    old: Sequence[FilePart | None], new: Sequence[FilePart | None], cut: bool, is_strict: bool
) -> Output:
    """Compares one part of a file. The basis is `none` if the part says nothing either way."""
    present = [part for part in (*old, *new) if part]
    roles, leaf = {part.role for part in present}, present[0].leaf
    if not (_is_steady(old) and _is_steady(new)):
        is_lone = all(math.prod(part.leaf.shape) <= 1 for part in present)
        return Output() if is_lone or "reading" in roles else Output(basis="file_varies")
    if not (old[0] and new[0]):
        if roles & {"loose", "reading"}:
            return Output()
        if not is_strict:
            return Output(basis="file_unmatched")
        gone, added = (leaf.path, None) if old[0] else (None, leaf.path)
        return Output(verdict="differs", change=ResultChange(what="paths", was=gone, now=added))
    # Runs that each wobble within the tolerance can be further apart than it by chance.
    changes = [_change(was.leaf, now.leaf) for was in old if was for now in new if now]
    if all(changes):
        return _changed(changes[0], leaf, roles, cut)
    is_identical = len({part.leaf.digest for part in present}) == 1
    if (is_only_sampled(leaf) or "merged" in roles) and not is_identical:
        return Output(basis="too_large")
    says_little = roles & {"status", "size", "reading"}
    return Output() if says_little else Output(verdict="equal", basis="written")


def _changed(change: ResultChange | None, leaf: Leaf, roles: set[PartRole], cut: bool) -> Output:
    if "reading" in roles and math.prod(leaf.shape) < _FEWEST_READINGS_THAT_ARE_DATA:
        return Output(basis="file_timings")
    is_unfinished = cut and ("size" in roles or (change and change.what == "leaf"))
    if "loose" in roles or is_unfinished:
        return Output(basis="file_unmatched")
    return Output(verdict="differs", change=change)


def _is_steady(parts: Sequence[FilePart | None]) -> bool:
    first, *others = parts
    if first is None or None in others:
        return not any(parts)
    return not any(_change(first.leaf, other.leaf) for other in others if other)


def _change(old: Leaf, new: Leaf) -> ResultChange | None:
    """Returns the largest difference between two parts that is past the tolerance, or None."""
    changes: Iterator[ResultChange] = leaf_changes(old, new)
    return largest_of(change for change in changes if not change.tolerated)
