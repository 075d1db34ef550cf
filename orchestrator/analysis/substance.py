"""Tells a line that holds a result from a status line, such as `done` or `Epoch 3/20`."""

import re
from collections.abc import Iterable

from orchestrator.analysis.printed_lines import EARLY, VERSION

_WORD = re.compile(r"[^\W\d_]+")
_FIGURE = re.compile(r"(?<![\w.])\d|(?<!\w)\.\d|\b(?:nan|inf|True|False)\b")
_NO_COUNT = re.compile(r"(?<![\w.])\d*\.\d|\b(?:nan|inf)\b|\b\d{8,}\b")
_COUNTER = re.compile(
    r"(?i)\b(?:epoch|step|iter(?:ation)?|batch|fold|trial|round|seed|params)\W{0,3}\d+"
    r"(?![.\d])(?: ?(?:/|of) ?\d+)?|^\W*\d+ ?/ ?\d+|<bar>"
)
_STATUS = re.compile(
    r"(?i)\b(?:ok(?:ay)?|done|finished|completed?|success\w*|ready|start(?:ed|ing)?|running|end"
    r"|wrote|writ(?:ing|ten)|sav(?:ed|ing)|load(?:ed|ing)|process(?:ed|ing)|export(?:ed|ing)|using)\b"
    r"|\.\.\.$"
)
_SHORTEST_TEXT_RESULT = 12  # words; a status is not that long


class Substance:
    """Judges lines of output, knowing the source of the program that made them."""

    def __init__(self, sources: Iterable[str] = ()) -> None:
        self._source = "\n".join(sources)
        self._words = set(_WORD.findall(self._source))

    def is_in(self, line: str) -> bool:
        """Returns whether a line holds something that the program worked out.

        Counters do not count, nor does a status with a count, such as `wrote 10 rows`. Nor
        does text that stands in the source.
        """
        if line.endswith(EARLY):
            return False
        rest = _COUNTER.sub("", line.replace(VERSION, ""))
        words = _WORD.findall(rest)
        is_status = len(words) < _SHORTEST_TEXT_RESULT and _STATUS.search(rest)
        if is_status and not _NO_COUNT.search(rest):
            return False
        if _FIGURE.search(rest):
            return not (len(words) > 1 and line in self._source)
        is_bare = rest == line  # what stands beside a counter or a version only labels it
        return is_bare and not self._words.issuperset(words)
