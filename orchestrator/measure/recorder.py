"""Records a run both in memory and on disk, and removes private data before storing it."""

import os
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import file_name
from orchestrator.measure.hints import with_hint, with_refusal
from orchestrator.measure.host import machine
from orchestrator.measure.own_code import check_own_code
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.processes.executor import Workers
from orchestrator.measure.workload_files import WorkloadFiles, digest, is_above_home
from orchestrator.model.case import Case, Side
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.environment import Environment, EnvironmentRecord
from orchestrator.model.files_read import folded
from orchestrator.model.records import Notice, storable
from orchestrator.model.run import Run, WorkloadRecord
from orchestrator.model.sample import Sample, Visit
from orchestrator.model.variant import Variant
from orchestrator.progress import Progress
from orchestrator.redaction.parameters import CaseNames
from orchestrator.redaction.redactor import Redactor
from orchestrator.sources.shell import is_shell_script
from orchestrator.sources.text import declared_utf8, read_source
from orchestrator.store.folder import RunFolder
from orchestrator.worker.protocol import Inventory

MAX_LOG_CHARACTERS = 2 * 2**20  # for each environment


class Recorder:
    """Takes in what is measured, redacts it, and stores it in the run and in its folder."""

    def __init__(
        self,
        run: Run,
        folder: Path,
        redactor: Redactor,
        progress: Progress,
        variants: Iterable[Variant[Environment]] = (),
        homes: Sequence[Path] = (),
    ) -> None:
        """`homes` are the folders of the user's projects."""
        self._homes = homes
        self._variants = {variant.name: variant for variant in variants}
        self.run = run
        self.redactor = redactor
        self.names = CaseNames(redactor, run.manifest.cases)
        self._secrets_at_start = redactor.secrets_known
        self.baseline = run.manifest.environments[0].name
        self._folder = RunFolder(folder)
        self._machine_id = machine.identity()
        self.progress = progress
        self._sources = run.sources = dict(run.sources)
        self._cases = {case.name: case for case in run.manifest.cases}
        self._logged: dict[str, int] = {}
        self._lock = threading.Lock()  # for what the lanes record themselves
        self._began = time.monotonic()
        self._seconds_before = run.manifest.seconds
        self._folder.write_visits(run.visits)  # drops a line that an interruption cut short

    def save(self) -> None:
        self.run.manifest.seconds = round(self._seconds_before + time.monotonic() - self._began, 2)
        self.run.manifest.visit_count = len(self.run.visits)
        self._folder.write_manifest(self.run.manifest)

    def close(self) -> None:
        """Saves the run.

        A secret that was found late is also removed from what was stored earlier.
        """
        self.save()
        manifest = self.run.manifest
        if (clean := self.without_secrets()) is not self.run:
            self.run.become(clean)
            self._folder.rewrite(self.run, self.redactor.secrets_only().text)
        if legend := self.names.legend(manifest.cases):
            self._folder.write_legend(legend)

    def without_secrets(self) -> Run:
        """Returns the run or, if a secret was found late, a copy from which that is removed too."""
        remover, manifest = self.redactor.secrets_only(), self.run.manifest
        if remover.record(manifest) != manifest or remover.secrets_known > self._secrets_at_start:
            return remover.run(self.run)
        return self.run

    def sample(self, side: Side, round_number: int, ending: CaseEnded | None = None) -> Sample:
        """Returns a new sample for one side and round, marked with the `ending` if there is one.

        The sample is not stored until its visit is.
        """
        sample = Sample(case=side[0], env=side[1], round=round_number, machine=self._machine_id)
        if ending:
            sample.status, sample.detail = ending.status, ending.detail
            sample.reason = with_hint(ending.reason, self.run.manifest.settings, self._homes)
        if ending and ending.refusal:
            is_benchmark = side[0] in self._cases and not self._cases[side[0]].regions
            sample.reason = with_refusal(ending.reason, ending.refusal, is_benchmark)
            sample.needs = sorted(ending.refusal.needs)
        return sample

    def visit(self, visit: Visit) -> None:
        visit = self.redactor.record(visit)
        self._folder.append(visit)
        self.run.add(visit)

    def diagnosis(self, diagnosis: Diagnosis) -> None:
        """Adds what a probe saw of a side to what earlier ones did."""
        diagnosis = self.redactor.record(diagnosis)
        if earlier := self.run.diagnoses.get((diagnosis.case, diagnosis.env)):
            diagnosis.records = earlier.records | diagnosis.records
            diagnosis.problems = earlier.problems | diagnosis.problems
        self._folder.write_diagnosis(diagnosis)
        self.run.diagnoses.add(diagnosis)

    def case(self, case: Case) -> Case:
        """Adds a redacted copy of the case to the run if it is new, and returns the run's copy."""
        case = self.redactor.record(case)
        if case.name not in self._cases:
            self._cases[case.name] = case
            self.run.manifest.cases.append(case)
        return self._cases[case.name]

    def notice(self, notice: Notice) -> None:
        notice = self.redactor.record(notice)
        if notice not in self.run.manifest.notices:
            self.run.manifest.notices.append(notice)
            self.progress.say(str(notice))

    def log(self, env: str, title: str, text: str) -> None:
        if text.strip() and self._logged.get(env, 0) < MAX_LOG_CHARACTERS:
            with self._lock:
                self._logged[env] = self._logged.get(env, 0) + len(text)
                self._folder.log(env, self.redactor.text(f"--- {title}\n{text.rstrip()}\n"))

    def log_output(self, workers: Workers, round_number: int) -> None:
        """Logs what the children printed, in the first round and wherever one failed."""
        for side, child in workers.children.items():
            if round_number == 0 or side in workers.ended:
                title = f"{side[0]}, round {round_number + 1}"
                self.log(side[1], title, child.printed()[-4000:] + child.errors())

    def inventory(
        self, workload: WorkloadFiles, env: str, inventory: Inventory, cwd: Path | None = None
    ) -> None:
        """Stores what a worker used: the libraries' versions, and the user's modules and files.

        `cwd` is the user's folder in which it worked, if it is a program.
        """
        record = next(record for record in self.run.manifest.environments if record.name == env)
        side = workload.by_variant(self._variants).get(env, workload)
        if env in self._variants and (checkout := self._variants[env].checkout):
            check_own_code(env, checkout, inventory["outside"])
        paths = [Path(path) for path in inventory["local_files"]]
        at_home = dict.fromkeys(path for path in paths if path.is_relative_to(side.home))
        inner = [path.relative_to(side.home) for path in at_home]
        elsewhere = [path for path in paths if workload.projects and path not in at_home]
        self.sources(workload, [*(workload.home / path for path in inner), *elsewhere])
        if side.home != workload.home:
            self._own_sources(record, side, workload, inner)
        self._files_read(side, cwd, map(Path, inventory["files_read"]))
        versions = inventory["imported"]
        versions = {storable(name): self.redactor.name(each) for name, each in versions.items()}
        with self._lock:
            record.imported = dict(sorted((record.imported | versions).items()))

    def sources(self, file: WorkloadFiles, paths: Iterable[Path] = ()) -> None:
        """Stores the workload and the local modules that it imported."""
        workload = self._record_of(file)
        with self._lock:
            for path in [file.path, *map(file.shown_copy_of, paths)]:
                stored = self.redactor.name(file.stored_as(path) or "")
                if not stored or stored in workload.files:
                    continue
                if (text := _text_of(file, path)) is not None:
                    workload.files.append(stored)
                    workload.file_digests[stored] = digest(text)
                    self._store(stored, text)

    def _record_of(self, file: WorkloadFiles) -> WorkloadRecord:
        name = self.redactor.name(file.name)
        return next(w for w in self.run.manifest.workloads if w.name in (file.name, name))

    def _files_read(self, side: WorkloadFiles, cwd: Path | None, paths: Iterable[Path]) -> None:
        """Stores the names of the files that a side read, except those that the run has stored.

        Each is named as a rerun will look for it, from that rerun's current folder.
        """
        workload, names = self._record_of(side), []
        cwd = None if cwd and is_above_home(cwd) else cwd
        held = {*workload.files, *workload.data}
        for path in paths:
            stored = side.stored_as(path)
            if path == side.path or stored in held:
                continue
            if cwd and (path.is_relative_to(cwd) or not stored):
                names.append(os.path.relpath(path, cwd))
            elif stored:
                names.append(stored)
        public = [self.redactor.text(name) for name in folded(names)]
        with self._lock:
            workload.files_read = folded([*workload.files_read, *public])

    def _own_sources(
        self,
        record: EnvironmentRecord,
        side: WorkloadFiles,
        workload: WorkloadFiles,
        paths: Iterable[Path],
    ) -> None:
        """Stores a side's versions of the source files that differ from the workload's own."""
        with self._lock:
            for path in (side.path.relative_to(side.home), *paths):
                stored = self.redactor.name(side.stored_as(side.home / path) or "")
                text, usual = (_text_of(each, each.home / path) for each in (side, workload))
                if text is not None and text != usual and stored not in record.own_files:
                    record.own_files[stored] = f"@{file_name(record.name)}/{stored}"
                    self._store(record.own_files[stored], text)

    def _store(self, stored: str, text: str) -> None:
        if is_shell_script(stored, text):
            text = self.redactor.shell_script(text)
        self._sources[stored] = declared_utf8(self.redactor.source(text))
        self._folder.write_source(stored, self._sources[stored])

    def forget_sources(self, paths: Iterable[str]) -> None:
        for stored in paths:
            del self._sources[stored]
            self._folder.remove_source(stored)


def _text_of(workload: WorkloadFiles, path: Path) -> str | None:
    try:
        return workload.source if path == workload.path else read_source(path)
    except InputError:  # a module that the workload wrote itself, or that only another tree has
        return None
