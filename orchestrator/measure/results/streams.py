"""Reads an execution's standard output and its warnings from the files that hold them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.analysis.new_warnings import distinct, given, warning_in
from orchestrator.analysis.printed_lines import LEFT_OUT, TERMINAL_CODE
from orchestrator.measure.processes.children import Child
from orchestrator.model.output import GivenWarning
from orchestrator.worker.readings.logged import NOTES_SUFFIX

KEPT_CHARACTERS = 64 * 2**10

# Executions draw different steps of a bar, so one that was cut keeps many to find a shared one.
_DRAWINGS_OF_THE_LAST_LINE = 100
_DRAWINGS_OF_A_LINE = 1
_LONGEST_WARNING_LINE = 4000  # bytes
_MOST_WARNING_LINES = 50_000
_MAY_WARN = re.compile(rb"[Ww]arning|WARN|W[\d:. ]* \S+:\d+\]")


def read_printed(child: Child) -> str:
    """Returns all that was printed, without most of the states of its progress bars."""
    lines = _read(child.folder / "stdout").split(b"\n")
    for number, line in enumerate(lines):
        if b"\r" in line:
            is_last = number == len(lines) - 1
            kept = _DRAWINGS_OF_THE_LAST_LINE if is_last else _DRAWINGS_OF_A_LINE
            states = line.replace(b"\x08", b"").rstrip().split(b"\r")
            lines[number] = b"\r".join(states[:2] + states[2:][-kept:])
    return b"\n".join(lines).decode(errors="replace").replace("\0", "\ufffd")


def ends_of(text: str) -> str:
    """Returns a text, or only the whole lines at its two ends if it is too long to store."""
    if len(text) <= KEPT_CHARACTERS:
        return text
    half = KEPT_CHARACTERS // 2
    return text[:half].rpartition("\n")[0] + LEFT_OUT + text[-half:].partition("\n")[2]


def read_warnings(child: Child) -> list[GivenWarning]:
    """Returns the distinct warnings that an execution gave, on either stream or to a logger."""
    stdout, stderr = child.folder / "stdout", child.folder / "stderr"
    logged = [warning for _, warning in _logged(child)]
    # A handler has printed most of those, after a prefix of its own.
    messages = tuple(each.message for each in logged if each.message)
    printed = (w for path in (stderr, stdout) for w in _printed(_read(path)))
    return distinct([*logged, *(each for each in printed if not each.message.endswith(messages))])


def warnings_by_test(child: Child) -> dict[str, list[GivenWarning]]:
    """Returns the distinct warnings of each test in a pytest session, by the test's id."""
    found = defaultdict(list)
    for test, warning in _logged(child):
        found[test].append(warning)
    return {test: distinct(warnings) for test, warnings in found.items()}


def _logged(child: Child) -> Iterator[tuple[str, GivenWarning]]:
    for line in _read(child.folder / f"stderr{NOTES_SUFFIX}").splitlines():
        with suppress(ValueError):  # the process was ended while it wrote this
            test, logger, message = json.loads(line)
            captured = warning_in(message.partition("\n")[0]) if logger == "py.warnings" else None
            yield test, captured or given(logger, message)


def _printed(data: bytes) -> Iterator[GivenWarning]:
    end = 0
    for _ in range(_MOST_WARNING_LINES):
        if not (hint := _MAY_WARN.search(data, end)):
            return
        earliest = max(end, hint.start() - _LONGEST_WARNING_LINE)
        start = max(earliest, *(data.rfind(c, earliest, hint.start()) + 1 for c in (b"\n", b"\r")))
        line, _, below = data[start : hint.end() + _LONGEST_WARNING_LINE].partition(b"\n")
        end = start + len(line)
        if warning := warning_in(TERMINAL_CODE.sub("", line.decode(errors="replace")).strip()):
            yield warning if warning.message else given(warning.category, _text(below))


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
