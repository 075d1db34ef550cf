"""Small text helpers, such as plurals and aligned tables, for messages in any folder."""

import re
from collections.abc import Iterable, Sequence

_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Control characters, and those that reorder the text around them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_words(words: Iterable[str], last_link: str = "and") -> str:
    """Joins words as in `a, b and c`."""
    *rest, last = [*words] or [""]
    return f"{', '.join(rest)} {last_link} {last}" if rest else last


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns the lines of a plain-text table, with its columns aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _TERMINAL_ESCAPE.sub("", text))


def allowing(needs: Iterable[str]) -> str:
    """Returns the flags that give some permissions, as in "--allow-network --allow-writes"."""
    return " ".join(f"--allow-{need}" for need in sorted(set(needs)))
