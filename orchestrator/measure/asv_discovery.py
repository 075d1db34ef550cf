"""Asks each environment what an asv module holds, and makes jobs of the answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.analysis.timing.cases import Side
from orchestrator.environments.model import EnvironmentRecord
from orchestrator.measure.asv_job import STEP_SECONDS, AsvJob, module_task
from orchestrator.measure.children import CaseEnded
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.preload import leading_imports
from orchestrator.measure.rig import Rig
from orchestrator.measure.wire import Message
from orchestrator.measure.workloads import WorkloadFile
from orchestrator.results.manifest import Case

MAX_CASES = 20_000


def discover(rig: Rig, files: Sequence[WorkloadFile]) -> Iterator[AsvJob]:
    preloads = _shared_preloads(files) if rig.forks_after_import else {}
    # The first round reuses these parents if it wants the same CPUs.
    cpus = 1 if any("verdiff_cpus = 1" in file.source for file in files) else rig.cpus
    taken: set[str] = set()  # a `benchmark_name` is the same in every module that imports it
    for file in sorted(files, key=lambda file: preloads.get(file.path, ())):
        preload = preloads.get(file.path, ())
        task = module_task(file) | {"task": "discover-asv", "max_cases": MAX_CASES}
        tasks = {(file.name, env): task for env in rig.environments}
        with rig.crew(ParentKey(cpus, preload), tasks, STEP_SECONDS) as crew:
            replies = crew.replies()
            rig.log_output(crew, 0)
        rig.recorder.sources(file, [])
        listed: dict[str, dict[str, Message]] = {}
        for env in [env for env in rig.environments if (file.name, env) in replies]:
            rig.recorder.imported(env, replies[file.name, env]["imported"])
            rig.recorder.sources(file, map(Path, replies[file.name, env]["local_files"]))
            for found in replies[file.name, env]["cases"]:
                listed.setdefault(_name(rig, file, found, found["labels"]), {})[env] = found
        broken = {env: ending for (_, env), ending in crew.ended.items()}
        if broken and not listed:  # the module itself stands in for the cases that nobody saw
            listed[file.name] = {}
        listed = {name: by_env for name, by_env in listed.items() if name not in taken}
        taken.update(listed)
        yield from _jobs(rig, file, preload, listed, broken)


def _shared_preloads(files: Sequence[WorkloadFile]) -> dict[Path, tuple[str, ...]]:
    """Modules that use the same libraries share their parents."""
    imports = {file.path: leading_imports(file) for file in files}
    libraries = {path: frozenset(m.partition(".")[0] for m in ms) for path, ms in imports.items()}
    merged: dict[frozenset[str], dict[str, None]] = {}
    for path, modules in imports.items():
        merged.setdefault(libraries[path], {}).update(dict.fromkeys(modules))
    return {path: tuple(merged[libraries[path]]) for path in imports}


def _name(rig: Rig, file: WorkloadFile, found: Message, labels: list[str]) -> str:
    name = found["name"] or ".".join(filter(None, [file.name, found["owner"], found["function"]]))
    return rig.recorder.redactor.name(f"{name}[{', '.join(labels)}]" if labels else name)


def _jobs(
    rig: Rig,
    file: WorkloadFile,
    preload: tuple[str, ...],
    listed: dict[str, dict[str, Message]],
    broken: dict[str, CaseEnded],
) -> Iterator[AsvJob]:
    jobs: dict[str, AsvJob] = {}
    for name, by_env in listed.items():
        found = min(by_env.values(), key=lambda each: "problem" in each, default={"kind": "time"})
        case = _case(rig, file, name, found)
        family = case.reference or name
        key = ParentKey(case.cpus or rig.cpus, preload)
        job = jobs.setdefault(family, AsvJob(family, [], key, {}, file, {}))
        job.cases.append(case)
        job.found[name] = found
        job.ruled_out |= _ruled_out(rig, name, by_env, broken)
    # Whichever case comes first fills the cache, so each allows it the longest of their limits.
    cached = [each for job in jobs.values() for each in job.found.values() if each.get("has_cache")]
    longest = max((each.get("timeout", STEP_SECONDS) for each in cached), default=STEP_SECONDS)
    for each in cached:
        each.setdefault("cache_timeout", longest)
    yield from jobs.values()


def _case(rig: Rig, file: WorkloadFile, name: str, found: Message) -> Case:
    case = Case(
        name=name,
        workload=file.name,
        kind="peakmem" if found["kind"] == "mem" else found["kind"],
        description=found.get("description", ""),
        source=found.get("source", ""),
        cpus=min(rig.cpus, max(1, int(found.get("cpus", rig.cpus)))),
        threshold=found["threshold"] / 100 if "threshold" in found else None,
        unit=found.get("unit") if found["kind"] == "track" else None,
    )
    if found.get("reference"):
        position, reference = found["reference"]
        labels = list(found["labels"])
        case.spelling, labels[position] = labels[position], reference
        case.reference = _name(rig, file, found, labels) if case.spelling != reference else None
    return case


def _ruled_out(
    rig: Rig, name: str, by_env: dict[str, Message], broken: dict[str, CaseEnded]
) -> dict[Side, CaseEnded]:
    endings = {
        (name, env): broken.get(env) or _why_not(by_env.get(env), environment.record)
        for env, environment in rig.environments.items()
    }
    return {side: ending for side, ending in endings.items() if ending}


def _why_not(found: Message | None, record: EnvironmentRecord) -> CaseEnded | None:
    if found is None:
        return CaseEnded("skipped", "The workload does not define it in this environment.")
    if problem := found.get("problem"):
        return CaseEnded(problem["status"], problem["reason"], problem.get("detail"))
    if found["kind"] == "mem":
        return CaseEnded("skipped", "asv's mem_* (object sizes) is not supported. Use peakmem_*.")
    if found["skip"]:
        return CaseEnded("skipped", found["skip"])
    return next(filter(None, (_unmet(text, record) for text in found["requires"])), None)


def _unmet(text: str, record: EnvironmentRecord) -> CaseEnded | None:
    """The name is a module's or a distribution's, so `tensorflow` covers `tensorflow-cpu`."""
    try:
        wanted = Requirement(text)
    except InvalidRequirement:
        return CaseEnded("failed", f"verdiff_requires must be like 'tensorflow>=2', not {text!r}.")
    providers = [name for name, modules in record.modules.items() if wanted.name in modules]
    versions = record.packages | {"python": record.python}
    for name in (canonicalize_name(wanted.name), *providers):
        if name in versions:
            try:
                if wanted.specifier.contains(Version(versions[name]).base_version):
                    return None
            except InvalidVersion:
                continue
            return CaseEnded("skipped", f"It needs {text}; this environment has {versions[name]}.")
    return CaseEnded("skipped", f"It needs {text}, which this environment does not have.")
