"""The probe that measures the memory left after garbage collection.

It shows whether growth is a leak, and which lines allocated the memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from orchestrator.analysis import memory
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import AllocationSite, Comparison
from orchestrator.model.diagnosis import Growth, Site
from orchestrator.model.run import Settings
from orchestrator.probes import Probe, Targets, first
from orchestrator.worker.protocol import ProbeOptions

_MOST_FALSE_SUSPECTS = 3
_AFTER_THE_PROFILES = 28
_FAR_SLOWER = 2.0  # a leak costs time too, but seldom so much
_MOST_SITES = 10
_SMALLEST_GROWTH_MB = 0.1


class MemoryProbe(Probe[Growth]):
    name = "growth"
    label = "Watching memory"
    record_type = Growth
    order = 10  # a verdict hangs on this probe, and only an explanation on those after it
    most = 8
    call_seconds = 1.5
    untimed = True

    def applies(self, contrast: Contrast) -> bool:
        return memory.is_worth_watching(contrast)

    def order_for(self, measured: Targets) -> float:
        """Comes after the profile if time is by far the worst of it."""
        is_lesser = any(_is_far_slower(each) for found in measured.values() for each in found)
        return _AFTER_THE_PROFILES if is_lesser else self.order

    def options(self, found: Sequence[Contrast]) -> ProbeOptions:
        """Does without tracemalloc, which takes many times as long, if memory is a side issue."""
        suspects = filter(self.applies, found)
        is_lesser = all(
            _is_far_slower(each) and not memory.outgrows_time(each) for each in suspects
        )
        return {"only_levels": is_lesser}

    def select(self, measured: Targets, settings: Settings) -> Targets:
        growing = [(job, list(filter(self.applies, found))) for job, found in measured.items()]
        growing.sort(key=lambda item: -max(map(_suspicion, item[1]), default=0.0))
        suspects = (
            (job, [each for each in found if _suspicion(each) > memory.SUSPECT_GROWTH_OF_CALLS_MB])
            for job, found in growing
        )
        # Without a suspect, one plateau is probed for its allocation sites.
        return first(suspects, 2 if settings.quick else self.most) or first(growing, 1)

    def has_enough(self, probed: Targets, settings: Settings) -> bool:
        """Returns whether enough of the probed jobs have turned out not to leak, so as to stop.

        The likeliest leaks are probed first. So after a few false alarms, the remaining jobs are
        unlikely to leak.
        """
        cleared = sum(not any(map(_leaks, found)) for found in probed.values())
        return cleared >= (1 if settings.quick else _MOST_FALSE_SUSPECTS)

    def compare(self, baseline: Growth, env: Growth, comparison: Comparison) -> object:
        return grown_sites(baseline, env)


PROBE = MemoryProbe()


def _is_far_slower(contrast: Contrast) -> bool:
    return contrast.time().worse and (contrast.time().ratio or 0.0) > _FAR_SLOWER


def _suspicion(contrast: Contrast) -> float:
    return memory.leak_suspicion(contrast.case, *contrast.paired_samples())


def _leaks(contrast: Contrast) -> bool:
    growth = memory.growth_of(contrast)
    return memory.compare_memory(contrast.case, *contrast.paired_samples(), growth).leak


def grown_sites(baseline: Growth, env: Growth) -> list[AllocationSite]:
    """Returns the lines whose Python objects take more memory than they did."""
    before, after = _by_identity(baseline), _by_identity(env)
    grown = [
        AllocationSite(
            site=f"{sites[0].path}:{sites[0].line}",
            function=sites[0].function,
            baseline_mb=round(sum(site.mb for site in before.get(identity, [])), 3),
            mb=round(sum(site.mb for site in sites), 3),
        )
        for identity, sites in after.items()
    ]
    grown.sort(key=lambda site: site.baseline_mb - site.mb)
    return [s for s in grown[:_MOST_SITES] if s.mb - s.baseline_mb >= _SMALLEST_GROWTH_MB]


def _by_identity(growth: Growth) -> dict[tuple[str, str], list[Site]]:
    """Groups the lines that allocated memory by their file's name and their text.

    Between versions, folders are renamed and lines shift. But a file keeps its name, and a line
    keeps its text.
    """
    found = defaultdict(list)
    for site in sorted(growth.sites, key=lambda site: -site.mb):
        found[PurePosixPath(site.path).name, site.code or str(site.line)].append(site)
    return found
