"""Bisects a library's commits, each as an overlay."""

from functools import cache

from orchestrator.changes.commits import MOST_SHORTLISTED, Commits
from orchestrator.changes.history import Boundary, find_commit
from orchestrator.changes.package_files import Files
from orchestrator.changes.undoing import Difference
from orchestrator.experiments.overlay_trials import HALF, OverlayTrials
from orchestrator.model.change import ChangeResult
from orchestrator.report.wording import change as wording


def find_guilty_commit(
    trials: OverlayTrials, commits: Commits, result: ChangeResult
) -> tuple[Files, Files] | None:
    """Finds the commit, and notes it in `result`, or else what was found in its place.

    It returns the files of the good and the bad commit, if fresh rounds confirm them.
    """
    describe = commits.repository.describe
    usable: dict[str, Files] = {}

    @cache
    def is_new(commit: str) -> bool | None:
        for files in commits.versions_of(commit):
            left = trials.left(files, f"Commit {commit[: wording.SHORT_ID]}")
            if left is not None:
                usable[commit] = files
                return (left >= HALF) != result.fixed
        return None

    def sides_of(boundary: Boundary[str]) -> tuple[Files, Files] | None:
        if (is_new(boundary.before), is_new(boundary.after)) != (False, True):
            return None
        before, after = usable[boundary.before], usable[boundary.after]
        return (after, before) if result.fixed else (before, after)

    runs = is_new(commits.old if result.fixed else commits.new) is not None
    boundaries = find_commit(commits, commits.old, commits.new, is_new) if runs else []
    exact = [each for each in boundaries if not each.between]
    for boundary in reversed(exact):
        sides, label = sides_of(boundary), f"Commit {boundary.after[: wording.SHORT_ID]}"
        if sides and (step := trials.notable_step(*sides, label)):
            result.commit, result.step = describe(boundary.after), step
            result.merge = describe(exact[0].after) if boundary is not exact[0] else None
            result.commit_diff = Difference(*sides).whole_diff(backwards=result.fixed)
            return sides
    if boundaries and not exact and len(boundaries[0].between) < MOST_SHORTLISTED:
        sides = sides_of(boundaries[0])
        if sides and trials.notable_step(*sides, "Those commits"):
            result.shortlist = [describe(c) for c in (*boundaries[0].between, boundaries[0].after)]
            return None
    result.problem = wording.NO_COMMIT if runs else wording.NEEDS_A_BUILD
    return None
