"""Checks whether a text comes from a program's source code, and not from data that it read."""

import re
from collections.abc import Iterable
from functools import cached_property

# Sizes and counts have fewer. A date, a telephone number or an account's has more.
_MOST_HARMLESS_DIGITS = 6
_PIECE = re.compile(r"[^\W\d_]+|\d+")
_FRACTION = re.compile(r"-?\d{1,3}\.\d+(?:e[-+]?\d+)?")
_SWITCHES = frozenset({"true", "false", "none", "nan", "inf", "lambda", "array", "class"})


class Vocabulary:
    """The set of words and numbers in some source files. The files are read on first use."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._sources = sources

    @cached_property
    def _pieces(self) -> set[str]:
        return {piece for source in self._sources for piece in _PIECE.findall(source.lower())}

    def spells(self, text: str) -> bool:
        """Returns whether a text has only words from the source files, and harmless values.

        Harmless values are words such as `True` and `None`, single letters and short numbers.
        """
        if _FRACTION.fullmatch(text):
            return True
        pieces = [piece for piece in _PIECE.findall(text.lower()) if piece not in _SWITCHES]
        foreign = [piece for piece in pieces if piece not in self._pieces]
        letters = [piece for piece in foreign if not piece.isdecimal()]
        digits = sum(_telling_digits(piece) for piece in foreign if piece.isdecimal())
        # A lone letter is as in `3x3`, but one that is not ASCII may be a whole name.
        return digits <= _MOST_HARMLESS_DIGITS and all(len(each.encode()) == 1 for each in letters)


def _telling_digits(number: str) -> int:
    """Returns how many digits of a number could identify it.

    A round number or a power of two says little, however long it is.
    """
    is_power_of_two = len(number) < 20 and int(number).bit_count() == 1
    return 1 if is_power_of_two else len(number.rstrip("0"))
