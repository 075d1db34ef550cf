"""Writes everything that is rendered from a run."""

from pathlib import Path

from orchestrator.analysis.compare import analyse
from orchestrator.analysis.findings import Findings
from orchestrator.model.run import Run
from orchestrator.report.advice import workload_advice
from orchestrator.report.markdown import render_markdown
from orchestrator.report.overview import is_notable
from orchestrator.report.page import LARGE_RUN, render_page
from orchestrator.report.profile_exports import write_callgrind, write_pstats
from orchestrator.report.summary_json import render_json
from orchestrator.report.tables import comparisons_frame, render_csv, samples_frame
from orchestrator.store.bundle import write_bundle
from orchestrator.store.files import file_name, write_atomically, writing
from orchestrator.store.without_source import without_source


def publish(run: Run, findings: Findings, folder: Path) -> None:
    """Each file is replaced whole or not at all, and the same run gives the same bytes."""
    if not run.manifest.settings.include_source:
        run = without_source(run)
        findings = analyse(run)  # those of the whole run quote its source
    advice = workload_advice(run)
    rendered = {
        "summary.json": render_json(run, findings, advice),
        "report.html": render_page(run, findings, advice),
        "summary.md": render_markdown(run, findings, advice),
        "comparisons.csv": render_csv(comparisons_frame(findings)),
        "samples.csv": render_csv(samples_frame(run)),
    }
    for name, text in rendered.items():
        write_atomically(folder / name, text)
    write_bundle(run, rendered, _export_profiles(run, findings, folder / "profiles"), folder)


def published_sources(run: Run) -> list[str]:
    """The user's own files that go into the report and the bundle."""
    if not run.manifest.settings.include_source:
        return []
    own = (workload for workload in run.manifest.workloads if not workload.built_in)
    return sorted({path for workload in own for path in workload.files if path in run.sources})


def _export_profiles(run: Run, findings: Findings, folder: Path) -> list[Path]:
    """Worst case first. A large run exports only the profiles of the changes that it explains."""

    large = len(findings.comparisons) > LARGE_RUN
    baseline = run.manifest.environments[0].name
    sides = dict.fromkeys(
        (comparison.case.name, env)
        for comparison in findings.comparisons
        if not large or (is_notable(comparison) and comparison.explanation)
        for env in (baseline, comparison.env)
    )
    written = []
    for case, env in sides:
        diagnosis = run.diagnoses.get((case, env))
        if diagnosis is None or diagnosis.profile is None:
            continue
        stem = f"{file_name(case)}--{file_name(env)}"
        # KCachegrind's file dialog lists only names that start this way.
        exports = {f"{stem}.prof": write_pstats, f"callgrind.out.{stem}": write_callgrind}
        for name, write in exports.items():
            partial = folder / f".{name}.partial"
            with writing(folder / name):
                folder.mkdir(parents=True, exist_ok=True)
                write(diagnosis.profile, partial)
                written.append(partial.replace(folder / name))
    return written
