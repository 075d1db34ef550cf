"""Names the user's line whose objects hold a program's growth in memory.

Stack samples cannot show that where a loop leaks a little in each quick pass. The memory probe can.
"""

from collections import defaultdict

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.lines.compare import locate
from orchestrator.analysis.lines.findings import LineComparison
from orchestrator.analysis.memory import growth_of
from orchestrator.analysis.verdicts import MemoryEstimate, Timing
from orchestrator.model.diagnosis import Growth
from orchestrator.model.lines import SourceLine
from orchestrator.sources.top_level import function_at, statement_starts

_LEAST_SHARE = 0.5  # of the growth


def mark_allocating_line(comparison: Comparison, contrast: Contrast) -> None:
    """Gives a line the verdict `more`, if it allocated most of what the program newly retains.

    A long program is traced only at first. So for a leak of Python's objects, it is the growth that
    was traced of which the line must have most.
    """
    memory, growth = comparison.memory, growth_of(contrast)
    if not (growth and memory.retained and (memory.leak or memory.retained.worse)):
        return
    if comparison.lines.worst_memory or not contrast.case.regions:
        return
    if any(each.own_files for each in contrast.run.manifest.environments):
        return  # the sides' line numbers need not correspond
    before, after = (_by_line(side, contrast) for side in growth)
    key = max(after, key=lambda each: after[each] - before[each], default=None)
    was, now = (sum(site.mb for site in side.sites) for side in growth)
    is_traced = memory.new_leak and not memory.new_leak.is_native
    whole = now - was if is_traced else memory.retained.delta_mb
    if key is None or not after[key] - before[key] >= _LEAST_SHARE * whole > 0:
        return
    _line_at(key, comparison, contrast).memory = MemoryEstimate(
        verdict="more",
        delta_mb=after[key] - before[key],
        baseline_mb=before[key],
        mb=after[key],
        noise_floor_mb=0.0,
        threshold=memory.retained.threshold,
        rounds=1,
    )


def _by_line(growth: Growth, contrast: Contrast) -> defaultdict[tuple[str, int], float]:
    """Returns the megabytes held for each of the user's statements, by its stored file and line."""
    found = defaultdict[tuple[str, int], float](float)
    sources = contrast.run.sources
    (workload,) = (w for w in contrast.run.manifest.workloads if w.name == contrast.case.workload)
    for path in {site.users_path for site in growth.sites if site.users_path}:
        named = (each for each in workload.files if f"/{each}".endswith(f"/{path}"))
        if file := min(named, key=len, default=None):
            starts = statement_starts(sources.get(file, ""))
            for site in (each for each in growth.sites if each.users_path == path):
                found[file, starts.get(site.users_line, site.users_line)] += site.mb
    return found


def _line_at(key: tuple[str, int], comparison: Comparison, contrast: Contrast) -> LineComparison:
    """Returns a compared line. One that takes too little time to be listed is added."""
    ranked = comparison.lines.ranked
    for each in ranked:
        if (each.location.file, each.location.line) == key:
            return each
    file, line = key
    source = contrast.run.sources.get(file, "")
    place = SourceLine(file=file, line=line, function=function_at(source, line))
    time = Timing(threshold=contrast.threshold, obstacle="too_short")
    ranked.append(LineComparison(location=locate(place, contrast), time=time))
    if source:
        comparison.lines.sources[file] = source
    return ranked[-1]
