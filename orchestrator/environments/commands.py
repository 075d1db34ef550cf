"""Runs the programs of a build: logged, without secrets, and never outliving this process."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.redaction.credentials import without_credentials

INSIDE = Path(__file__).with_name("inside")
Command = Sequence[str | Path]
_MAX_OUTPUT_BYTES = 2**20


@dataclass(frozen=True)
class CommandResult:
    succeeded: bool
    output: str


def run(
    command: Command,
    variables: Mapping[str, str],
    log: Path | None = None,
    timeout: float | None = None,
    folder: Path | None = None,
) -> CommandResult:
    return run_together([command], variables, log, timeout, folder)


def run_together(
    commands: Sequence[Command],
    variables: Mapping[str, str],
    log: Path | None = None,
    timeout: float | None = None,
    folder: Path | None = None,
) -> CommandResult:
    with tempfile.TemporaryFile() as sink:
        try:
            with contextlib.ExitStack() as stack:
                children = [
                    stack.enter_context(_guarded(command, variables, sink, folder))
                    for command in commands
                ]
                statuses = [child.wait(timeout) for child in children]
        except subprocess.TimeoutExpired:
            sink.write(f"\nerror: no answer after {timeout:.0f} s\n".encode())
            statuses = [1]
        sink.seek(max(0, sink.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
        output = without_credentials(sink.read().decode(errors="replace"))
    if log:
        typed = "".join(f"$ {shlex.join(map(str, command))}\n" for command in commands)
        with contextlib.suppress(OSError), log.open("a", encoding="utf-8") as file:
            file.write(f"{without_credentials(typed)}{output}\n")
    return CommandResult(not any(statuses), output)


@contextlib.contextmanager
def _guarded(
    command: Command, variables: Mapping[str, str], sink: IO[bytes], folder: Path | None
) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-B", INSIDE / "guard.py", *command],
        env=variables,
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=sink,
        stderr=sink,
        start_new_session=True,
    ) as child:
        try:
            yield child
        finally:
            if sys.platform != "win32":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
