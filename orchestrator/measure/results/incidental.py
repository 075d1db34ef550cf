"""Removes what depends on when and where a program ran from the names and text of its files."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta

from orchestrator.analysis.printed_lines import without_versions

_CLOCK = r"(?:[T _-]{0,2}\d\d[-:_.h]?\d\d(?:[-:_.m]?\d\d(?:[.,_-]\d{3,9})?)?(?:Z|[-+]\d\d:?\d\d)?)?"
# A UUID from the clock or from chance, an address, or a name from `tempfile`.
_RANDOM = re.compile(
    r"[0-9a-f]{8}-[0-9a-f]{4}-[14][0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}"
    r"|(?<= at )0x[0-9a-f]{6,}|\btmp[a-z0-9_]{8}\b"
)
_SECONDS_IN_A_DAY = 86400


class Incidental:
    """Masks the present time, versions, random identifiers and scratch folders.

    A date that is more than a day away is data, and stays.
    """

    def __init__(self, now: datetime, as_real: Callable[[str], str] = str) -> None:
        self._now, self._as_real = now.timestamp(), as_real
        days = [now + timedelta(days=offset) for offset in (-1, 0, 1)]
        orders = ("%Y[-_/.]?%m[-_/.]?%d", "%d[-_/.]%m[-_/.]%Y", "%m[-_/.]%d[-_/.]%Y")
        dates = [day.strftime(order) for day in days for order in orders]
        dates += [f"(?:{day:%a} )?{day:%b} ?[ 0]?{day.day}(?:,? {day.year})?" for day in days]
        self._hints = {day.strftime(part) for day in days for part in ("%Y", "%b")}
        self._stamp = re.compile(rf"(?<![\d.])(?:{'|'.join(dates)}){_CLOCK}(?: {now.year})?(?!\d)")

    def text(self, text: str) -> str:
        text = self._as_real(text)
        if any(hint in text for hint in self._hints):
            text = self._stamp.sub("*", text)
        return without_versions(_RANDOM.sub("*", text))

    def name(self, name: str) -> str:
        """Returns a file's name as it would be at any time. Seconds since 1970 are masked too."""

        def unless_now(match: re.Match[str]) -> str:
            return "*" if self.is_now(float(match[0])) else match[0]

        name = _RANDOM.sub("*", self._stamp.sub("*", name))
        name = re.sub(r"(?<!\d)\d{10,19}(?:\.\d+)?", unless_now, name)
        return re.sub(r"(?<![\d.])\d+\.\d+\.\d+(?!\.?\d)", "*", name)

    def is_now(self, number: float) -> bool:
        """Returns whether a number is about the present time, in seconds or their thousandths."""
        return any(abs(number / 1000**n - self._now) < _SECONDS_IN_A_DAY for n in range(4))
