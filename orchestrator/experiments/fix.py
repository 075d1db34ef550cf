"""`fix`, which searches for a change that removes a regression.

The likeliest candidates are tried first. The search ends when one cures the regression.
"""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from packaging.version import Version

from orchestrator.analysis.contrasts import diagnosis_of
from orchestrator.errors import InputError
from orchestrator.experiments.bisect import BisectSearch
from orchestrator.experiments.fix_trials import FixTrials
from orchestrator.experiments.releases import ReleaseLine, ReleasePoint, line_name
from orchestrator.experiments.request import BisectOptions, FixOptions, SearchRequest
from orchestrator.experiments.result import Result
from orchestrator.experiments.search import Search, run_search
from orchestrator.experiments.trial import Experiment, OutOfTimeError, VariantPair
from orchestrator.fixes import discovery, packages
from orchestrator.fixes.candidate import Candidate, combined
from orchestrator.fixes.edits import advised_edits
from orchestrator.fixes.guesses import guessed, read_guess
from orchestrator.fixes.library import Library
from orchestrator.fixes.regression import Regression
from orchestrator.fixes.reverts import reverts
from orchestrator.fixes.switches import known_switches, read_switches
from orchestrator.fixes.user_files import UserFiles
from orchestrator.measure.measuring import redactor_for
from orchestrator.model.calls import Calls
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import CURE, Fix, FixResult
from orchestrator.model.run import Manifest, Run
from orchestrator.probes import analyse
from orchestrator.probes.calls import PROBE as CALLS
from orchestrator.progress import Progress
from orchestrator.redaction.package_names import from_own_index
from orchestrator.report.wording import fixes as wording
from orchestrator.report.wording.search import differing

_MOST_CONFIRMED_TOGETHER = 3
_OUTCOMES = ("works", "general", "unconfirmed", "wrong", "skips_work", "no_gain", "failed")


def fix(
    request: SearchRequest, options: FixOptions, progress: Progress, earlier: Run | None = None
) -> Result:
    """Searches for a change that cures a regression, and writes the report.

    `earlier` is a finished comparison of the two sides, whose rounds and profiles are reused.
    """
    command = request.command("fix", options.words())
    return run_search(request, command, partial(FixSearch, options), progress, earlier)


class FixSearch(Search):
    _built: tuple[Environment, Environment]
    _regression: Regression
    _trials: FixTrials

    def __init__(self, options: FixOptions, experiment: Experiment, ends: VariantPair) -> None:
        super().__init__(experiment, ends)
        self._guesses = list(map(read_guess, options.guesses))
        self._switches = read_switches(options.switch_files)
        self._tried: list[Candidate] = []
        self._waiting: list[Candidate] = []
        self._finished = False

    def prepare(self, good: Environment, bad: Environment) -> None:
        self._built = good, bad

    def knows_ends(self, whole: Estimate) -> bool:
        return True  # the fresh rounds measure them again

    def pursue(self, whole: Estimate) -> None:
        self.say(differing(str(self.experiment.subject), "two", whole))
        regression = self._regression = self._described(self.experiment.diagnose(self.ends))
        self.show_progress()
        self._waiting = _distinct(self._candidates())
        with tempfile.TemporaryDirectory(prefix="verdiff-") as trees:
            self._trials = FixTrials(
                self.experiment, self.ends, whole, regression.code, Path(trees)
            )
            try:
                self._try([each for each in self._waiting if each.suggested])
                while self._waiting and not self._is_cured():
                    self._try(self._waiting[: self.experiment.budget.fixes_per_screening()])
                self._try_together()
                self._try_packages(whole)
            except OutOfTimeError:
                self.say(wording.OUT_OF_TIME)
            else:
                self._waiting, self._finished = [], True

    def shown(self) -> VariantPair:
        return self.ends

    def record(self, manifest: Manifest, whole: Estimate) -> None:
        # A revert often does not run, which says nothing.
        shown = [each for each in self._tried if each.fix.kind != "revert" or each.fix.works]
        result = FixResult(
            ends=(self.ends[0].name, self.ends[1].name),
            whole=whole,
            fixes=sorted(self._published(shown), key=_rank),
            untried=len(self._waiting),
            finished=self._finished or not whole.worse,
        )
        manifest.fix = self.with_subject(result)

    def main_package(self) -> str | None:
        """Returns the name of the upgraded package that holds the slow code.

        If it returns None, `ReleaseLine` chooses the package to bisect.
        """
        good, bad = (each.record.packages for each in self._built)
        lines = [{line_name(name): each for name, each in side.items()} for side in (good, bad)]
        suspects = map(line_name, packages.on_the_slow_path(self._regression))
        moved = [name for name in suspects if lines[0].get(name, lines[1][name]) != lines[1][name]]
        # TensorFlow brings its own Keras, and its slow path may lie in either.
        is_upgraded = lines[0].get("tensorflow") != lines[1].get("tensorflow")
        return (
            None
            if is_upgraded and "tensorflow" in self._regression.bad.record.imported
            else next(iter(moved), None)
        )

    def _described(self, run: Run) -> Regression:
        subject = self.experiment.subject
        assert subject
        case = subject.case_in(run)
        comparison = next(c for c in analyse(run).comparisons if c.case.name == case.name)
        record = next(each for each in run.manifest.workloads if each.name == case.workload)
        file = next(each for each in self.experiment.files if each.name == case.workload)
        stored = {} if record.built_in else {name: run.sources[name] for name in record.files}
        good, bad = (
            Library(built.executable, measured)
            for built, measured in zip(self._built, run.manifest.environments, strict=True)
        )
        # The run's copies of the variables are redacted.
        for side, variant in zip((good, bad), self.ends, strict=True):
            side.record = side.record.model_copy(update={"variables": variant.variables})
        before, after = (diagnosis_of(run, (case.name, end.name)).records for end in self.ends)
        code = UserFiles(self.ends[1].tree or file.home, stored, self._watch_calls)
        probe = "profile"
        if subject.region and subject.region.is_import and comparison.of_imports:
            probe, comparison = "import_profile", comparison.of_imports
        profiles = before.get(probe), after.get(probe)
        return Regression(comparison, subject.metric, good, bad, code, profiles)

    def _watch_calls(self) -> Calls:
        """Runs the workload once, and returns the library functions that the user's calls reached.

        Normally the bad side is run. If the regression is a hang or a crash, the bad side would
        report nothing, so the good side is run instead.
        """
        subject = self.experiment.subject
        side = self.ends[0] if subject and subject.halt else self.ends[1]
        found = self.experiment.watch(self.ends, side, CALLS)
        if isinstance(found, Exception):
            self.say(wording.unwatched(str(found)))
            return Calls()
        return Calls.model_validate(found or {})

    def _candidates(self) -> Iterator[Candidate]:
        regression, bad = self._regression, self.ends[1].environment
        yield from (guessed(each, regression, bad) for each in self._guesses)
        yield from discovery.differing_variables(regression)
        yield from known_switches(self._switches, regression)
        yield from advised_edits(regression)
        yield from discovery.changed_defaults(regression)
        yield from discovery.changed_flags(regression)
        covered = {name for each in self._switches for name in (each.module, *each.also_covers)}
        yield from discovery.new_variables(regression, covered)
        yield from reverts(regression)

    def _try(self, candidates: Sequence[Candidate]) -> None:
        """Measures candidate fixes briefly in groups, then measures the promising ones again.

        If there is a time budget, a group's promising fixes are confirmed before the next group
        starts.
        """
        left, screened = list(candidates), list[Candidate]()
        while left:
            count = self.experiment.budget.fixes_per_screening()
            self._screen(left[:count])
            left, screened = left[count:], screened + left[:count]
            if not left or self.experiment.budget.is_limited:
                self._confirm(screened)
                screened = []

    def _screen(self, candidates: Sequence[Candidate]) -> None:
        self.say(wording.trying([each.fix for each in candidates]))
        self._trials.screen(candidates)
        self._tried += candidates
        self._waiting = [each for each in self._waiting if each not in candidates]

    def _confirm(self, candidates: Iterable[Candidate]) -> None:
        """Measures the promising candidate fixes again in new rounds, the best of each kind first.

        After one has cured the regression, only kinds of fix that have not been measured again yet
        are still tried.
        """
        promising = [each for each in candidates if each.fix.outcome == "unconfirmed"]
        promising.sort(key=lambda each: _rank(each.fix))
        had_turn: set[str] = set()
        while promising:
            leaders = list({each.fix.kind: each for each in reversed(promising)}.values())[::-1]
            rest = [each for each in promising if each not in leaders]
            chosen = [each for each in leaders if each.fix.kind not in had_turn]
            chosen = (chosen if self._is_cured() else leaders + rest)[:_MOST_CONFIRMED_TOGETHER]
            if not chosen:
                break
            self._trials.confirm(chosen)
            for each in chosen:
                self.say(wording.tried(each.fix))
            had_turn |= {each.fix.kind for each in chosen}
            promising = [each for each in promising if each not in chosen]
            self.show_progress()

    def _try_together(self) -> None:
        usable = [each for each in self._tried if each.fix.is_usable]
        parts: list[Candidate] = []
        for each in sorted(usable, key=lambda each: _rank(each.fix)):
            if len(parts) < _MOST_CONFIRMED_TOGETHER and all(map(each.combines_with, parts)):
                parts.append(each)
        is_wanted = len(parts) > 1 and not self._is_cured()
        if is_wanted and (together := combined(parts, self._regression.code)):
            self._trials.confirm([together])
            self._tried.append(together)
            self.say(wording.tried(together.fix))

    def _try_packages(self, whole: Estimate) -> None:
        """Tries other versions of packages as fixes, unless the regression is already cured.

        Each needs an environment to be built, so these fixes are tried last. Versions that keep the
        user's upgrade are tried before those that undo it.
        """
        if self._is_cured():
            return
        bisection = BisectSearch(
            BisectOptions(self.main_package(), latest=False), self.experiment, self.ends
        )
        bisection.is_stage = True
        try:
            bisection.prepare(*self._built)
            bisection.learn_imports()
            line = bisection.line
        except InputError:  # no release differs, or the index has none
            line = None
        main = self._regression.bad.record.packages
        own = next((name for name in main if line and line_name(name) == line.package), "")
        moved = list(packages.moved_dependencies(self._regression, self.ends[1].environment, own))
        self._try_each(each for each in moved if not each.fix.undoes)
        if line and not self._is_cured():
            self._try_later_releases(line)
        self._try_each(each for each in moved if each.fix.undoes)
        if line and not (self._is_cured() or line.fixed):
            bisection.pursue(whole)
            if point := bisection.last_good():
                title = f"Go back to {line.package} {point.version}, the newest without it"
                back = self._release(point, title)
                back.fix.undoes, back.fix.outcome, back.fix.recovered = True, "unconfirmed", 1.0
                self._trials.confirm([back])
                self._tried.append(back)

    def _try_each(self, candidates: Iterable[Candidate]) -> None:
        for candidate in itertools.takewhile(lambda _: not self._is_cured(), candidates):
            self._try([candidate])
            self._name_version(candidate)

    def _name_version(self, candidate: Candidate) -> None:
        """Adds the installed version to the title and command of a `name>version` upgrade fix."""
        asked = candidate.spec.requirements[-1] if candidate.spec else ""
        name, is_open, _ = asked.partition(">")
        if candidate.spec and is_open and (built := self.experiment.environment(candidate.spec)):
            version = built.record.packages[name]
            candidate.fix.title += f" to {version}"
            candidate.fix.apply = f"pip install {name}=={version}"

    def _try_later_releases(self, line: ReleaseLine) -> None:
        """Searches the releases after the bad one for a release that cures the regression.

        Only the last release of each minor series is tried. The search moves forward in steps that
        double, and then does a binary search. A release that cannot run the workload is assumed to
        be newer than all that can.
        """
        series = line.later_series()
        tried: list[Candidate] = []
        low, high, stride = -1, len(series), 1
        while high - low > 1:
            at = min(low + stride, high - 1) if high == len(series) else (low + high) // 2
            point = line.at(series[at])
            tried.append(self._release(point, f"Upgrade {line.package} to {point.version}"))
            if point.spec:
                self._screen(tried[-1:])
            found = tried[-1].fix
            if found.outcome == "no_gain" or (
                found.outcome == "unconfirmed" and (found.recovered or 0) < CURE
            ):
                low, stride = at, 2 * stride
            else:
                high = at
            promising = (each.spec for each in tried if each.fix.outcome == "unconfirmed")
            self.experiment.keep_only(filter(None, promising))
        cures = [each for each in tried if (each.fix.recovered or 0) >= CURE]
        self._confirm(cures[-1:])
        if not self._is_cured():
            self._confirm(each for each in tried if each not in cures[-1:])

    def _release(self, point: ReleasePoint, title: str) -> Candidate:
        python = self._built[1].record.python
        is_other = point.python and Version(python).release[:2] != Version(point.python).release[:2]
        effects = f"It was measured on Python {point.python}." if is_other else ""
        return packages.release(
            point.spec or self.ends[1].environment, title, [point.requirement], effects
        )

    def _is_cured(self) -> bool:
        return any(each.fix.cures for each in self._tried)

    def _published(self, candidates: Iterable[Candidate]) -> Iterator[Fix]:
        sides = [end.built(each) for end, each in zip(self.ends, self._built, strict=True)]
        redactor = redactor_for(self.experiment.files, sides)
        for candidate in candidates:
            found = candidate.fix.model_copy()
            found.patch = candidate.diff if found.is_usable else ""
            found.apply = from_own_index(found.apply, [each.record for each in self._built])
            public = redactor.record(found)
            public.patch = public.patch if public.patch == found.patch else ""  # would not apply
            yield public


def _distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    found: dict[str, Candidate] = {}
    for each in candidates:
        found.setdefault(repr((each.changes, each.spec)), each)
    return list(found.values())


def _rank(fix: Fix) -> tuple[object, ...]:
    """Returns the key that sorts fixes best first.

    Among fixes that cure the regression, the best keeps the upgrade and changes least. Among the
    others, the best recovers most of the loss.
    """
    recovered = fix.recovered or 0.0
    is_cure = recovered >= CURE
    changes = (fix.undoes, fix.output != "equal", fix.kind == "package", fix.broad)
    kind = (not fix.works, fix.kind == "revert", _OUTCOMES.index(fix.outcome))
    return *kind, not is_cure, changes if is_cure else (), -recovered
