"""Turns the output of a failed installation or import into a short cause and a remedy."""

import errno
import os
import re
import textwrap
from pathlib import Path
from typing import Literal

from orchestrator.errors import BuildError
from orchestrator.locations import cache_folder

FailureKind = Literal[
    "disk",
    "permission",
    "credentials",
    "network",
    "metadata",
    "hash",
    "source",
    "conflict",
    "other",
]

_FREE_DISK = "Free some space (`verdiff envs prune`), or set VERDIFF_CACHE_DIR to a larger disk."
_MOVE_CACHE = "Set VERDIFF_CACHE_DIR to a folder that you can write to."
_KINDS: tuple[tuple[FailureKind, str, str], ...] = (
    ("disk", r"No space left|Disk quota exceeded|not enough space|File too large", _FREE_DISK),
    (
        "permission",
        r"Read-only file system|Permission denied(?! \(publickey)|failed to create directory",
        _MOVE_CACHE,
    ),
    (
        "credentials",
        r"401 Unauthorized|403 Forbidden|HTTP error 40[13]|401 Error",
        "Check the credentials in the index's URL or in ~/.netrc.",
    ),
    (
        "network",
        r"Failed to fetch|error sending request|dns error|NewConnectionError|timed out"
        r"|network (was|is) disabled|Network connectivity is disabled|invalid peer certificate",
        "Check the network, and pip's or uv's index, proxy and certificate settings.",
    ),
    (
        "metadata",
        r"(invalid|inconsistent) metadata|invalid package format|wheel is invalid"
        r"|(Failed to|Couldn't|could not be) parse|metadata .* does not match|\.dist-info director"
        r"|does not match (the )?filename",
        "Try another version of that package.",
    ),
    (
        "hash",
        r"Hash mismatch|DO NOT MATCH THE HASHES",
        "The index serves another file than the one that was locked. Check your index settings.",
    ),
    (
        "source",
        r"Failed to (download and )?build|Failed building wheel|subprocess-exited-with-error",
        "It has no wheel for this Python and did not compile. Choose a Python that it has a wheel "
        "for (--python), or another version.",
    ),
    (
        "conflict",
        r"No solution found|ResolutionImpossible|No matching distribution|Cannot solve",
        "Loosen a pin, or try another date (--as-of) or Python (--python).",
    ),
)


class InstallError(BuildError):
    """A failed installation. Its `kind` tells the builder whether another way is worth trying."""

    def __init__(self, cause: str, remedy: str = "", kind: FailureKind = "other", output: str = ""):
        super().__init__(cause, remedy)
        self.kind = kind
        self.output = output

    @property
    def is_the_machines(self) -> bool:
        """Returns whether the cause is the disk, the network, permissions or credentials.

        Such a failure is not the fault of a package.
        """
        return self.kind in ("disk", "permission", "credentials", "network")


def explain(output: str) -> InstallError:
    lines = [re.sub(r"^[\s×╰─▶├│]+", "", line).strip() for line in output.splitlines()]
    lines = [line for line in lines if line and not line.lower().startswith("warning")]
    for kind, pattern, remedy in _KINDS:
        for position, line in enumerate(lines):
            if re.search(pattern, line, re.IGNORECASE):
                return InstallError(_cause(kind, lines[position:]), remedy, kind, output)
    return InstallError(_shorten(lines[-1:] or ["no output"]), "", "other", output)


def raised_in(output: str) -> str:
    """Returns the last error message that a build backend printed, or an empty string."""
    own = output.partition("error: Failed to build")[0]
    raised = re.findall(r"^\s*((?:[\w.]*(?:Error|Exception)|error): .+)", own, re.MULTILINE)
    return _shorten(raised[-1:])


def explain_import(output: str) -> InstallError:
    if (failure := explain(output)).kind == "disk":
        return failure
    module = re.search(r"^cannot import (\S+)$", output, re.MULTILINE)
    raised = re.findall(r"^(?:[\w.]*(?:Error|Exception)|error): .*", output, re.MULTILINE)
    said = [line for line in raised if not line.endswith(": ")][-1:] or [failure.cause]
    remedy = (
        "Its dependencies may be too new or too old for it: try a date a few weeks after its "
        "release (--as-of), or pin the package that the error names."
    )
    if "SIGILL" in output:
        remedy = "This processor lacks instructions, such as AVX, that the wheel was built for."
    elif "No module named" in said[0]:
        remedy = f"Add the package that provides it with --with PACKAGE. {remedy}"
    what = f"`import {module[1]}` fails" if module else "importing it fails"
    return InstallError(f"{what}: {_shorten(said)}", remedy, "other", output)


def explain_os_error(error: OSError) -> InstallError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    path = error.filename
    if not full and isinstance(path, str) and os.path.isabs(path):
        is_ours = Path(path).is_relative_to(cache_folder()) or cache_folder().is_relative_to(path)
        if not is_ours:
            remedy = "Check that path and its permissions."
            return InstallError(f"Cannot use {path}: {error.strerror}.", remedy, "permission")
    return InstallError(
        f"Cannot write to the cache in {cache_folder()}: {error.strerror or error}.",
        _FREE_DISK if full else _MOVE_CACHE,
        "disk" if full else "permission",
    )


def _cause(kind: FailureKind, lines: list[str]) -> str:
    if kind == "conflict" and "No solution found" in lines[0] and len(lines) > 1:
        reasons = [line for line in lines[1:] if not line.startswith("hint")]
        return _shorten(reasons or lines)
    deepest = [line for line in lines[1:] if re.match(r"(cause|Caused by|\w+Error):", line)]
    return _shorten([lines[0], *deepest[-1:]])


def _shorten(lines: list[str]) -> str:
    bare = (re.sub(r"^(error|cause|Caused by):\s*", "", line, flags=re.I) for line in lines)
    joined = " ".join(line if line.endswith((".", ":")) else f"{line}." for line in bare)
    return textwrap.shorten(joined, 320, placeholder=" …")
