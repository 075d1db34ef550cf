"""Reuses a finished comparison as a search's first trial, so that nothing is measured twice."""

from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.headline import worst_regressions
from orchestrator.errors import InputError
from orchestrator.experiments.resume import continue_with, same_environment
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.measure.variants import record_of
from orchestrator.model.run import Diagnoses, Run
from orchestrator.probes import analyse
from orchestrator.redaction.redactor import Redactor
from orchestrator.store.folder import save_run


def worst_of(run: Run) -> Comparison | None:
    return next(iter(worst_regressions(analyse(run))), None)


def take_over(earlier: Run, experiment: Experiment, ends: VariantPair) -> None:
    """Copies a finished comparison's samples of the good and bad sides into a search's first trial.

    Nothing is copied if the workload or an environment has changed since.
    """
    fresh = experiment.stored(ends)
    records = {record.name: record for record in earlier.manifest.environments}
    if fresh.visits or not all(end.name in records for end in ends):
        return
    manifest = earlier.manifest.model_copy(deep=True)
    manifest.environments = [records[end.name] for end in ends]
    manifest.settings.filter = wanted = fresh.manifest.settings.filter
    if wanted != earlier.manifest.settings.filter:
        worst = worst_of(earlier)
        manifest.cases = [case for case in manifest.cases if worst and case == worst.case]
        manifest.workloads = [w for w in manifest.workloads if w.name == manifest.cases[0].workload]
    try:
        continue_with(manifest, fresh.manifest, experiment.files)
        for end in ends:
            if built := experiment.environment(end.environment):
                same_environment(records[end.name], Redactor().record(record_of(end.built(built))))
    except InputError:
        experiment.progress.say("Something has changed since that run, so it is measured anew.")
        return
    sides = {(case.name, end.name) for case in manifest.cases for end in ends}
    kept = ([s for s in visit.samples if (s.case, s.env) in sides] for visit in earlier.visits)
    visits = [
        v.model_copy(update={"samples": s}) for v, s in zip(earlier.visits, kept, strict=True) if s
    ]
    manifest.visit_count, manifest.shard = len(visits), None
    manifest.interpreters = [each for each in manifest.interpreters if each.env == ends[1].name]
    diagnoses = Diagnoses(earlier.diagnoses[side] for side in sides if side in earlier.diagnoses)
    save_run(Run(manifest, visits, diagnoses, earlier.sources), experiment.folder_of(ends))
