"""The environments that a search added to the cache, which it removes again."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.environments import store
from orchestrator.environments.building import remove
from orchestrator.environments.model import Environment
from orchestrator.results.files import write_atomically


class Built:
    """The list is kept in a file, so that a resumed search still clears up after itself."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: set[str] = set()
        with suppress(OSError, UnicodeError):
            self._names = set(path.read_text(encoding="utf-8").split())

    def add(self, environment: Environment) -> None:
        if environment.folder and not environment.cached:
            self._names.add(environment.folder.name)
            self._save()

    def remove_all_but(self, needed: Iterable[Environment]) -> None:
        unwanted = self._names - {each.folder.name for each in needed if each.folder}
        if not unwanted:
            return
        remove(entry.folder for entry in store.entries() if entry.folder.name in unwanted)
        self._names -= unwanted
        self._save()

    def _save(self) -> None:
        write_atomically(self._path, "".join(f"{name}\n" for name in sorted(self._names)))
