"""Maps values to positions on a chart's axis, and chooses round values for the axis ticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_TINY, _HUGE = 1e-30, 1e30


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool = False

    def percent(self, value: float) -> float:
        """Returns the value's position, from 0 to 100. A value beyond an end stops there."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 1)
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    def ticks(self, most: int = 5) -> list[float]:
        if self.log:
            return self._log_ticks(most)
        span = self.high - self.low
        power = 10.0 ** math.floor(math.log10(span / most))
        step = next(power * m for m in (1, 2, 5, 10, 20) if span / (power * m) < most)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [float(f"{index * step:.12g}") for index in range(first, last + 1)]

    def _log_ticks(self, most: int) -> list[float]:
        """Returns the ticks of a log scale. Where ticks would crowd, the roundest value is kept."""
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        candidates = [
            float(f"{mantissa}e{power}")
            for mantissa in (1, 2, 5, 3, 1.5, 8, 1.2, 9, 1.1, 7, 4, 6)
            for power in sorted(powers, key=abs)
        ]
        chosen: list[float] = []
        for value in candidates:
            inside = self.low <= value <= self.high
            if inside and all(
                abs(self.percent(value) - self.percent(other)) >= 100 / most for other in chosen
            ):
                chosen.append(value)
        return sorted(chosen)


def drawable(value: float | None) -> bool:
    return value is not None and abs(value) < _HUGE


def fit(values: Iterable[float], *, log: bool = False) -> Scale:
    """Returns a scale that holds the values, with a margin."""
    usable = [value for value in values if drawable(value) and (value > _TINY or not log)] or [1.0]
    low, high = min(usable), max(usable)
    if log:
        margin = max((high / low) ** 0.06, 1.02)
        return Scale(low / margin, high * margin, log=True)
    margin = max((high - low) * 0.06, abs(high) * 0.01) + _TINY if high or low else 1.0
    return Scale(max(low - margin, 0.0) if low >= 0 else low - margin, high + margin)
