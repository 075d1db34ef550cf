"""The two back ends: uv, and virtualenv with pip."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from packaging.version import Version

from orchestrator.environments import cache
from orchestrator.environments.commands import Command, run
from orchestrator.environments.failures import InstallError, explain
from orchestrator.environments.index_settings import POOLED, IndexSettings, index_settings
from orchestrator.environments.interpreters import Interpreter
from orchestrator.environments.locks import Pin, write_lock
from orchestrator.environments.tools import downloads_folder, installer_variables, uv_command
from orchestrator.files import delete
from orchestrator.model.environment import Backend


@dataclass(frozen=True)
class Build:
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
        if no_index and self.settings.sources:  # that option would shut their indexes out too
            empty = downloads_folder() / "empty-index"
            empty.mkdir(parents=True, exist_ok=True)
            no_index = [f"--default-index={empty.as_uri()}"]
        return self.run(uv_command("pip", verb, "--python", python, *no_index, *arguments))

    def project_with_sources(self, packages: Iterable[str], folder: Path) -> list[Path]:
        """A further input for uv, if any of the packages is tied to an index."""
        sources = self.settings.sources
        tied = sorted(sources.keys() & packages)
        lines = [f"dependencies = {json.dumps(tied)}"]
        for name in tied:
            url = json.dumps(sources[name], ensure_ascii=False)
            lines += [f"[tool.uv.sources.{name}]", f'index = "{name}"']
            lines += ["[[tool.uv.index]]", f'name = "{name}"', f"url = {url}", "explicit = true"]
        return [write_project(folder / "sources", "verdiff-sources", lines)] if tied else []


def write_project(folder: Path, name: str, lines: Sequence[str] = ()) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "pyproject.toml"
    path.write_text("\n".join(["[project]", f'name = "{name}"', 'version = "0"', *lines]), "utf-8")
    return path


def executable_in(prefix: Path) -> Path:
    return prefix / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def cutoff(as_of: date | None) -> list[str]:
    """uv would read a bare date in the local time zone."""
    return [f"--exclude-newer={as_of}T23:59:59Z"] if as_of else []


def install(
    job: Build, prefix: Path, pins: Sequence[Pin], backend: Backend, as_of: date | None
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
    groups: dict[tuple[str, ...], list[Pin]] = {}
    for pin in pins:
        groups.setdefault(_indexes_for_pip(pin, job.settings), []).append(pin)
    for indexes, group in groups.items():
        narrowed = replace(job, settings=replace(job.settings, indexes=indexes))
        with _listing(group) as listing:
            pip_install(narrowed, prefix, "--no-deps", "--force-reinstall", "-r", listing)


def _indexes_for_pip(pin: Pin, settings: IndexSettings) -> tuple[str, ...]:
    """pip pools its indexes, so it is given only the one that uv would take the package from."""
    if settings.is_pooled or pin.url:
        return settings.indexes
    own = settings.for_package(pin.name)
    if pin.hashes:  # they admit no other file, and a source package needs its build tools
        return tuple(dict.fromkeys([*own.indexes, *settings.indexes]))
    if own.strategy != POOLED:
        from orchestrator.environments.listings import list_files  # httpx is slow to import

        for index in own.indexes[:-1]:
            files = list_files(pin.name, replace(own, indexes=(index,), find_links=()), patience=30)
            if any(own.first_index_only or f"-{pin.version}" in file.name for file in files):
                return (index,)
    return own.indexes


def pip_install(job: Build, prefix: Path, *arguments: str | Path) -> None:
    options = ["--no-compile", "--use-pep517", "--no-warn-script-location", "--progress-bar=off"]
    job.run([executable_in(prefix), "-I", "-B", "-m", "pip", "install", *options, *arguments])


def create_with_virtualenv(job: Build, prefix: Path) -> None:
    delete(prefix)
    tool = _virtualenv_for(job)
    program: Command = [sys.executable, "-S", "-P", "-m", "virtualenv", "--app-data", tool / "data"]
    options = ["--no-setuptools", "--no-periodic-update"]
    if Version(job.interpreter.minor) < Version("3.12"):
        options.append("--no-wheel")
    job.run([*program, *options, "-p", job.interpreter.executable, prefix], PYTHONPATH=str(tool))


def _install_with_uv(job: Build, prefix: Path, pins: Sequence[Pin], as_of: date | None) -> None:
    delete(prefix)
    job.run(uv_command("venv", "--no-project", "--python", job.interpreter.executable, prefix))
    if not pins:
        return
    with _listing(pins) as listing:
        arguments: list[str | Path] = ["--no-deps", "-r", listing]
        from_indexes = [pin.name for pin in pins if not pin.url]
        for project in job.project_with_sources(from_indexes, listing.parent):
            arguments += ["-r", project]
        # uv notices a change in a local project only if it is to its metadata.
        arguments += [
            f"--reinstall-package={pin.name}" for pin in pins if pin.url.startswith("file:")
        ]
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


@contextlib.contextmanager
def _listing(pins: Sequence[Pin]) -> Iterator[Path]:
    """Private and short-lived, since a requirement's URL may hold a password."""
    with tempfile.TemporaryDirectory(prefix="verdiff-") as folder:
        path = Path(folder, "requirements.txt")
        path.write_text(write_lock(pins), encoding="utf-8")
        yield path


def _virtualenv_for(job: Build) -> Path:
    """Kept apart from Nox's own virtualenv, which refuses the Pythons that TensorFlow 1 needs.

    20.21.1 is the last to make 3.6, and 20.26.2 the last whose pip takes old metadata.
    """
    minor = Version(job.interpreter.minor).minor
    version = "20.21.1" if minor == 6 else "20.26.2" if minor < 14 else "20.35.4"
    folder = downloads_folder() / f"virtualenv-{version}-{sys.implementation.cache_tag}"
    with cache.exclusively(folder):
        if not all((folder / name).exists() for name in ("ready", "virtualenv/__main__.py")):
            delete(folder)
            # A requirements file's own index need not have it.
            replace(job, settings=index_settings()).uv_pip(
                "install", Path(sys.executable), "--target", folder, f"virtualenv=={version}"
            )
            (folder / "ready").touch()
    return folder
