"""What is said about memory, in megabytes over the state after imports."""

from typing import Literal

from orchestrator.records import Record


class AllocationSite(Record):
    site: str  # "package/module.py:12"
    baseline_mb: float
    mb: float


class Memory(Record):
    verdict: Literal["more", "less", "same", "inconclusive", "unchecked"] = "unchecked"
    peak_delta_mb: float | None = None
    retained_delta_mb: float | None = None
    leak: bool = False
    baseline_peak_mb: float | None = None
    peak_mb: float | None = None
    baseline_retained_mb: float | None = None
    retained_mb: float | None = None
    noise_floor_mb: float | None = None
    sentence: str = ""


class MemoryDetail(Record):
    axis: Literal["seconds", "calls"] = "seconds"
    baseline: list[tuple[float, float]] = []  # (position on the axis, megabytes)
    env: list[tuple[float, float]] = []
    sites: list[AllocationSite] = []
