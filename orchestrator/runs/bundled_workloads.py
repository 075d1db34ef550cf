"""The workloads of a bundle, made into files that can be measured under the same names."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from orchestrator.errors import InputError
from orchestrator.locations import BUILT_IN_SUITE, cache_folder
from orchestrator.measure.mirror import MAX_COPIED_BYTES, Layout, Mirror, survey
from orchestrator.measure.workloads import WorkloadFile, digest, find_workloads
from orchestrator.records import Notice
from orchestrator.report.formatting import join_words
from orchestrator.results.files import write_atomically
from orchestrator.results.manifest import Case, Workload
from orchestrator.results.run import Run
from orchestrator.sources.notebook import Cell
from orchestrator.sources.text import read_text

_CODE_SUFFIXES = (".py", ".pyc", ".so")


@dataclass
class BundledWorkloads:
    cases: Sequence[Case]
    installed: list[WorkloadFile] = field(default_factory=list)  # of our own built-in suite
    bundled: list[Workload] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # all of the stranger's code
    notices: list[Notice] = field(default_factory=list)

    def files(self, scratch: Path, args: list[str], out: Path) -> list[WorkloadFile]:
        """Writes the sources into a copy of the current folder, which supplies the data files."""
        if not self.bundled:
            return self.installed
        current = Path.cwd().resolve()
        named = " ".join([*self.sources.values(), *args])
        layout = survey(
            [current], named, MAX_COPIED_BYTES, [cache_folder(), scratch, out.resolve()]
        )
        _make_room(layout, current, [current / path for path in self.sources])
        mirror = Mirror(layout, scratch / "bundle")
        mirror.reset()
        home = mirror.place_of(current)
        for path, text in self.sources.items():
            write_atomically(home / path, text)
        return [*self.installed, *(self._file(each, home, args) for each in self.bundled)]

    def _file(self, workload: Workload, home: Path, args: list[str]) -> WorkloadFile:
        is_notebook = workload.kind == "notebook"
        stored = PurePosixPath(workload.path)
        depth = min(max(0, workload.package_depth), len(stored.parents) - 1)
        return WorkloadFile(
            home / (stored.with_suffix("") if is_notebook else stored),
            workload.kind,
            self.sources[workload.path],
            package=home / stored.parents[depth],
            home=home,
            name=workload.name,
            args=[] if workload.kind == "asv" else args,
            cells=_cells(case for case in self.cases if case.workload == workload.name),
            working_folder=home,
        )


def choose_workloads(run: Run) -> BundledWorkloads:
    """Reads only; nothing is written or imported."""
    manifest = run.manifest
    chosen = BundledWorkloads(manifest.cases)
    measured = {case.workload for case in manifest.cases}
    workloads = [w for w in manifest.workloads if w.name in measured or not manifest.shard]
    suite = find_workloads([]) if any(workload.built_in for workload in workloads) else []
    absent = []
    for workload in workloads:
        sources = {path: run.sources[path] for path in workload.files if path in run.sources}
        if workload.built_in and (ours := _installed(workload, sources, suite)):
            chosen.installed.append(ours)
        elif workload.path in sources:
            chosen.bundled.append(workload)
            chosen.sources |= sources
        else:
            absent.append(workload.path)
    why = "before it was measured" if manifest.settings.include_source else "with --no-source"
    lack = (
        f"The bundle has no source for {join_words(absent[:5]) or 'any case'}: it was made {why}."
    )
    if not (chosen.installed or chosen.bundled):
        raise InputError(
            f"{lack} It cannot be rerun.",
            "Ask for a bundle with the source, or for the files and then use `verdiff compare`.",
        )
    if absent:
        chosen.notices.append(Notice(message=f"{lack} That is left out."))
    digests = {path: each for w in chosen.bundled for path, each in w.file_digests.items()}
    if altered := [
        path for path, text in chosen.sources.items() if digest(text) != digests.get(path)
    ]:
        chosen.notices.append(
            Notice(
                message=f"The bundle's copy of {join_words(altered[:5])} is not exactly what the "
                "reporter ran. Private paths and credentials are taken out of a bundle's source."
            )
        )
    return chosen


def _installed(
    workload: Workload, sources: Mapping[str, str], suite: Sequence[WorkloadFile]
) -> WorkloadFile | None:
    """Our own copy, unless the bundle brings another: `built_in` is only the stranger's word."""
    for path, text in sources.items():
        ours = BUILT_IN_SUITE / PurePosixPath(path).name
        if not (ours.is_file() and read_text(ours) == text):
            return None
    stored = PurePosixPath(workload.path)
    prefix = "/".join(stored.parts[:-2]) if sources else ""
    found = (file for file in suite if file.path.name == stored.name)
    return next((replace(file, name=workload.name, prefix=prefix) for file in found), None)


def _make_room(layout: Layout, current: Path, sources: Sequence[Path]) -> None:
    """Leaves no link for a source to be written through, and no module of ours to be imported."""
    taken = set(sources)
    folders = dict.fromkeys(folder for path in sources for folder in reversed(path.parents))

    def stays(path: Path) -> bool:
        return taken.isdisjoint([path, *path.parents])

    def is_data(path: Path) -> bool:
        is_code = path.suffix in _CODE_SUFFIXES or os.path.exists(path / "__init__.py")
        return path not in folders and stays(path) and not (is_code and current in path.parents)

    layout.folders = dict.fromkeys(filter(stays, layout.folders | folders))
    layout.copies = set(filter(is_data, layout.copies))
    layout.links = set(filter(is_data, layout.links))


def _cells(cases: Iterable[Case]) -> list[Cell]:
    """A bundle has a notebook's code only; its statements say which cell each line was in."""
    cells: dict[int, Cell] = {}
    for statement in (statement for case in cases for statement in case.statements):
        if (number := statement.cell) is not None:
            cell = cells.setdefault(number, Cell(number=number, line=statement.line, end_line=0))
            cell.end_line = max(cell.end_line, statement.end_line)
    return list(cells.values())
