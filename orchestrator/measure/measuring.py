"""Measuring a run from start to end, in environments that are already built."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.measure import machine
from orchestrator.measure.children import read_ends
from orchestrator.measure.discovery import find_jobs
from orchestrator.measure.executor import Rig
from orchestrator.measure.probing import diagnose
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.rounds import Rounds
from orchestrator.measure.scheduler import Satisfied
from orchestrator.measure.scratch import scratch_folder
from orchestrator.measure.workload import WorkloadFile
from orchestrator.model.environment import Environment
from orchestrator.model.run import Run
from orchestrator.progress import Progress
from orchestrator.store import secrets
from orchestrator.store.redaction import Redactor, side_secrets


def measure(
    run: Run,
    folder: Path,
    files: Sequence[WorkloadFile],
    environments: Sequence[Environment],
    progress: Progress,
    satisfied: Satisfied | None = None,
) -> None:
    """Add to `run`, which may already hold rounds, and keep `folder` up to date throughout.

    `satisfied` replaces the usual rule for when a comparison has had enough rounds.
    """
    with machine.exclusive_use(progress), scratch_folder() as scratch:
        redactor = redactor_for(files, environments, scratch)
        recorder = Recorder(run, folder, redactor, progress)
        rig = Rig(environments, recorder, scratch, progress)
        try:
            run.manifest.complete = False
            recorder.save()
            jobs = find_jobs(rig, files)
            recorder.save()
            Rounds(rig, jobs, satisfied).run()
            if run.manifest.settings.diagnose:
                diagnose(rig, jobs)
            run.manifest.complete = True
        finally:
            rig.parents.close()
            for environment in environments:
                chatter = read_ends(rig.parents.log_of(environment))
                recorder.log(environment.name, "importing libraries", chatter)
            recorder.save()


def redactor_for(
    files: Sequence[WorkloadFile], environments: Sequence[Environment], scratch: Path | None = None
) -> Redactor:
    folders = {file.home: "." for file in files if len(file.home.parts) > 2}
    prefixes = {environment.executable.parent.parent for environment in environments}
    folders |= {prefix: "<environment>" for prefix in prefixes if len(prefix.parts) > 2}
    folders |= {scratch: "<scratch>"} if scratch else {}
    variables = [item for each in environments for item in each.record.variables.items()]
    known = list(side_secrets(variables))
    for file in files:
        known += [*secrets.in_arguments(file.args), *secrets.in_source(file.source)]
    near = {folder for f in files for folder in (f.path.parent, f.working_folder) if folder}
    return Redactor(folders, known=known, near=near)
