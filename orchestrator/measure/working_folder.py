"""Where a script runs, so that the user's files stay as they are."""

import re
import shutil
from pathlib import Path

from orchestrator.locations import cache_folder
from orchestrator.measure.mirror import Mirror, survey
from orchestrator.measure.rig import Rig
from orchestrator.measure.wire import Message
from orchestrator.measure.workloads import WorkloadFile
from orchestrator.results.files import file_name

_STRINGS = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"")


class WorkingFolders:
    """Each side's copy of the folders in which a file expects to run."""

    def __init__(self, file: WorkloadFile) -> None:
        self._file = file
        self._by_env: dict[str, Mirror] = {}

    def task(self, rig: Rig, env: str) -> Message:
        """Puts the side's folder back as it was, and says where things are in it."""
        if not self._by_env:
            self._create(rig)
        mirror, file = self._by_env[env], self._file
        mirror.reset()
        return {
            "path": str(mirror.place_of(file.path)),
            "source": file.source,
            "cwd": str(mirror.place_of(self._working_folder)),
            "roots": [str(mirror.place_of(folder)) for folder in (file.package, file.home)],
            "args": file.args,
        }

    @property
    def _working_folder(self) -> Path:
        """Jupyter runs a notebook in its own folder."""
        if self._file.kind == "notebook":
            return self._file.package
        return self._file.working_folder or Path.cwd().resolve()

    def _create(self, rig: Rig) -> None:
        named = " ".join(_STRINGS.findall(self._file.source) + self._file.args)
        room = shutil.disk_usage(rig.scratch).free // (2 * len(rig.environments))
        roots = [self._file.package, self._working_folder]
        layout = survey(roots, named, room, [cache_folder(), rig.scratch])
        for number, env in enumerate(rig.environments, start=100):
            self._by_env[env] = Mirror(
                layout, rig.scratch / f"{file_name(self._file.name)}-{number}"
            )
        if layout.too_large:
            examples = ", ".join(path.name for path in layout.too_large[:3])
            rig.progress.say(
                f"{len(layout.too_large):,} large files and folders are linked, not copied "
                f"({examples}): what the script writes into those reaches the originals."
            )

    def describe(self, rig: Rig) -> str:
        """What the user should know before the file runs many times."""
        return (
            "Each execution works in a scratch copy of its folder. Writes elsewhere and network "
            "requests will repeat."
        )

    def as_real(self, env: str, text: str) -> str:
        return text.replace(str(self._by_env[env].base), "")

    def take_inventory(self, rig: Rig, env: str, reply: Message) -> None:
        rig.recorder.imported(env, reply["imported"])
        paths = (Path(self.as_real(env, path)).resolve() for path in reply["local_files"])
        rig.recorder.sources(self._file, paths)
