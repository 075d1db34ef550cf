"""Where a script runs: in its real folder if a private view covers that, or else in a copy."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import file_name
from orchestrator.locations import cache_folder
from orchestrator.measure.processes.children import Child
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.protection.mirror import Mirror, strings_in, survey
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.results.finding import written_files
from orchestrator.measure.stacks.sampler import SampledTask, Sampler
from orchestrator.measure.workload_files import WorkloadFiles
from orchestrator.model.lines import SampledLines, SourceLine
from orchestrator.sources.alignment import matching_lines
from orchestrator.sources.text import read_source
from orchestrator.sources.top_level import statement_starts
from orchestrator.worker import origins
from orchestrator.worker.protocol import Inventory, Task


class WorkingFolders:
    """The folders in which a workload expects to run, for each side."""

    def __init__(self, workload: WorkloadFiles, executor: Executor, recorder: Recorder) -> None:
        self._workload, self._executor, self._recorder = workload, executor, recorder
        self._sides = workload.by_variant(executor.variants)
        self._copies: dict[str, Mirror] = {}

    def task(self, env: str) -> Task:
        """Resets a side's scratch folders, and returns a task with the paths that the side uses."""
        if home := self._executor.protection.home_of(env):
            home.reset()
        if self._works_in_place:
            return self._task(self._sides[env])
        if not self._copies:
            self._copy()
        self._copies[env].reset()
        return self._task(self._sides[env], self._copies[env].place_of)

    def _task(self, workload: WorkloadFiles, place: Callable[[Path], Path] = Path) -> Task:
        path, package, home = map(place, (workload.path, workload.package, workload.home))
        return {
            **replace(workload, path=path, package=package, home=home).task(),
            "cwd": str(place(self._cwd_of(workload))),
            "args": workload.args,
            "starts_cold": True,
        }

    def _cwd_of(self, side: WorkloadFiles) -> Path:
        """Returns the current folder for a side's executions.

        A side that is another git revision works in that revision's checkout. Any other side works
        in the user's folder, which has the data, unless it finds its code in the current folder.
        """
        is_revision = side.checkout_root != self._workload.checkout_root
        return side.cwd if is_revision or side.finds_code_in_cwd else self._workload.cwd

    @cached_property
    def _works_in_place(self) -> bool:
        tasks = {each.path: self._task(each) for each in self._sides.values()}
        return all(map(self._executor.protection.can_work_in_place, tasks.values()))

    def _copy(self) -> None:
        scratch, sides = self._executor.scratch, self._sides.values()
        named = " ".join(word for each in sides for word in strings_in(each.source) + each.args)
        room = shutil.disk_usage(scratch).free // (2 * len(sides))
        roots = [root for each in sides for root in (each.package, self._cwd_of(each), each.home)]
        layout = survey(roots, named, room, [cache_folder(), scratch])
        for number, env in enumerate(self._sides, start=100):
            folder = scratch / f"{file_name(self._workload.name)}-{number}"
            self._copies[env] = Mirror(layout, folder)
        if layout.too_large and self._executor.settings.allow_writes:
            examples = ", ".join(path.name for path in layout.too_large[:3])
            self._recorder.progress.say(
                f"{len(layout.too_large):,} large files and folders are linked, not copied "
                f"({examples}): what the script writes into those reaches the originals."
            )

    @property
    def leaves_no_trace(self) -> bool:
        """Returns whether all that an execution writes or sends is thrown away or refused."""
        settings, protection = self._executor.settings, self._executor.protection
        is_allowed = settings.allow_writes or settings.allow_network
        return not is_allowed and not protection.supervisor.notice()

    def describe(self) -> str:
        """Returns text that says which of the workload's effects are discarded and which repeat."""
        settings, protection = self._executor.settings, self._executor.protection
        if self._works_in_place:
            said = ["What it writes to files is thrown away each time."]
        else:
            said = ["Each execution works in a scratch copy of its folder."]
            if settings.allow_writes:
                said.append("Writes elsewhere will repeat.")
            else:
                said.append("Your own files are protected.")
        if settings.allow_network:
            said.append("What it does over the network will repeat.")
        elif not protection.supervisor.notice():
            said.append("It can reach only the servers that it starts itself.")
        return " ".join(said)

    def as_real(self, env: str, text: str) -> str:
        for mirror in filter(None, (self._copies.get(env), self._executor.protection.home_of(env))):
            text = text.replace(str(mirror.base), "")
        return text

    def written(self, env: str, child: Child) -> dict[str, Path]:
        """Returns where each file is that a finished execution wrote, by the file's name."""
        side, protection = self._sides[env], self._executor.protection
        mirrors = filter(None, (protection.home_of(env), self._copies.get(env)))
        places = {mirror.base: Path("/") for mirror in mirrors}
        task = self._task(side, self._copies[env].place_of if self._copies else Path)
        orders = protection.for_child(task, env, child.folder)
        for number, overlay in enumerate(orders["view"]["overlays"] if "view" in orders else []):
            places[Path(orders["layers"], str(number), "upper")] = Path(overlay["folder"])
        return written_files(places, [self._cwd_of(side), side.home])

    def stored_as(self, env: str, path: str) -> str | None:
        """Stores a source file in the run, and returns the name under which it is stored.

        `path` is the file's path as a worker saw it. Returns None if the file is not the user's.
        """
        real, side = Path(self.as_real(env, path)), self._sides[env]
        is_users = origins.users_file(str(real), side.roots)
        if not (is_users or real == side.path) or not (stored := side.stored_as(real)):
            return None
        if real.is_relative_to(side.home):
            real = self._workload.home / real.relative_to(side.home)
        self._recorder.sources(self._workload, [real])
        return stored

    def sampler(self, child: Child, env: str, imports: list[int]) -> Sampler:
        """Returns a stack sampler for one execution, which names files as the run stores them."""
        if not self._executor.settings.lines:
            return Sampler(child)
        place = self._copies[env].place_of if self._copies else Path
        task = SampledTask(**self._task(self._sides[env], place), imports=imports)

        def name_file(path: str) -> str | None:
            own = self._sides[env]
            real = own.path if path == task["path"] else Path(self.as_real(env, path)).resolve()
            name = own.stored_as(real)
            return name and self._recorder.redactor.name(name)

        return Sampler(child, task, name_file, self._recorder.notice)

    def renumbered(self, env: str, executions: list[SampledLines]) -> list[SampledLines]:
        """Converts the line numbers in a side's stack samples to those of the stored files.

        This changes `executions` in place and returns it. Only files of which the side has a
        different version are affected.
        """
        own, side = self._workload, self._sides[env]
        for sampled in executions if side.home != own.home else ():
            for file in list(sampled.checksums):
                relative = Path(file.removesuffix(own.stored_suffix)).relative_to(own.prefix)
                is_own = own.home / relative == own.path
                with suppress(InputError):
                    texts = (
                        w.source if is_own else read_source(w.home / relative) for w in (side, own)
                    )
                    _renumber(sampled, file, *texts)
        return executions

    def take_inventory(self, env: str, inventory: Inventory) -> None:
        paths = [str(Path(self.as_real(env, path)).resolve()) for path in inventory["local_files"]]
        read = [self.as_real(env, path) for path in inventory["files_read"]]
        real: Inventory = {**inventory, "local_files": paths, "files_read": read}
        self._recorder.inventory(self._workload, env, real, self._cwd_of(self._sides[env]))


def _renumber(sampled: SampledLines, file: str, theirs: str, own: str) -> None:
    if theirs == own:
        return
    numbers = matching_lines(theirs, own)

    def moved(place: SourceLine) -> SourceLine | None:
        if place.file != file:
            return place
        return place.model_copy(update={"line": n}) if (n := numbers.get(place.line)) else None

    sampled.lines = [each for each in sampled.lines if moved(each.path[-1])]
    for each in sampled.lines:
        each.path = list(filter(None, map(moved, each.path)))
    del sampled.checksums[file]
    sampled.unmatched[file] = sorted({*statement_starts(own).values()} - {*numbers.values()})
