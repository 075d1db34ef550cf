"""How a run was begun, exactly. A run's folder is redacted and goes public, so this lies elsewhere.

It is kept in the user's state folder under the run's id, and so follows a folder that is moved.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.environments.spec import Spec
from orchestrator.environments.variables import tuning_variables
from orchestrator.errors import InputError
from orchestrator.experiments.resume import refusal
from orchestrator.files import file_name, replacing
from orchestrator.locations import state_folder
from orchestrator.model.run import Manifest
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor, is_hidden
from orchestrator.store.folder import MANIFEST, read_manifest

MOST_KEPT = 1000
KEPT_DAYS = 90


@dataclass(frozen=True)
class Invocation:
    command: list[str]
    folder: str  # in which it was typed
    script_args: list[str]
    variables: list[dict[str, str]]  # of each environment
    shell: dict[str, str]  # the shell's tuning variables, and its secrets that the command holds

    @classmethod
    def of(cls, command: list[str], script_args: list[str], specs: Sequence[Spec]) -> "Invocation":
        # Without such a variable, a resumed run would not know to hide its value.
        redactor, typed = Redactor(), " ".join(command)
        secrets = {
            name: value
            for name, value in os.environ.items()
            if value in typed and is_hidden(redactor.text(value))
        }
        variables = [dict(spec.variables) for spec in specs]
        return cls(command, str(Path.cwd()), script_args, variables, tuning_variables() | secrets)


def load(run_id: str) -> Invocation | None:
    try:
        return Invocation(**json.loads(_path(run_id).read_bytes())) if run_id else None
    except (OSError, ValueError, TypeError):
        return None


@contextmanager
def remembered(
    invocation: Invocation, wanted: Manifest, folder: Path, progress: Progress
) -> Iterator[None]:
    """Keeps it for the run in `folder`, whose id `wanted` takes. One that differs is refused.

    If the request then turns out to be wrong, what was kept before is put back.
    """
    earlier = None
    if (folder / MANIFEST).exists():
        stored = read_manifest(folder)
        wanted.id = stored.id or wanted.id
        if earlier := load(wanted.id):
            _check(earlier, invocation)
        elif any(map(is_hidden, stored.settings.script_args)):
            progress.say("The run's hidden arguments are not on this machine, so go unchecked.")
    try:
        _save(wanted.id, invocation)
    except OSError as error:
        progress.say(
            f"Cannot write to {state_folder()} ({error.strerror}), so --resume may need the full "
            "command. Set VERDIFF_STATE_DIR to a folder that you can write to."
        )
    try:
        yield
    except InputError:
        with suppress(OSError):
            if earlier:
                _save(wanted.id, earlier)
            else:
                _path(wanted.id).unlink()
        raise


def _check(earlier: Invocation, now: Invocation) -> None:
    """Names what differs, and never shows a value."""
    if earlier.script_args != now.script_args:
        raise refusal("the script's arguments are not as they were")
    for before, after in zip(earlier.variables, now.variables, strict=False):
        if names := _differing(before, after):
            raise refusal(f"an environment has changed (its variables: {names})")
    if names := _differing(earlier.shell, now.shell):
        raise refusal(f"the shell's variables have changed ({names})")


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    return ", ".join(sorted(dict(before.items() ^ after.items())))


def _path(run_id: str) -> Path:
    return state_folder() / "invocations" / f"{file_name(run_id)}.json"


def _save(run_id: str, invocation: Invocation) -> None:
    path = _path(run_id)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.touch(mode=0o600)
        # JSON's escapes keep bytes that are not UTF-8.
        draft.write_text(json.dumps(asdict(invocation)), encoding="ascii")
    with suppress(FileNotFoundError):  # another run is pruning
        _prune(path.parent)


def _prune(folder: Path) -> None:
    ages = sorted((time.time() - path.stat().st_mtime, path) for path in folder.iterdir())
    for position, (seconds, path) in enumerate(ages):
        if position >= MOST_KEPT or seconds > KEPT_DAYS * 24 * 3600:
            path.unlink()
