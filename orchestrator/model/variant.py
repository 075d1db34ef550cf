"""A variant, which is one side of a comparison, and the parts that define it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Self, TypeVar

from orchestrator.model.records import Record

E = TypeVar("E")
Built = TypeVar("Built")

WORKTREE = "WORKTREE"

_VARIABLE = "variable"


class Intervention(Record):
    """A change that is made to one side before its workload runs.

    `kind` names a module of `worker/interventions/`, which gets the arguments. The exception is an
    environment variable, which has to be set before the interpreter starts.
    """

    kind: str
    arguments: dict[str, str] = {}

    @classmethod
    def variable(cls, name: str, value: str) -> Self:
        return cls(kind=_VARIABLE, arguments={name: value})


@dataclass(frozen=True)
class Checkout:
    """A temporary copy of one revision of the user's git repository, or of its working tree."""

    revision: str  # a commit, or WORKTREE
    root: Path = field(repr=False)
    repository: Path = field(repr=False)  # the root of the working tree
    projects: tuple[Path, ...] = field(default=(), repr=False)  # its folders that are installed
    build: str = ""  # a shell command that makes what it needs beside its source

    @property
    def label(self) -> str:
        return self.revision[:10]

    def place_of(self, path: Path, root: Path) -> Path:
        """Maps a path in the checkout at `root` to the same path in this checkout.

        A path outside `root` is the same for every revision, and is returned unchanged.
        """
        return self.root / path.relative_to(root) if path.is_relative_to(root) else path


@dataclass(frozen=True)
class Variant(Generic[E]):
    """One side of a comparison: an environment, the workload's files, and any interventions.

    `environment` is a `Spec` while it is planned, and an `Environment` once it is built.
    """

    name: str
    environment: E
    tree: Path | None = None  # where the workloads' files are, if not where the user named them
    interventions: tuple[Intervention, ...] = ()
    checkout: Checkout | None = None  # whose files and current folder it has; a `tree` wins
    # A folder of packages that come before the environment's. The name must tell what it holds.
    overlay: Path | None = field(default=None, repr=False)

    @property
    def variables(self) -> dict[str, str]:
        """Returns the environment variables that the interventions set."""
        chosen = (each for each in self.interventions if each.kind == _VARIABLE)
        return {name: value for each in chosen for name, value in each.arguments.items()}

    @property
    def worker_interventions(self) -> list[Intervention]:
        """Returns the interventions that the worker applies, which are all but the variables."""
        return [each for each in self.interventions if each.kind != _VARIABLE]

    def built(self, environment: Built) -> "Variant[Built]":
        """Returns a copy of this variant with its built environment in place of the planned one."""
        parts = self.tree, self.interventions, self.checkout, self.overlay
        return Variant(self.name, environment, *parts)
