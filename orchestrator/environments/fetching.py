"""Downloads an interpreter into the cache: through uv, else from conda-forge."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from orchestrator.environments import cache
from orchestrator.environments.commands import Command, run
from orchestrator.environments.failures import explain
from orchestrator.environments.index_settings import index_settings
from orchestrator.environments.interpreters import (
    Interpreter,
    choose,
    describe,
    fetched_folder,
    find,
    interpreter_of,
    prefers_installed,
)
from orchestrator.environments.pythons import CONDA_FORGE, interpreter_at, is_path
from orchestrator.environments.tools import downloads_folder, installer_variables, uv_command
from orchestrator.errors import BuildError, InputError
from orchestrator.files import delete


def obtain(request: str, log: Path, on_progress: Callable[[str], None]) -> Interpreter:
    """Builds differ in speed, so a version is conda-forge's wherever that can be had."""
    if not (is_path(request) or request.startswith(CONDA_FORGE) or prefers_installed()):
        with contextlib.suppress(BuildError):
            return interpreter_of(_fetch(CONDA_FORGE + request, log, on_progress))
    return find(request) or choose(request, interpreter_of(_fetch(request, log, on_progress)))


def _fetch(request: str, log: Path, on_progress: Callable[[str], None]) -> Path:
    version = request.removeprefix(CONDA_FORGE)
    folder = fetched_folder() / request.replace(":", "-")
    with cache.exclusively(folder, lambda: on_progress(f"waiting for Python {version}")):
        if executable := _finished(folder):
            return executable
        on_progress(f"fetching Python {version}")
        variables = installer_variables(index_settings())
        # Where uv's downloads are out of reach, go on to conda-forge soon.
        variables |= {"UV_HTTP_RETRIES": "0", "UV_PYTHON_DOWNLOADS": "manual"}
        by_uv = uv_command("python", "install", "--no-bin", "--no-registry", "--install-dir")
        channel = os.environ.get("VERDIFF_CONDA_CHANNEL") or "conda-forge"
        by_rattler: Command = [
            sys.executable,
            "-P",
            Path(__file__).with_name("conda_forge.py"),
            channel,
        ]
        attempts: list[Command] = [
            [*by_uv, folder, version],
            [*by_rattler, version, folder / "conda-forge", downloads_folder() / "conda"],
        ]
        for command in attempts if request == version else attempts[1:]:
            delete(folder)
            outcome = run(command, variables, log)
            homes = [home for home in folder.glob("*") if not home.is_symlink()]
            for home in filter(interpreter_at, homes if outcome.succeeded else []):
                (folder / "ready").write_text(home.name)
                if executable := _finished(folder):
                    return executable
        delete(folder)
    raise BuildError(
        f"Python {version} is not on this machine, and fetching it failed: "
        + explain(outcome.output).cause,
        "Check the network and the disk, or install it and put it on PATH, or name an "
        "interpreter with --python PATH.",
    )


def _finished(folder: Path) -> Path | None:
    try:
        executable = interpreter_at(folder / (folder / "ready").read_text())
        return describe(executable).executable if executable else None
    except (OSError, ValueError, InputError):
        return None
