"""Records the memory of one execution's process tree, region by region."""

from collections.abc import Mapping, Sequence

from orchestrator.measure.processes.tree_memory import TreeMemory
from orchestrator.model.sample import MemorySample, RegionSample
from orchestrator.worker.protocol import RegionEnd

_TRACE_POINTS = 60


class _Trace:
    """The readings of one region: its peak, and a bounded number of evenly spaced points."""

    def __init__(self) -> None:
        self.peak = 0.0
        self.points: list[tuple[float, float]] = []
        self._count, self._stride = 0, 1

    def add(self, seconds: float, megabytes: float) -> None:
        if self._count % self._stride == 0:
            self.points.append((seconds, megabytes))
        self._count += 1
        if len(self.points) > _TRACE_POINTS:
            self.points, self._stride = self.points[::2], 2 * self._stride


class MemoryLog:
    """Joins the worker's readings of itself with those of its descendants, taken from outside.

    An import is counted from its own start. The body is counted from `origin`, the level that the
    interpreter and the imports so far account for.
    """

    def __init__(self, pid: int, is_import: Sequence[bool]) -> None:
        self.origin: float | None = None
        self._tree, self._is_import = TreeMemory(pid), is_import
        self._trace = _Trace()
        self._descendants = 0.0  # their megabytes when the last region ended
        self._most_in_descendants = 0.0

    def watch(self, seconds: float) -> None:
        """Takes a reading, `seconds` into the present region."""
        if level := self._tree.read():
            self._trace.add(seconds, level.total)
            self._trace.peak = max(self._trace.peak, level.peak)
            self._most_in_descendants = max(self._most_in_descendants, level.descendants)

    def record(self, sample: RegionSample, ended: RegionEnd) -> None:
        """Adds the memory of a region that has just ended to its sample, before its time is."""
        trace, self._trace = self._trace, _Trace()
        if ended["memory_before"] is None or ended["memory_after"] is None:
            return
        at_start, self._descendants = self._descendants, self._tree.descendants_mb()
        before, after = ended["memory_before"] + at_start, ended["memory_after"] + self._descendants
        own_peak = max(ended["memory_before"], ended["memory_after"], ended["memory_peak"] or 0.0)
        peak = max(before, after, trace.peak, own_peak + min(at_start, self._descendants))
        if ended["children_peak"]:  # a child may have come and gone between two readings
            peak = max(peak, self._tree.anonymous_part(ended["children_peak"]))
        self._most_in_descendants = max(self._most_in_descendants, peak - own_peak)
        ours = ended["moved_code"]
        self.origin = before - ours if self.origin is None else self.origin
        zero = self.origin + ours
        if self._is_import[sample.index]:
            self.origin += after - before
            zero = before - (sample.memory_after or 0.0)
        else:
            points = trace.points
            sample.trace += [(round(sample.wall + at, 4), round(mb - zero, 3)) for at, mb in points]
        if sample.memory_before is None:
            sample.memory_before = round(before - zero, 3)
        sample.memory_after = round(after - zero, 3)
        sample.memory_peak = round(max(peak - zero, sample.memory_peak or -1e9), 3)

    def of_body(self, regions: Mapping[int, RegionSample]) -> MemorySample | None:
        """Returns the memory of the execution's body, or None if it was not measured."""
        body = (each for each in regions.values() if not self._is_import[each.index])
        seen = [each for each in body if each.memory_peak is not None]
        if not seen or self.origin is None:
            return None
        last = max(seen, key=lambda sample: sample.index)
        return MemorySample(
            peak=max(sample.memory_peak or 0.0 for sample in seen),
            # The last is the exit, in which threads may still add and handlers may clear up.
            retained=max(last.memory_before or 0.0, last.memory_after or 0.0),
            after_imports=self.origin,
            in_children=round(self._most_in_descendants, 3),
        )
