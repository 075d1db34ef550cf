"""A Python script, whose top-level statements each get a time of their own."""

import ast
import os
import re
import shlex
import sys
import warnings
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Self

from orchestrator.errors import InputError
from orchestrator.measure.jobs import Job
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.processes.parents import ParentKey
from orchestrator.measure.programs.scripts import ScriptJob
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.workload import Reproducer, Workload
from orchestrator.model.case import Case, Region
from orchestrator.model.run import Run, Settings, WorkloadRecord
from orchestrator.sources.alignment import Group, Statement, shared_groups
from orchestrator.sources.notebook import Cell
from orchestrator.sources.text import read_source
from orchestrator.sources.top_level import is_in_package, parse, top_level
from orchestrator.worker.programs.statements import outline
from orchestrator.worker.protocol import Cut, Cuts, ScriptOutline

_MAX_STATEMENTS = 5000
_OUTLINE_SECONDS = 60.0
_EXIT = "# at exit: threads, exit handlers and child processes"
_COMPAT_V1 = (
    "import runpy, sys, tensorflow.compat.v1 as tf; tf.disable_v2_behavior(); "
    'sys.modules["tensorflow"] = tf; del sys.argv[0]; '
    'runpy.run_path(sys.argv[0], run_name="__main__")'
)


class Script(Workload):
    precedence = 100  # it takes what no other kind wants

    @classmethod
    def detects(cls, path: Path) -> bool:
        """Returns True, or raises InputError if the file's time as a script would mean nothing."""
        source = read_source(path)
        top = top_level(source)
        anyway = "To time the file as it is, pass --kind script."
        if top.only_defines(is_in_package(path)):
            inherited = ""
            if top.derives_classes():
                inherited = " If its classes inherit asv cases, pass --kind asv."
            raise InputError(
                f"{path.name} only defines things: run as a script, it would call none of them.",
                f"Compare a script that calls them, or add time_* functions.{inherited} {anyway}",
            )
        if found := _relative_import(source):
            raise InputError(
                f"{path.name} is a script, but line {found.lineno} (`{ast.unparse(found)}`) is a "
                "relative import, which Python does not allow in one.",
                f"{_as_module(path)} If it holds asv cases, pass --kind asv.",
            )
        return True

    @classmethod
    def find_jobs(
        cls, workloads: Sequence[Self], executor: Executor, recorder: Recorder
    ) -> Iterable[Job]:
        return [script._job(executor, recorder) for script in workloads]

    @classmethod
    def reproducer(
        cls, run: Run, record: WorkloadRecord, case: Case, files: dict[str, str]
    ) -> Reproducer | None:
        settings = run.manifest.settings
        words = [*python_words(settings), record.path, *settings.script_args]
        return Reproducer(case.name, files, shlex.join(words))

    def remedy(self, reason: str) -> str:
        """Returns advice if the file failed to import its own package, and otherwise ""."""
        top = re.escape(module_name(self.path)[1].partition(".")[0])
        lacks = rf"ModuleNotFoundError: No module named '{top}'|.*attempted relative import"
        return _as_module(self.path) if re.match(lacks, reason) else ""

    def leading_regions(self) -> Sequence[Region]:
        """Returns the regions that run before the file's first statement."""
        return []

    def cell_at(self, line: int) -> Cell | None:
        """Returns the notebook cell that holds a line, or None for a plain script.

        The statements of one cell are timed together.
        """
        return None

    def _job(self, executor: Executor, recorder: Recorder) -> ScriptJob:
        sides = self.by_variant(executor.variants)
        others = {side.source: side for side in sides.values() if side.source != self.source}
        regions, tasks = self.outline(list(others.values()), executor)
        by_source = dict(zip([self.source, *others], tasks, strict=True))
        by_side = {env: by_source[side.source] for env, side in sides.items()}
        return ScriptJob(self, regions, by_side, executor, recorder)

    def outline(
        self, others: list[Self], executor: Executor
    ) -> tuple[list[Region], list[ScriptOutline]]:
        """Returns the script's regions, and an outline for each version of the script.

        An outline says which region each statement belongs to. The first outline is this script's.
        The rest are those of `others`, which are the versions that other sides have.
        """
        versions = [self, *others]
        cuts = [each._cuts(executor) for each in versions]
        groups = shared_groups(
            [
                (each.source, [Statement(cut["line"], cut["is_import"]) for cut in own])
                for each, own in zip(versions, cuts, strict=True)
            ]
        )
        if groups is None:
            raise InputError(
                f"Of the sides' versions of {self.path.name}, only some have imports or a body.",
                "Compare a script that every side has.",
            )
        regions, index_of = self._statements(cuts[0], groups[0])
        self._complete(regions)
        return regions, [
            ScriptOutline(
                imports=[index for index, each in enumerate(regions) if each.is_import],
                exit_index=len(regions) - 1,
                statement_lines=[each.line for each in regions],
                indexes=[index_of[each] for each in own],
            )
            for own in groups
        ]

    def _complete(self, regions: list[Region]) -> None:
        """Fills in each region's source text, and appends a region for what Python does at exit."""
        if all(region.is_import for region in regions):
            raise InputError(
                f"{self.path} has nothing to time: it holds no statement but imports.",
                "To time an import, write `def timeraw_import(): return 'import tensorflow'`.",
            )
        if len(regions) > _MAX_STATEMENTS:
            raise InputError(
                f"{self.path} has more than {_MAX_STATEMENTS:,} top-level statements.",
                "Move some into a function.",
            )
        lines = self.source.split("\n")
        for region in (each for each in regions if each.line):
            region.source = "\n".join(lines[region.line - 1 : region.end_line])
        end = len(self.source.rstrip("\n").split("\n")) + 1
        regions.append(Region(line=end, end_line=end, source=_EXIT, is_exit=True))

    def _statements(
        self, cuts: list[Cut], groups: list[Group]
    ) -> tuple[list[Region], dict[Group, int]]:
        """Builds the script's regions, and returns them with the region index of each group.

        `cuts` are the script's statements. `groups` holds the group of each one, by which
        statements are matched between the sides' versions of the script.
        """
        positions: dict[Hashable, int] = {}
        regions = list(self.leading_regions())
        indexes: dict[Group, int] = {}
        for cut, group in zip(cuts, groups, strict=True):
            cell = self.cell_at(cut["line"])
            identity = (cell.line if cell else cut["line"], cut["is_import"])
            if group not in indexes and identity not in positions:
                positions[identity] = len(regions)
                parent = None if cell or cut["parent"] is None else indexes[groups[cut["parent"]]]
                regions.append(
                    Region(
                        line=cut["line"],
                        end_line=cut["end_line"],
                        is_import=cut["is_import"],
                        parent=parent,
                        cell=cell.number if cell else None,
                    )
                )
            region = regions[indexes.setdefault(group, positions.get(identity, 0))]
            region.end_line = max(region.end_line, cut["end_line"])
        return regions, indexes

    def _cuts(self, executor: Executor) -> list[Cut]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return outline(self.source)
        except (SyntaxError, ValueError, RecursionError) as error:
            # The environments' Python may know syntax that ours does not.
            task = self.task()
            task["runner"] = "outline"
            tasks = {("", env): task for env in executor.variants}
            with executor.workers(ParentKey(executor.cpus), tasks, _OUTLINE_SECONDS) as workers:
                replies = workers.replies(Cuts)
            if len(replies) == len(tasks):
                return next(iter(replies.values()))["cuts"]
            line = getattr(error, "lineno", None) or 1
            cell = self.cell_at(line)
            place = f"cell {cell.number}, line {line - cell.line + 1}" if cell else f"line {line}"
            version = ".".join(map(str, sys.version_info[:2]))
            raise InputError(
                f"{self.path}, {place}: {getattr(error, 'msg', error)}.",
                f"It parses neither on Python {version} nor in every environment. "
                "Fix that line, or pass --kind if the file is not a script.",
            ) from error


def python_words(settings: Settings) -> list[str]:
    """Returns the start of a command line that runs a script with the run's settings."""
    return ["python", "-c", _COMPAT_V1] if settings.compat_v1 else ["python"]


def module_name(path: Path) -> tuple[Path, str]:
    """Returns the folder from which a file is imported, and its dotted name there."""
    root, current = path.parent, Path.cwd().resolve()
    while (root / "__init__.py").is_file():
        root = root.parent
    # A package needs no `__init__.py`, and then the current folder is the best guess.
    tops = (each for each in (current / "src", current) if path.is_relative_to(each))
    root = next(tops, root) if root == path.parent else root
    parts = path.with_suffix("").relative_to(root).parts
    return root, ".".join(parts).removesuffix(".__main__")


def _as_module(path: Path) -> str:
    root, name = module_name(path)
    current = Path.cwd().resolve()
    where = "" if root in (current, current / "src") else f", in {os.path.relpath(root)}"
    return f"Run it as a module: verdiff compare -m {name}{where}."


def _relative_import(source: str) -> ast.ImportFrom | None:
    """Returns the first relative import on which the file is sure to fail as a script."""
    tree = parse(source)
    if tree is None or "__package__" in source:
        return None
    return next((n for n in tree.body if isinstance(n, ast.ImportFrom) and n.level), None)
