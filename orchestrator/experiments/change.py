"""The search for the guilty change: its package, its release, its commit and its functions.

It goes on from two sides that a bisection has left. Each step puts other Python files over the bad
side's package, and only what fresh rounds then confirm is reported.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from orchestrator.analysis.findings import Comparison
from orchestrator.changes.commits import Commits, ReleaseFiles
from orchestrator.changes.evidence import is_native, named_functions, native_words
from orchestrator.changes.history import find_boundary
from orchestrator.changes.overlays import forget_bytecode
from orchestrator.changes.package_files import (
    Files,
    InstalledPackage,
    dropped_dependencies,
    installed_packages,
    read_package,
    release_files,
)
from orchestrator.changes.repository import Repository, UnreadableError, is_url, url_among
from orchestrator.changes.suspects import Suspicion
from orchestrator.changes.undoing import CodePart
from orchestrator.environments.failures import InstallError
from orchestrator.errors import InputError
from orchestrator.experiments.counts import profile_probe, telling_count
from orchestrator.experiments.guilty_commit import find_guilty_commit
from orchestrator.experiments.guilty_functions import GuiltyCode, find_undoing
from orchestrator.experiments.hybrids import imported
from orchestrator.experiments.overlay_trials import HALF, Bench, OverlayTrials
from orchestrator.experiments.releases import PackageRelease, ReleaseLine, line_name
from orchestrator.experiments.request import BisectOptions, ChangeOptions
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.model.change import ChangeResult
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.estimate import Estimate
from orchestrator.probes import analyse
from orchestrator.redaction.credentials import without_credentials
from orchestrator.report.wording import change as wording

_MOST_PACKAGES = 4

# Narrows two releases by their nightlies, and returns the good and the bad one with their estimate.
ByNightlies = Callable[[], tuple[tuple[str, str], Estimate] | None]


class _Suspect(NamedTuple):
    """A package of which the two sides have different files."""

    good: InstalledPackage
    bad: InstalledPackage
    dependencies: Files  # that only the good side has

    @property
    def releases(self) -> tuple[ReleaseFiles, ReleaseFiles]:
        good, bad = (ReleaseFiles(each.version, each.files) for each in (self.good, self.bad))
        return good, bad


def open_repository(options: ChangeOptions, say: Callable[[str], None]) -> Repository | None:
    """Opens the repository that the user named, so that a mistake in it shows before any trial."""
    if options.repo and is_url(options.repo):
        say(wording.cloning(without_credentials(options.repo)))
    return Repository.at(options.repo) if options.repo else None


class ChangeSearch:
    _bench: Bench
    _comparison: Comparison
    _named: list[CodePart]

    def __init__(
        self,
        experiment: Experiment,
        pair: VariantPair,
        whole: Estimate,
        options: ChangeOptions,
        releases: BisectOptions,
        repository: Repository | None,
    ) -> None:
        """`releases` names the package that was bisected, and says which releases may be tried."""
        self._experiment, self._pair, self._whole = experiment, pair, whole
        self._options, self._releases, self._repository = options, releases, repository
        self._say = experiment.progress.say
        self.guilty_code: GuiltyCode | None = None
        self.result = ChangeResult(ends=(pair[0].name, pair[1].name), whole=whole)

    def pursue(self, by_nightlies: ByNightlies) -> None:
        experiment, subject = self._experiment, self._experiment.subject
        assert subject, "the ends come first"
        good, bad = filter(None, (experiment.environment(e.environment) for e in self._pair))
        self._built = good, bad
        run = experiment.diagnose(self._pair)
        contrast = subject.contrast(run)
        comparisons = analyse(run).comparisons
        self._comparison = next(c for c in comparisons if c.case.name == subject.case.name)
        self._named = list(named_functions(self._comparison))
        before, after = (each.records.get(profile_probe(subject)) for each in contrast.diagnoses())
        used = imported(run.manifest.environments)
        suspects = self._suspects(used, Suspicion(before, after, self._named))
        count = telling_count(subject, contrast, self._comparison)
        with tempfile.TemporaryDirectory(prefix="verdiff-") as scratch:
            folder = Path(scratch).resolve()
            self._bench = Bench(experiment, subject, self._pair, self._whole, bad, folder, count)
            try:
                self._search(suspects, by_nightlies)
            finally:
                self.result.executions = len(self._bench.tried)
                forget_bytecode(folder)
        self.result.finished = True

    def _suspects(self, used: set[str], suspicion: Suspicion) -> list[_Suspect]:
        """Returns the imported packages that differ between the sides, the likeliest first."""
        good, bad = map(installed_packages, self._built)
        before, after = (each.record for each in self._built)
        old_names, found = {line_name(name): name for name in good}, []
        for name in bad:
            old = old_names.get(line_name(name))
            is_used = name in used or line_name(name) == self._releases.package
            if old and is_used and _identity(before, old) != _identity(after, name):
                packages = read_package(old, good[old]), read_package(name, bad[name])
                found.append(_Suspect(*packages, dropped_dependencies(old, good, bad)))
        found.sort(
            key=lambda each: (suspicion.of_files(each.bad.files), not self._was_bisected(each))
        )
        return found[:_MOST_PACKAGES]

    def _was_bisected(self, suspect: _Suspect) -> bool:
        return line_name(suspect.bad.name) == self._releases.package

    def _search(self, suspects: list[_Suspect], by_nightlies: ByNightlies) -> None:
        self._in_python(suspects)
        if self._may_have_misled():
            bench = self._bench
            self._say(wording.MISLED)
            first, bench.count, bench.is_careful, bench.tried = self.result, None, True, set()
            self._in_python(suspects)
            self.result = max(self.result, first, key=lambda r: (bool(r.commit), bool(r.undoing)))
        result, bench = self.result, self._bench
        is_found = result.is_traced or result.commit or result.undoing
        if suspects and not is_found and is_native(self._comparison, bench.subject.metric):
            self._in_native_code(self._main_of(suspects), by_nightlies)

    def _main_of(self, suspects: list[_Suspect]) -> _Suspect:
        return next(filter(self._was_bisected, suspects), suspects[0])

    def _may_have_misled(self) -> bool:
        """Returns whether the steps may have gone wrong, so that longer ones could find more."""
        bench, result = self._bench, self.result
        if bench.has_misled or result.commit or result.undoing or result.is_rewrite:
            return bench.has_misled
        is_in_python = not is_native(self._comparison, bench.subject.metric)
        is_timed = bench.subject.metric == "time" and not bench.subject.is_binary
        is_open = is_timed and is_in_python and bench.tried and not result.is_traced
        return bool(bench.count or is_open)

    def _in_python(self, suspects: list[_Suspect]) -> None:
        """Finds the package whose good files cure it, and then narrows the change in that.

        If none does, it tries a package whose good files do not run on the other's native code.
        """
        untested = []
        for suspect in (each for each in suspects if each.good.files != each.bad.files):
            self._begin(suspect)
            self._say(
                wording.searching(self.result.package, self.result.versions, self.result.basis)
            )
            trials = OverlayTrials(self._bench, suspect.bad, suspect.dependencies)
            left = trials.left(suspect.good.files, f"{suspect.bad.name} {suspect.good.version}")
            if left is not None and left < HALF:
                self._narrow(suspect, trials)
                return
            untested += [(suspect, trials)] if left is None else []
        if untested and not is_native(self._comparison, self._bench.subject.metric):
            self._begin(untested[0][0])
            self._narrow(*untested[0], good_runs=False)
        elif suspects:
            self._begin(self._main_of(suspects))

    def _begin(self, suspect: _Suspect) -> None:
        good, bad, _ = suspect
        marks = [each.record.private.get(bad.name) for each in self._built]
        is_public = not any(marks)
        self.result = ChangeResult(
            ends=self.result.ends,
            whole=self._whole,
            package=bad.name,
            fixed=_is_older(bad.version, good.version),
            versions=(good.version, bad.version),
            repository=url_among([*bad.urls, *good.urls]) if is_public else "",
            is_public=is_public and not self._options.repo,
            sought_functions=self._options.functions,
            basis=self._bench.count.basis if self._bench.count else "trials",
        )

    def _narrow(self, suspect: _Suspect, trials: OverlayTrials, good_runs: bool = True) -> None:
        """Narrows the change in one package. Its good files cure it, or else they do not run."""
        good, bad = suspect.releases
        line = self._line_of(suspect)
        if line and not self._was_bisected(suspect):
            good, bad = self._by_releases(trials, line, line.between(), good, bad)
        good_runs |= good.version != suspect.good.version
        if not good_runs and _is_rewrite(good.files, bad.files):
            if trials.shows_it(bad.files, f"{suspect.bad.name} {bad.version}"):
                self.result.versions, self.result.is_rewrite = (good.version, bad.version), True
            return
        is_nightly = bool(line and self._releases.nightly)
        if line and is_nightly:
            nights = line.nightlies(good.version, bad.version)
            good, bad = self._by_releases(trials, line, nights, good, bad)
        self._narrow_between(trials, good, bad)
        result = self.result
        if result.commit or result.undoing or not good_runs:
            return
        if line and not is_nightly and (nights := line.nightlies(good.version, bad.version)):
            good, bad = self._by_releases(trials, line, nights, good, bad)
            self._narrow_between(trials, good, bad, with_commits=False)
        if not (result.undoing or result.is_traced):
            self._confirm_releases(trials, good, bad)

    def _narrow_between(
        self,
        trials: OverlayTrials,
        good: ReleaseFiles,
        bad: ReleaseFiles,
        with_commits: bool = True,
    ) -> None:
        result, files = self.result, None
        if with_commits and (commits := self._commits(trials.package, good, bad)):
            try:
                files = find_guilty_commit(trials, commits, result)
            except UnreadableError as error:
                result.problem = error.cause
        are_ends = (good.version, bad.version) == result.versions
        if files:
            result.versions = good.version, bad.version
        elif are_ends or self._confirm_releases(trials, good, bad):
            files = good.files, bad.files
        if files and self._options.functions:
            loss = result.step or self._whole
            if found := find_undoing(trials, files, loss, self._named, result.fixed):
                result.undoing, parts = found
                self.guilty_code = GuiltyCode(parts, files[0], good.version)

    def _line_of(self, suspect: _Suspect) -> ReleaseLine | None:
        """Returns a package's releases, or None if no index may be asked for them."""
        comparison, wanted = self._experiment.request.comparison, self._releases
        options = BisectOptions(suspect.bad.name, pre=wanted.pre, yanked=wanted.yanked)
        specs = self._pair[0].environment, self._pair[1].environment
        with suppress(InputError):
            return ReleaseLine(comparison, specs, self._built, options, is_named=False)
        return None

    def _by_releases(
        self,
        trials: OverlayTrials,
        line: ReleaseLine,
        between: Sequence[PackageRelease],
        good: ReleaseFiles,
        bad: ReleaseFiles,
    ) -> tuple[ReleaseFiles, ReleaseFiles]:
        known = {0: good, len(between) + 1: bad}

        def is_bad(position: int) -> bool | None:
            candidate = between[position - 1]
            name, version = candidate.distribution, candidate.release.version
            try:
                files = release_files(f"{name}=={version}", self._built[1], line.indexes)
            except InstallError as error:
                if error.is_the_machines:
                    raise
                return None
            known[position] = ReleaseFiles(version, files)
            left = trials.left(files, f"{name} {version}")
            return None if left is None else left >= HALF

        found = find_boundary(range(len(between) + 2), is_bad)
        return known[found.before], known[found.after]

    def _confirm_releases(
        self, trials: OverlayTrials, good: ReleaseFiles, bad: ReleaseFiles
    ) -> bool:
        label = f"{self.result.package} {bad.version} against {good.version}"
        if step := trials.notable_step(good.files, bad.files, label):
            self.result.versions, self.result.step = (good.version, bad.version), step
            self.result.is_traced = True
        return step is not None

    def _commits(
        self, package: InstalledPackage, good: ReleaseFiles, bad: ReleaseFiles
    ) -> Commits | None:
        result = self.result
        if not self._options.commits:
            result.problem = wording.ASK_FOR_COMMITS
            return None
        if not (self._repository or result.repository):
            result.problem = wording.no_repository(package.name)
            return None
        try:
            if self._repository is None:
                self._say(wording.cloning(result.repository))
                self._repository = Repository.at(result.repository)
            older, newer = (bad, good) if result.fixed else (good, bad)
            return Commits(self._repository, package.name, older, newer)
        except InputError as error:
            result.problem = f"{error.cause} {error.remedy}".strip()
            self._say(result.problem)
            return None

    def _in_native_code(self, suspect: _Suspect, by_nightlies: ByNightlies) -> None:
        """Narrows a change in native code by nightlies, and lists the commits that may hold it."""
        self._begin(suspect)
        result = self.result
        result.is_native = True
        if not self._options.commits:
            return
        if self._was_bisected(suspect) and (narrowed := by_nightlies()):
            result.versions, result.step = narrowed
        good, bad = (
            ReleaseFiles(v, p.files) for v, p in zip(result.versions, suspect.releases, strict=True)
        )
        if commits := self._commits(suspect.bad, good, bad):
            found = commits.shortlist(list(native_words(self._comparison)))
            result.shortlist = list(map(commits.repository.describe, found))


def _identity(record: EnvironmentRecord, name: str) -> object:
    return record.packages.get(name), name in record.private and record.private[name].contents


def _is_rewrite(good: Files, bad: Files) -> bool:
    """Returns whether most of a version's files are new, so that no part of it can be undone."""
    return 2 * len(good.keys() & bad.keys()) < len(bad)


def _is_older(one: str, other: str) -> bool:
    with suppress(InvalidVersion):
        return Version(one) < Version(other)
    return False
