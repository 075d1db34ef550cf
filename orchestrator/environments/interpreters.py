"""Finds an interpreter on this machine, and says what it is."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from orchestrator.environments import cache
from orchestrator.environments.commands import INSIDE, run
from orchestrator.environments.pythons import CONDA_FORGE, is_path, minor_of
from orchestrator.environments.variables import neutral_variables
from orchestrator.errors import InputError
from orchestrator.locations import cache_folder
from orchestrator.model.records import Record


class Facts(Record):
    """What `inside/describe.py` prints."""

    executable: Path
    version: str
    banner: str
    implementation: str
    compiler: str
    configured: str
    flags: str
    library: str
    prefix: Path
    base_prefix: Path
    path: list[str]


class Interpreter(Record):
    """A Python installation, never a virtualenv."""

    executable: Path
    prefix: Path
    version: str
    build: str
    id: str
    standard: bool  # CPython, and neither a debug nor a free-threaded build
    stamp: str  # changes when the file is replaced

    @property
    def minor(self) -> str:
        return minor_of(self.version)


def fetched_folder() -> Path:
    return cache_folder() / "interpreters"


def prefers_installed() -> bool:
    return os.environ.get("VERDIFF_PYTHONS") == "installed"


def find(request: str) -> Interpreter | None:
    """The first answer is kept, so a change of PATH does not have everything built again."""
    if is_path(request):
        return interpreter_of(Path(request))
    chosen = cache.load(_choice_file(request), Interpreter)
    if chosen and chosen.stamp == _stamp(chosen.executable):
        return chosen
    version = request.removeprefix(CONDA_FORGE)
    for candidate in dict.fromkeys(_candidates(minor_of(version))):
        try:
            found = interpreter_of(candidate)
        except InputError:
            continue  # such as a version manager's shim for a version that is not selected
        from_there = version == request or found.build.startswith("conda-forge")
        if found.standard and from_there and f"{found.version}.".startswith(f"{version}."):
            return choose(request, found)
    return None


def describe(executable: Path) -> Facts:
    outcome = run([executable, "-I", "-B", INSIDE / "describe.py"], neutral_variables(), timeout=60)
    for line in reversed(outcome.output.splitlines()):
        if outcome.succeeded and line.startswith('{"'):
            return Facts.model_validate(json.loads(line))
    lines = [line.strip() for line in outcome.output.strip().splitlines()]
    said = [line for line in lines if "Error" in line][-1:] or lines[:1]
    raise InputError(
        f"{executable} does not run as Python 3.6 or later{': ' if said else '.'}{''.join(said)}",
        "Name a working interpreter or environment. One that was moved, or whose Python was "
        "removed, must be made again.",
    )


def interpreter_of(executable: Path, facts: Facts | None = None) -> Interpreter:
    """The installation behind an executable, which may be a virtualenv's."""
    if known := cache.load(_identity_file(executable.resolve()), Interpreter):
        return known
    facts = facts or describe(executable)
    base = _base_executable(facts)
    if known := cache.load(_identity_file(base), Interpreter):
        return known
    digest = hashlib.sha256(facts.banner.encode() + base.read_bytes())
    library = facts.base_prefix / "lib" / facts.library
    if "--enable-shared" in facts.configured and library.is_file():
        digest.update(library.read_bytes())
    interpreter = Interpreter(
        executable=base,
        prefix=facts.base_prefix,
        version=facts.version,
        build=_build(facts),
        id=digest.hexdigest()[:16],
        standard=facts.implementation == "CPython" and facts.flags in ("", "m"),
        stamp=_stamp(base),
    )
    cache.remember(_identity_file(base), interpreter)
    return interpreter


def _base_executable(facts: Facts) -> Path:
    resolved = facts.executable.resolve()
    if facts.prefix == facts.base_prefix or not resolved.is_relative_to(facts.prefix.resolve()):
        return resolved
    # A virtualenv that holds a copy of the binary.
    names = (f"bin/python{minor_of(facts.version)}", "bin/python3", "python.exe")
    originals = (facts.base_prefix / name for name in names)
    return next(filter(Path.is_file, originals), resolved).resolve()


def _build(facts: Facts) -> str:
    prefix = facts.base_prefix
    makers = {
        "conda-forge": "conda-forge" in facts.banner,
        "conda": (prefix / "conda-meta").is_dir(),
        "pyenv": prefix.parent == _pyenv_versions() or ".pyenv" in prefix.parts,
        "python-build-standalone": prefix.name.startswith("cpython-"),
        "Homebrew": "Cellar" in prefix.resolve().parts,
        "system": prefix == Path("/usr"),
    }
    optimised = "--enable-optimizations" in facts.configured or "conda-forge" in facts.banner
    traits = [
        next((maker for maker, it_is in makers.items() if it_is), "unknown maker"),
        facts.implementation if facts.implementation != "CPython" else "",
        facts.compiler,
        "optimised" if optimised else "",
        "shared library" if "--enable-shared" in facts.configured else "",
        "debug" if "d" in facts.flags else "",
        "free-threaded" if "t" in facts.flags else "",
    ]
    return ", ".join(filter(None, traits))


def _candidates(minor: str) -> Iterator[Path]:
    folders = [Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry)]
    for folder in folders:
        # pyenv's shims are slow, and its versions are looked at next.
        if folder != _pyenv_versions().with_name("shims"):
            names = [f"python{minor}"] if os.name != "nt" else [f"python{minor}.exe", "python.exe"]
            yield from filter(os.path.isfile, (folder / name for name in names))
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    uv_folder = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv" / "python")
    homes = [
        *_newest_first(_pyenv_versions(), f"{minor}*"),
        *_newest_first(uv_folder, f"cpython-{minor}.*"),
        *(
            ready.parent / os.fsdecode(ready.read_bytes())
            for ready in fetched_folder().glob("*/ready")
        ),
    ]
    for home in homes:
        names = [f"bin/python{minor}", "python.exe"]
        yield from filter(os.path.isfile, (home / name for name in names))
    if minor == f"{sys.version_info.major}.{sys.version_info.minor}":
        yield Path(sys.executable)


def _newest_first(folder: Path, pattern: str) -> list[Path]:
    return sorted(
        folder.glob(pattern),
        key=lambda home: [int(number) for number in re.findall(r"\d+", home.name)],
        reverse=True,
    )


def _pyenv_versions() -> Path:
    return Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"


def choose(request: str, interpreter: Interpreter) -> Interpreter:
    cache.remember(_choice_file(request), interpreter)
    return interpreter


def _choice_file(request: str) -> Path:
    return cache_folder() / "pythons" / f"chosen-{request.replace(':', '-')}.json"


def _identity_file(executable: Path) -> Path:
    return cache_folder() / "pythons" / f"{cache.key_of(executable, _stamp(executable))}.json"


def _stamp(executable: Path) -> str:
    try:
        status = executable.stat()
    except OSError:
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}"
