"""Rewrites the strings and comments of Python source, keeping it valid and its line numbers."""

import re
import textwrap
from collections.abc import Callable, Iterator

from orchestrator.redaction.masking import HIDDEN
from orchestrator.sources.top_level import parse

# It is given one line of a string or comment, and the code before it on the line where it opens.
Rewrite = Callable[[str, str], str]

_STRING_OR_COMMENT = re.compile(
    r"(?P<comment>#[^\n]*)|(?:(?<!\w)(?P<prefix>[rRbBuUfFtT]{1,2}))?"
    r"(?:(?P<long>\"\"\"|''')(?P<lines>(?:\\.|[^\\])*?)(?P=long)"
    r"|(?P<short>['\"])(?P<line>(?:\\.|(?!(?P=short))[^\\\n])*)(?P=short))",
    re.DOTALL,
)
_FIELD = re.compile(r"(\{\{|\}\}|\{[^{}]*\})")
_MOST_CHARACTERS_BEFORE = 80  # how far before a literal its name is looked for


def comments(source: str) -> Iterator[str]:
    return (match[0] for match in _STRING_OR_COMMENT.finditer(source) if match["comment"])


def spellings(source: str) -> Iterator[str]:
    """Yields the text between the quotes of each string in Python source, escapes included."""
    return (match["lines"] or match["line"] or "" for match in _STRING_OR_COMMENT.finditer(source))


def rewritten(source: str, in_text: Rewrite, in_code: Callable[[str], str]) -> str:
    """Returns source code with the function `in_text` applied to its strings and comments.

    If the source is not valid Python, such as a patch or a shell line, `in_code` is also applied to
    all of it.
    """
    result = _with_literals(source, in_text)
    whole = in_code(result)
    return result if whole == result or parse(textwrap.dedent(source)) else whole


def _with_literals(source: str, rewrite: Rewrite) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match["comment"]:
            return "#" + rewrite(match[0][1:], "")
        before = source[max(0, match.start() - _MOST_CHARACTERS_BEFORE) : match.start()]
        return _string(match, before.rpartition("\n")[2], rewrite)

    return _STRING_OR_COMMENT.sub(replacement, source)


def _string(match: re.Match[str], before: str, rewrite: Rewrite) -> str:
    prefix, quote = match["prefix"] or "", match["long"] or match["short"]
    content = match["lines"] or match["line"] or ""
    parts = _FIELD.split(content) if set(prefix.lower()) & set("ft") else [content]
    parts[::2] = ["\n".join(rewrite(line, before) for line in p.split("\n")) for p in parts[::2]]
    parts[1::2] = [_with_literals(field, rewrite) for field in parts[1::2]]
    literal = f"{prefix}{quote}{''.join(parts)}{quote}"
    if literal == match[0] or _is_whole(literal) or not _is_whole(match[0]):
        return literal
    # A mask fell within an escape, or took one of a pair of braces.
    line_ends = "\\\n" * content.count("\n")
    return f"{prefix}{quote}{HIDDEN}{line_ends}{quote}"


def _is_whole(literal: str) -> bool:
    first = _STRING_OR_COMMENT.match(literal)
    return first is not None and first[0] == literal and parse(literal) is not None
