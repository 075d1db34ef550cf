"""`nox -s compare` runs the comparison and `nox -s tests` the tests, with nothing set up."""

import hashlib
import os
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.5.1"
nox.options.sessions = ["compare"]

ROOT = Path(__file__).resolve().parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
ENVIRONMENTS = sorted(path.stem for path in (ROOT / "envs").glob("*.toml"))
SECONDS_FOR_PARTIAL_REPORT = 120


def installed(session: nox.Session, group: str | None = None) -> Path:
    """The programs of a virtualenv that holds this checkout, and a dependency group.

    Sessions share it. Nox would make one each, and reuse them without checking their packages.
    """
    if sys.version_info < (3, 11):  # noqa: UP036 (Nox runs on older ones)
        session.error("verdiff needs Python 3.11 or later. Install Nox with one of those.")
    folder = ROOT / ".nox" / (group or "verdiff")
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    recipe = (ROOT / "pyproject.toml").read_bytes() + f"{ROOT} {sys.version}".encode()
    stamp = folder / f"installed-{hashlib.sha256(recipe).hexdigest()[:16]}"
    if not stamp.exists():
        extra = nox.project.dependency_groups(PROJECT, group) if group else ()
        session.run(sys.executable, "-m", "virtualenv", "--clear", "--quiet", folder, silent=True)
        session.run(programs / "python", "-m", "pip", "install", "-e", ROOT, *extra, silent=True)
        stamp.touch()
    return programs


def verdiff(session: nox.Session, *arguments: str, silent: bool = False) -> str:
    """Run the command where Nox was invoked, so that the user's paths mean what they say."""
    program = installed(session) / "verdiff"
    with session.chdir(session.invoked_from):
        printed = session.run(
            program,
            *arguments,
            silent=silent,
            stderr=None,
            interrupt_timeout=SECONDS_FOR_PARTIAL_REPORT,
        )
    return printed if isinstance(printed, str) else ""


@nox.session(python=False)
def compare(session: nox.Session) -> None:
    """Build the environments, measure, and write the report: `verdiff compare ARGS`."""
    if not {"-h", "--help"} & set(session.posargs):
        needed = verdiff(session, "compare", "--named-environments", *session.posargs, silent=True)
        for name in needed.split():
            session.notify(f"env({name})", ["--keep-going"])
    session.notify("measure", session.posargs)


@nox.session(python=False)
@nox.parametrize("name", ENVIRONMENTS, ids=ENVIRONMENTS)
def env(session: nox.Session, name: str) -> None:
    """Build this environment, or find it in the cache."""
    arguments = [argument for argument in session.posargs if argument != "--keep-going"]
    try:
        verdiff(session, "envs", "build", name, *arguments)
    except nox.command.CommandFailed:
        if arguments == session.posargs:
            raise
        session.warn(f"{name} could not be built; the report will say so.")


@nox.session(python=False)
def measure(session: nox.Session) -> None:
    """The last step of `compare`, which Nox runs after the environments' sessions."""
    verdiff(session, "compare", *session.posargs)


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """Run the tests, on real TensorFlow too. Arguments go to pytest."""
    python = installed(session, "test") / "python"
    session.run(python, "-m", "pytest", "-n", "2", "--dist", "worksteal", *session.posargs)


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and strict mypy and the check of layers on the source."""
    programs = installed(session, "lint")
    session.run(programs / "ruff", "check", ".")
    session.run(programs / "ruff", "format", "--check", ".")
    session.run(programs / "lint-imports", "--no-cache")
    session.run(programs / "mypy")


@nox.session(python=False)
def benchmark(session: nox.Session) -> None:
    """Measure verdiff's own accuracy and speed, beside pyperf and asv."""
    session.run(installed(session) / "python", "-m", "benchmarks", *session.posargs)
