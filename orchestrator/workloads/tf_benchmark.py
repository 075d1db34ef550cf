"""One method of a `tf.test.Benchmark`. It times itself, so its sides simply alternate."""

from collections import Counter
from collections.abc import Iterator, Sequence

from orchestrator.measure import machine
from orchestrator.measure.children import CaseEnded
from orchestrator.measure.executor import Rig
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.parents import Message, ParentKey
from orchestrator.measure.working_folder import WorkingFolders
from orchestrator.measure.workload import WorkloadFile
from orchestrator.model.case import Case, Side
from orchestrator.model.sample import Sample, Visit
from orchestrator.workloads.script import SCRIPT_SECONDS


def discover(rig: Rig, file: WorkloadFile) -> Iterator["ReportedJob"]:
    folders = WorkingFolders(file)
    tasks = {
        (file.name, env): folders.task(rig, env) | {"task": "tf-benchmark"}
        for env in rig.environments
    }
    with rig.crew(ParentKey(rig.cpus), tasks, SCRIPT_SECONDS) as crew:
        replies = crew.replies()
        rig.log_output(crew, 0)
    rig.recorder.sources(file, [])
    for (_, env), reply in replies.items():
        folders.take_inventory(rig, env, reply)
    methods = sorted({method for reply in replies.values() for method in reply["methods"]})
    for method in methods or [""] * bool(crew.ended):
        job = ReportedJob(rig, file, folders, method)
        job.ruled_out = {(job.name, env): ending for (_, env), ending in crew.ended.items()}
        yield job


class ReportedJob(Job):
    """Its cases are known only once it has run: one for each entry that it reports."""

    def __init__(self, rig: Rig, file: WorkloadFile, folders: WorkingFolders, method: str) -> None:
        self.name = f"{file.name}.{method}".rstrip(".")
        self.key = ParentKey(rig.cpus)
        self._folders = folders
        self._method = method
        self._template = Case(
            name=self.name,
            workload=file.name,
            kind="reported",
            metric="value",
            unit=None,
            self_timed=True,
            selector=self.name,
            cpus=rig.cpus,
        )
        known = [c for c in rig.run.manifest.cases if c.name.partition("[")[0] == self.name]
        self.cases = known or [self._template]

    def enrol(self, rig: Rig) -> None:
        if (
            len(self.ruled_out) == len(rig.environments)
            or (self.name, rig.baseline) in self.ruled_out
        ):
            super().enrol(rig)

    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        rig = self._rig
        broken = {env: ending for (_, env), ending in self.ruled_out.items()}
        envs = list(dict.fromkeys(env for _, env in sides))
        replies, ended = self._run(rig, [env for env in envs if env not in broken], round_number)
        entries = {env: self._named(rig, reply["entries"]) for env, reply in replies.items()}
        if not any(rig.run.samples(case.name, env) for case in self.cases for env in envs):
            names = list(dict.fromkeys(name for found in entries.values() for name in found))
            self.cases = [
                rig.recorder.case(
                    self._template.model_copy(update={"name": name, "siblings": max(1, len(names))})
                )
                for name in names or [self.name]
            ]
            rig.recorder.save()
        return Visit(
            samples=[
                _sample(rig, (case.name, env), round_number, (ended | broken).get(env), entries)
                for case in self.cases
                for env in envs
            ]
        )

    def probe(self, name: str, sides: Sequence[Side]) -> Probed:
        rig = self._rig
        envs = list(dict.fromkeys(env for _, env in sides))
        replies, ended = self._run(rig, envs, 1, name)
        return {side: ended.get(side[1]) or replies[side[1]]["probe"] for side in sides}

    def _run(
        self, rig: Rig, envs: Sequence[str], round_number: int, probe: str | None = None
    ) -> tuple[dict[str, Message], dict[str, CaseEnded]]:
        extra = {"task": "tf-benchmark", "method": self._method, "probe": probe}
        extra_cpus = {"cpus": machine.cpu_sets(self.key.cpus)[0]}
        tasks = {
            (self.name, env): self._folders.task(rig, env) | extra | extra_cpus for env in envs
        }
        with rig.crew(self.key, tasks, SCRIPT_SECONDS) as crew:
            crew.replies()
            replies = {side[1]: crew.turn(side, {}) for side in crew.working}
            rig.log_output(crew, round_number)
        ended = {env: ending for (_, env), ending in crew.ended.items()}
        return {env: reply for env, reply in replies.items() if reply}, ended

    def _named(self, rig: Rig, entries: Sequence[Message]) -> dict[str, Message]:
        seen: Counter[str] = Counter()
        named = {}
        for entry in entries:
            seen[entry["name"]] += 1
            label = entry["name"] + (f"#{seen[entry['name']]}" if seen[entry["name"]] > 1 else "")
            named[rig.recorder.redactor.name(f"{self.name}[{label}]" if label else self.name)] = (
                entry
            )
        return named


def _sample(
    rig: Rig,
    side: Side,
    round_number: int,
    ending: CaseEnded | None,
    entries: dict[str, dict[str, Message]],
) -> Sample:
    entry = entries.get(side[1], {}).get(side[0])
    if ending or entry is None:
        missing = CaseEnded(
            "skipped", "It made no such report_benchmark entry in this environment."
        )
        return rig.sample(side, round_number, ending or missing)
    sample = rig.sample(side, round_number)
    sample.value, sample.extras = entry["value"], entry["extras"]
    return sample
