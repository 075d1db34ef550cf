"""The result of a finished run, and the exit code that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.findings import Findings
from orchestrator.experiments.fail_on import CONDITIONS
from orchestrator.model.run import Run
from orchestrator.probes import analyse
from orchestrator.report.publishing import publish
from orchestrator.store.folder import load_run


@dataclass(frozen=True)
class Result:
    run: Run
    findings: Findings
    folder: Path
    interrupted: bool = False

    @property
    def broken(self) -> bool:
        """Returns whether something failed, nothing was measured, or the run is partial."""
        manifest, comparisons = self.run.manifest, self.findings.comparisons
        measured = any(c.time.rounds or c.memory.verdict != "unchecked" for c in comparisons)
        spare_shard = manifest.shard is not None and manifest.shard.index > manifest.job_count > 0
        if any(each and each.halt for each in (manifest.fix, manifest.reproducer)):
            # That failure is what the search was for.
            return not manifest.complete
        return (
            any(environment.failure for environment in manifest.environments)
            or any(conclusion_of(comparison).word == "failed" for comparison in comparisons)
            or not (measured or spare_shard)
            or not manifest.complete
        )

    def conditions_held(self, fail_on: Iterable[str]) -> list[str]:
        return [name for name in fail_on if CONDITIONS[name](self.findings)]

    def exit_code(self, fail_on: Iterable[str] = ()) -> int:
        if self.interrupted:
            return 130
        return 3 if self.broken else 1 if self.conditions_held(fail_on) else 0


def conclude(folder: Path, interrupted: bool = False) -> Result:
    """Analyses the run and writes its report."""
    # From the disk, where everything is whole: an interruption may have come anywhere.
    run = load_run(folder)
    findings = analyse(run)
    publish(run, findings, folder)
    return Result(run, findings, folder, interrupted)
