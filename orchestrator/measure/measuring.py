"""Measuring a run from start to end, in environments that are already built."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from orchestrator.measure import machine
from orchestrator.measure.children import read_ends
from orchestrator.measure.discovery import find_jobs
from orchestrator.measure.executor import Executor
from orchestrator.measure.lanes import LaneExecutor
from orchestrator.measure.probing import diagnose
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.rounds import run_rounds
from orchestrator.measure.scheduler import Satisfied
from orchestrator.measure.scratch import scratch_folder
from orchestrator.measure.workload import Workload
from orchestrator.model.environment import Environment
from orchestrator.model.run import Run
from orchestrator.model.variant import Variant
from orchestrator.progress import Progress
from orchestrator.redaction import secrets
from orchestrator.redaction.redactor import Redactor, side_secrets


def measure(
    run: Run,
    folder: Path,
    workloads: Sequence[Workload],
    variants: Sequence[Variant[Environment]],
    progress: Progress,
    satisfied: Satisfied | None = None,
) -> None:
    """Adds to `run`, which may already hold rounds, and keeps `folder` up to date throughout.

    `satisfied` replaces the usual rule for when a comparison has had enough rounds.
    """
    with machine.exclusive_use(progress), scratch_folder() as scratch:
        recorder = Recorder(run, folder, redactor_for(workloads, variants, scratch), progress)
        executor = Executor(variants, run.manifest.settings, scratch, recorder.notice)
        try:
            run.manifest.complete = False
            recorder.save()
            jobs = find_jobs(workloads, executor, recorder)
            recorder.save()
            run_rounds(LaneExecutor(executor, jobs), recorder, progress, Random(), satisfied)
            if run.manifest.settings.diagnose:
                diagnose(executor, recorder, jobs)
            run.manifest.complete = True
        finally:
            executor.parents.close()
            for env in executor.variants:
                recorder.log(env, "importing libraries", read_ends(executor.parents.log_of(env)))
            recorder.save()


def redactor_for(
    workloads: Sequence[Workload],
    variants: Sequence[Variant[Environment]],
    scratch: Path | None = None,
) -> Redactor:
    homes = [*(each.home for each in workloads), *(each.tree for each in variants if each.tree)]
    folders = {home: "." for home in homes if len(home.parts) > 2}
    prefixes = {variant.environment.executable.parent.parent for variant in variants}
    folders |= {prefix: "<environment>" for prefix in prefixes if len(prefix.parts) > 2}
    folders |= {scratch: "<scratch>"} if scratch else {}
    known = list(side_secrets([item for each in variants for item in each.variables.items()]))
    for workload in workloads:
        known += [*secrets.in_arguments(workload.args), *secrets.in_source(workload.source)]
    near = {folder for w in workloads for folder in (w.path.parent, w.working_folder) if folder}
    return Redactor(folders, known=known, near=near)
