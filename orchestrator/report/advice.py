"""Static advice on the user's own workloads, placed by line or by notebook cell."""

from orchestrator.advice.advising import advise_sources
from orchestrator.advice.finding import Finding
from orchestrator.model.run import Run


def workload_advice(run: Run) -> list[Finding]:
    manifest = run.manifest
    own = [workload for workload in manifest.workloads if not workload.built_in]
    sources = {path: run.sources[path] for w in own for path in w.files if path in run.sources}
    notebooks = {workload.name: workload.path for workload in own if workload.kind == "notebook"}
    cells = {notebooks[c.workload]: c.regions for c in manifest.cases if c.workload in notebooks}
    findings = advise_sources(sources)
    for place in (place for finding in findings for place in (finding, *finding.chain)):
        for cell in cells.get(place.path, []):
            if place.cell is None and cell.line <= place.line <= cell.end_line:
                place.cell, place.line = cell.cell, place.line - cell.line + 1
    return findings
