"""Runs git so that it changes nothing in the user's repository, and runs none of its hooks."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from orchestrator.environments.variables import without_repository
from orchestrator.errors import InputError


def git(folder: Path, *words: str, given: Iterable[str] = (), **variables: str) -> str:
    """Returns what git prints. The lines in `given` are its input, each ended by a NUL."""
    data = b"".join(os.fsencode(line) + b"\0" for line in given)
    return os.fsdecode(git_bytes(folder, *words, given=data, **variables))


def git_bytes(folder: Path, *words: str, given: bytes = b"", **variables: str) -> bytes:
    variables = without_repository(os.environ) | {"GIT_OPTIONAL_LOCKS": "0"} | variables
    try:
        done = subprocess.run(
            ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", *words],
            cwd=folder,
            env=variables,
            input=given,
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise InputError("This needs git, which is not installed.", "Install it.") from None
    if done.returncode:
        errors = os.fsdecode(done.stderr).strip()
        said = (errors.partition("fatal: ")[2] or errors).partition("\n")[0]
        raise InputError(
            f"git cannot read {folder}: {said.rstrip('.')}.",
            "git:REV and --against work inside a clone of the project.",
        )
    return done.stdout


def records(repository: Path, command: str, *options: str) -> list[str]:
    """Returns the entries that a command such as `ls-files` lists, whatever their names hold."""
    return [*filter(None, git(repository, command, "-z", *options).split("\0"))]


def git_path(repository: Path, name: str) -> Path:
    """Returns where a repository keeps one of git's own files, such as `objects`."""
    return repository / git(repository, "rev-parse", "--git-path", name).removesuffix("\n")
