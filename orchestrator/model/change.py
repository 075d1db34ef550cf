"""What a run stores of the search for the change in a library that caused a regression."""

from datetime import date
from typing import Literal

from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Record
from orchestrator.model.search import SearchResult

StepBasis = Literal["calls", "ops", "trials"]


class Commit(Record):
    id: str
    day: date
    subject: str = ""
    pull_request: int | None = None


class Undoing(Record):
    """The few changes whose undoing removes a regression, as fresh rounds have confirmed."""

    functions: list[str]  # "path:Class.method", or the path of a whole file
    diff: str = ""  # from the older version to the newer
    recovered: float  # of the loss between the two versions
    is_minimal: bool = True  # none of them can be left out


class ChangeResult(SearchResult):
    """The package, the release, the commit and the functions in which a regression came or went.

    Each is present only if it was measured.
    """

    package: str = ""
    fixed: bool = False  # the good version is the newer one
    versions: tuple[str, str] = ("", "")  # good and bad, as near to each other as was found
    is_traced: bool = False  # putting the good version's Python files in place removes it
    step: Estimate | None = None  # the bad version against the good, if those are not the ends
    commit: Commit | None = None
    merge: Commit | None = None  # that brought the commit to the main line
    commit_diff: str = ""
    # In place of a commit: those that could not be told apart, or that touch the native code.
    shortlist: list[Commit] = []
    is_native: bool = False
    is_rewrite: bool = False  # the versions share few files, and the good ones do not run
    sought_functions: bool = True
    undoing: Undoing | None = None
    repository: str = ""  # the public URL that the package names
    is_public: bool = False  # the code and the subjects are those of a public package
    basis: StepBasis = "trials"  # what decided its steps
    executions: int = 0  # versions that were tried
    problem: str = ""  # why the commits were not searched
    finished: bool = False

    @property
    def is_placed(self) -> bool:
        """Returns whether the evidence points to `package`, which is otherwise only a suspect."""
        return bool(self.is_traced or self.undoing or self.commit or self.is_rewrite)
