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
    "failed",
]
OutputVerdict = Literal["equal", "differs", "unchecked"]

# A fix that wins back this share of the loss is a cure, and ends the search. It is below 1 because
# the share is a noisy estimate.
CURE = 0.8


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

    @property
    def works(self) -> bool:
        return self.outcome in ("works", "general")

    @property
    def is_usable(self) -> bool:
        """Returns whether the fix works and a user can keep it.

        Reverting a library's code proves the cause to a maintainer, but a user cannot keep it.
        """
        return self.works and self.kind != "revert"

    @property
    def cures(self) -> bool:
        """Returns whether the fix is usable and removes at least the share `CURE` of the loss.

        A fix that speeds up the good side just as much does not count.
        """
        return self.is_usable and self.outcome == "works" and (self.recovered or 0.0) >= CURE


class FixResult(SearchResult):
    """All the candidates that one search for a fix tried."""

    fixes: list[Fix] = []  # best first
    untried: int = 0  # candidates that the budget left no time for
    finished: bool = False

    @property
    def best(self) -> Fix | None:
        """Returns the best usable fix, or None."""
        return next((fix for fix in self.fixes if fix.is_usable), None)

    @property
    def patched(self) -> Fix | None:
        """Returns the best usable fix that has a patch, which is the one written to `fix.patch`."""
        return next((fix for fix in self.fixes if fix.is_usable and fix.patch), None)

    def confirming(self, function: str) -> Fix | None:
        """Returns a fix that proves `function` to be a cause, or None.

        Such a fix is known to remove that function's cost, and it removed at least half of the
        measured regression.
        """
        cured = (fix for fix in self.fixes if fix.outcome == "works")
        return next(
            (f for f in cured if function in f.confirms and (f.recovered or 0) >= 0.5), None
        )
