"""Narrows the difference between a good and a bad version of a package by delta debugging."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.analysis.gains import recovered
from orchestrator.changes.minimizing import Minimizing
from orchestrator.changes.package_files import Files
from orchestrator.changes.suspects import Suspicion
from orchestrator.changes.undoing import CodePart, Difference, Undone
from orchestrator.experiments.overlay_trials import HALF, OverlayTrials
from orchestrator.model.change import Undoing
from orchestrator.model.estimate import Estimate
from orchestrator.report.wording import change as wording

_LEAST_WON_BACK = 0.7  # of the loss between the two versions, in a step of the search
_MOST_NAMED = 12  # more changes would be no answer
_MOST_HUNKS = 12  # that are narrowed further


class GuiltyCode(NamedTuple):
    """The definitions whose undoing cures a regression, with the last files that had them right."""

    parts: list[CodePart]
    good: Files
    version: str


def find_undoing(
    trials: OverlayTrials,
    versions: tuple[Files, Files],
    loss: Estimate,
    named: Sequence[CodePart],
    fixed: bool,
) -> tuple[Undoing, list[CodePart]] | None:
    """Finds the fewest functions, or else files, whose undoing in the bad version cures it.

    `versions` are the good and the bad one, and `loss` is what lies between them. The functions in
    `named` are tried first.
    """
    good, bad = versions
    difference = Difference(good, bad)
    suspicion = Suspicion(trials.profile(good), trials.profile(bad), named)
    low, high = trials.left(good, "The good version"), trials.left(bad, "The bad version")
    goal = (high or 1.0) - _LEAST_WON_BACK * ((high or 1.0) - (low or 0.0))

    def cures(files: Files, what: Sequence[str]) -> bool:
        left = trials.left(files, wording.undoing_label(what, fixed), goal)
        return left is not None and left < goal

    def is_enough(edits: Sequence[CodePart]) -> bool:
        return cures(Undone(difference, edits).files(), [each.name or each.path for each in edits])

    found = Minimizing(suspicion.edits_that_ran(difference), is_enough)
    if not found.search():
        found = Minimizing(suspicion.in_order(difference.files), is_enough)
        paths = {each.path for each in found.search()}
        finer = Minimizing(
            suspicion.in_order(e for e in difference.edits if e.path in paths), is_enough
        )
        found = finer if finer.search() else found
    if not 0 < len(found.smallest) <= _MOST_NAMED:
        return None
    undone = Undone(difference, found.smallest)
    hunks = undone.hunks
    if 1 < len(hunks) <= _MOST_HUNKS:
        fewer = Minimizing(
            hunks, lambda some: cures(undone.files(some), [wording.of_hunks(some, hunks)])
        )
        hunks = fewer.search() or hunks
    step = trials.confirm(undone.files(hunks), bad, "With the change against without it")
    share = 1.0 if step.halts else recovered(-step.change, loss)
    if not (step.worse and share >= HALF):
        return None
    undoing = Undoing(
        functions=list(map(difference.label, found.smallest)),
        diff=undone.diff(hunks, backwards=fixed),
        recovered=round(share, 3),
        is_minimal=found.is_minimal,
    )
    return undoing, list(found.smallest)
