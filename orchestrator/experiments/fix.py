"""`fix`, which searches for a change that removes a regression.

Candidates are tried in the order of their chance for their price, until one cures the regression.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.analysis.contrasts import diagnosis_of
from orchestrator.errors import InputError
from orchestrator.experiments.bisect import BisectSearch
from orchestrator.experiments.fix_trials import FixTrials
from orchestrator.experiments.later_releases import LaterReleases, moving_to
from orchestrator.experiments.releases import line_name
from orchestrator.experiments.request import BisectOptions, ChangeOptions, FixOptions, SearchRequest
from orchestrator.experiments.result import Result
from orchestrator.experiments.search import Search, run_search
from orchestrator.experiments.trial import Experiment, OutOfTimeError, VariantPair
from orchestrator.fixes.agenda import Agenda
from orchestrator.fixes.candidate import LIKELY, POSSIBLE, SURE, UNLIKELY, Candidate, combined
from orchestrator.fixes.guesses import read_guess
from orchestrator.fixes.leads import leads_of
from orchestrator.fixes.library import Library
from orchestrator.fixes.library_patches import put_back
from orchestrator.fixes.packages import dependencies_put_back
from orchestrator.fixes.regression import Regression
from orchestrator.fixes.switches import known_switches, read_switches
from orchestrator.fixes.user_files import UserFiles
from orchestrator.measure.measuring import redactor_for
from orchestrator.model.calls import Calls
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import CURE, HALF, Fix, FixResult
from orchestrator.model.run import Manifest, Run
from orchestrator.probes import analyse
from orchestrator.probes.calls import PROBE as CALLS
from orchestrator.progress import Progress
from orchestrator.redaction.package_names import from_own_index
from orchestrator.report.wording import fixes as wording
from orchestrator.report.wording.search import differing

_MOST_TOGETHER = 3  # small gains that are confirmed, and then joined
_OUTCOMES = (
    *("works", "general", "unconfirmed", "unverified"),
    *("wrong", "skips_work", "no_gain", "failed"),
)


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
    _releases: LaterReleases

    def __init__(self, options: FixOptions, experiment: Experiment, ends: VariantPair) -> None:
        super().__init__(experiment, ends)
        self._guesses = list(map(read_guess, options.guesses))
        self._switches = read_switches(options.switch_files)
        self._agenda = Agenda()
        self._tried: list[Candidate] = []
        self._asked: list[Candidate] = []  # the user's guesses, which all get an answer
        self._had_rounds: set[Candidate] = set()  # fresh ones
        self._has_joined = self._finished = False
        self._bisection: BisectSearch | None = None
        self._trees = tempfile.TemporaryDirectory(prefix="verdiff-")

    def prepare(self, good: Environment, bad: Environment) -> None:
        self._built = good, bad

    def knows_ends(self, whole: Estimate) -> bool:
        return True  # the fresh rounds measure them again

    def pursue(self, whole: Estimate) -> None:
        with self.begun(whole):
            try:
                self.look()
                self.finish(None if self._wins_back(HALF) else self._bisect(whole))
            except OutOfTimeError:
                self.say(wording.OUT_OF_TIME)

    def begun(self, whole: Estimate) -> "tempfile.TemporaryDirectory[str]":
        """Profiles the ends and lists what is to be tried. The result holds the patched files."""
        experiment, ends = self.experiment, self.ends
        self.say(differing(str(experiment.subject), "two", whole))
        regression = self._regression = self._described(experiment.diagnose(ends))
        self._trials = FixTrials(experiment, ends, whole, regression, Path(self._trees.name))
        self._releases = LaterReleases(experiment, ends, self._built, regression)
        self._agenda.add(leads_of(regression, self._guesses, self._switches))
        self._agenda.add(self._releases.leads())
        self.show_progress()
        return self._trees

    def look(self) -> None:
        """Tries candidates until one cures the regression, or none is left that is worth its price.

        If the budget ends it, a later call goes on from there.
        """
        while self._step(least=2 * UNLIKELY):
            pass
        self._join_small_gains()
        while self._step(least=0.0):
            pass
        self._join_small_gains()

    def finish(self, bisection: BisectSearch | None) -> None:
        """Without a good fix so far, tries to undo the guilty change, and then finds a way back."""
        regression = self._regression
        if not self._wins_back(HALF) and bisection and (guilty := bisection.guilty_code()):
            self._agenda.add(put_back(*guilty, regression, LIKELY))
            self.look()
        if not self._wins_back(HALF):
            self._find_fallback(bisection)
        self._finished = True

    def shown(self) -> VariantPair:
        return self.ends

    def record(self, manifest: Manifest, whole: Estimate) -> None:
        # A patch of a library often does not run, which says nothing.
        shown = [c for c in self._tried if c.fix.kind != "revert" or c.fix.outcome != "failed"]
        result = FixResult(
            ends=(self.ends[0].name, self.ends[1].name),
            whole=whole,
            fixes=sorted(self._published(shown), key=_rank),
            untried=0 if self._finished else len(self._agenda),
            finished=self._finished or not whole.worse,
        )
        manifest.fix = self.with_subject(result)
        if self._bisection:
            self._bisection.record(manifest, whole)

    def main_package(self) -> str | None:
        """Returns the name of the upgraded package that holds the slow code.

        If it returns None, `ReleaseLine` chooses the package to bisect.
        """
        good, bad = (each.record.packages for each in self._built)
        lines = [{line_name(name): each for name, each in side.items()} for side in (good, bad)]
        suspects = map(line_name, self._regression.slow_packages)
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
            probe = "import_profile"
            comparison = comparison.of_imports.model_copy(update={"output": comparison.output})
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

    def _step(self, least: float) -> bool:
        """Screens or confirms what is next and worth `least`, and returns whether there was any."""
        most = self.experiment.budget.fixes_per_screening()
        if group := self._agenda.next_group(SURE, most):
            self._screen(group)
        elif due := self._promising(self._asked)[:_MOST_TOGETHER]:
            cures = [each for each in due if (each.fix.recovered or 0.0) >= CURE]
            self._confirm(cures or due)  # a smaller gain takes more rounds, and would hold them up
        elif self._wins_back(CURE):
            return False
        elif due := [c for c in self._promising(self._tried) if self._leads(c.fix)][:1]:
            self._confirm(due)
        elif group := self._agenda.next_group(POSSIBLE if self._wins_back(HALF) else least, most):
            self._screen(group)
        else:
            return False
        return True

    def _leads(self, screened: Fix) -> bool:
        """Returns whether a candidate looks good enough to be confirmed at once."""
        known = (each.fix.recovered or 0.0 for each in self._tried if each.fix.wins_back(0))
        return not screened.undoes and (screened.recovered or 0.0) >= max([HALF, *known])

    def _promising(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Returns the candidates that deserve fresh rounds and have had none, the best first.

        Of two releases that cure it, the one that was tried later is the nearer.
        """
        waiting = [c for c in candidates if c.fix.outcome == "unconfirmed"]
        waiting = [each for each in reversed(waiting) if each not in self._had_rounds]
        return sorted(waiting, key=lambda each: _rank(each.fix, most=CURE))

    def _screen(self, group: Sequence[Candidate]) -> None:
        self.say(wording.trying([each.fix for each in group]))
        self._trials.screen(group)
        self._agenda.remove(group)
        self._tried += group
        self._asked += [each for each in group if each.is_asked_for]
        for each in group:
            self.say(wording.screened(each.fix))
            self._agenda.add([*self._releases.after(each), *self._past_its_error(each)])
        useful = (each for each in self._tried if each.fix.outcome in _OUTCOMES[:3])
        self.experiment.keep_only(map(self._trials.spec_of, useful))

    def _past_its_error(self, screened: Candidate) -> Iterator[Candidate]:
        """Yields a candidate with a known cure added, if it turned one exception into another."""
        halt, fix = self._regression.comparison.halt, screened.fix
        if halt and fix.reason and halt.reason.rstrip(".") not in fix.reason:
            for lead in known_switches(self._switches, self._regression, fix.reason):
                for cure in lead.follow():
                    is_new = cure.fix.title.lower() not in fix.title.lower()
                    if is_new and screened.combines_with(cure):
                        both = combined([screened, cure], self._regression.code)
                        yield from [replace(both, chance=cure.chance)] if both else []

    def _confirm(self, chosen: Sequence[Candidate]) -> None:
        self._trials.confirm(chosen)
        self._had_rounds.update(chosen)
        for each in chosen:
            self.say(wording.tried(each.fix))
        if not self._wins_back(CURE):
            self.show_progress()

    def _join_small_gains(self) -> None:
        """Without a cure, confirms the best small gains, and tries those that work together."""
        if self._wins_back(CURE):
            return
        kept = [each for each in self._tried if not each.fix.undoes]
        if small := self._promising(kept)[:_MOST_TOGETHER]:
            self._confirm(small)
        parts: list[Candidate] = []
        for each in sorted((c for c in kept if c.fix.is_usable), key=lambda c: _rank(c.fix)):
            if len(parts) < _MOST_TOGETHER and all(map(each.combines_with, parts)):
                parts.append(each)
        is_wanted = len(parts) > 1 and not (self._has_joined or self._wins_back(CURE))
        if is_wanted and (together := combined(parts, self._regression.code)):
            self._confirm([together])
            self._tried.append(together)
            self._has_joined = True

    def _bisect(self, whole: Estimate) -> BisectSearch | None:
        """Finds the first bad release and its guilty functions, if there are releases to search."""
        options = BisectOptions(self.main_package(), latest=False)
        search = BisectSearch(options, self.experiment, self.ends, ChangeOptions())
        search.is_stage, search.show_progress = True, self.show_progress
        with suppress(InputError):
            search.prepare(*self._built)
            if not search.line.fixed:
                self._bisection = search
        if self._bisection:
            self.show_progress()
            search.pursue(whole)
        return self._bisection

    def _find_fallback(self, bisection: BisectSearch | None) -> None:
        """Measures ways back: an older dependency, or else the newest release without the fault."""
        main = self.main_package() or "tensorflow"
        packages = self._regression.bad.record.packages
        own = next((name for name in packages if line_name(name) == main), "")
        for each in dependencies_put_back(self._regression, own):
            self._agenda.add([each])
            if group := self._agenda.next_group(0.0, 1):
                self._screen(group)
        for each in self._promising(c for c in self._tried if c.fix.undoes):
            if not self._has_fallback():
                self._confirm([each])
        point = bisection.last_good() if bisection and not self._has_fallback() else None
        if bisection and point and point.spec:
            title = f"Go back to {bisection.line.package} {point.version}, the newest without it"
            back = moving_to(point, point.spec, title, self._built[1].record.python)
            back.fix.undoes = True
            self._confirm([back])
            self._tried.append(back)

    def _has_fallback(self) -> bool:
        ways = (each.fix for each in self._tried if each.fix.undoes and each.fix.works)
        return any((each.recovered or 0.0) >= CURE for each in ways)

    def _wins_back(self, share: float) -> bool:
        return any(each.fix.wins_back(share) for each in self._tried)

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


def _rank(fix: Fix, most: float = float("inf")) -> tuple[object, ...]:
    """Returns the key that sorts fixes best first. A gain of more than `most` counts as that.

    Among fixes that cure the regression, the best has checked results and changes least. Among the
    others, the best recovers most of the loss.
    """
    recovered = min(fix.recovered or 0.0, most)
    is_cure = recovered >= CURE
    changes = (fix.kind == "revert", fix.output != "equal", fix.kind == "package", fix.broad)
    kind = (not fix.works, fix.undoes, _OUTCOMES.index(fix.outcome))
    return *kind, not is_cure, changes if is_cure else (), -recovered
