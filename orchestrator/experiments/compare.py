"""`compare`: plan, build, measure, analyse, publish."""

import os
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.environments import named
from orchestrator.environments.building import build
from orchestrator.environments.planning import Plan, plan
from orchestrator.environments.spec import Spec
from orchestrator.errors import BuildError, InputError
from orchestrator.experiments.request import Request
from orchestrator.experiments.result import Result, conclude
from orchestrator.experiments.resume import continue_with, same_environment
from orchestrator.measure import machine
from orchestrator.measure.gpus import visible_gpus
from orchestrator.measure.measuring import measure, redactor_for
from orchestrator.measure.scheduler import Satisfied
from orchestrator.measure.workload import WorkloadFile, find_workloads
from orchestrator.model.environment import Backend, Environment, EnvironmentRecord
from orchestrator.model.run import Manifest, Run
from orchestrator.progress import Progress
from orchestrator.store.folder import MANIFEST, RunFolder, load_run, occupied, run_to_resume
from orchestrator.store.invocations import Invocation, remembered
from orchestrator.version import __version__

# `compare`: plan, build, measure, analyse, publish.

MAX_ENVIRONMENTS = 64

_LOG_TAIL = 64 * 2**10


def compare(request: Request, progress: Progress) -> Result:
    """An interruption gives a partial result, with its report."""
    named = request.workloads or request.environments or request.settings.filter or request.shard
    if request.resume and not named:
        run_to_resume(request.out)  # or a mistyped folder would start the whole built-in suite
    files, planned = planned_comparison(request)
    wanted = new_manifest(request, files, planned)
    invocation = Invocation.of(request.command(), request.settings.script_args, planned.specs)
    with (
        occupied(request.out, request.resume) as folder,
        remembered(invocation, wanted, folder, progress),
    ):
        run = open_run(folder, wanted, files)
        for notice in planned.notices:
            progress.say(str(notice))
        return complete(run, folder, files, planned.specs, request.options.backend, progress)


def planned_comparison(request: Request) -> tuple[list[WorkloadFile], Plan]:
    files = workload_files(request)
    if len(request.environments) == 1 or len(request.environments) > MAX_ENVIRONMENTS:
        raise InputError(
            f"A comparison takes 2 to {MAX_ENVIRONMENTS} environments, "
            f"not {len(request.environments)}.",
            "Give -e for each. The same one twice shows the machine's noise.",
        )
    return files, plan(request.environments, request.options)


def workload_files(request: Request) -> list[WorkloadFile]:
    files = find_workloads(request.workloads, request.settings.kind)
    scripts = [file for file in files if file.kind != "asv"]
    if request.settings.script_args and (len(files) != 1 or not scripts):
        raise InputError(
            "Arguments after -- need exactly one script.",
            "Compare each script in a run of its own.",
        )
    for file in scripts:
        file.args = request.settings.script_args  # the run stores them redacted
    machine.cpu_count(request.settings.cpus)
    return files


def new_manifest(request: Request, files: Sequence[WorkloadFile], planned: Plan) -> Manifest:
    """Its environments are only named as yet; building them fills them in."""
    manifest = Manifest(
        verdiff=__version__,
        created=datetime.now(UTC).replace(microsecond=0),
        id=uuid.uuid4().hex,
        command=request.command(),
        settings=request.settings,
        machines=[machine.describe(len(machine.available_cpus()))],
        environments=[EnvironmentRecord(name=spec.name) for spec in planned.specs],
        workloads=[file.record() for file in files],
        shard=request.shard,
        notices=[notice for notice in planned.notices if notice.warns],
    )
    return redactor_for([], []).record(manifest)


def open_run(folder: Path, wanted: Manifest, files: Sequence[WorkloadFile]) -> Run:
    """The run that `folder` holds, if it fits, or else a new one."""
    if (folder / MANIFEST).exists():
        run = load_run(folder)
        continue_with(run.manifest, wanted, files)
        return run
    run = Run(wanted)
    RunFolder(folder).write_manifest(wanted)
    return run


def complete(
    run: Run,
    folder: Path,
    files: Sequence[WorkloadFile],
    specs: Sequence[Spec],
    backend: Backend,
    progress: Progress,
) -> Result:
    """Build, measure and publish."""
    try:
        build_and_measure(run, folder, files, specs, backend, progress)
    except KeyboardInterrupt:
        progress.say("Interrupted. Writing a partial report; --resume finishes the run.")
        # From the disk, where everything is whole: the interruption may have come anywhere.
        return conclude(load_run(folder), folder, interrupted=True)
    progress.step("Writing the report")
    return conclude(load_run(folder), folder)


def build_and_measure(
    run: Run,
    folder: Path,
    files: Sequence[WorkloadFile],
    specs: Sequence[Spec],
    backend: Backend,
    progress: Progress,
    satisfied: Satisfied | None = None,
) -> list[Environment]:
    """Gives the environments that could be built. The others' records say why not."""
    environments = []
    for position, spec in enumerate(specs):
        built = _build(run, folder, position, spec, backend, progress)
        environments += [built] if built else []
    if run.manifest.settings.device == "gpu" and environments:
        run.manifest.machines[-1].gpus = visible_gpus(environments)
    if environments:
        measure(run, folder, files, environments, progress, satisfied)
    else:
        run.manifest.complete = True
        RunFolder(folder).write_manifest(run.manifest)
    return environments


def _build(
    run: Run, folder: Path, position: int, spec: Spec, backend: Backend, progress: Progress
) -> Environment | None:
    manifest, environment = run.manifest, None
    try:
        environment = build(spec, backend, lambda step: progress.step(f"{spec.name}: {step}"))
        record = environment.record
    except BuildError as error:
        progress.say(str(error))
        record = EnvironmentRecord(
            name=spec.name, requirements=list(spec.requirements), failure=str(error)
        )
    redactor = redactor_for([], [environment] if environment else [])
    stored = manifest.environments[position]
    manifest.environments[position] = same_environment(stored, redactor.record(record))
    for notice in map(redactor.record, environment.notices if environment else ()):
        if notice not in manifest.notices:
            manifest.notices.append(notice)
            progress.say(str(notice))
    if environment and environment.log and not environment.cached:
        RunFolder(folder).log(f"{spec.name}.build", redactor.text(_tail(environment.log)))
    RunFolder(folder).write_manifest(manifest)
    return environment


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL))
        return file.read().decode(errors="replace")


# Which of the shipped environments a request uses just as they are.


def named_environments(request: Request) -> list[str]:
    options = request.options
    if options.python or options.as_of or options.with_packages or options.backend != "uv":
        return []
    if not request.environments:
        return named.default_names()
    paths = (named.path_of(text) for text in request.environments if not Path(text).exists())
    return list(dict.fromkeys(path.stem for path in paths if path))
