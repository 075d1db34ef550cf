"""The types that describe a Python environment, as it is asked for, stored and built."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from orchestrator.model.records import Notice, Record
from orchestrator.model.variant import Intervention

Backend = Literal["uv", "virtualenv"]
ProvenanceKind = Literal[
    "folder", "editable", "file", "url", "links", "private-index", "default-index", "unknown"
]


@dataclass(frozen=True)
class EnvironmentOptions:
    """The options for building an environment that apply to every side."""

    python: str | None = None
    as_of: str | None = None  # an ISO date, or "today"
    with_packages: tuple[str, ...] = ()
    backend: Backend = "uv"


class Provenance(Record):
    """Where a package came from, if it is not known to come from the public index.

    It holds only the kind of source, such as a folder. It holds no URL or path, since those may be
    private.
    """

    kind: ProvenanceKind
    hashes: list[str] = []  # of its files, if an index listed them
    contents: str = ""  # if no index did: a digest that tells two builds of one version apart

    @property
    def may_be_public(self) -> bool:
        return self.kind in ("default-index", "unknown")


class EnvironmentRecord(Record):
    """An environment as a run stores it: enough to describe it and to build it again."""

    name: str
    origin: Literal["named", "requirements", "existing"] = "requirements"
    requirements: list[str] = []
    as_of: date | None = None
    variables: dict[str, str] = {}
    interventions: list[Intervention] = []  # of its variant, besides the variables
    python: str = ""  # "3.7.16"
    python_build: str = ""  # who built it and how, such as "conda-forge, GCC 9.4.0, optimised"
    python_id: str = ""  # equal only for the very same interpreter binary
    packages: dict[str, str] = {}  # canonical distribution name -> version
    modules: dict[str, list[str]] = {}  # distribution -> the top-level modules that it provides
    imported: dict[str, str] = {}  # module -> `__version__`, as the workers really imported it
    lock: str = ""  # requirements format: public names, versions and hashes, never a URL
    private: dict[str, Provenance] = {}  # the packages that the lock leaves out
    failure: str | None = None  # why it could not be built
    revision: str = ""  # of its code: a git commit, or "WORKTREE"
    # Where its code differs from the workloads' stored files: by the path of such a file under
    # `sources/`, that of its own version.
    own_files: dict[str, str] = {}
    # The other tracked files, such as configuration, in which its revision differs from the last.
    changed_files: list[str] = []

    @property
    def python_maker(self) -> str:
        """Returns who built the interpreter, such as "conda-forge"."""
        return self.python_build.partition(",")[0]


@dataclass(frozen=True)
class Environment:
    """A built environment on this machine."""

    record: EnvironmentRecord
    executable: Path
    log: Path | None = None  # of the build
    folder: Path | None = None  # in the cache; None for an existing environment used in place
    cached: bool = False  # it was there before this call to `build`
    borrowed: Path | None = None  # a user's environment that it runs from, never to be written to
    beneath: Path | None = None  # where its packages are, if `executable` is a layer's
    notices: tuple[Notice, ...] = ()  # what came to light only while building

    @property
    def name(self) -> str:
        return self.record.name
