"""Makes the copy of a run from which everything published is rendered.

`store.published` chooses the fields of the copy. The copy is then searched for secrets once more,
because an earlier release may have stored the run.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.outputs import output_of
from orchestrator.model.case import Side
from orchestrator.model.output import StoredOutput
from orchestrator.model.run import Run, Settings
from orchestrator.redaction.digests import withhold_digests
from orchestrator.redaction.parameters import with_vetted_names
from orchestrator.redaction.removal import SecretRemover
from orchestrator.store.bundle import log_tails
from orchestrator.store.evidence import OutputEvidence
from orchestrator.store.published import published


class PublicPart(NamedTuple):
    run: Run
    logs: dict[str, str]  # by their paths in the bundle


def public_part(
    run: Run, findings: Findings, folder: Path, baselines: Sequence[str] = ()
) -> PublicPart:
    """Returns the copy of a run that may be published, and any logs that may be.

    `folder` is the run's folder. `findings` must come from the original run, before anything is
    removed from it. The copy lacks the output, so it is given the findings on the output against
    each of `baselines` too.
    """
    remover, logs = SecretRemover(), log_tails(folder)
    remover.scan_run(run)
    remover.scan(list(logs.values()))
    public = remover.run(published(run, _evidence(run, findings, baselines)))
    withhold_digests(public)
    chosen = logs if publishes_logs(run.manifest.settings) else {}
    return PublicPart(
        with_vetted_names(public, run.sources),
        {name: remover.text(text) for name, text in chosen.items()},
    )


def publishes_logs(settings: Settings) -> bool:
    """Returns whether the logs are published. Their warnings and tracebacks quote the source."""
    return settings.include_output and settings.include_source


def _evidence(run: Run, findings: Findings, baselines: Sequence[str]) -> OutputEvidence:
    first = run.manifest.baseline.name
    outputs: dict[Side, list[StoredOutput]] = defaultdict(list)
    found = [(c.case.name, c.env, (c.case.name, first), c.output) for c in findings.comparisons]
    found += [(r.case.name, r.env, (r.reference.name, r.env), r.output) for r in findings.remedies]
    for view in (run.against(name) for name in baselines if name != first):
        paired = (each for case in run.manifest.cases for each in contrasts(view, case))
        found += [
            (*c.other, c.baseline, output_of(c)) for c in paired if c.rounds and not c.ending()
        ]
    for case, env, against, output in found:
        outputs[case, env].append(StoredOutput(against=against, output=output))
    crashes = {c.parting.crash for c in findings.comparisons if c.parting and c.parting.crash}
    return OutputEvidence(outputs, crashes)
