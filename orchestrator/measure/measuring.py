"""Measuring a run from start to end, in environments that are already built."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random

from orchestrator.errors import InputError, did_you_mean
from orchestrator.measure.deadline import Deadline
from orchestrator.measure.host import machine
from orchestrator.measure.host.scratch import scratch_folder, short_path
from orchestrator.measure.interpreters import time_interpreters
from orchestrator.measure.jobs import MAX_CASES, Job
from orchestrator.measure.processes.children import read_ends
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.scheduling.lanes import LaneExecutor
from orchestrator.measure.scheduling.loop import run_rounds
from orchestrator.measure.scheduling.probing import diagnose
from orchestrator.measure.scheduling.stopping import FromTheStart, Satisfied
from orchestrator.measure.workload import Workload
from orchestrator.model.environment import Environment
from orchestrator.model.records import Notice
from orchestrator.model.run import Run
from orchestrator.model.variant import Variant
from orchestrator.progress import Progress
from orchestrator.redaction import commands, scanning, secrets
from orchestrator.redaction.redactor import Redactor
from orchestrator.redaction.variables import side_secrets

Then = Callable[[Sequence[Job]], None]  # gets the jobs after their rounds, while they can still run
# It gets a function that returns the run so far, without any secret that is known by then.
AfterRound = Callable[[Callable[[], Run]], None]


def measure(
    run: Run,
    folder: Path,
    workloads: Sequence[Workload],
    variants: Sequence[Variant[Environment]],
    progress: Progress,
    satisfied: Satisfied | None = None,
    then: Then | None = None,
    deadline: Deadline | None = None,
    after_round: AfterRound | None = None,
) -> None:
    """Measures the workloads on every variant, and keeps `folder` up to date throughout.

    `run` may already hold rounds. `satisfied` replaces the usual rule for when a comparison has had
    enough rounds, and `deadline` replaces the run's own budget.
    """
    settings = run.manifest.settings
    deadline = deadline or Deadline(settings.budget)
    with machine.exclusive_use(progress), deadline.running(), scratch_folder() as scratch:
        redactor = redactor_for(workloads, variants, scratch)
        homes = list(dict.fromkeys(each.home for each in workloads))
        recorder = Recorder(run, folder, redactor, progress, variants, homes)
        sources = (text for each in workloads for text in (*each.texts(), *each.shell_texts()))
        gpus = run.manifest.machines[-1].gpus
        executor = Executor(variants, settings, deadline, scratch, recorder.notice, sources, gpus)
        try:
            run.manifest.complete = False
            recorder.save()
            jobs = _find_jobs(workloads, executor, recorder)
            if not isinstance(satisfied, FromTheStart):  # no report shows such a trial
                time_interpreters(variants, recorder)
            recorder.save()
            probes = partial(diagnose, executor, recorder, jobs) if settings.diagnose else None
            lanes = LaneExecutor(executor, jobs)
            ended = partial(after_round, recorder.without_secrets) if after_round else None
            run_rounds(lanes, recorder, deadline, progress, Random(), satisfied, probes, ended)
            if then:
                then(jobs)
            run.manifest.complete = True
        finally:
            executor.close()
            for env in executor.variants:
                recorder.log(env, "importing libraries", read_ends(executor.parents.log_of(env)))
            recorder.close()


def redactor_for(
    workloads: Sequence[Workload],
    variants: Sequence[Variant[Environment]],
    scratch: Path | None = None,
) -> Redactor:
    sides = {variant.name: variant for variant in variants}
    versions = [*workloads, *(each for w in workloads for each in w.by_variant(sides).values())]
    checkouts = [each.checkout for each in variants if each.checkout]
    homes = [folder for each in checkouts for folder in (each.repository, each.root)]
    homes += [each.home for each in versions]
    projects = [project for each in workloads for project in each.projects]
    folders = {copy: f"./{each.stored}" for each in projects for copy in each.copies}
    folders |= {home: "." for home in homes if len(home.parts) > 2}
    prefixes = {variant.environment.executable.parent.parent for variant in variants}
    prefixes |= {each.environment.beneath for each in variants if each.environment.beneath}
    folders |= {prefix: "<environment>" for prefix in prefixes if len(prefix.parts) > 2}
    folders |= {scratch: "<scratch>", short_path(scratch): "<scratch>"} if scratch else {}
    known = list(side_secrets([item for each in variants for item in each.variables.items()]))
    for workload in workloads:
        known += secrets.in_arguments(workload.args)
    for text in dict.fromkeys(text for each in versions for text in each.texts()):
        known += scanning.in_source(text)
    for text in dict.fromkeys(text for each in versions for text in each.shell_texts()):
        known += commands.in_script(text)
    near = {folder for w in workloads for folder in (w.path.parent, w.working_folder) if folder}
    places = [place for each in versions for place in (each.path.parent, each.home)]
    named = [Path(word.rpartition("=")[2]) for w in workloads for word in w.args if "." in word]
    known += scanning.in_configuration(dict.fromkeys([*named, *places, *sorted(near)]))
    return Redactor(folders, known=known, near=near)


def _find_jobs(workloads: Sequence[Workload], executor: Executor, recorder: Recorder) -> list[Job]:
    """Returns the jobs that this run, or this shard of it, measures."""
    recorder.progress.step("Finding cases")
    jobs: list[Job] = []
    for notice in (notice for workload in workloads for notice in workload.notices):
        recorder.notice(notice)
    for kind in dict.fromkeys(type(each) for each in workloads):
        jobs += kind.find_jobs([w for w in workloads if type(w) is kind], executor, recorder)
    if not jobs:
        raise InputError(
            f"{', '.join(str(each.path) for each in workloads[:3])}: no cases found.",
            "If this is a script, pass --kind script.",
        )
    jobs = sorted(_selected(jobs, executor.settings.filter, recorder), key=lambda job: job.name)
    cases = [case for job in jobs for case in job.cases]
    if len(cases) > MAX_CASES:
        raise InputError(
            f"The workloads have more than {MAX_CASES:,} cases.", "Choose some with -k."
        )
    manifest = recorder.run.manifest
    others = len(manifest.environments) - 1
    remedies = sum(case.reference is not None for case in cases) * len(manifest.environments)
    manifest.comparison_count = max(1, len(cases) * others + remedies)
    manifest.job_count = len(jobs)
    if manifest.shard:
        jobs = jobs[manifest.shard.index - 1 :: manifest.shard.count]
    for job in jobs:
        job.register()
    if executor.settings.filter is not None:
        _forget_unused_workloads(recorder, {case.workload for case in cases})
    for env in sorted(executor.parents.unforkable):
        message = f"Forking after imports is not safe in {env}, so each case imports for itself."
        recorder.notice(Notice(message=message))
    return jobs


def _selected(jobs: list[Job], pattern: str | None, recorder: Recorder) -> list[Job]:
    if pattern is None:
        return jobs
    names = [case.name for job in jobs for case in job.cases]
    chosen = recorder.names.matching(names, pattern)
    # A module that could not be loaded may hold the cases that were asked for.
    unloaded = {j.name for j in jobs if j.ruled_out and j.name == j.cases[0].workload}
    chosen = chosen or unloaded
    if not chosen:
        parts = {part for name in names for part in re.split(r"[.\[\], ]+", name)}
        raise InputError(
            f"-k {pattern} matches none of the {len(names)} cases.",
            did_you_mean(pattern, [*names, *parts]) or f"They have names like {names[0]}.",
        )
    for job in jobs:
        count = sum(case.name in chosen for case in job.cases)
        job.cases = [c for c in job.cases if c.name in chosen or (c.is_total and count > 1)]
        job.ruled_out = {side: end for side, end in job.ruled_out.items() if side[0] in chosen}
        for case in job.cases:
            case.reference = case.reference if case.reference in chosen else None
    return [job for job in jobs if job.cases]


def _forget_unused_workloads(recorder: Recorder, used: set[str]) -> None:
    manifest = recorder.run.manifest
    unused = [workload for workload in manifest.workloads if workload.name not in used]
    manifest.workloads = [workload for workload in manifest.workloads if workload.name in used]
    needed = {path for workload in manifest.workloads for path in workload.files}
    recorder.forget_sources({path for workload in unused for path in workload.files} - needed)
