"""Writes the lock that lies beside an environment's TOML file."""

from collections.abc import Callable
from pathlib import Path

from orchestrator.environments import named, pruning
from orchestrator.environments.building import log_for
from orchestrator.environments.fetching import obtain
from orchestrator.environments.index_settings import index_settings, without_local_links
from orchestrator.environments.installing import Build
from orchestrator.environments.resolving import Problem, resolve
from orchestrator.environments.sharing import share_python
from orchestrator.environments.sides import side_for
from orchestrator.environments.spec import Spec
from orchestrator.environments.toml_file import lock_header, lock_path, read_toml_file
from orchestrator.errors import BuildError, InputError, did_you_mean


def write_lock_file(text: str, on_progress: Callable[[str], None]) -> Path:
    """`text` is a TOML file's path, or the name of a shipped one."""
    toml = Path(text) if text.lower().endswith(".toml") else named.path_of(text)
    if not toml:
        raise InputError(
            f"{text} is neither a named environment nor a TOML file, and only those have a lock.",
            did_you_mean(text, named.names()) or "Put the requirements in a TOML file.",
        )
    request, as_written = (read_toml_file(toml.absolute(), locked=False) for _ in range(2))
    if any(requirement.url for requirement in request.requirements):
        raise InputError(
            f"{text} names a file or a URL, which a lock cannot hold.", "Use it without a lock."
        )
    side = side_for(request)
    share_python([side])
    requirements = tuple(map(str, request.requirements))
    log = log_for(Spec(request.name, requirements=requirements))
    try:
        with pruning.downloading():
            interpreter = obtain(side.python, log, on_progress)
            job = Build(interpreter, without_local_links(index_settings()), log, on_progress)
            resolution = resolve(job, Problem(requirements, side.as_of))
        header = lock_header(as_written, side.minor, side.as_of)
        lock_path(toml).write_text(header + resolution.lock, encoding="utf-8")
    except BuildError as error:
        raise BuildError(
            f"Cannot lock {text}: {error.cause}", f"{error.remedy}\nLog: {log}"
        ) from None
    except OSError as error:
        raise BuildError(
            f"Cannot write {error.filename or lock_path(toml)}: {error.strerror}.",
            "Check the disk and the folder's permissions.",
        ) from None
    return lock_path(toml)
