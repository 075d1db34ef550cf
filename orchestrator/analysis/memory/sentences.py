"""A memory verdict in words."""

from orchestrator.analysis.memory.leaks import Trend
from orchestrator.analysis.memory.levels import Change, Levels


def leak_sentence(leak: Trend, place: str = "") -> str:
    if leak.statement is None:
        per_call = _size(leak.late / (leak.length / 2))
        return (
            f"A leak: memory grows by about {per_call} a call, was still growing after "
            f"{leak.length:,.0f} calls, and survives garbage collection."
        )
    return (
        f"A leak: memory grows by {_size(leak.kept)} in {place or 'this statement'}, "
        "is still growing when it ends, and survives garbage collection."
    )


def level_sentence(levels: Levels) -> str:
    deciding = levels.deciding
    if deciding.direction == "same":
        return "Memory use is the same, within the noise."
    if deciding.direction == "inconclusive":
        name = "Peak" if deciding is levels.peak else "Retained"
        return (
            f"{name} memory {_movement(deciding)}, which is within the noise floor of "
            f"{deciding.floor:.1f} MB. More rounds may settle it."
        )
    named = (("Peak", levels.peak), ("Retained", levels.retained))
    return " ".join(
        f"{name} memory {_movement(change)}."
        for name, change in named
        if change is not None and change.direction in ("more", "less")
    )


def _movement(change: Change) -> str:
    verb = "rose" if change.delta > 0 else "fell"
    return f"{verb} from {change.baseline:z,.1f} to {change.env:z,.1f} MB"


def _size(mb: float) -> str:
    if mb >= 1:
        return f"{mb:,.1f} MB"
    return f"{mb * 2**10:,.1f} kB" if mb >= 2**-10 else f"{mb * 2**20:,.0f} bytes"
