"""Resolves and installs conda packages with the library rattler.

rattler runs in a separate process, so that Ctrl-C can end it at once.
"""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from orchestrator.environments import cache
from orchestrator.environments.failures import InstallError
from orchestrator.environments.packages import name_in
from orchestrator.environments.requirements import SideRequest
from orchestrator.environments.spec import Conda, known_pythons, limiting, this_platform, today
from orchestrator.environments.tools import INSIDE, Tools
from orchestrator.errors import BuildError, InputError

_PYTHON = re.compile(r"(\S*::)?python(?![\w.-])")


def url_of(channel: str) -> str:
    if channel == "conda-forge" and (mirror := os.environ.get("VERDIFF_CONDA_CHANNEL")):
        channel = mirror
    if channel in ("defaults", "main"):
        return "https://repo.anaconda.com/pkgs/main"
    if os.path.isabs(channel):
        return Path(channel).as_uri()
    return channel.rstrip("/") if "://" in channel else f"https://conda.anaconda.org/{channel}"


def settle(side: SideRequest) -> None:
    """Resolves a side's conda packages to exact versions, and stores those in `side`.

    This also decides the side's Python version.
    """
    assert side.conda
    if os.path.isabs(side.python):
        remedy = "Give a version instead, such as python=3.7."
        raise InputError(f"{side.name} is a conda environment, which has its own Python.", remedy)
    limit = limiting(side.as_of)
    asked = side.python.removeprefix("conda-forge:")
    others = [each for each in side.conda.packages if not (asked and _PYTHON.match(each))]
    # conda gives every Python a pip, and that brings setuptools.
    named = (*others, f"python {asked}.*" if asked else "python", "pip")
    # Where not all can be their newest, the earlier wins. mamba takes them in order of name.
    wanted = replace(side.conda, packages=tuple(sorted(named, key=lambda n: n.rpartition("::")[2])))

    def ask() -> cache.Answer:
        with cache.downloading():
            output = _rattler(wanted, Tools(), as_of=limit)
        return cache.Answer(text=output.splitlines()[-1], day=None if limit else today())

    key = cache.key_of([*map(url_of, wanted.channels)], wanted.packages, limit, this_platform())
    try:
        found = cache.answer(key, ask)
    except InstallError as error:
        remedy = "Check its channels and versions. `conda env export --from-history` writes a file "
        remedy = error.remedy if error.is_the_machines else f"{remedy}that suits any platform."
        raise BuildError(f"Cannot solve {side.name}: {error.cause}", remedy) from error
    side.conda = replace(wanted, packages=tuple(found.text.split()))
    side.notices += found.notices
    side.versions = {name_in(each): each.split("=")[1] for each in side.conda.packages}
    side.python = side.versions.pop("python")
    if not side.python.startswith(tuple(f"{each}." for each in known_pythons())):
        remedy = "Choose one from 3.6 with python=."
        raise InputError(f"{side.name} has Python {side.python}, which is not supported.", remedy)


def python_spec(version: str) -> str:
    """Returns what to ask conda-forge for. It keeps out PyPy, debug and free-threaded builds."""
    minor = int(version.split(".")[1])
    return f"python {version}.* *_{'cpython' if minor < 13 else f'cp3{minor}'}"


def newest_python(minor: str) -> str:
    """Returns the newest patch of a Python that conda-forge has. It raises `InstallError`."""
    wanted = Conda(("conda-forge",), (python_spec(minor),))

    def ask() -> cache.Answer:
        with cache.downloading():
            return cache.Answer(text=_rattler(wanted, Tools()).splitlines()[-1], day=today())

    key = cache.key_of(url_of("conda-forge"), wanted.packages, this_platform())
    solved = replace(wanted, packages=tuple(cache.answer(key, ask).text.split()))
    return python_in(solved).split("=")[1]


def python_in(solved: Conda) -> str:
    return next(filter(_PYTHON.match, solved.packages))


def install(wanted: Conda, prefix: Path, tools: Tools, afresh: bool = False) -> None:
    _rattler(wanted, tools, prefix=prefix, afresh=afresh)


def _rattler(wanted: Conda, tools: Tools, **more: object) -> str:
    downloads = cache.downloads_folder() / "conda"
    job = {"channels": [*map(url_of, wanted.channels)], "packages": wanted.packages}
    job_text = json.dumps(job | {"downloads": downloads} | more, default=str)
    with cache.exclusively(downloads):
        # In a variable, since a channel's URL may hold a token.
        return tools.run([sys.executable, "-P", INSIDE / "rattle.py"], VERDIFF_JOB=job_text)
