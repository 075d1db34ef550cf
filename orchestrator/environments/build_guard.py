"""Keeps the build of a user's project from writing anywhere but in its copy and in tools' caches.

The copy holds links to the user's data and to neighbouring folders, and a build may name any
absolute path. So a copy alone does not protect the originals. Without Landlock a shell or a
compiler cannot be held back, so the copy then has no links.
"""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.cache import downloads_folder
from orchestrator.environments.tools import INSIDE, Tools

_GUARD = INSIDE / "guarded_build" / "sitecustomize.py"
# Where compilers and package managers keep their downloads and objects, in the home folder.
_CACHES = (
    *(".cache", "Library/Caches", ".local/share/uv", ".ccache", ".cargo", ".rustup", "go/pkg"),
    *(".npm", ".yarn", ".gradle", ".m2", ".conan2"),
)
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "CCACHE_DIR", "SCCACHE_DIR", "GOCACHE", "GOMODCACHE"),
    *("CARGO_HOME", "CARGO_TARGET_DIR", "RUSTUP_HOME", "UV_CREDENTIALS_DIR"),
)


@functools.cache
def has_landlock() -> bool:
    """Returns whether the kernel can keep native code and other programs from writing."""
    if sys.platform != "linux":
        return False
    from orchestrator.worker.protection.write_guard import landlock_version  # it needs POSIX

    return bool(landlock_version())


def guarded(tools: Tools, project: Path, scratch: Path) -> Tools:
    """Returns tools whose programs can write only in `scratch` and in caches."""
    if sys.platform == "win32":
        return tools
    temporary, downloads = scratch / "tmp", downloads_folder()
    for folder in (temporary, downloads):
        folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # a tool could not make it in the guarded home folder
        (Path.home() / ".cache").mkdir(exist_ok=True)
    writable = [scratch, downloads, "/dev", "/proc", *_caches(project)]
    variables = {
        "VERDIFF_BUILD_WRITES": json.dumps(list(map(str, writable))),
        "PYTHONPATH": str(_GUARD.parent),
        "TMPDIR": str(temporary),
    }
    return replace(tools, launcher=(sys.executable, "-I", "-S", "-B", _GUARD), variables=variables)


def _caches(project: Path) -> Iterator[Path]:
    """Yields the tools' caches, except any that holds the project or lies in it."""
    named = (Path(value) for name in _CACHE_VARIABLES if (value := os.environ.get(name)))
    for folder in map(Path.resolve, [*(Path.home() / name for name in _CACHES), *named]):
        if not (project.is_relative_to(folder) or folder.is_relative_to(project)):
            yield folder
