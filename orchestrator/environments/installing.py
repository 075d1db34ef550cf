"""The two back ends: uv, and virtualenv with pip."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from packaging.version import Version

from orchestrator.environments import cache
from orchestrator.environments.commands import Command, run
from orchestrator.environments.failures import InstallError, explain
from orchestrator.environments.index_settings import IndexSettings
from orchestrator.environments.interpreters import Interpreter
from orchestrator.environments.locks import Pin, write_lock
from orchestrator.environments.model import Backend
from orchestrator.environments.tools import downloads_folder, installer_variables, uv_command


@dataclass(frozen=True)
class Job:
    """What every step of one build shares."""

    interpreter: Interpreter
    settings: IndexSettings
    log: Path
    on_progress: Callable[[str], None]

    def run(self, command: Command, **variables: str) -> str:
        outcome = run(command, installer_variables(self.settings) | variables, self.log)
        if not outcome.succeeded:
            raise explain(outcome.output)
        return outcome.output

    def uv_pip(self, verb: str, python: Path, *arguments: str | Path) -> str:
        no_index = [] if self.settings.indexes else ["--no-index"]
        return self.run(uv_command("pip", verb, "--python", python, *no_index, *arguments))


def executable_in(prefix: Path) -> Path:
    return prefix / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def cutoff(as_of: date | None) -> list[str]:
    """uv would read a bare date in the local time zone."""
    return [f"--exclude-newer={as_of}T23:59:59Z"] if as_of else []


def install(
    job: Job, prefix: Path, pins: Sequence[Pin], backend: Backend, as_of: date | None
) -> None:
    """Makes a virtualenv that holds exactly these packages."""
    if backend == "uv":
        try:
            _install_with_uv(job, prefix, pins, as_of)
        except InstallError as error:
            if error.kind not in ("metadata", "other"):
                raise
            job.on_progress("uv refuses a package; trying pip")
        else:
            return
    create_with_virtualenv(job, prefix)
    if not all(pin.hashes for pin in pins):  # pip takes hashes for all or for none
        pins = [replace(pin, hashes=()) for pin in pins]
    if pins:
        pip_install(job, prefix, "--no-deps", "--force-reinstall", "-r", _listing(prefix, pins))


def pip_install(job: Job, prefix: Path, *arguments: str | Path) -> None:
    options = ["--no-compile", "--use-pep517", "--no-warn-script-location", "--progress-bar=off"]
    job.run([executable_in(prefix), "-I", "-B", "-m", "pip", "install", *options, *arguments])


def create_with_virtualenv(job: Job, prefix: Path) -> None:
    cache.delete(prefix)
    tool = _virtualenv_for(job)
    arguments = ["--no-setuptools", "--no-periodic-update", "--app-data", tool / "data", prefix]
    if Version(job.interpreter.minor) < Version("3.12"):
        arguments.insert(0, "--no-wheel")
    job.run(
        [sys.executable, "-S", "-P", "-m", "virtualenv", "-p", job.interpreter.executable]
        + arguments,
        PYTHONPATH=str(tool),
    )


def _install_with_uv(job: Job, prefix: Path, pins: Sequence[Pin], as_of: date | None) -> None:
    cache.delete(prefix)
    job.run(uv_command("venv", "--no-project", "--python", job.interpreter.executable, prefix))
    if not pins:
        return
    arguments: list[str | Path] = ["--no-deps", "-r", _listing(prefix, pins)]
    # uv notices a change in a local project only if it is to its metadata.
    arguments += [f"--reinstall-package={pin.name}" for pin in pins if pin.url.startswith("file:")]
    try:
        job.uv_pip("install", executable_in(prefix), *arguments)
    except InstallError as error:
        if error.kind != "source" or not as_of:
            raise
        # An old source package may need the build tools of its day.
        try:
            job.uv_pip("install", executable_in(prefix), *arguments, *cutoff(as_of))
        except InstallError:
            raise error from None


def _listing(prefix: Path, pins: Sequence[Pin]) -> Path:
    """uv splits some path arguments at spaces, but not that of `-r`."""
    path = prefix / "installing.txt"
    path.write_text(write_lock(pins), encoding="utf-8")
    return path


def _virtualenv_for(job: Job) -> Path:
    """Kept apart from Nox's own virtualenv, which refuses the Pythons that TensorFlow 1 needs.

    20.21.1 is the last to make 3.6, and 20.26.2 the last whose pip takes old metadata.
    """
    minor = Version(job.interpreter.minor).minor
    version = "20.21.1" if minor == 6 else "20.26.2" if minor < 14 else "20.35.4"
    folder = downloads_folder() / f"virtualenv-{version}-{sys.implementation.cache_tag}"
    with cache.exclusively(folder):
        if not all((folder / name).exists() for name in ("ready", "virtualenv/__main__.py")):
            cache.delete(folder)
            job.uv_pip(
                "install", Path(sys.executable), "--target", folder, f"virtualenv=={version}"
            )
            (folder / "ready").touch()
    return folder
