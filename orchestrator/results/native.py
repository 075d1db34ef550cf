"""What the probes below Python record."""

from orchestrator.records import Record


class NativeTimes(Record):
    seconds: dict[str, float] = {}  # per call of the case, by op type or by symbol
    resolution: float = 0.0  # the seconds per call that one sample stands for, where sampled
