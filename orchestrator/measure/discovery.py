"""From workload files to the jobs that this run, or this shard of it, measures."""

import re
from collections.abc import Sequence

from orchestrator.errors import InputError, did_you_mean
from orchestrator.measure.executor import Rig
from orchestrator.measure.jobs import Job
from orchestrator.measure.workload import WorkloadFile
from orchestrator.model.records import Notice
from orchestrator.workloads import asv, tf_benchmark
from orchestrator.workloads.asv import MAX_CASES
from orchestrator.workloads.script import ScriptJob


def find_jobs(rig: Rig, files: Sequence[WorkloadFile]) -> list[Job]:
    rig.progress.step("Finding cases")
    jobs: list[Job] = [ScriptJob(rig, f) for f in files if f.kind in ("script", "notebook")]
    jobs += asv.discover(rig, [file for file in files if file.kind == "asv"])
    for file in files:
        if file.kind == "tf-benchmark":
            jobs += tf_benchmark.discover(rig, file)
    if not jobs:
        raise InputError(
            f"{', '.join(str(file.path) for file in files[:3])}: no cases found.",
            "If this is a script, pass --kind script.",
        )
    jobs = sorted(_selected(jobs, rig.settings.filter), key=lambda job: job.name)
    cases = [case for job in jobs for case in job.cases]
    if len(cases) > MAX_CASES:
        raise InputError(
            f"The workloads have more than {MAX_CASES:,} cases.", "Choose some with -k."
        )
    manifest = rig.run.manifest
    others = len(manifest.environments) - 1
    remedies = sum(case.reference is not None for case in cases) * len(manifest.environments)
    manifest.comparison_count = max(1, len(cases) * others + remedies)
    manifest.job_count = len(jobs)
    if manifest.shard:
        jobs = jobs[manifest.shard.index - 1 :: manifest.shard.count]
    for job in jobs:
        job._rig = rig
        job.enrol(rig)
    if rig.settings.filter is not None:
        _forget_unused_workloads(rig, {case.workload for case in cases})
    for env in sorted(rig.parents.unforkable):
        message = f"Forking after imports is not safe in {env}, so each case imports for itself."
        rig.recorder.notice(Notice(message=message))
    return jobs


def _selected(jobs: list[Job], pattern: str | None) -> list[Job]:
    """A pattern may also be a case's name as printed, brackets and all."""
    if pattern is None:
        return jobs
    names = [case.name for job in jobs for case in job.cases]
    chosen = {name for name in names if pattern in name or re.search(pattern, name)}
    chosen = chosen or {name for name in names if re.search(pattern, name, re.IGNORECASE)}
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
        job.cases = [case for case in job.cases if case.name in chosen]
        job.ruled_out = {side: end for side, end in job.ruled_out.items() if side[0] in chosen}
        for case in job.cases:
            case.reference = case.reference if case.reference in chosen else None
    return [job for job in jobs if job.cases]


def _forget_unused_workloads(rig: Rig, used: set[str]) -> None:
    manifest = rig.run.manifest
    unused = [workload for workload in manifest.workloads if workload.name not in used]
    manifest.workloads = [workload for workload in manifest.workloads if workload.name in used]
    needed = {path for workload in manifest.workloads for path in workload.files}
    rig.recorder.forget_sources({path for workload in unused for path in workload.files} - needed)
