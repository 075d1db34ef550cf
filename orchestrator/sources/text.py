"""Turns a user's file into text, as the tool that the file is written for would.

Every reader returns `\\n` line ends and no byte-order mark. A file that it cannot read raises an
`InputError` that names the cause.
"""

import importlib.util
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import InputError

_MOST_BYTES = 16 * 2**20


def read_source(path: Path) -> str:
    """Returns a Python file's text, decoded by its coding declaration or else as UTF-8."""
    return _read(path, importlib.util.decode_source, "Python")


def read_toml(path: Path) -> str:
    """Returns a TOML file's text. TOML is always UTF-8, and uv allows a byte-order mark."""
    return _read(path, lambda data: data.decode("utf-8-sig"), "a TOML parser")


def read_unicode(path: Path, limit: int = _MOST_BYTES) -> str:
    """Returns the text of a JSON or YAML file, which may be UTF-8, UTF-16 or UTF-32."""
    return _read(path, lambda data: data.decode(json.detect_encoding(data)), "verdiff", limit)


def read_loosely(path: Path) -> str:
    """Returns a file's text as `read_unicode` does, but with U+FFFD for each byte that is not text.

    This is for pip's files, since pip also takes the code page of its machine, and such bytes do no
    harm in a comment. It also serves to look into a file whose format is not yet known.
    """
    data = _bytes_of(path, _MOST_BYTES)
    return plain_lines(data.decode(json.detect_encoding(data), "replace"))


def read_for_secrets(path: Path, limit: int = _MOST_BYTES) -> str:
    """Returns a file's text for the search for secrets, whatever its encoding.

    The workload may open the file in any way, and to refuse it would leave its secrets unmasked.
    So a file that is not Unicode is taken to be in Windows's western code page.
    """
    with suppress(InputError):
        return read_unicode(path, limit)
    return plain_lines(_bytes_of(path, limit).decode("cp1252", "replace"))


def readable_texts(paths: Iterable[Path]) -> Iterator[str]:
    """Yields the text of each of the Python files that can be read."""
    for path in paths:
        with suppress(InputError):
            yield read_source(path)


def plain_lines(text: str) -> str:
    """Returns the text with `\\n` line ends and no byte-order mark."""
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")


def declared_utf8(source: str) -> str:
    """Returns Python source with its coding declaration, if it has one, changed to UTF-8."""
    return re.sub(r"\A((?:.*\n)?[ \t]*#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", source)


def _read(path: Path, decode: Callable[[bytes], str], tool: str, limit: int = _MOST_BYTES) -> str:
    """Reads and decodes a file, or raises an error which says that `tool` cannot read it."""
    data = _bytes_of(path, limit)
    try:
        text = decode(data)
    except (SyntaxError, LookupError, UnicodeError) as error:
        fault = str(error.__context__ or error)  # Python wraps a bad byte in the first two lines
    else:
        if "\0" not in text:  # UTF-16 without a byte-order mark passes for UTF-8 with zeros
            return plain_lines(text)
        fault = "it holds zero bytes"
    cause = f"{path} is not text that {tool} can read ({fault})."
    if (encoding := json.detect_encoding(data)[:6].upper()) in ("UTF-16", "UTF-32"):
        cause = f"{path} is saved as {encoding}, and {tool} cannot read it."
    raise InputError(cause, "Save it as UTF-8.")


def _bytes_of(path: Path, limit: int) -> bytes:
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
    return data
