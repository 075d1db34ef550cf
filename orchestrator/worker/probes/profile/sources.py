"""A function's text, cut out of its file without parsing it, and whether that text is public."""

import csv
import dis
import functools
import glob
import linecache
import os
import re
import zlib
from types import CodeType
from typing import List, Optional, Set, Tuple

from ... import origins
from ...readings.function_names import source_file

_MOST_LINES_PER_FUNCTION = 300
_DOCSTRING = re.compile(r"\s*[rRuU]?(\"\"\"|''')")
_DEFINITION = re.compile(r"\s*(?:async\s+)?(?:def|class)\s")
_SIGNATURE_END = re.compile(r":\s*(?:#.*)?$")


def function_source(code: CodeType) -> List[Tuple[int, str]]:
    """Returns a function's text in runs of lines, each with the number of its first line.

    A docstring of several lines is left out.
    """
    lines = linecache.getlines(source_file(code.co_filename))
    first = code.co_firstlineno - 1
    if code.co_name == "<module>" or not 0 <= first < len(lines):
        return []
    end = _end(lines, first, _last_line(code))
    gap_start, gap_end = _docstring(lines, first, end)
    spans = [(first, gap_start), (gap_end, min(end, gap_end + _MOST_LINES_PER_FUNCTION))]
    return [(start + 1, "".join(lines[start:stop])) for start, stop in spans if start < stop]


def is_public(code: CodeType) -> bool:
    """Returns whether the code is the standard library's, or came from an index or from conda.

    Anything else may be the user's: an editable install, a folder on `sys.path`, a local build.
    """
    path = source_file(code.co_filename)
    home = origins.home_of(os.path.abspath(path))
    if home is None or home.origin != origins.LIBRARY:
        return origins.origin_of(os.path.realpath(path)) == origins.STANDARD
    site, relative = home.folder, home.name_of(os.path.abspath(path))
    names = {relative, re.split(r"[/.]", relative)[0].lower()}
    public, local = _installed(site)
    return bool(names & public) and not names & local


@functools.lru_cache(maxsize=None)
def _installed(site: str) -> Tuple[Set[str], Set[str]]:
    """Returns the files of the public distributions in a folder, and those of the others.

    A distribution that lists no files gives its name instead.
    """
    public: Set[str] = set()
    local: Set[str] = set()
    for folder in glob.glob(os.path.join(glob.escape(site), "*.dist-info")):
        files = {row[0] for row in csv.reader(_lines(folder, "RECORD")) if row}
        # PEP 610 marks what came from a folder, a file or a URL. conda's builds keep their mark.
        direct = os.path.exists(os.path.join(folder, "direct_url.json"))
        owner = local if direct and _lines(folder, "INSTALLER") != ["conda"] else public
        owner.update(files or [os.path.basename(folder).partition("-")[0].lower()])
    return public, local


def _lines(folder: str, name: str) -> List[str]:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read().splitlines()
    except OSError:
        return []


def checksum(code: Optional[CodeType]) -> int:
    """Returns a checksum of a function's bytecode, which does not depend on its file or line.

    String constants are left out, since one of them is the docstring.
    """
    if code is None:
        return 0
    numbers = [const for const in code.co_consts if isinstance(const, (int, float))]
    inner = [checksum(const) for const in code.co_consts if isinstance(const, CodeType)]
    text = repr((code.co_names, numbers, inner))
    return zlib.crc32(code.co_code + text.encode())


def _last_line(code: CodeType) -> int:
    own = [line for _, line in dis.findlinestarts(code) if line]
    inner = [_last_line(const) for const in code.co_consts if isinstance(const, CodeType)]
    return max([code.co_firstlineno, *own, *inner])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _end(lines: List[str], first: int, last_with_code: int) -> int:
    """Returns the index of the line after a function's last.

    Closing brackets and the like may follow the last line that has bytecode.
    """
    end = min(last_with_code, len(lines))
    for index in range(end, len(lines)):
        if lines[index].strip():
            if _indent(lines[index]) <= _indent(lines[first]):
                break
            end = index + 1
    return end


def _docstring(lines: List[str], first: int, end: int) -> Tuple[int, int]:
    """Returns the span of a docstring of several lines, or else an empty span at `first`."""
    header = next((i for i in range(first, end) if _DEFINITION.match(lines[i])), end)
    start = next((i + 1 for i in range(header, end) if _SIGNATURE_END.search(lines[i])), end)
    opening = _DOCSTRING.match(lines[start]) if start < end else None
    if opening and lines[start].count(opening.group(1)) == 1:
        for index in range(start + 1, end):
            if opening.group(1) in lines[index]:
                return start, index + 1
    return first, first
