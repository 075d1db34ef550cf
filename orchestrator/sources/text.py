"""The one place that turns a user's file into text."""

import codecs
import io
import tokenize
from pathlib import Path

from orchestrator.errors import InputError

MAX_SOURCE_BYTES = 16 * 2**20

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
    # DOS editors end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").removesuffix("\x1a")


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le")
    try:
        declared, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return data.decode(declared)
    except (SyntaxError, UnicodeDecodeError):
        # What Windows calls "ANSI".
        return data.decode("cp1252")
