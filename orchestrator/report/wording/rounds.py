"""The sentences about outliers: rounds whose ratio lies far from that of the other rounds."""

from orchestrator.analysis.verdicts import Timing
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import format_number


def odd_rounds_flag(time: Timing) -> str:
    """Returns a short note for a table row, such as "two speeds" or "1 round set aside", or ""."""
    if time.two_speeds:
        return "two speeds"
    return f"{plural(len(time.set_aside), 'round')} set aside" if time.set_aside else ""


def describe_odd_rounds(time: Timing) -> str:
    if speeds := time.two_speeds:
        return (
            f"It has two speeds: {speeds.rounds} of its {time.rounds} rounds gave about "
            f"{_ratio(speeds.other)}, and the rest about {_ratio(speeds.usual)}. "
            "All of them count."
        )
    if not time.set_aside:
        return ""
    count, ratios = len(time.set_aside), join_words([_ratio(each) for each in time.set_aside])
    return (
        f"{count} of its {time.rounds} rounds lay far from the rest, at {ratios}, and "
        f"{'was' if count == 1 else 'were'} set aside."
    )


def _ratio(ratio: float) -> str:
    return f"{format_number(ratio)}×"
