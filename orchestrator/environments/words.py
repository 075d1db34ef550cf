"""Splits `"numpy >= 1.16, <1.18 scipy env:FLAGS='a b'"` into requirements and settings."""

import re

from orchestrator.errors import InputError

_WORD = re.compile(r"""(?:[^\s"'\[]|"[^"]*"|'[^']*'|\[[^\]]*\]|\[)+""")
_OPERATOR = r"(?:[<>]=?|[=!~]=+|@)"


def split_words(text: str) -> list[str]:
    """Not shlex, which would eat the backslashes of a Windows path and a marker's quotes."""
    if _WORD.sub("", text).strip():
        raise InputError("A quote is not closed in the environment.", "Close it, or remove it.")
    words: list[str] = []
    for word in _WORD.findall(text):
        if words and _continues(words[-1], word):
            words[-1] += f" {word}"
        else:
            words.append(word)
    words = [word if is_setting(word) else word.rstrip(",") for word in words]
    return [unquote(word) for word in words if word]


def is_setting(word: str) -> bool:
    return bool(re.match(r"(?i:env):|-{0,2}[A-Za-z][\w-]*=(?!=)|python==", word))


def unquote(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if quoted else text


def _continues(before: str, word: str) -> bool:
    if is_setting(before):
        return False
    if re.search(rf"(?:{_OPERATOR}|;)$", before) or re.match(rf"{_OPERATOR}|[;,\[]", word):
        return True
    joins = ("and", "or", "in", "not")
    return ";" in before and (word in joins or before.split()[-1] in joins)
