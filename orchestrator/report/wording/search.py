"""Readings, as the figures and the words of a result."""

import math
from typing import TypedDict

from orchestrator.analysis.verdicts import Timing
from orchestrator.experiments.readings import Reading
from orchestrator.report.formatting import format_estimate, format_megabytes


class Figures(TypedDict):
    ratio: float | None
    low: float | None
    high: float | None
    delta_mb: float | None


def figures(reading: Reading) -> Figures:
    known = reading.rounds > 0 and not reading.failure

    def ratio(change: float) -> float | None:
        return math.exp(change) if known and reading.logarithmic and math.isfinite(change) else None

    return Figures(
        ratio=ratio(reading.change),
        low=ratio(reading.low),
        high=ratio(reading.high),
        delta_mb=round(reading.change, 3) if known and not reading.logarithmic else None,
    )


def amount(reading: Reading) -> str:
    if not reading.logarithmic:
        return format_megabytes(reading.change, signed=True)
    return format_estimate(Timing.model_validate({"verdict": "inconclusive", **figures(reading)}))


def trouble(reading: Reading) -> str:
    return "slowdown" if reading.logarithmic else "growth in memory"


def no_difference(subject: str, good: str, bad: str, whole: Reading) -> str:
    worse = "slower" if whole.logarithmic else "heavier on memory"
    opening = f"{subject} is not {worse} on {bad} than on {good}"
    if whole.verdict == "better":
        return f"{opening} but the reverse, {amount(whole)}. Swap --good and --bad to search that."
    if whole.verdict == "same":
        return f"{opening}, at {amount(whole)}, so there is nothing to search."
    return (
        f"Whether {subject} is {worse} on {bad} than on {good} is not settled, at {amount(whole)}, "
        "so nothing was searched. --resume with a larger --budget measures further."
    )
