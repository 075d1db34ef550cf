"""What the memory probes record."""

from orchestrator.records import Record


class Growth(Record):
    """Memory after garbage collection, as the calls or statements go on."""

    points: list[tuple[float, float]] = []
