"""`nox -s compare` runs the comparison and `nox -s tests` the tests, with nothing set up."""

import json
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.5.1"
nox.options.sessions = ["compare"]

ROOT = Path(__file__).resolve().parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
ENVIRONMENTS = sorted(path.stem for path in (ROOT / "envs").glob("*.toml"))
# Nox fixes its sessions before it reads a comparison. The last builds all further sides.
SIDES = [str(position) for position in range(1, 7)]
SECONDS_FOR_PARTIAL_REPORT = 120
programs: dict[str, Path] = {}  # filled in by `install`


def install_checkout(session: nox.Session, *groups: str) -> None:
    """Into the session's virtualenv, unless that holds it already, so that Nox works offline."""
    if sys.version_info < (3, 11):  # noqa: UP036 (Nox runs on older ones)
        session.error("verdiff needs Python 3.11 or later. Install Nox with one of those.")
    recipe = (ROOT / "pyproject.toml").read_text(encoding="utf-8") + str(ROOT)
    stamp = Path(session.virtualenv.location, "installed.txt")
    if not stamp.exists() or stamp.read_text(encoding="utf-8") != recipe:
        session.install("-e", str(ROOT), *nox.project.dependency_groups(PROJECT, *groups))
        stamp.write_text(recipe, encoding="utf-8")


def verdiff(session: nox.Session, *arguments: str, silent: bool = False) -> str:
    """Run the command where Nox was invoked, so that the user's paths mean what they say."""
    with session.chdir(session.invoked_from):
        printed = session.run(
            programs["verdiff"],
            *arguments,
            silent=silent,
            stderr=None,
            interrupt_timeout=SECONDS_FOR_PARTIAL_REPORT,
        )
    return printed if isinstance(printed, str) else ""


def build_sides(session: nox.Session, command: str) -> None:
    """Queues a session for each environment that the command needs."""
    if not {"-h", "--help"} & set(session.posargs):
        needed = verdiff(session, command, "--nox-session=compare", *session.posargs, silent=True)
        for name in needed.split():
            session.notify(name, [command, *session.posargs])


def is_step(session: nox.Session) -> bool:
    return session.posargs[:1] in (["compare"], ["investigate"])


def build_side(session: nox.Session, name: str) -> None:
    try:
        verdiff(session, session.posargs[0], f"--nox-session={name}", *session.posargs[1:])
    except nox.command.CommandFailed:
        session.warn("It could not be built; the report will say so.")


@nox.session(reuse_venv=True)
def install(session: nox.Session) -> None:
    """Install verdiff, for the sessions that run it."""
    install_checkout(session)
    programs["verdiff"] = Path(session.bin, "verdiff")
    programs["python"] = Path(session.bin, "python")


@nox.session(python=False, requires=["install"])
def compare(session: nox.Session) -> None:
    """Build the environments, measure, and write the report: `verdiff compare ARGS`."""
    build_sides(session, "compare")
    session.notify("measure", session.posargs)


@nox.session(python=False, requires=["install"])
def investigate(session: nox.Session) -> None:
    """Build the two ends, then search and write a ticket: `verdiff investigate ARGS`."""
    build_sides(session, "investigate")
    session.notify("search", session.posargs)


@nox.session(python=False, requires=["install"])
@nox.parametrize("name", ENVIRONMENTS, ids=ENVIRONMENTS)
def env(session: nox.Session, name: str) -> None:
    """Build this environment, or find it in the cache."""
    if is_step(session):
        build_side(session, f"env({name})")
    else:
        verdiff(session, "envs", "build", name, *session.posargs)


@nox.session(python=False, requires=["install"])
@nox.parametrize("side", SIDES, ids=SIDES)
def build(session: nox.Session, side: str) -> None:
    """A step of `compare`: build the environment at this place in the comparison."""
    if not is_step(session):
        session.error("`compare` runs this session. Use `verdiff envs build` to build ahead.")
    build_side(session, f"build({side})")


@nox.session(python=False, requires=["install"])
def measure(session: nox.Session) -> None:
    """The last step of `compare`, which Nox runs after the environments' sessions."""
    verdiff(session, "compare", *session.posargs)


@nox.session(python=False, requires=["install"])
def search(session: nox.Session) -> None:
    """The last step of `investigate`, which Nox runs after the environments' sessions."""
    verdiff(session, "investigate", *session.posargs)


@nox.session(reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run the tests, on real TensorFlow too. Arguments go to pytest."""
    install_checkout(session, "test")
    # The tests start the command hundreds of times, and each start would compile it.
    variables = {"PYTHONDONTWRITEBYTECODE": None}
    options = ["-n", "2", "--dist", "worksteal", *session.posargs]
    session.run("python", "-m", "pytest", *options, env=variables)


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, strict mypy and the check of layers on the source, and actionlint."""
    install_checkout(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache")
    session.run("mypy")
    session.run(actionlint(session), ".github/workflows/upgrade.yml", external=True)


def actionlint(session: nox.Session) -> Path:
    """From conda-forge, through the installer that environments use."""
    prefix = Path(session.virtualenv.location, "actionlint").resolve()
    if not (prefix / "bin" / "actionlint").exists():
        job = {"channels": ["conda-forge"], "packages": ["actionlint"], "prefix": str(prefix)}
        variables = {"VERDIFF_JOB": json.dumps(job | {"downloads": session.create_tmp()})}
        session.run("python", "-P", "orchestrator/environments/inside/rattle.py", env=variables)
    return prefix / "bin" / "actionlint"


@nox.session(python=False, requires=["install"])
def benchmark(session: nox.Session) -> None:
    """Measure verdiff's own accuracy and speed, beside pyperf and asv."""
    session.run(programs["python"], "-m", "benchmarks", *session.posargs)


@nox.session
def lowest(session: nox.Session) -> None:
    """Run the tests on the lowest versions of the dependencies that pyproject.toml allows."""
    floors = [line.replace(">=", "==") for line in PROJECT["project"]["dependencies"]]
    session.install("-e", str(ROOT), *floors, *nox.project.dependency_groups(PROJECT, "test"))
    session.run("python", "-m", "pytest", *(session.posargs or ["tests/environments"]))
