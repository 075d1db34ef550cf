"""Where a script runs: in its real folder if a private view covers that, or else in a copy."""

import shutil
from pathlib import Path

from orchestrator.locations import cache_folder
from orchestrator.measure.executor import Rig
from orchestrator.measure.mirror import Mirror, strings_in, survey
from orchestrator.measure.parents import Message
from orchestrator.measure.workload import WorkloadFile
from orchestrator.store.files import file_name


class WorkingFolders:
    """The folders in which a file expects to run, for each side."""

    def __init__(self, file: WorkloadFile) -> None:
        self._file = file
        self._in_place: bool | None = None
        self._copies: dict[str, Mirror] = {}
        self._homes: dict[str, Mirror] = {}

    def task(self, rig: Rig, env: str) -> Message:
        """Puts the side's folders back as they were, and says where things are in them."""
        if home := rig.protection.home_of(env):
            self._homes[env] = home
            home.reset()
        if self._works_in_place(rig):
            return self._task()
        if not self._copies:
            self._copy(rig)
        self._copies[env].reset()
        return self._task(self._copies[env])

    def _task(self, copy: Mirror | None = None) -> Message:
        def place(real: Path) -> str:
            return str(copy.place_of(real) if copy else real)

        file = self._file
        return {
            "path": place(file.path),
            "source": file.source,
            "cwd": place(self._working_folder),
            "roots": [place(file.package), place(file.home)],
            "args": file.args,
            "starts_cold": True,
        }

    def _works_in_place(self, rig: Rig) -> bool:
        if self._in_place is None:
            self._in_place = rig.protection.can_work_in_place(self._task())
        return self._in_place

    @property
    def _working_folder(self) -> Path:
        """Jupyter runs a notebook in its own folder."""
        if self._file.kind == "notebook":
            return self._file.package
        return self._file.working_folder or Path.cwd().resolve()

    def _copy(self, rig: Rig) -> None:
        file = self._file
        named = " ".join(strings_in(file.source) + file.args)
        room = shutil.disk_usage(rig.scratch).free // (2 * len(rig.environments))
        roots = [file.package, self._working_folder, file.home]
        layout = survey(roots, named, room, [cache_folder(), rig.scratch])
        for number, env in enumerate(rig.environments, start=100):
            self._copies[env] = Mirror(layout, rig.scratch / f"{file_name(file.name)}-{number}")
        if layout.too_large and rig.settings.allow_writes:
            examples = ", ".join(path.name for path in layout.too_large[:3])
            rig.progress.say(
                f"{len(layout.too_large):,} large files and folders are linked, not copied "
                f"({examples}): what the script writes into those reaches the originals."
            )

    def describe(self, rig: Rig) -> str:
        """What the user should know before the file runs many times."""
        if self._works_in_place(rig):
            return "What it writes to files is thrown away each time. Network requests will repeat."
        rest = (
            "Writes elsewhere and network requests will repeat."
            if rig.settings.allow_writes
            else "Your own files are protected. Network requests will repeat."
        )
        return f"Each execution works in a scratch copy of its folder. {rest}"

    def as_real(self, env: str, text: str) -> str:
        for mirror in filter(None, (self._copies.get(env), self._homes.get(env))):
            text = text.replace(str(mirror.base), "")
        return text

    def take_inventory(self, rig: Rig, env: str, reply: Message) -> None:
        rig.recorder.imported(env, reply["imported"])
        paths = (Path(self.as_real(env, path)).resolve() for path in reply["local_files"])
        rig.recorder.sources(self._file, paths)
