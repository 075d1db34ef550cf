"""The one place that turns a user's file into text."""

import io
import json
import re
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import InputError

MAX_SOURCE_BYTES = 16 * 2**20


def read_text(path: Path, limit: int = MAX_SOURCE_BYTES) -> str:
    """The file's text, with no byte-order mark and with `\\n` line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions."
        ) from error
    if len(data) > limit:
        raise InputError(
            f"{path} is larger than {limit // 2**20} MB, the limit for this kind of file.",
            "Move embedded data or saved output to a file of its own.",
        )
    try:
        text = _decode(data)
    except UnicodeError as error:
        raise InputError(f"{path} is not text ({error}).", "Save it as UTF-8.") from error
    return plain_lines(text).removesuffix("\x1a")  # DOS editors end a file with Ctrl-Z


def readable_texts(paths: Iterable[Path]) -> Iterator[str]:
    """Yields the text of each of the files that can be read."""
    for path in paths:
        with suppress(InputError):
            yield read_text(path)


def plain_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")


def declared_utf8(source: str) -> str:
    """For writing as UTF-8, whatever coding it declared."""
    return re.sub(r"\A((?:.*\n)?[ \t]*#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", source)


def _decode(data: bytes) -> str:
    """By rule, since detectors that go by statistics misread short files, such as `s = '×'`."""
    # A byte-order mark shows the encoding, and so do the zeros of UTF-16 without one.
    if (encoding := json.detect_encoding(data)) != "utf-8":
        return data.decode(encoding)
    try:
        # As Python would: by its coding declaration, or as UTF-8.
        return data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    except (SyntaxError, LookupError, UnicodeDecodeError):
        return data.decode("cp1252")  # what Windows calls "ANSI"
