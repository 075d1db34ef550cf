"""The environments that a search added to the cache, which it removes again."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.contrasts import Contrast, contrasts
from orchestrator.environments import cache, store
from orchestrator.environments.building import build, remove
from orchestrator.environments.failures import InstallError
from orchestrator.environments.planning import Plan
from orchestrator.environments.spec import Spec
from orchestrator.errors import BuildError
from orchestrator.experiments.compare import build_and_measure, new_manifest, open_run
from orchestrator.experiments.readings import Enough, Reading, is_precise
from orchestrator.experiments.search_request import SearchRequest
from orchestrator.experiments.subject import Subject, badness, subject_of
from orchestrator.measure.measuring import redactor_for
from orchestrator.measure.scheduler import Satisfied, is_settled
from orchestrator.measure.workload import WorkloadFile
from orchestrator.model.environment import Environment
from orchestrator.model.run import Run
from orchestrator.progress import Progress
from orchestrator.store.files import write_atomically
from orchestrator.store.folder import RunFolder

# The environments that a search added to the cache, which it removes again.


class Built:
    """The list is kept in a file, so that a resumed search still clears up after itself."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: set[str] = set()
        with suppress(OSError, UnicodeError):
            self._names = set(path.read_text(encoding="utf-8").split())

    def add(self, environment: Environment) -> None:
        if environment.folder and not environment.cached:
            self._names.add(environment.folder.name)
            self._save()

    def remove_all_but(self, needed: Iterable[Environment]) -> None:
        unwanted = self._names - {each.folder.name for each in needed if each.folder}
        if not unwanted:
            return
        remove(entry.folder for entry in store.entries() if entry.folder.name in unwanted)
        self._names -= unwanted
        self._save()

    def _save(self) -> None:
        write_atomically(self._path, "".join(f"{name}\n" for name in sorted(self._names)))


# Probes: each is a run of two environments, stored under the search's `probes/`.
#
# A stored probe that answers its question is not measured again, which is all that resuming takes.

PROBES = "probes"

Pair = tuple[Spec, Spec]  # the known side first


class _Labelled(Progress):
    """Says which probe a step belongs to, and does not repeat for every probe what was said."""

    def __init__(self, progress: Progress) -> None:
        self.label = ""
        self._progress = progress
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.say(text)

    def step(self, label: str, done: int = 0, total: int = 0, left: float | None = None) -> None:
        self._progress.step(f"{self.label}: {label}", done, total, left)


class Prober:
    def __init__(
        self,
        request: SearchRequest,
        files: list[WorkloadFile],
        planned: Plan,
        folder: Path,
        progress: Progress,
    ) -> None:
        self.request = request
        self.files = files
        self.ends: Pair = (planned.specs[0], planned.specs[1])
        self.progress = _Labelled(progress)
        self.subject: Subject | None = None
        self._notices = planned.notices
        self._folder = folder / PROBES
        self._built = Built(self._folder / "built.txt")
        self._environments: dict[str, Environment] = {}
        self._failures: dict[str, str] = {}

    def environment(self, spec: Spec) -> Environment | None:
        """None if it cannot be built. Trouble with the disk or the network is raised."""
        key = _key(spec)
        if key not in self._environments and key not in self._failures:
            self.progress.label = spec.name
            try:
                built = build(spec, self.request.comparison.options.backend, self.progress.step)
            except BuildError as error:
                cause = error.__cause__
                if isinstance(cause, OSError) or (
                    isinstance(cause, InstallError) and cause.is_the_machines
                ):
                    raise
                self._failures[key] = str(error)
                self.progress.say(str(error))
            else:
                self._environments[key] = built
                if spec not in self.ends and not self.request.keep:
                    self._built.add(built)
        return self._environments.get(key)

    def built_ends(self) -> tuple[Environment, Environment]:
        good, bad = (self._environments[_key(spec)] for spec in self.ends)
        return good, bad

    def keep_only(self, specs: Iterable[Spec]) -> None:
        """The rest go before the next measurement. The two ends always stay."""
        keys = {_key(spec) for spec in (*self.ends, *specs)}
        self._environments = {k: built for k, built in self._environments.items() if k in keys}

    def clear_up(self) -> None:
        """Frees what the search built and no longer needs."""
        if not self.request.keep:
            self._built.remove_all_but(self._environments.values())

    def confirm_ends(self) -> Reading:
        """Measures the bad end against the good, and settles on the subject that is worst."""
        request = self.request

        def satisfied(contrast: Contrast) -> bool:
            reading = subject_of(contrast, request).read(contrast)
            if reading.failure or reading.verdict == "worse":
                return bool(reading.failure) or is_precise(reading)
            if request.metric == "time" and not (request.line or request.cell):
                return is_settled(contrast)
            return reading.verdict != "unclear"

        run = self.stored(self.ends)
        self._measure(run, self.ends, satisfied)
        if failure := _unbuilt(run):
            return Reading(failure=failure)
        found = [contrasts(run, case)[0] for case in run.manifest.cases]
        subjects = [subject_of(contrast, request) for contrast in found]
        readings = [each.read(contrast) for each, contrast in zip(subjects, found, strict=True)]
        worst = max(range(len(found)), key=lambda index: badness(readings[index]))
        self.subject = subjects[worst]
        if len(found) > 1 and readings[worst].verdict == "worse":
            self.progress.say(
                f"Following {self.subject}, the worst of {len(found)} cases. -k picks another."
            )
        return readings[worst]

    def probe(self, pair: Pair, enough: Enough) -> Reading:
        subject = self.subject
        assert subject, "the ends come first"

        def satisfied(contrast: Contrast) -> bool:
            if contrast.case.name != subject.case.name:
                return True
            reading = subject.read(contrast)
            return bool(reading.failure) or enough(reading)

        run = self.stored(pair)
        if not _unbuilt(run):
            contrast = subject.contrast(run)
            answered = contrast.ending() or (run.manifest.complete and satisfied(contrast))
            if not answered:
                self._measure(run, pair, satisfied)
        if failure := _unbuilt(run):
            return Reading(logarithmic=subject.figure == "time", failure=failure)
        return subject.read(subject.contrast(run))

    def diagnose(self, pair: Pair, briefly: bool = False) -> Run:
        """Adds profiles to a probe, unless they are not wanted. `briefly` spares native code."""
        run = self.stored(pair)
        settings = run.manifest.settings
        if self.request.comparison.settings.diagnose:
            update = {"diagnose": True, "quick": settings.quick or briefly}
            run.manifest.settings = settings.model_copy(update=update)
            self._measure(run, pair, lambda contrast: True)
        return run

    def folder_of(self, pair: Pair) -> Path:
        names = "--".join(re.sub(r"[^\w.+-]", "_", spec.name)[:40] for spec in pair)
        key = cache.key_of(*map(_key, pair), self._filter(pair) if pair != self.ends else None)
        return self._folder / f"{names}-{key[:8]}"

    def stored(self, pair: Pair) -> Run:
        comparison = self.request.comparison
        update = {"diagnose": False, "filter": self._filter(pair)}
        request = replace(comparison, settings=comparison.settings.model_copy(update=update))
        planned = Plan(list(pair), self._notices if pair == self.ends else [])
        wanted = new_manifest(request, self.files, planned)
        wanted.command = []  # the search's own command repeats it
        return open_run(self.folder_of(pair), wanted, self.files)

    def _filter(self, pair: Pair) -> str | None:
        # A `tf.test.Benchmark` names its cases only as it runs.
        if (
            pair == self.ends
            or not self.subject
            or self.subject.case.kind in ("script", "reported")
        ):
            return self.request.comparison.settings.filter
        return f"^{re.escape(self.subject.case.name)}$"

    def _measure(self, run: Run, pair: Pair, satisfied: Satisfied) -> None:
        folder = self.folder_of(pair)
        for spec, record in zip(pair, run.manifest.environments, strict=True):
            if not self.environment(spec):
                record.failure = redactor_for([], []).text(self._failures[_key(spec)])
                run.manifest.complete = True
                RunFolder(folder).write_manifest(run.manifest)
                return
        self.clear_up()
        self.progress.label = f"{pair[1].name} against {pair[0].name}"
        backend = self.request.comparison.options.backend
        build_and_measure(run, folder, self.files, pair, backend, self.progress, satisfied)


def _key(spec: Spec) -> str:
    return cache.key_of(repr(spec))


def _unbuilt(run: Run) -> str | None:
    failures = (record.failure for record in run.manifest.environments if record.failure)
    return next((failure.partition("\n")[0] for failure in failures), None)
