"""The lines whose Python objects take more memory than they did."""

from collections import defaultdict
from pathlib import PurePosixPath

from orchestrator.analysis.memory.model import AllocationSite
from orchestrator.results.memory import Growth, Site

MOST_SITES = 10
SMALLEST_GROWTH_MB = 0.1


def grown_sites(baseline: Growth | None, env: Growth | None) -> list[AllocationSite]:
    if baseline is None or env is None:
        return []
    before, after = _by_identity(baseline), _by_identity(env)
    grown = [
        AllocationSite(
            site=f"{sites[0].path}:{sites[0].line}",
            baseline_mb=round(sum(site.mb for site in before.get(identity, [])), 3),
            mb=round(sum(site.mb for site in sites), 3),
        )
        for identity, sites in after.items()
    ]
    grown.sort(key=lambda site: site.baseline_mb - site.mb)
    return [site for site in grown[:MOST_SITES] if site.mb - site.baseline_mb >= SMALLEST_GROWTH_MB]


def _by_identity(growth: Growth) -> dict[tuple[str, str], list[Site]]:
    """Folders are renamed and lines shift, but a file keeps its name and a line its text."""
    found = defaultdict(list)
    for site in sorted(growth.sites, key=lambda site: -site.mb):
        found[PurePosixPath(site.path).name, site.code or str(site.line)].append(site)
    return found
