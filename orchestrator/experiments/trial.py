"""A trial: one variant measured against another, until the caller has enough.

    experiment = Experiment(request, workload_files(request.comparison), folder, progress)
    loss = experiment.trial(good, bad)
    gain = experiment.trial(bad, replace(bad, name="patched", tree=patched))

Each trial is a run of its own under the folder's `trials/`. A stored trial that answers its
question is not measured again, which is all that resuming takes.
"""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from orchestrator.analysis import pairs
from orchestrator.analysis.contrasts import NOTABLE_SHARE, Contrast, contrasts
from orchestrator.analysis.halts import one_sided_halt
from orchestrator.analysis.intervals import LOOKS
from orchestrator.analysis.memory import estimate_memory
from orchestrator.analysis.verdicts import judge
from orchestrator.environments import cache
from orchestrator.environments.building import build, remove
from orchestrator.environments.failures import InstallError
from orchestrator.environments.planning import Plan
from orchestrator.environments.spec import Spec
from orchestrator.errors import BuildError, InputError
from orchestrator.experiments.compare import build_and_measure, new_manifest, open_run
from orchestrator.experiments.precision import Enough, is_precise
from orchestrator.experiments.request import SearchRequest
from orchestrator.files import write_atomically
from orchestrator.measure.scheduler import Satisfied, is_settled
from orchestrator.measure.variants import planned_variant
from orchestrator.measure.workload import Workload
from orchestrator.model.case import Case, Region
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Notice
from orchestrator.model.run import Run
from orchestrator.model.steps import Halt
from orchestrator.model.variant import Variant
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor
from orchestrator.report.formatting import format_place
from orchestrator.report.wording import search as wording
from orchestrator.report.wording import sentence
from orchestrator.store.folder import RunFolder

TRIALS = "trials"

_ADDED = "built.txt"
_SHORTEST_REGION = 1e-3  # seconds; all that are quicker count as equal
_FAINT = math.log(1.25)  # a body's change below this is better followed in its region

VariantPair = tuple[Variant[Spec], Variant[Spec]]  # the known side first


@dataclass(frozen=True)
class Subject:
    """The one figure that trials follow: a case or one of its regions, its time or its memory.

    With a `halt`, they follow instead whether the case hangs or fails in that way.
    """

    case: Case
    figure: Literal["time", "peak", "retained"] = "time"
    index: int | None = None  # into the case's regions
    halt: Halt | None = None
    halt_step: int = 0  # a side that was cut sooner has not shown that it would go on

    @property
    def region(self) -> Region | None:
        return None if self.index is None else self.case.regions[self.index]

    def __str__(self) -> str:
        return wording.subject(self.case.name, self.region)

    def contrast(self, run: Run) -> Contrast:
        case = next((each for each in run.manifest.cases if each.name == self.case.name), self.case)
        return contrasts(run, case)[0]

    def estimate(self, contrast: Contrast) -> Estimate:
        if self.halt and (halt := _new_halt(contrast)) and _is_alike(halt, self.halt):
            return Estimate(verdict="failed", halts=(False, True))
        if ending := contrast.ending():
            return failed(f"{ending.env}: {sentence(ending)}")
        if contrast.parting:
            return failed("The two sides did not run the same statements.")
        if not contrast.rounds:
            return Estimate()
        if self.halt:
            windows = [sample.window for _, sample in contrast.rounds]
            if all(window and window.steps <= self.halt_step for window in windows):
                return failed("It was stopped before the step in question. Raise --budget.")
            return Estimate(halts=(False, False), rounds=len(contrast.rounds))
        if self.figure != "time":
            found = estimate_memory(contrast, self.figure, self.index)
            return found or failed(f"The memory of {self} was not measured.")
        if self.case.metric == "memory":
            return failed(f"{self} measures memory, not time. Add --metric memory.")
        time = contrast.time()
        if self.index is not None:
            paired = [
                pairs.Pair(max(p.baseline, _SHORTEST_REGION), max(p.env, _SHORTEST_REGION))
                for p in pairs.of_regions(contrast.rounds, frozenset([self.index]))
            ]
            time = judge(paired, time.threshold, 1)
        if not time.ratio:
            return failed(f"{self} did not run, or gave no positive value.")
        return Estimate.model_validate(dict(time) | {"rounds": len(contrast.rounds)})


def failed(reason: str) -> Estimate:
    return Estimate(verdict="failed", reason=reason)


def _new_halt(contrast: Contrast) -> Halt | None:
    found = one_sided_halt(contrast)
    return found.halt if found and not found.in_baseline else None


def _is_alike(halt: Halt, other: Halt) -> bool:
    """A hang is caught at any line of its loop. An exception elsewhere is another fault."""
    same_place = halt.kind == "hang" or halt.place == other.place
    return (halt.kind, halt.error) == (other.kind, other.error) and same_place


class Experiment:
    """Trials of one workload that follow one figure, and the environments that they need.

    `notices` come from planning the first trial's environments, and are stored with it.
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
        self._files = files
        self._folder = folder / TRIALS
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
        """Returns `b` against `a`. If one cannot be built or run, the estimate has the reason.

        The first trial measures every case, and the one that got worst is the subject of the rest.
        """
        subject = self.subject
        if subject is None:
            return self._first_trial((a, b), enough)
        if subject.halt:
            return self._halt_trial(subject, a, b)
        return self._trial(subject, a, b, enough)

    def _halt_trial(self, subject: Subject, a: Variant[Spec], b: Variant[Spec]) -> Estimate:
        """A hang shows only beside a side that ends, so the good end stands in for a bad one."""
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
            return is_other or _may_stop(subject.estimate(contrast), enough)

        run = self.stored((a, b))
        contrast = subject.contrast(run)
        stored = subject.estimate(contrast)
        if not (contrast.ending() or (run.manifest.complete and (stored.reason or enough(stored)))):
            self._measure(run, (a, b), satisfied)
        return _unbuilt(run) or subject.estimate(subject.contrast(run))

    def diagnose(self, pair: VariantPair, briefly: bool = False) -> Run:
        """Adds profiles to a trial, unless they are not wanted. `briefly` spares native code."""
        run = self.stored(pair)
        settings = run.manifest.settings
        if self.request.comparison.settings.diagnose and not (self.subject and self.subject.halt):
            update = {"diagnose": True, "quick": settings.quick or briefly}
            run.manifest.settings = settings.model_copy(update=update)
            self._measure(run, pair, lambda contrast: True)
        return run

    def stored(self, pair: VariantPair) -> Run:
        """Returns the trial's run, which is begun if there is none."""
        comparison = self.request.comparison
        update = {"diagnose": False, "filter": self._filter(pair)}
        request = replace(comparison, settings=comparison.settings.model_copy(update=update))
        planned = Plan(list(map(_as_spec, pair)), self._notices if self._is_first(pair) else [])
        # It has no command: the search's own repeats it.
        wanted = new_manifest(request, [], self._files, planned)
        return open_run(self.folder_of(pair), wanted, self._files)

    def folder_of(self, pair: VariantPair) -> Path:
        names = "--".join(re.sub(r"[^\w.+-]", "_", variant.name)[:40] for variant in pair)
        cases = None if self._is_first(pair) else self._filter(pair)
        return self._folder / f"{names}-{cache.key_of(*map(self._identity, pair), cases)[:8]}"

    def environment(self, spec: Spec) -> Environment | None:
        """None if it cannot be built. Trouble with the disk or the network is raised."""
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

    def keep_only(self, specs: Iterable[Spec]) -> None:
        """The rest go before the next measurement. Those of the first trial always stay."""
        keys = set(map(repr, [*specs, *(variant.environment for variant in self._first)]))
        self._environments = {k: built for k, built in self._environments.items() if k in keys}

    def clear_up(self) -> None:
        """Frees what was built for a trial and is no longer needed."""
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
            estimate = _subject_of(contrast, request).estimate(contrast)
            if estimate.reason or estimate.worse:
                return _may_stop(estimate, enough)
            if request.metric == "time" and not (request.line or request.cell):
                return is_settled(contrast)
            return _may_stop(estimate, _is_answered)

        run = self.stored(pair)
        self._measure(run, pair, satisfied)
        if failure := _unbuilt(run):
            return failure
        subjects = [_subject_of(contrasts(run, case)[0], request) for case in run.manifest.cases]
        found = [(each, each.estimate(each.contrast(run))) for each in subjects]
        self.subject, worst = max(found, key=lambda each: _badness(each[1]))
        if len(found) > 1 and worst.worse:
            self.progress.say(wording.following(str(self.subject), len(found)))
        return worst

    def _measure(self, run: Run, pair: VariantPair, satisfied: Satisfied) -> None:
        folder = self.folder_of(pair)
        for variant, record in zip(pair, run.manifest.environments, strict=True):
            spec = variant.environment
            if not self.environment(spec):
                record.failure = Redactor().text(self._failures[repr(spec)])
                run.manifest.complete = True
                RunFolder(folder).write_manifest(run.manifest)
                return
        self.clear_up()
        self.progress.label = f"{pair[1].name} against {pair[0].name}"
        backend = self.request.comparison.options.backend
        build_and_measure(run, folder, self._files, pair, backend, self.progress, satisfied)

    def _is_first(self, pair: VariantPair) -> bool:
        return not self.subject or list(pair) == self._first

    def _filter(self, pair: VariantPair) -> str | None:
        case = self.subject and self.subject.case
        # A case with regions is its whole workload, and one with a selector is named as it runs.
        if not case or self._is_first(pair) or case.regions or case.selector:
            return self.request.comparison.settings.filter
        return f"^{re.escape(case.name)}$"

    def _identity(self, variant: Variant[Spec]) -> str:
        """A variant that a spec can state has that spec's key, as it had in format 1."""
        spec = _as_spec(variant)
        plain = planned_variant(spec, self.request.comparison.settings)
        if (variant.tree, variant.interventions) == (plain.tree, plain.interventions):
            return cache.key_of(repr(spec))
        return cache.key_of(repr(variant))


def _may_stop(estimate: Estimate, enough: Enough) -> bool:
    """An interval holds only if a trial ends at one of the planned looks."""
    return bool(estimate.reason) or (estimate.rounds in LOOKS and enough(estimate))


def _is_answered(estimate: Estimate) -> bool:
    return estimate.not_slower or estimate.verdict != "inconclusive"


def _as_spec(variant: Variant[Spec]) -> Spec:
    return replace(variant.environment, name=variant.name, variables=variant.variables)


def _unbuilt(run: Run) -> Estimate | None:
    failure = next((each.failure for each in run.manifest.environments if each.failure), None)
    return failed(failure.partition("\n")[0]) if failure else None


def _subject_of(contrast: Contrast, request: SearchRequest) -> Subject:
    """Returns what shows this case's change best, within what was asked for."""
    case = contrast.case
    index = _asked_region(case, request)
    halted = one_sided_halt(contrast) if _new_halt(contrast) else None
    # One that comes and goes would make any release look good.
    if halted and not halted.rounds_passed and request.metric == "time" and index is None:
        steps = min(halted.steps or 0, (halted.other_steps or 1) - 1)
        return Subject(case, halt=halted.halt, halt_step=steps)
    if request.metric == "memory":
        options = [Subject(case, "peak", index), Subject(case, "retained", index)]
        return max(options, key=lambda subject: _badness(subject.estimate(contrast)))
    if index is None and case.regions and not contrast.ending():
        index = _telling_region(contrast)
    return Subject(case, "time", index)


def _badness(estimate: Estimate) -> tuple[bool, bool, bool, float]:
    return not estimate.reason, estimate.worse, estimate.verdict == "inconclusive", estimate.change


def _telling_region(contrast: Contrast) -> int | None:
    """Returns the region that is slower when the whole case is not, or barely."""
    body = contrast.time()
    slower = [
        each
        for each in contrast.regions()
        if each.time.worse and (each.body_share or 0.0) >= NOTABLE_SHARE
    ]
    worst = max(slower, key=lambda each: each.time.lost, default=None)
    if worst is None or body.change >= _FAINT:
        return None
    return worst.index if not body.worse or worst.time.lost > 0.8 * body.lost else None


def _asked_region(case: Case, request: SearchRequest) -> int | None:
    if not (request.line or request.cell):
        return None
    if not case.regions:
        raise InputError("--line and --cell are for scripts and notebooks.", "Pick a case with -k.")
    # A cell's imports are a region of their own, and seldom the one that is meant.
    for index, region in sorted(enumerate(case.regions), key=lambda each: each[1].is_import):
        if request.cell:
            if region.cell == request.cell:
                return index
        elif region.cell is None and region.line <= (request.line or 0) <= region.end_line:
            return index
    asked = f"cell {request.cell}" if request.cell else f"line {request.line}"
    places = list(dict.fromkeys(format_place(each) for each in case.regions if each.source))
    raise InputError(
        f"{case.name} has no statement at {asked}.",
        f"It has {', '.join(places[:30])}{', …' * (len(places) > 30)}.",
    )


class _LabelledProgress(Progress):
    """Says which trial a step belongs to, and does not repeat for every trial what was said."""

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
