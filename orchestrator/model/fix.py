"""The results that the `fix` command stores in a run."""

from typing import Literal

from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Record
from orchestrator.model.search import SearchResult

FixKind = Literal["variable", "setting", "package", "edit", "revert"]
FixOutcome = Literal[
    "works",
    "general",  # it works, and speeds the good side up as much
    "unconfirmed",  # it looked promising, and had no fresh rounds or did not pass them
    "no_gain",
    "wrong",  # it changes the results
    "skips_work",
    "unverified",  # it is quicker, and nothing shows that it still does the work
    "failed",
]
OutputVerdict = Literal["equal", "differs", "unchecked"]
CheckedPart = Literal["printed", "written", "returned", "values"]

# A fix that wins back this share of the loss is a cure, and ends the search. It is below 1 because
# the share is a noisy estimate.
CURE = 0.8
HALF = 0.5  # once a fix wins back so much, only likely candidates are still tried


class Fix(Record):
    """One candidate fix that was tried on the bad side, with its measured effect."""

    kind: FixKind
    title: str
    apply: str = ""  # to paste
    where: str = ""  # where it goes: "after the import of tensorflow"
    side_effects: str = ""
    reference: str = ""  # where it is documented or was reported
    undoes: bool = False  # the upgrade, or a part of it
    broad: bool = False  # it changes much besides
    patch: str = ""
    confirms: list[str] = []  # the functions, as "path:name", whose cost it is known to remove
    outcome: FixOutcome = "failed"
    reason: str = ""  # why it failed
    against_bad: Estimate | None = None
    against_good: Estimate | None = None  # only from the fresh rounds
    loss: Estimate | None = None  # the bad side against the good, in those same rounds
    on_good: Estimate | None = None  # what it does to the good side
    recovered: float | None = None  # of the loss; over 1 beats the good side
    output: OutputVerdict = "unchecked"
    checked: list[CheckedPart] = []  # what was found equal
    follows_end: Literal["good", "bad"] | None = None  # whose results it has, if theirs differ
    is_in_doubt: bool = False  # values differ, in a way that a right fix could cause too
    is_sampled: bool = False  # of large values, only a part was compared
    is_partly_checked: bool = False  # the job was cut
    rounding: float | None = None  # the largest relative difference, if it began as rounding

    @property
    def works(self) -> bool:
        return self.outcome in ("works", "general")

    @property
    def is_usable(self) -> bool:
        """Returns whether the fix works and a user can keep it.

        An earlier release measured reverts that had nothing to paste, and marked them `undoes`.
        """
        return self.works and not (self.kind == "revert" and self.undoes)

    def wins_back(self, share: float) -> bool:
        """Returns whether the fix keeps the upgrade, and removes this share of the loss.

        A fix that speeds up the good side just as much does not count.
        """
        return self.outcome == "works" and not self.undoes and (self.recovered or 0.0) >= share

    @property
    def cures(self) -> bool:
        return self.wins_back(CURE)


class FixResult(SearchResult):
    """All the candidates that one search for a fix tried."""

    fixes: list[Fix] = []  # best first
    untried: int = 0  # candidates that the budget left no time for
    finished: bool = False

    @property
    def best(self) -> Fix | None:
        """Returns the best usable fix that keeps the upgrade, or None."""
        return next((fix for fix in self.fixes if fix.is_usable and not fix.undoes), None)

    @property
    def fallback(self) -> Fix | None:
        """Returns the best usable way back to an older version, or None."""
        return next((fix for fix in self.fixes if fix.is_usable and fix.undoes), None)

    @property
    def lead(self) -> Fix | None:
        """Returns the candidate that still awaits its fresh rounds, if it looks best so far."""
        best = self.best
        if self.finished or (best and best.cures):
            return None
        waiting = (f for f in self.fixes if f.outcome == "unconfirmed" and not f.against_good)
        # A screening's gains of less than half are often noise.
        least = max(HALF, best.recovered or 0.0) if best else HALF
        return next((f for f in waiting if not f.undoes and (f.recovered or 0.0) > least), None)

    @property
    def patched(self) -> Fix | None:
        """Returns the best usable fix that has a patch, which is the one written to `fix.patch`."""
        return next((fix for fix in self.fixes if fix.is_usable and fix.patch), None)

    def confirming(self, function: str) -> Fix | None:
        """Returns a fix that proves `function` to be a cause, or None.

        Such a fix is known to remove that function's cost, and it removed at least half of the
        lost time.
        """
        cured = (fix for fix in self.fixes if fix.outcome == "works" and self.metric == "time")
        return next(
            (f for f in cured if function in f.confirms and (f.recovered or 0) >= HALF), None
        )
