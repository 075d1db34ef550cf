"""Finds, downloads and describes Python interpreters."""

import contextlib
import glob
import hashlib
import os
import re
import sys
import time
from pathlib import Path

from orchestrator.environments import cache, conda
from orchestrator.environments.failures import InstallError
from orchestrator.environments.spec import Conda, known_pythons
from orchestrator.environments.tools import INSIDE, Tools, run
from orchestrator.environments.variables import neutral_variables
from orchestrator.errors import BuildError, InputError
from orchestrator.files import delete
from orchestrator.locations import cache_folder
from orchestrator.model.records import Record

CONDA_FORGE = "conda-forge:"
_VERSION = re.compile(r"(conda-forge:)?(?:c?python-?|py)?(\d)\.?(\d+)(?:(\.\d+)|\.\*)?", re.I)
_ASK_AGAIN_SECONDS = 3600


class Facts(Record):
    """The facts that `inside/describe.py` prints about an interpreter."""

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

    @property
    def sites(self) -> list[str]:
        return [each for each in self.path if each.endswith(("site-packages", "dist-packages"))]


class Interpreter(Record):
    """A base installation of Python, as opposed to a virtualenv."""

    executable: Path
    prefix: Path
    version: str
    build: str
    id: str
    stamp: str  # changes when the file is replaced

    @property
    def minor(self) -> str:
        return minor_of(self.version)


class _Miss(Record):
    """A cache entry that says when fetching a Python version from conda-forge last failed."""

    at: float


def is_path(request: str) -> bool:
    return os.path.isabs(request)


def minor_of(version: str) -> str:
    return ".".join(version.removeprefix(CONDA_FORGE).split(".")[:2])


def read_python(text: str, folder: Path) -> str:
    """Parses a choice of Python into a version, `conda-forge:VERSION` or an interpreter's path."""
    text = text.strip()
    if match := _VERSION.fullmatch(text):
        source, major, minor, patch = match.groups("")
        if major != "3" or not 6 <= int(minor) <= int(known_pythons()[-1][2:]) + 1:
            raise InputError(
                f"Python {text} is not supported.",
                f"Choose one from {known_pythons()[0]} to {known_pythons()[-1]}.",
            )
        return f"{source.lower()}{major}.{int(minor)}{patch}"
    if text and (executable := interpreter_at(folder / os.path.expanduser(text))):
        return str(executable)
    raise InputError(
        f"{text!r} is neither a Python version nor the path of an interpreter.",
        "Give a version such as 3.11, or a path such as /usr/bin/python3.11.",
    )


def interpreter_at(path: Path) -> Path | None:
    """Returns the interpreter that a file or an environment's folder stands for, or None.

    Symbolic links are not resolved, since that would lead out of a virtualenv.
    """
    path = Path(os.path.abspath(path))
    if os.path.isfile(path):
        if path.name == "pyvenv.cfg" or path.stem.lower() == "activate":
            return interpreter_at(path.parent)
        named_so = re.fullmatch(r"(python|pypy)[\d.]*[a-z]{0,2}(\.exe)?", path.name, re.I)
        return path if named_so and os.access(path, os.X_OK) else None
    for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python"):
        if os.path.isfile(path / name) and os.access(path / name, os.X_OK):
            return path / name
    return None


def obtain(request: str, tools: Tools) -> Interpreter:
    """Returns the requested Python interpreter, and downloads it if necessary.

    Builds of Python differ in speed. So a minor version such as 3.9 comes from conda-forge if
    possible, because conda-forge has every version from 3.6. The second choice is an installed
    Python, and the third is one that uv downloads.
    """
    if not is_ours_to_choose(request) and (found := find(request)):
        return found
    version = request.removeprefix(CONDA_FORGE)
    miss = (
        cache_folder()
        / "pythons"
        / f"miss-{cache.key_of(version, conda.url_of('conda-forge'))}.json"
    )
    last = cache.load(miss, _Miss)
    # A miss is remembered for a while, so that a run offline does not wait for it again.
    if last and 0 <= time.time() - last.at < _ASK_AGAIN_SECONDS and (found := find(request)):
        return found
    try:
        return _fetch(CONDA_FORGE + version, tools)
    except InstallError as error:
        failure = error
        cache.remember(miss, _Miss(at=time.time()))
    with contextlib.suppress(InstallError):
        if request == version:
            return find(request) or _fetch(version, tools)
    raise BuildError(
        f"Python {version} is not on this machine, and fetching it failed: {failure.cause}",
        "Check the network and the disk, or install it and put it on PATH, or name an "
        "interpreter with --python PATH.",
    )


def is_ours_to_choose(request: str) -> bool:
    is_minor = bool(re.fullmatch(r"3\.\d+", request))
    return is_minor and os.environ.get("VERDIFF_PYTHONS", "").lower() != "installed"


def find(request: str) -> Interpreter | None:
    """Returns the requested Python if it is on this machine, and otherwise None.

    The first answer is remembered, so that a change of PATH does not cause new builds.
    """
    if is_path(request):
        return interpreter_of(Path(request))
    choice = cache_folder() / "pythons" / f"chosen-{request.replace(':', '-')}.json"
    chosen = cache.load(choice, Interpreter)
    if chosen and chosen.stamp == _stamp(chosen.executable):
        return chosen
    version = request.removeprefix(CONDA_FORGE)
    found = _installed(version) if version == request else None
    pattern = "*/ready" if version == request else "conda-forge-*/ready"
    for ready in sorted(cache.interpreters_folder().glob(pattern)):
        if not found and (each := _fetched(ready.parent)):
            found = each if f"{each.version}.".startswith(f"{version}.") else None
    if found:
        cache.remember(choice, found)
    return found


def describe(executable: Path) -> Facts:
    try:
        command: list[str | Path] = [executable, "-I", "-B", INSIDE / "describe.py"]
        output = run(command, variables=neutral_variables(), timeout=60)
        return Facts.model_validate_json(output[output.rindex('\n{"') :].split("\n")[1])
    except (InstallError, ValueError) as error:
        said = error.cause if isinstance(error, InstallError) else "it does not answer."
        raise InputError(
            f"{executable} does not run as Python 3.6 or later: {said}",
            "Name a working interpreter or environment. One that was moved, or whose Python was "
            "removed, must be made again.",
        ) from None


def interpreter_of(executable: Path, facts: Facts | None = None) -> Interpreter:
    """Returns the Python installation behind an executable, which may be a virtualenv's."""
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


def _installed(version: str) -> Interpreter | None:
    """Returns an installed Python of this version from PATH, uv or pyenv, or None.

    pyenv's own folders are searched, since its shims run only the versions that are selected.
    """
    # Unlike pathlib's, this passes over another user's folder that cannot be read.
    homes = map(Path, glob.glob(f"{glob.escape(str(_pyenv_versions()))}/{minor_of(version)}.*/bin"))
    newest = sorted(homes, key=lambda home: [*map(int, re.findall(r"\d+", home.parent.name))])[::-1]
    shims = str(_pyenv_versions().with_name("shims"))
    folders = [*(each for each in os.get_exec_path() if each != shims), *map(str, newest)]
    path = os.pathsep.join([*folders, str(Path(sys.executable).resolve().parent)])
    options = ["--system", "--no-project", "--python-preference=system"]
    with contextlib.suppress(InstallError, InputError):
        output = Tools().uv("python", "find", *options, f"cpython-{version}", PATH=path)
        return interpreter_of(Path(output.splitlines()[-1]))
    return None


def _fetch(request: str, tools: Tools) -> Interpreter:
    version, folder = request.removeprefix(CONDA_FORGE), _home(request)
    if found := _fetched(folder):
        return found
    with cache.exclusively(folder, lambda: tools.on_progress(f"waiting for Python {version}")):
        if found := _fetched(folder):
            return found
        tools.on_progress(f"fetching Python {version}")
        delete(folder)
        if version == request:
            options = ["--no-bin", "--no-registry", f"--install-dir={folder}"]
            tools.uv("python", "install", *options, version, UV_PYTHON_DOWNLOADS="manual")
        else:
            wanted = Conda(("conda-forge",), (conda.python_spec(version),))
            conda.install(wanted, folder / "conda-forge", tools)
        home = next(each for each in folder.glob("[!.]*") if not each.is_symlink())
        (folder / "ready").write_text(home.name)
        if found := _fetched(folder):
            return found
    raise InstallError("it does not run here.")


def _fetched(folder: Path) -> Interpreter | None:
    with contextlib.suppress(OSError, ValueError, InputError):
        if executable := interpreter_at(folder / (folder / "ready").read_text()):
            return interpreter_of(executable)
    return None


def _home(request: str) -> Path:
    return cache.interpreters_folder() / request.replace(":", "-")


def _pyenv_versions() -> Path:
    return Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"


def _identity_file(executable: Path) -> Path:
    return cache_folder() / "pythons" / f"{cache.key_of(executable, _stamp(executable))}.json"


def _stamp(executable: Path) -> str:
    try:
        status = executable.stat()
    except OSError:
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}"
