"""Observes which GPUs a child used, and why it used none where another side did."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.model.device import DeviceUse
from orchestrator.worker.protocol import Reply

# Only a process with a context maps this. One that just lists the GPUs does not.
_SIGN_OF_A_CONTEXT = b"/nvidia-uvm\n"
_LOOK_SECONDS = 0.25  # making a context takes about as long

_ABOUT_GPUS = re.compile(r"(?i)cuda|cudnn|cuinit|gpu|nvidia|dlerror|driver")
_TROUBLE = re.compile(r"(?i)\b(not?\b|cannot|can't|unable|fail|error|fall|skip|too old|missing)")
# What absl, TensorFlow, `logging` and `warnings` put before a message.
_LOG_PREFIX = re.compile(
    r"^(.*\.(cc|py):\d+\] |.*\.py:\d+: (\w+Warning: )?"
    r"|(WARNING|ERROR):([\d :,-]+:)?[\w.]+:(\d+: )?)"
)
_OF_A_TRACEBACK = re.compile(r"\s")
_MOST_REASONS = 2
_LONGEST_REASON = 600  # characters; a longer one is dropped, since a cut could split a secret


class GpuWatch:
    """Collects what is known of the GPUs that a child and its descendants use.

    The child's last message names its own. Descendants send none, and neither does a child that is
    killed, so they are looked at from outside.
    """

    def __init__(self, visible: Sequence[str]) -> None:
        self._visible = visible
        self._reported: list[str] | None = None
        self._in_child = self._in_descendant = False  # whether a context was seen there
        self._looked = time.monotonic()

    def hear(self, message: Reply) -> None:
        self._reported = message.get("gpus", self._reported)

    def look(self, pid: int) -> None:
        """Looks for a context in the process and below it, a few times a second at most."""
        is_due = time.monotonic() - self._looked > _LOOK_SECONDS
        if self._visible and is_due and not (self._in_child or self._in_descendant):
            self._in_child = _has_context(pid)
            self._in_descendant = not self._in_child and any(map(_has_context, _descendants(pid)))
            self._looked = time.monotonic()

    def use(self) -> DeviceUse | None:
        """Returns what was used. It is None if that is unknown, or if there was no GPU to use."""
        if self._reported or self._in_descendant or (self._in_child and self._reported is None):
            return DeviceUse(gpus=self._reported or list(self._visible[:1]))
        return DeviceUse() if self._visible and self._reported is not None else None


def lines_about_gpus(errors: str) -> list[str]:
    """Returns the distinct messages about GPUs in a library's error output, without prefixes."""
    lines = (line for line in errors.splitlines() if not _OF_A_TRACEBACK.match(line))
    messages = (_LOG_PREFIX.sub("", line).strip() for line in lines)
    return list(dict.fromkeys(filter(_ABOUT_GPUS.search, messages)))


def reason_for_cpu(errors: str, errors_on_gpu: str) -> str:
    """Returns what a side printed about trouble with the GPU, or "".

    A message that a side on the GPU printed too is no reason. The last messages say what the
    library did in the end.
    """
    harmless = set(lines_about_gpus(errors_on_gpu))
    own = [line for line in lines_about_gpus(errors) if line not in harmless]
    reasons = [line for line in own if _TROUBLE.search(line) and len(line) <= _LONGEST_REASON]
    return " ".join(reasons[-_MOST_REASONS:])


def _descendants(pid: int) -> list[int]:
    found = [pid]
    for each in found:
        with suppress(OSError):
            for listing in Path(f"/proc/{each}/task").glob("*/children"):
                found += map(int, listing.read_bytes().split())
    return found[1:]


def _has_context(pid: int) -> bool:
    with suppress(OSError):
        # Reading a large process's mappings takes milliseconds, and its descriptors far less.
        if any("nvidia" in each.resolve().name for each in Path(f"/proc/{pid}/fd").iterdir()):
            return _SIGN_OF_A_CONTEXT in Path(f"/proc/{pid}/maps").read_bytes()
    return False
