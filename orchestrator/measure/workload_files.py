"""Where the files of a workload are: for the user, for each side, and in the stored run."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import ClassVar, Self

from orchestrator.locations import BUILT_IN_SUITE
from orchestrator.model.environment import Environment
from orchestrator.model.records import Notice, storable
from orchestrator.model.variant import Checkout, Variant
from orchestrator.sources.text import read_source
from orchestrator.worker.protocol import Task


@dataclass(frozen=True)
class EditableProject:
    """A project of the user's that environments have installed with `pip install -e`."""

    shown: Path  # the copy of it that the report quotes
    stored: Path  # the folder under `sources/` for those of its files that lie outside `home`
    copies: tuple[Path, ...]  # of all the sides


@dataclass
class WorkloadFiles:
    """The paths, source and arguments of a workload of any kind: enough to run and store it."""

    runner: ClassVar[str] = "script"  # the module of `worker/runners/` that runs it
    uses_current_folder: ClassVar[bool] = True  # else it needs only its own
    stored_suffix: ClassVar[str] = ""  # added to its name if `source` is not what the file holds
    is_generated: ClassVar[bool] = False  # `source` is ours, and there is no file at `path`

    path: Path
    source: str
    package: Path  # the folder from which its sibling modules are imported
    home: Path  # the folder that the run's `sources/`, and a variant's tree, stand for
    name: str = ""  # what its cases' names start with
    prefix: str = ""  # keeps its stored files apart from others of the same name
    argument: int | None = field(default=None, kw_only=True)  # which of the user's paths holds it
    args: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    working_folder: Path | None = None  # stands in for the current folder
    checkout_root: Path | None = None  # of the revision that these paths lie in, if sides have one
    installed_at: Path | None = None  # `home`, as the side's environment knows it
    projects: list[EditableProject] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, read_source(path), path.parent, home_of(path.parent))

    @property
    def cwd(self) -> Path:
        if not self.uses_current_folder:
            return self.package
        return self.working_folder or Path.cwd().resolve()

    @property
    def finds_code_in_cwd(self) -> bool:
        """Returns whether it starts files by relative paths, and so must work in its own tree."""
        return False

    @property
    def roots(self) -> list[str]:
        """Returns the folders of the user's code, innermost first. The last is always `home`."""
        copies = [copy for project in self.projects for copy in project.copies]
        inner = sorted([self.package, *copies], key=lambda folder: -len(folder.parts))
        return [*map(str, inner), str(self.home)]

    def task(self) -> Task:
        """Returns the task that tells a worker how to load this workload."""
        project = [str(self.home), str(self.home / "src")] if self.working_folder else []
        task = Task(
            runner=self.runner,
            path=str(self.path),
            source=self.source,
            roots=self.roots,
            last_on_path=project,
        )
        if self.installed_at:
            task["installed_at"] = str(self.installed_at)
        return task

    def by_variant(self, variants: Mapping[str, Variant[Environment]]) -> dict[str, Self]:
        """Returns the workload as each side has it, from the side's own tree if there is one."""
        found = {name: self.in_checkout(each.checkout) for name, each in variants.items()}
        for name, tree in ((name, each.tree) for name, each in variants.items()):
            if tree:
                found[name] = replace(self._in_tree(tree), installed_at=found[name].installed_at)
        return found

    def in_checkout(self, checkout: Checkout | None) -> Self:
        """Returns the workload with its files and current folder in a git revision's checkout."""
        if checkout is None or self.package == BUILT_IN_SUITE:
            return self
        root = self.checkout_root or checkout.repository
        return replace(
            self._in_tree(checkout.place_of(self.home, root)),
            working_folder=checkout.place_of(self.working_folder or Path.cwd().resolve(), root),
            checkout_root=checkout.root,
            installed_at=checkout.place_of(self.home, root),
        )

    def _in_tree(self, tree: Path) -> Self:
        """Returns the workload with its paths moved into `tree`, another copy of the project.

        If `tree` lacks the workload's file, the present source is used.
        """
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
            argument=self.argument,
            args=self.args,
            working_folder=self.working_folder,
            checkout_root=self.checkout_root,
        )

    def _version_at(self, path: Path) -> Self:
        return self.read(path)

    def stored_as(self, path: Path) -> str | None:
        """Returns where a file goes under `sources/`, or None if it is not the user's."""
        path = self.shown_copy_of(path)
        for folder, inner in self._stored_folders():
            if path.is_relative_to(folder):
                parts = (*inner.parts, *path.relative_to(folder).parts)
                stored = storable(str(PurePosixPath(self.prefix, *parts)))
                return stored + self.stored_suffix if path == self.path else stored
        return None

    def original_of(self, stored: str) -> Path:
        """Returns the file that a path under `sources/` stands for."""
        relative = Path(stored).relative_to(self.prefix)
        folders = (each for each in self._stored_folders() if relative.is_relative_to(each[1]))
        paths = [folder / relative.relative_to(inner) for folder, inner in folders]
        return next(filter(Path.is_file, paths), paths[0])

    def shown_copy_of(self, path: Path) -> Path:
        """Returns the file that the report quotes for one in any side's copy of a project."""
        copies = ((copy, project.shown) for project in self.projects for copy in project.copies)
        holding = [each for each in copies if path.is_relative_to(each[0])]
        if not holding:
            return path
        copy, shown = max(holding, key=lambda each: len(each[0].parts))
        return shown / path.relative_to(copy)

    def _stored_folders(self) -> list[tuple[Path, Path]]:
        """Returns each folder of the user's code with its place under `sources/`."""
        return [(self.home, Path()), *((each.shown, each.stored) for each in self.projects)]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def home_of(folder: Path) -> Path:
    """Returns the project folder of a workload that lies in `folder`.

    That is the current folder if it contains `folder`, and otherwise `folder` itself. The current
    folder is not used if it is the root or lies above the home folder, since paths from there would
    show the user's name.
    """
    current = Path.cwd().resolve()
    return current if folder.is_relative_to(current) and not is_above_home(current) else folder


def is_above_home(folder: Path) -> bool:
    """Returns whether a folder is the root, or lies above the user's home folder."""
    return folder in Path(os.path.expanduser("~")).parents or len(folder.parts) == 1
