"""Measures the guilty package's newest release and nightly, which a maintainer asks about first."""

import math

from orchestrator.environments.pythons import minor_of
from orchestrator.experiments.releases import ReleaseLine, ReleasePoint
from orchestrator.experiments.request import BisectOptions
from orchestrator.experiments.search import Search
from orchestrator.experiments.subject import failed
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.measure.variants import planned_variant
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import CURE, HALF
from orchestrator.model.reproducer import NewestResult
from orchestrator.model.run import Manifest
from orchestrator.model.search import BisectStep, StepOutcome
from orchestrator.report.wording.search import release_tried


class NewestSearch(Search):
    _line: ReleaseLine

    def __init__(self, package: str, experiment: Experiment, ends: VariantPair) -> None:
        super().__init__(experiment, ends)
        self._result = NewestResult(package=package)

    def prepare(self, good: Environment, bad: Environment) -> None:
        comparison, options = (
            self.experiment.request.comparison,
            BisectOptions(self._result.package),
        )
        self._python = minor_of(good.record.python)
        specs = self.ends[0].environment, self.ends[1].environment
        self._line = ReleaseLine(comparison, specs, (good, bad), options, is_named=False)

    def pursue(self, whole: Estimate) -> None:
        line, result = self._line, self._result
        if line.fixed:
            return
        line.learn_imports(self.experiment.imports_of_the_workload())
        latest = line.latest()
        nightly = line.newest_nightly(latest)
        result.is_bad_side, result.has_nightlies = latest is None, nightly is not None
        result.release = self._tried(latest, whole) if latest else None
        if nightly and not result.is_cured:
            result.nightly = self._tried(nightly, whole)
        self.experiment.keep_only([])

    def shown(self) -> VariantPair:
        return self.ends

    def record(self, manifest: Manifest, whole: Estimate) -> None:
        manifest.newest = self._result

    def _tried(self, point: ReleasePoint, whole: Estimate) -> BisectStep:
        good, estimate = self.ends[0], failed(point.problem)
        if point.spec:
            side = planned_variant(point.spec, self.experiment.request.comparison.settings)
            estimate = self.experiment.trial(good, side, lambda e: _outcome(e, whole) != "unclear")
        self.say(release_tried(good.name, f"{self._line.package} {point.version}", estimate))
        return BisectStep(
            version=point.version,
            against=good.name,
            outcome=_outcome(estimate, whole),
            python=point.python or None,
            against_python=None if point.python in ("", self._python) else self._python,
            estimate=estimate,
        )


def _outcome(estimate: Estimate, whole: Estimate) -> StepOutcome:
    """Returns how much of the regression a build has, given its comparison with the good side."""
    if estimate.reason:
        return "skipped"
    is_time = whole.ratio is not None
    size, most, all_of_it = (
        math.expm1(each) if is_time else each
        for each in (estimate.change, estimate.bounds[1], whole.change)
    )
    if estimate.not_slower or most < (1 - CURE) * all_of_it:
        return "good"
    if not estimate.worse:
        return "good" if estimate.verdict in ("same", "less") else "unclear"
    return "bad" if size >= HALF * all_of_it else "between"
