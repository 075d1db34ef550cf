"""`bisect`: the first bad release. `change.py` goes on from there."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.errors import InputError
from orchestrator.experiments.blame import BlameSearch
from orchestrator.experiments.change import ChangeSearch, open_repository
from orchestrator.experiments.guilty_functions import GuiltyCode
from orchestrator.experiments.halving import Halving, Stretch
from orchestrator.experiments.hybrids import imported
from orchestrator.experiments.releases import (
    ReleaseLine,
    ReleasePoint,
    SeveralPackagesError,
    borders,
    line_name,
    weights,
)
from orchestrator.experiments.request import BisectOptions, ChangeOptions, SearchRequest
from orchestrator.experiments.result import Result
from orchestrator.experiments.search import Search, run_search
from orchestrator.experiments.subject import failed
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.measure.scheduling.stopping import Enough
from orchestrator.measure.variants import planned_variant
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.run import Manifest
from orchestrator.model.search import (
    BisectChange,
    BisectResult,
    BisectStep,
    ChangeKind,
    StepOutcome,
)
from orchestrator.progress import Progress
from orchestrator.report.wording import search as wording
from orchestrator.report.wording import sentence


def bisect(
    request: SearchRequest, options: BisectOptions, deeper: ChangeOptions, progress: Progress
) -> Result:
    command = request.command("bisect", [*options.words(), *deeper.words()])
    return run_search(request, command, partial(BisectSearch, options, deeper=deeper), progress)


@dataclass(frozen=True)
class Bisection:
    """The state of a bisection: the releases that it may try, and what it has found so far."""

    package: str
    fixed: bool
    points: list[ReleasePoint]
    halving: Halving

    def result(self) -> BisectResult:
        halving, pending = self.halving, self.halving.pending
        changes = sorted(halving.found + halving.unconfirmed, key=lambda each: each.start)
        result = BisectResult(
            status="range",
            package=self.package,
            fixed=self.fixed,
            ends=(self.points[0].label, self.points[-1].label),
            whole=halving.whole,
            steps=[self.step(*self.ends_of(t), t.estimate, t.level) for t in halving.trials],
            changes=[self._change(stretch) for stretch in changes],
            stopped_between=self.labels(pending[0]) if pending else None,
        )
        main = result.main
        if main and not main.within_release:
            result.last_good, result.first_bad = main.versions
            result.status = "found" if main.names_one_release else "range"
        elif main and not pending:
            result.status = "no_difference"  # between releases
        else:
            span = (pending[0].start, pending[-1].end) if pending else (0, -1)
            result.last_good, result.first_bad = (self.points[each].version for each in span)
        return result

    def step(
        self, known: ReleasePoint, point: ReleasePoint, estimate: Estimate, level: float | None
    ) -> BisectStep:
        whole, margin = self.halving.whole, self.halving.margin
        outcome: StepOutcome = "skipped" if estimate.reason else "unclear"
        if level is not None:
            is_bad = level >= whole.change - margin
            outcome = "bad" if is_bad else "good" if level < 0.75 * margin else "between"
            level = math.exp(level) if whole.ratio else level
        return BisectStep(
            version=point.label,
            against=known.label,
            outcome=outcome,
            python=point.python or None,
            estimate=estimate,
            level=None if whole.halts else level,
        )

    def ends_of(self, stretch: Stretch) -> tuple[ReleasePoint, ReleasePoint]:
        return self.points[stretch.start], self.points[stretch.end]

    def labels(self, stretch: Stretch) -> tuple[str, str]:
        return self.points[stretch.start].label, self.points[stretch.end].label

    def releases_left(self, stretch: Stretch) -> int:
        own = [point.version for point in self.ends_of(stretch)]
        inside = set(range(stretch.start, stretch.end)) - self.halving.unusable.keys()
        return sum(self.points[n].version not in own for n in inside)

    def _change(self, stretch: Stretch) -> BisectChange:
        good, bad = self.ends_of(stretch)
        other_python = good.interpreter != bad.interpreter
        kind: ChangeKind = "gradual" if stretch.gradual else "release"
        if good.version == bad.version:
            kind = "python" if other_python else "setup"
        # With an end's plain release, if that failed: the step may then lie in the setup.
        inside = range(stretch.start + 1, stretch.end)
        unjudged = (n for n in inside if not stretch.gradual or n in self.halving.unusable)
        return BisectChange(
            last_good=good.label,
            first_bad=bad.label,
            versions=(good.version, bad.version),
            pythons=(good.python, bad.python) if other_python else None,
            estimate=stretch.estimate,
            skipped=[self.points[n].label for n in unjudged],
            kind=kind,
            confirmed=stretch not in self.halving.unconfirmed,
            lasting=stretch in self.halving.lasting(),
        )


class BisectSearch(Search):
    line: ReleaseLine
    _built: tuple[Environment, Environment]

    def __init__(
        self,
        options: BisectOptions,
        experiment: Experiment,
        ends: VariantPair,
        deeper: ChangeOptions | None = None,
    ) -> None:
        """Without `deeper`, the search ends at the release."""
        super().__init__(experiment, ends)
        self._options, self._deeper = options, deeper
        self.package = options.package
        self._repository = open_repository(deeper, self.say) if deeper else None
        self._blame: BlameSearch | None = None  # finds the package, where several differ
        self._bisection: Bisection | None = None
        self._change: ChangeSearch | None = None
        self._latest: BisectStep | None = None

    def prepare(self, good: Environment, bad: Environment) -> None:
        self._built = good, bad
        try:
            self._follow(self.package)
        except SeveralPackagesError:
            if self.is_stage:
                raise
            self._blame = BlameSearch(self.experiment, self.ends)
            self._blame.is_stage = True
            self._blame.prepare(good, bad)

    def _follow(self, package: str | None) -> None:
        """Chooses the package whose releases are searched. None leaves that to `ReleaseLine`."""
        specs = (self.ends[0].environment, self.ends[1].environment)
        comparison = self.experiment.request.comparison
        is_named = bool(self._options.package) and not self.is_stage
        options = replace(self._options, package=package)
        self.line = ReleaseLine(comparison, specs, self._built, options, is_named)

    def pursue(self, whole: Estimate) -> None:
        if self._blame:
            self._blame.pursue(whole)
            if not (package := self._blame.only_package()):
                return
            self._follow(package)
        experiment, line = self.experiment, self.line
        self.say(wording.differing(str(experiment.subject), "ends", whole))
        line.learn_imports(experiment.imports_of_the_workload())
        points = line.points()

        def trial(start: int, end: int, enough: Enough) -> Estimate:
            return self._trial(points[start], points[end], enough)

        halving = Halving(weights(points), whole, trial, borders(points))
        bisection = self._bisection = Bisection(line.package, line.fixed, points, halving)
        while halving.pending:
            stretch = halving.pending[0]
            self.say(wording.looking(bisection.labels(stretch), bisection.releases_left(stretch)))
            halving.advance()
            needed = [point.spec for each in halving.pending for point in bisection.ends_of(each)]
            needed += [variant.environment for variant in self.shown()]
            experiment.keep_only(filter(None, needed))
        self.say(sentence(self.with_subject(bisection.result())))
        self._find_change(bisection.result().main)
        if self.is_stage:
            return
        experiment.diagnose(self.shown())
        experiment.keep_only([])
        if self._options.latest and (latest := line.latest()):
            good = points[0]
            estimate = self._trial(good, latest, lambda found: bool(halving.trend(found)))
            level = estimate.change if halving.trend(estimate) else None
            self._latest = bisection.step(good, latest, estimate, level)
            if not estimate.reason and latest.interpreter != good.interpreter:
                self._latest.against_python = good.python

    def _find_change(self, main: BisectChange | None) -> None:
        deeper, pair = self._deeper, self.shown()
        if not (main and deeper and (deeper.functions or deeper.commits)) or main.within_release:
            return
        self.show_progress()
        options = replace(self._options, package=self.line.package)
        self._change = ChangeSearch(
            self.experiment, pair, main.estimate, deeper, options, self._repository
        )
        self._change.pursue(partial(self._by_nightlies, pair, main))

    def _by_nightlies(
        self, pair: VariantPair, step: BisectChange
    ) -> tuple[tuple[str, str], Estimate] | None:
        """Bisects the nightlies between two neighbouring releases, if the index has any."""
        built = [self.experiment.environment(each.environment) for each in pair]
        options = BisectOptions(self.line.package, nightly=True, latest=False)
        nested = BisectSearch(options, self.experiment, pair)
        nested.is_stage = True
        with suppress(InputError):
            nested.prepare(*filter(None, built))
            if not self._options.nightly and any(
                e.version.is_devrelease for e in nested.line.between()
            ):
                nested.pursue(step.estimate)
        found = nested._bisection.result().main if nested._bisection else None
        return (found.versions, found.estimate) if found and not found.within_release else None

    def guilty_package(self) -> str | None:
        """Returns the package whose release brought the regression, if one was shown to."""
        main = self._bisection.result().main if self._bisection else None
        if not main or main.within_release:
            return None
        change = self._change.result if self._change else None
        return change.package if change and change.is_placed else self.line.package

    def guilty_code(self) -> GuiltyCode | None:
        return self._change.guilty_code if self._change else None

    def last_good(self) -> ReleasePoint | None:
        """Returns the last release before the regression, or None if the bisection found none."""
        main = self._bisection and self._bisection.result().main
        points = (
            self._bisection.points if self._bisection and main and not main.within_release else []
        )
        return next((each for each in points if main and each.label == main.last_good), None)

    def shown(self) -> VariantPair:
        if self._bisection and (main := self._bisection.result().main):
            points = {point.label: point for point in self._bisection.points}
            return self._variants(points[main.last_good], points[main.first_bad]) or self.ends
        return self.ends

    def record(self, manifest: Manifest, whole: Estimate) -> None:
        if self._change and self._change.result.package:
            manifest.change = self.with_subject(self._change.result)
        if self._blame:
            self._blame.record(manifest, whole)
        if self._bisection:
            result = self._bisection.result()
            result.latest = self._latest
            is_traced = manifest.change and (manifest.change.commit or manifest.change.undoing)
            if result.status == "found" and not (self.is_stage or is_traced):
                result.also_differing = _other_differences(result.package, manifest)
            manifest.bisect = self.with_subject(result)
        elif not (whole.worse or self._blame):
            manifest.bisect = self.with_subject(self._without_difference(whole))

    def _trial(self, known: ReleasePoint, point: ReleasePoint, enough: Enough) -> Estimate:
        if pair := self._variants(known, point):
            estimate = self.experiment.trial(*pair, enough)
        else:
            estimate = failed(point.problem or known.problem)
        self.say(wording.release_tried(known.label, point.label, estimate))
        return estimate

    def _variants(self, known: ReleasePoint, point: ReleasePoint) -> VariantPair | None:
        settings = self.experiment.request.comparison.settings
        if known.spec and point.spec:
            return planned_variant(known.spec, settings), planned_variant(point.spec, settings)
        return None

    def _without_difference(self, whole: Estimate) -> BisectResult:
        good, bad = map(str, self.line.versions)
        is_open = whole.verdict == "inconclusive" and not whole.not_slower
        outcome: StepOutcome = "unclear" if is_open else "good"
        level = whole.ratio or whole.delta_mb
        step = BisectStep(version=bad, against=good, outcome=outcome, estimate=whole, level=level)
        return BisectResult(
            status="no_difference",
            package=self.line.package,
            fixed=self.line.fixed,
            ends=(self.ends[0].name, self.ends[1].name),
            whole=whole,
            steps=[step],
        )


def _other_differences(package: str, manifest: Manifest) -> list[str]:
    """Returns the imported packages, other than `package`, whose versions differ between the sides.

    Each release is installed with the dependency versions of its own date, so one of these packages
    may have caused the change.
    """
    good, bad = manifest.environments
    others = (name for name in imported([good, bad]) if line_name(name) != package)
    return sorted(name for name in others if good.packages.get(name) != bad.packages.get(name))
