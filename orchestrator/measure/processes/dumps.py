"""Reads the stacks that faulthandler prints for a process that hangs or crashes."""

import re

_DUMP = re.compile(r"^(Current thread|Thread) 0x[0-9a-f]+ .*:\n((?:  .*\n?)*)", re.MULTILINE)
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")


def dumped_stack(text: str, of_main_thread: bool = True) -> list[tuple[str, int, str]]:
    """Returns the frames of one thread in a dump, outermost first.

    That is the main thread, or else the one that crashed. faulthandler lists the main thread last,
    and each thread's innermost frame first.
    """
    threads = _DUMP.findall(text)
    faulting = [] if of_main_thread else [each for each in threads if each[0] != "Thread"]
    return _frames((faulting or threads or [("", "")])[-1][1])


def single_stacks(text: str) -> list[list[tuple[str, int, str]]]:
    """Returns the frames, outermost first, of each of several dumps of a single thread."""
    return [_frames(dump) for dump in text.split("Stack (most recent call first):\n")[1:]]


def _frames(dump: str) -> list[tuple[str, int, str]]:
    found = _FRAME.findall(
        _ESCAPE.sub(lambda match: chr(int(match[match.lastindex or 0], 16)), dump)
    )
    return [(path, int(line), function) for path, line, function in reversed(found)]
