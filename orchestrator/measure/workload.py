"""The user's files: what kind each is, and what its cases will be called."""

import ast
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from orchestrator.errors import InputError, did_you_mean
from orchestrator.locations import BUILT_IN_SUITE
from orchestrator.measure.detection import (
    defines_cases,
    derives_classes,
    guess_kind,
    relative_import,
)
from orchestrator.model.records import Notice, storable
from orchestrator.model.run import WorkloadKind, WorkloadRecord
from orchestrator.sources.notebook import Cell, read_notebook
from orchestrator.sources.text import read_text

MAX_SUITE_FILES = 2000


@dataclass
class WorkloadFile:
    """One file to load: a script, a notebook, a benchmark file, or a module of an asv suite."""

    path: Path
    kind: WorkloadKind
    source: str
    package: Path  # the folder from which its sibling modules are imported
    home: Path  # the folder that the run's `sources/` stands for
    name: str = ""  # what its cases' names start with
    prefix: str = ""  # keeps its stored files apart from others of the same name
    args: list[str] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    working_folder: Path | None = None  # a script's, if not the current folder
    setup_once: bool = False  # the default of an asv module's `verdiff_setup_once`

    def stored_as(self, path: Path) -> str | None:
        """Where a file goes under `sources/`; None if it is not the user's."""
        if not path.is_relative_to(self.home):
            return None
        stored = storable(str(PurePosixPath(self.prefix, *path.relative_to(self.home).parts)))
        # What is stored of a notebook is its code.
        return f"{stored}.py" if path == self.path and self.kind == "notebook" else stored

    def record(self) -> WorkloadRecord:
        return WorkloadRecord(
            name=self.name,
            kind=self.kind,
            path=self.stored_as(self.path) or self.path.name,
            digest=digest(self.source),
            built_in=self.package == BUILT_IN_SUITE,
            package_depth=len(self.path.parent.parts) - len(self.package.parts),
        )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def find_workloads(paths: Sequence[Path], kind: WorkloadKind | None = None) -> list[WorkloadFile]:
    """No paths means the built-in suite."""
    found: dict[Path, WorkloadFile] = {}
    for given in paths or [BUILT_IN_SUITE]:
        path = _existing(given)
        for file in _suite(path) if path.is_dir() else [_single(path, kind)]:
            found.setdefault(file.path, file)
    files = list(found.values())
    _name(files)
    return files


def _existing(given: Path) -> Path:
    path = given.expanduser()
    if not path.exists():
        neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
        raise InputError(
            f"There is no workload at {given}.",
            did_you_mean(path.name, neighbours)
            or "Give a script, a notebook, a benchmark file or a folder of asv benchmarks.",
        )
    return path.resolve()


def _single(path: Path, kind: WorkloadKind | None) -> WorkloadFile:
    if kind == "notebook" or (kind is None and path.suffix.lower() == ".ipynb"):
        notebook = read_notebook(path)
        file = WorkloadFile(path, "notebook", notebook.source, path.parent, _home(path.parent))
        file.cells, file.notices = notebook.cells, notebook.notices
        return file
    source = read_text(path)
    kind = kind or _kind_of(path, source)
    if kind == "asv":
        return _module(path, source, path.parent)
    return WorkloadFile(path, kind, source, path.parent, _home(path.parent))


def _kind_of(path: Path, source: str) -> WorkloadKind:
    """Refuses a file whose time as a script would say nothing of the code in it."""
    kind = guess_kind(source, path)
    anyway = "To time the file as it is, pass --kind script."
    if kind == "tests":
        raise InputError(
            f"{path.name} only defines tests: run as a script, it would run none of them.",
            "Write a script that calls pytest.main or unittest.main, or asv cases such as time_* "
            f"functions. {anyway}",
        )
    if kind == "definitions":
        inherited = " If its classes inherit asv cases, pass --kind asv." * derives_classes(source)
        raise InputError(
            f"{path.name} only defines things: run as a script, it would call none of them.",
            f"Compare a script that calls them, or add time_* functions.{inherited} {anyway}",
        )
    if kind == "script" and (found := relative_import(source)):
        raise InputError(
            f"{path.name} is a script, but line {found.lineno} (`{ast.unparse(found)}`) is a "
            "relative import, which Python does not allow in one.",
            "Import by the full name, or compare a script that imports this module. "
            "If it holds asv cases, pass --kind asv.",
        )
    return kind


def _module(path: Path, source: str, folder: Path) -> WorkloadFile:
    while (folder / "__init__.py").is_file() and (folder.parent / "__init__.py").is_file():
        folder = folder.parent
    # A package is stored with its folder, since it may import itself by name.
    top = folder.parent if (folder / "__init__.py").is_file() else folder
    home = top if folder == BUILT_IN_SUITE else _home(top)
    return WorkloadFile(path, "asv", source, folder, home)


def _suite(folder: Path) -> list[WorkloadFile]:
    files = []
    sources = {path: read_text(path) for path in _python_files(folder)}
    kinds = {path: guess_kind(source, path) for path, source in sources.items()}
    suites = {path.parent for path, kind in kinds.items() if kind == "asv"}
    for path, source in sources.items():
        kind = kinds[path]
        # Only what looks like a benchmark is loaded: importing a script would run it.
        in_package = (path.parent / "__init__.py").is_file()
        may_inherit = kind == "definitions" and path.parent in suites and derives_classes(source)
        might_be = in_package and (may_inherit or defines_cases(source))
        if kind == "asv" or (might_be and kind != "tf-benchmark"):
            files.append(_module(path, source, folder))
        elif kind == "tf-benchmark":
            files.append(WorkloadFile(path, kind, source, path.parent, _home(folder)))
    if not files:
        raise InputError(
            f"{folder} holds no asv cases (such as time_* functions) and no tf.test.Benchmark.",
            "To compare scripts or notebooks, name the files.",
        )
    return files


def _python_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if name.isidentifier()
            and not any(os.path.exists(Path(parent, name, m)) for m in ("pyvenv.cfg", "conda-meta"))
        )
        found += (Path(parent, name) for name in sorted(names) if name.lower().endswith(".py"))
        if len(found) > MAX_SUITE_FILES:
            raise InputError(
                f"{folder} holds more than {MAX_SUITE_FILES:,} Python files.",
                "Give the folder of the benchmarks themselves.",
            )
    return [path for path in found if not path.name.startswith(".")]


def _home(folder: Path) -> Path:
    """The current folder if that holds the workload and says nothing about who the user is."""
    current = Path.cwd().resolve()
    above_home = current in Path(os.path.expanduser("~")).parents or len(current.parts) == 1
    return current if folder.is_relative_to(current) and not above_home else folder


def _name(files: list[WorkloadFile]) -> None:
    """Names that collide gain their folder, and then their suffix."""
    spellings = {}
    for file in files:
        parts = file.path.with_suffix("").parts[1:]
        parts = parts[:-1] if file.path.stem == "__init__" else parts
        spellings[file.path] = [".".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]
    for file in files:
        rivals = [names for path, names in spellings.items() if path != file.path]
        same_stem = [names for names in rivals if names[0] == spellings[file.path][0]]
        unique = (n for n in spellings[file.path] if not any(n in names for names in same_stem))
        file.name = storable(next(unique, file.path.name))
    homes = list(dict.fromkeys(file.home for file in files))
    if len(homes) > 1:
        distinct = len({home.name for home in homes}) == len(homes)
        for file in files:
            number = "" if distinct else f"{homes.index(file.home) + 1}/"
            file.prefix = number + file.home.name
