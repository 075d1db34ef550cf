"""Code that shows the worst finding with nothing of ours installed."""

from orchestrator.analysis.findings import Findings
from orchestrator.measure.workload import Reproducer
from orchestrator.model.run import Run
from orchestrator.report.overview import worst_regressions
from orchestrator.workloads import kind_named, kind_names


def reproducer(run: Run, findings: Findings) -> Reproducer | None:
    chosen = worst_regressions(findings, most=1) or findings.comparisons
    if not chosen:
        return None
    case = chosen[0].case
    workload = next((w for w in run.manifest.workloads if w.name == case.workload), None)
    if workload is None or workload.kind not in kind_names():
        return None
    files = {path: run.sources[path] for path in workload.files if path in run.sources}
    return kind_named(workload.kind).reproducer(run, workload, case, files) if files else None
