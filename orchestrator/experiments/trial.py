"""A trial: one variant measured against another, until the caller has enough.

    experiment = Experiment(request, workload_files(request.comparison), folder, progress)
    loss = experiment.trial(good, bad)
    gain = experiment.trial(bad, replace(bad, name="patched", tree=patched))

Each trial is a run of its own under the folder's `trials/`. A stored trial that answers its
question is not measured again, which is all that resuming takes.
"""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from orchestrator.analysis.contrasts import Contrast, contrasts
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.environments import cache
from orchestrator.environments.building import build, remove
from orchestrator.environments.failures import InstallError
from orchestrator.environments.planning import Plan
from orchestrator.environments.spec import Spec
from orchestrator.errors import BuildError
from orchestrator.experiments.compare import build_and_measure, new_manifest, open_run
from orchestrator.experiments.request import SearchRequest
from orchestrator.experiments.subject import Subject, badness, failed, subject_of
from orchestrator.files import write_atomically
from orchestrator.measure.deadline import Deadline
from orchestrator.measure.jobs import Job
from orchestrator.measure.measuring import Then
from orchestrator.measure.scheduling.search_budget import SearchBudget
from orchestrator.measure.scheduling.stopping import (
    Enough,
    FromTheStart,
    Satisfied,
    is_answered,
    is_precise,
    is_settled,
    may_stop,
)
from orchestrator.measure.workload import Workload
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Notice
from orchestrator.model.run import Run
from orchestrator.model.sample import Sample
from orchestrator.model.variant import Variant
from orchestrator.probes import Probe, ProbeOptions
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor
from orchestrator.report.wording import search as wording
from orchestrator.store.folder import RunFolder

_ADDED = "built.txt"
_EVERY_CASE = "*"  # in the key of a trial's folder; no filter can be spelt so
_WINDOW_SECONDS = 2.0  # for the trials of a long job whose steps are followed

Variants = Sequence[Variant[Spec]]
VariantPair = tuple[Variant[Spec], Variant[Spec]]  # the known side first
# Runs the side of a name once under a probe, and returns what `Experiment.watch` does.
Observer = Callable[[Probe[Any], str, ProbeOptions], object]
T = TypeVar("T")


class OutOfTimeError(Exception):
    """Raised when the budget that all trials share is spent."""


class Experiment:
    """Runs the trials of one search, and builds the environments that they need.

    All trials measure the same quantity, which is called the subject. `notices` come from planning
    the first trial's environments, and are stored with that trial.
    """

    def __init__(
        self,
        request: SearchRequest,
        files: Sequence[Workload],
        folder: Path,
        progress: Progress,
        notices: Sequence[Notice] = (),
    ) -> None:
        self.request = request
        self.progress = _LabelledProgress(progress)
        self.subject: Subject | None = None
        self.files = files
        seconds = request.comparison.settings.budget if request.shares_budget else None
        self.budget = SearchBudget(Deadline(seconds), self._execution_seconds)
        self._folder = folder / "trials"
        self._notices = list(notices)
        self._first: list[Variant[Spec]] = []  # the sides of the trial that chose the subject
        self._environments: dict[str, Environment] = {}
        self._failures: dict[str, str] = {}
        self._halts: dict[str, bool] = {}  # whether each variant that was tried shows the halt
        # The environments added to the cache. They are on file, so a resumed search clears up too.
        self._added: set[str] = set()
        with suppress(OSError, UnicodeError):
            self._added = set((self._folder / _ADDED).read_text(encoding="utf-8").split())

    def trial(self, a: Variant[Spec], b: Variant[Spec], enough: Enough = is_precise) -> Estimate:
        """Measures `b` against `a` until `enough` accepts the estimate, and returns the estimate.

        The first trial measures every case. Later trials measure only the case with the worst
        regression.
        """
        subject = self.subject
        if subject is None:
            return self._first_trial((a, b), enough)
        if subject.is_binary:
            return self._halt_trial(subject, a, b)
        return self._trial(subject, a, b, enough)

    def _halt_trial(self, subject: Subject, a: Variant[Spec], b: Variant[Spec]) -> Estimate:
        """Finds whether each of the variants `a` and `b` hangs, crashes or changes the output.

        Such a fault shows only in comparison with a side that does not have it. So if `a` has the
        fault, `b` is compared with the good side instead.
        """
        good = self._first[0]
        if a != good and repr(a) not in self._halts:
            known = self._halt_trial(subject, good, a)
            if not known.halts:
                return known
        a_halts = self._halts.get(repr(a), False)
        estimate = self._trial(subject, good if a_halts else a, b, lambda found: bool(found.halts))
        if estimate.halts:
            self._halts[repr(b)] = estimate.halts[1]
            estimate.halts = a_halts, estimate.halts[1]
        return estimate

    def _trial(
        self, subject: Subject, a: Variant[Spec], b: Variant[Spec], enough: Enough
    ) -> Estimate:
        def satisfied(contrast: Contrast) -> bool:
            is_other = contrast.case.name != subject.case.name
            return is_other or may_stop(subject.estimate(contrast), enough)

        run = self.stored((a, b))
        contrast = subject.contrast(run)
        stored = subject.estimate(contrast)
        if not (contrast.ending() or (run.manifest.complete and (stored.reason or enough(stored)))):
            self._measure_in_time(run, (a, b), satisfied)
        return _unbuilt(run) or subject.estimate(subject.contrast(run))

    def rounds(self, variants: Variants, satisfied: Satisfied, window: float | None = None) -> Run:
        """Measures several variants side by side, and returns the trial's run.

        Each variant is measured until `satisfied` accepts its comparison with the first variant.
        `satisfied` is checked from the first round on, and only for the case that the search
        follows. With a `window`, a program's loops are cut after so many seconds.
        """
        assert self.subject, "the ends come first"
        name = self.subject.case.name

        def is_met(contrast: Contrast) -> bool:
            is_other = contrast.case.name != name
            return is_other or bool(contrast.ending() or (contrast.rounds and satisfied(contrast)))

        run = self.stored(variants, window=window)
        if not all(map(is_met, contrasts(run, self.subject.case_in(run)))):
            self._measure_in_time(run, variants, FromTheStart(is_met))
        return run

    def diagnose(self, pair: VariantPair, briefly: bool = False) -> Run:
        """Profiles both sides of a trial, unless profiling is turned off, and returns the run.

        If `briefly` is true, native code is not profiled.
        """
        run = self.stored(pair)
        settings = run.manifest.settings
        if self.request.comparison.settings.diagnose and not (self.subject and self.subject.halt):
            update = {"diagnose": True, "profile_all": True, "quick": settings.quick or briefly}
            run.manifest.settings = settings.model_copy(update=update)
            self._measure(run, pair, lambda contrast: True)
        return run

    def watch(self, pair: VariantPair, side: Variant[Spec], probe: Probe[Any]) -> object:
        """Runs the search's case under a probe on one side of a measured trial, and stores nothing.

        `side` takes the place of the one of its name, and may have an overlay. The result is the
        probe's data, the exception if the execution failed, or None if the case cannot be probed.
        """
        sides = [side if each.name == side.name else each for each in pair]
        return self.observe(pair, lambda watch: watch(probe, side.name, {}), sides)

    def observe(
        self, trial: Variants, use: Callable[[Observer], T], sides: Variants | None = None
    ) -> T | None:
        """Lets `use` run the sides of a measured trial under probes, and returns what it returns.

        Nothing is stored. The result is None if the search's case cannot be probed.
        """
        assert self.subject, "the ends come first"
        name, found = self.subject.case.name, list[T]()

        def watch(job: Job, probe: Probe[Any], side: str, options: ProbeOptions) -> object:
            self.progress.step(probe.label)
            return job.probe(probe.name, [(name, side)], options).get((name, side))

        def run_probes(jobs: Sequence[Job]) -> None:
            own = (j for j in jobs if any(case.name == name and case.probeable for case in j.cases))
            found.extend(use(partial(watch, job)) for job in own)

        run, at_once = self.stored(trial), FromTheStart(lambda _: True)
        run.manifest.settings.diagnose = False
        with tempfile.TemporaryDirectory(prefix="verdiff-") as folder:
            self._measure(run, sides or trial, at_once, run_probes, folder=Path(folder))
        return found[0] if found else None

    def imports_of_the_workload(self) -> list[str]:
        """Returns source code that has all of the workload's imports. The ends must have run."""
        needs = [f"import {name}" for file in self.files for name in file.needs]
        return [*self.stored(self._first).sources.values(), *needs]

    def broken_by(self, variants: Variants) -> dict[str, Sample]:
        """Checks whether any of the variants breaks another case of the workload.

        Each case other than the one that the search follows runs once, even if the budget is spent.
        The result maps a variant's name to the sample of a case that failed on that variant but
        passed on the first variant.
        """
        assert self.subject, "the ends come first"
        own = self.subject.case
        cases = self.stored(self._first).manifest.cases
        others = [c.name for c in cases if c.workload == own.workload and c.name != own.name]
        if not others:
            return {}
        run = self.stored(variants, every_case=True)
        if not run.manifest.complete:
            folder = self.folder_of(variants, every_case=True)
            self._measure(run, variants, FromTheStart(lambda contrast: True), folder=folder)
        sound = (
            n for n in others if {s.status for s in run.samples(n, variants[0].name)} == {"ok"}
        )
        samples = (s for name in sound for each in variants for s in run.samples(name, each.name))
        return {sample.env: sample for sample in samples if sample.status != "ok"}

    def stored(self, pair: Variants, every_case: bool = False, window: float | None = None) -> Run:
        """Loads the stored run of a trial, or starts a new run if there is none."""
        comparison = self.request.comparison
        cases = comparison.settings.filter if every_case else self._filter(pair)
        update: dict[str, object] = {"diagnose": False, "filter": cases}
        follows_steps = self.subject and self.subject.figure == "step" and not self._is_first(pair)
        if self.request.shares_budget and follows_steps:
            window = _WINDOW_SECONDS
        update["window"] = comparison.settings.window or window
        request = replace(comparison, settings=comparison.settings.model_copy(update=update))
        planned = Plan(list(map(_as_spec, pair)), self._notices if self._is_first(pair) else [])
        # It has no command: the search's own repeats it.
        wanted = new_manifest(request, [], self.files, planned)
        return open_run(self.folder_of(pair, every_case), wanted, self.files)

    def folder_of(self, pair: Variants, every_case: bool = False) -> Path:
        names = "--".join(re.sub(r"[^\w.+-]", "_", variant.name)[:40] for variant in pair[:2])
        cases = None if self._is_first(pair) else self._filter(pair)
        cases = _EVERY_CASE if every_case else cases
        return self._folder / f"{names}-{cache.key_of(*map(_identity, pair), cases)[:8]}"

    def environment(self, spec: Spec) -> Environment | None:
        """Returns the environment for a spec, building it once, or None if it cannot be built.

        Trouble with the disk or the network is raised instead.
        """
        key = repr(spec)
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
                if self.subject and not self.request.keep and built.folder and not built.cached:
                    self._set_added(self._added | {built.folder.name})
        return self._environments.get(key)

    def why_unbuilt(self, spec: Spec) -> str:
        return self._failures[repr(spec)].partition("\n")[0].partition(": ")[2]

    def keep_only(self, specs: Iterable[Spec]) -> None:
        """Marks all other environments for removal before the next measurement.

        Those of the first trial always stay.
        """
        keys = set(map(repr, [*specs, *(variant.environment for variant in self._first)]))
        self._environments = {k: built for k, built in self._environments.items() if k in keys}

    def clear_up(self) -> None:
        """Deletes the environments that were built for a trial and are no longer needed."""
        needed = {each.folder.name for each in self._environments.values() if each.folder}
        if not self.request.keep and (unwanted := self._added - needed):
            remove(entry.folder for entry in cache.entries() if entry.folder.name in unwanted)
            self._set_added(self._added - unwanted)

    def _set_added(self, names: set[str]) -> None:
        self._added = names
        write_atomically(self._folder / _ADDED, "".join(f"{name}\n" for name in sorted(names)))

    def _first_trial(self, pair: VariantPair, enough: Enough) -> Estimate:
        request, self._first = self.request, list(pair)

        def satisfied(contrast: Contrast) -> bool:
            estimate = subject_of(contrast, request).estimate(contrast)
            if estimate.reason or estimate.worse:
                return may_stop(estimate, enough)
            if request.metric != "memory" and not (request.line or request.cell):
                return is_settled(contrast)
            return may_stop(estimate, is_answered)

        run = self.stored(pair)
        self._measure(run, pair, satisfied)
        cases = (contrasts(run, case)[0] for case in run.manifest.cases)
        more = self.budget.for_second_try()
        if more and not all(c.ending() or satisfied(c) for c in cases):
            self._measure(run, pair, satisfied, deadline=more)
        if failure := _unbuilt(run):
            return failure
        subjects = [subject_of(contrasts(run, case)[0], request) for case in run.manifest.cases]
        found = [(each, each.estimate(each.contrast(run))) for each in subjects]
        self.subject, worst = max(found, key=lambda each: badness(each[1]))
        if len(found) > 1 and worst.worse:
            self.progress.say(wording.following(str(self.subject), len(found)))
        return worst if worst.worse else self.subject.all_clear(run)

    def _execution_seconds(self) -> float:
        """Returns how long one side took in the last round of the first trial."""
        visits = self.stored(self._first).visits
        return visits[-1].seconds / len(self._first) if visits else 0.0

    def _measure_in_time(self, run: Run, pair: Variants, satisfied: Satisfied) -> None:
        """Measures until `satisfied`, or raises `OutOfTimeError` if the shared budget runs out."""
        if not self.budget.is_limited:
            self._measure(run, pair, satisfied)
            return
        if not self.budget.affords_trial(len(pair)):
            raise OutOfTimeError
        cut = []

        def is_met(contrast: Contrast) -> bool:
            enough = isinstance(satisfied, FromTheStart) or len(contrast.rounds) >= MIN_ROUNDS
            if enough and satisfied(contrast):
                return True
            if not self.budget.affords_repeating(run.visits[-1]):
                cut.append(contrast)
            return bool(cut)

        self._measure(run, pair, FromTheStart(is_met))
        if cut:
            raise OutOfTimeError

    def _measure(
        self,
        run: Run,
        pair: Variants,
        satisfied: Satisfied,
        then: Then | None = None,
        folder: Path | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        """Builds a trial's variants and measures them until `satisfied` accepts the result.

        If all trials share one time budget, `deadline` overrides this trial's usual part of it.
        """
        folder = folder or self.folder_of(pair)
        for variant, record in zip(pair, run.manifest.environments, strict=True):
            spec = variant.environment
            if not self.environment(spec):
                record.failure = Redactor().text(self._failures[repr(spec)])
                run.manifest.complete = True
                RunFolder(folder).write_manifest(run.manifest)
                return
        self.clear_up()
        others = pair[1].name if len(pair) == 2 else f"{len(pair) - 1} variants"
        self.progress.label = f"{others} against {pair[0].name}"
        deadline = deadline or self.budget.for_trial(self._is_first(pair))
        backend = self.request.comparison.options.backend
        build_and_measure(
            run, folder, self.files, pair, backend, self.progress, satisfied, then, deadline
        )

    def _is_first(self, pair: Variants) -> bool:
        return not self.subject or list(pair) == self._first

    def _filter(self, pair: Variants) -> str | None:
        case = self.subject and self.subject.case
        # One with a selector is named as it runs.
        if not case or self._is_first(pair) or case.is_program or case.selector:
            return self.request.comparison.settings.filter
        return f"^{re.escape(case.name)}$"


def _identity(variant: Variant[Spec]) -> str:
    """Returns a key for a variant that stays the same when the search is resumed."""
    # A scratch tree lies elsewhere each time, and its variant is named for what it holds.
    return cache.key_of(repr(replace(variant, tree=variant.tree and Path())))


def _as_spec(variant: Variant[Spec]) -> Spec:
    return replace(variant.environment, name=variant.name, variables=variant.variables)


def _unbuilt(run: Run) -> Estimate | None:
    failure = next((each.failure for each in run.manifest.environments if each.failure), None)
    return failed(failure.partition("\n")[0]) if failure else None


class _LabelledProgress(Progress):
    """A `Progress` that labels each step with its trial, and says each message only once."""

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
