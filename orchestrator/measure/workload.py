"""What a kind of workload must provide. The kinds are the modules of `orchestrator.workloads`."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, ClassVar, Self

from orchestrator.errors import InputError
from orchestrator.locations import BUILT_IN_SUITE
from orchestrator.model.case import Case
from orchestrator.model.environment import Environment
from orchestrator.model.records import Notice, storable
from orchestrator.model.run import Run, Settings, WorkloadRecord
from orchestrator.model.variant import Checkout, Variant
from orchestrator.sources.text import read_text

if TYPE_CHECKING:  # the recorder stores workloads
    from orchestrator.measure.executor import Executor
    from orchestrator.measure.jobs import Job
    from orchestrator.measure.recorder import Recorder

_MAX_FOLDER_FILES = 2000


@dataclass(frozen=True)
class Reproducer:
    """Code that shows a finding with nothing of ours installed."""

    case: str
    files: dict[str, str]
    command: str

    @property
    def size(self) -> int:
        return sum(map(len, self.files.values()))


@dataclass
class Workload(ABC):
    """One file to measure."""

    suffixes: ClassVar[tuple[str, ...]] = ()  # in lower case, with the dot
    # Kinds are asked from the lowest up. Those that have to read a file come after the others.
    precedence: ClassVar[int] = 0
    takes_arguments: ClassVar[bool] = True  # the words after `--`
    uses_current_folder: ClassVar[bool] = True  # else it needs only its own
    stored_suffix: ClassVar[str] = ""  # added to its name if `source` is not what the file holds
    is_generated: ClassVar[bool] = False  # `source` is ours, and there is no file at `path`
    needs: ClassVar[tuple[str, ...]] = ()  # packages, added to the environments that lack them
    caution: ClassVar[str] = ""  # for someone who is about to run a stranger's

    path: Path
    source: str
    package: Path  # the folder from which its sibling modules are imported
    home: Path  # the folder that the run's `sources/`, and a variant's tree, stand for
    name: str = ""  # what its cases' names start with
    prefix: str = ""  # keeps its stored files apart from others of the same name
    args: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    working_folder: Path | None = None  # stands in for the current folder
    checkout_root: Path | None = None  # of the revision that these paths lie in, if sides have one

    @classmethod
    def detects(cls, path: Path) -> bool:
        """Whether a file that the user named is of this kind."""
        return path.suffix.lower() in cls.suffixes

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, read_text(path), path.parent, home_of(path.parent))

    @classmethod
    def in_folder(cls, folder: Path) -> Iterable[Self]:
        """Returns those of this kind that the user means by naming a folder."""
        return ()

    @classmethod
    def detects_folder(cls, folder: Path) -> bool:
        """Whether a folder is one workload of this kind, which `read` then takes."""
        return False

    @classmethod
    def restore(
        cls, record: WorkloadRecord, source: str, cases: Sequence[Case], tree: Path, args: list[str]
    ) -> Self:
        """Returns a stored run's workload. The run's sources have been written to `tree`."""
        stored = PurePosixPath(record.path.removesuffix(cls.stored_suffix))
        depth = min(max(0, record.package_depth), len(stored.parents) - 1)
        return cls(
            tree / stored,
            source,
            package=tree / stored.parents[depth],
            home=tree,
            name=record.name,
            args=args if cls.takes_arguments else [],
            working_folder=tree,
        )

    @classmethod
    @abstractmethod
    def find_jobs(
        cls, workloads: Sequence[Self], executor: "Executor", recorder: "Recorder"
    ) -> Iterable["Job"]:
        """It is given all the workloads of this kind at once, since they may share imports."""

    @classmethod
    def reproducer(
        cls, run: Run, record: WorkloadRecord, case: Case, files: dict[str, str]
    ) -> Reproducer | None:
        """`files` are the workload's stored sources."""
        return None

    def configure(self, settings: Settings) -> None:
        """Takes the options that are for its kind."""
        self.args = settings.script_args if self.takes_arguments else []

    def texts(self) -> Iterable[str]:
        """The user's code in which to look for secrets, before anything is run or stored."""
        return [self.source]

    def data_files(self) -> list[Path]:
        """What a rerun needs beside the code, and a bundle holds only on request."""
        return []

    def remedy(self, reason: str) -> str:
        """For a failure that it knows."""
        return ""

    @property
    def named_path(self) -> Path:
        """What the user named."""
        return self.path

    @property
    def kind(self) -> str:
        return type(self).__module__.rpartition(".")[2].replace("_", "-")

    @property
    def cwd(self) -> Path:
        if not self.uses_current_folder:
            return self.package
        return self.working_folder or Path.cwd().resolve()

    def task(self) -> dict[str, object]:
        """Returns what a worker needs in order to load it. `roots` hold the user's code."""
        roots = [str(self.package), str(self.home)]
        task: dict[str, object] = {"path": str(self.path), "source": self.source, "roots": roots}
        project = [str(self.home), str(self.home / "src")] if self.working_folder else []
        return task | {"last_on_path": project}

    def by_variant(self, variants: Mapping[str, Variant[Environment]]) -> dict[str, Self]:
        """Returns it as each side has it: from the side's own tree, if there is one."""
        return {
            name: self._in_tree(each.tree) if each.tree else self.in_checkout(each.checkout)
            for name, each in variants.items()
        }

    def in_checkout(self, checkout: Checkout | None) -> Self:
        """As that revision has it, and working in that revision's files."""
        if checkout is None or self.package == BUILT_IN_SUITE:
            return self
        root = self.checkout_root or checkout.repository
        return replace(
            self._in_tree(checkout.place_of(self.home, root)),
            working_folder=checkout.place_of(self.working_folder or Path.cwd().resolve(), root),
            checkout_root=checkout.root,
        )

    def _in_tree(self, tree: Path) -> Self:
        """A revision from before the file was written runs this version of it."""
        if tree.resolve() == self.home or self.package == BUILT_IN_SUITE:
            return self
        tree = tree.resolve()
        path = tree / self.path.relative_to(self.home)
        return replace(
            self if self.is_generated or not path.is_file() else self._version_at(path),
            path=path,
            package=tree / self.package.relative_to(self.home),
            home=tree,
            name=self.name,
            prefix=self.prefix,
            args=self.args,
            working_folder=self.working_folder,
            checkout_root=self.checkout_root,
        )

    def _version_at(self, path: Path) -> Self:
        return self.read(path)

    def stored_as(self, path: Path) -> str | None:
        """Where a file goes under `sources/`; None if it is not the user's."""
        if not path.is_relative_to(self.home):
            return None
        stored = storable(str(PurePosixPath(self.prefix, *path.relative_to(self.home).parts)))
        return stored + self.stored_suffix if path == self.path else stored

    def record(self) -> WorkloadRecord:
        return WorkloadRecord(
            name=self.name,
            kind=self.kind,
            path=self.stored_as(self.path) or self.path.name,
            digest=digest(self.source),
            built_in=self.package == BUILT_IN_SUITE,
            data=[self.stored_as(path) or path.name for path in self.data_files()],
            package_depth=len(self.path.parent.parts) - len(self.package.parts),
        )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def python_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if name.isidentifier()
            and not any(os.path.exists(Path(parent, name, m)) for m in ("pyvenv.cfg", "conda-meta"))
        )
        found += (Path(parent, name) for name in sorted(names) if name.lower().endswith(".py"))
        if len(found) > _MAX_FOLDER_FILES:
            raise InputError(
                f"{folder} holds more than {_MAX_FOLDER_FILES:,} Python files.",
                "Give the folder of the benchmarks themselves.",
            )
    return [path for path in found if not path.name.startswith(".")]


def home_of(folder: Path) -> Path:
    """Returns the current folder if that holds the workload and does not name the user."""
    current = Path.cwd().resolve()
    above_home = current in Path(os.path.expanduser("~")).parents or len(current.parts) == 1
    return current if folder.is_relative_to(current) and not above_home else folder
