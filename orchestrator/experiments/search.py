"""The code that all searches share.

It opens the run's folder, compares the good and the bad side (the two "ends"), handles
interruptions and writes the report.
"""

import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from orchestrator.errors import InputError, VerdiffError
from orchestrator.experiments.compare import planned_comparison, started
from orchestrator.experiments.earlier import take_over
from orchestrator.experiments.request import SearchRequest
from orchestrator.experiments.result import Result, conclude
from orchestrator.experiments.subject import Subject
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.files import remove_tree
from orchestrator.measure.scheduling.stopping import is_precise
from orchestrator.measure.variants import planned_variant
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.run import Manifest, Run
from orchestrator.model.search import SearchResult
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor
from orchestrator.report.wording import search as wording
from orchestrator.store.folder import (
    MANIFEST,
    RunFolder,
    load_run,
    read_manifest,
    save_run,
)

R = TypeVar("R", bound=SearchResult)

_OF_THE_SHOWN_TRIAL = ("diagnoses", "locks", "logs", "profiles", "sources")
_SECONDS_BETWEEN_REPORTS = 30.0  # writing one takes a few


class Search(ABC):
    def __init__(self, experiment: Experiment, ends: VariantPair) -> None:
        self.experiment = experiment
        self.ends = ends  # good and bad
        self.say = experiment.progress.say
        self.whole: Estimate | None = None  # the bad end against the good, once it is measured
        self.is_stage = False  # of another search, whose report is about the ends
        self.show_progress: Callable[[], object] = lambda: None  # writes the report so far

    @abstractmethod
    def prepare(self, good: Environment, bad: Environment) -> None:
        """Prepares the search, and raises an error if the search is impossible.

        It is called before the good and the bad side are measured.
        """

    @abstractmethod
    def pursue(self, whole: Estimate) -> None:
        """Carries out the search. It is called only if the bad end is worse than the good one."""

    @abstractmethod
    def shown(self) -> VariantPair:
        """Returns the two variants whose comparison the report shows, given the results so far."""

    @abstractmethod
    def record(self, manifest: Manifest, whole: Estimate) -> None:
        """Adds the search's results so far to the manifest."""

    def knows_ends(self, whole: Estimate) -> bool:
        """Returns whether the regression has been measured well enough for the search to begin."""
        return is_precise(whole)

    def with_subject(self, result: R) -> R:
        subject = self.experiment.subject
        assert subject, "the ends come first"
        result.case, result.region = subject.case.name, subject.region
        result.metric, result.halt = subject.metric, subject.halt
        result.per_step = subject.figure == "step" and not subject.region
        return result

    def run(self, earlier: Run | None) -> None:
        experiment = self.experiment
        good = experiment.environment(self.ends[0].environment)
        if good and (bad := experiment.environment(self.ends[1].environment)):
            self.prepare(good, bad)
            if earlier:
                take_over(earlier, experiment, self.ends)
        whole = experiment.trial(*self.ends, self.knows_ends)
        if whole.reason:
            self.say(wording.nothing_to_search(whole))
        else:
            self.whole = whole
        if whole.worse:
            self.pursue(whole)
        experiment.keep_only([])
        experiment.clear_up()


def run_search(
    request: SearchRequest,
    command: list[str],
    new_search: Callable[[Experiment, VariantPair], Search],
    progress: Progress,
    earlier: Run | None = None,
) -> Result:
    """Runs a search from start to finish and writes its report, a partial one if interrupted."""
    comparison = request.comparison
    files, planned = planned_comparison(comparison)
    if earlier:  # the request's -k is not the user's own, but names that run's worst case
        typed = comparison.settings.model_copy(update={"filter": earlier.manifest.settings.filter})
        for file in files:
            file.configure(typed)
    good, bad = (planned_variant(spec, comparison.settings) for spec in planned.specs)
    with started(comparison, command, files, planned, progress) as (folder, opening):
        _open(folder, opening)
        for notice in planned.notices:
            progress.say(str(notice))
        if comparison.settings.allow_network:
            progress.say(wording.REPEATS_OF_A_SEARCH)
        experiment = Experiment(request, files, folder, progress, planned.notices)
        search = new_search(experiment, (good, bad))
        search.show_progress = _Refresher(
            partial(_publish, search, opening, folder, finished=False)
        )
        try:
            search.run(earlier)
        except KeyboardInterrupt:
            progress.say(wording.INTERRUPTED)
            return _publish(search, opening, folder, finished=False)
        except VerdiffError as error:
            if isinstance(error, InputError) and not experiment.subject:
                raise
            _publish(search, opening, folder, finished=False)
            remedy = f"{error.remedy}\nThe partial report is in {folder}; --resume goes on."
            raise VerdiffError(error.cause, remedy.strip()) from error
        progress.step("Writing the report")
        return _publish(search, opening, folder, finished=True)


class _Refresher:
    """Writes the report so far, unless the search has only just begun or done that."""

    def __init__(self, write: Callable[[], object]) -> None:
        self._write, self._last = write, time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._last >= _SECONDS_BETWEEN_REPORTS:
            self._write()
            self._last = time.monotonic()


def _open(folder: Path, opening: Manifest) -> None:
    if not (folder / MANIFEST).exists():
        RunFolder(folder).write_manifest(opening)
        return
    stored = read_manifest(folder)
    if _question(stored.command) != _question(opening.command):
        raise InputError(
            f"This search cannot be resumed: {folder} holds `{' '.join(stored.command)}`.",
            "Repeat that with --resume, or start a new search without it.",
        )
    opening.created = stored.created


def _question(command: list[str]) -> list[str]:
    """Returns the words that identify a search: its subcommand, and its --good and --bad."""
    start = command.index("--good") if "--good" in command else len(command)
    return command[1:2] + command[start : start + 4]


def revise_whole(subject: Subject | None, ends: Run) -> None:
    """Makes the searches quote the ends as the report does: later trials add rounds to them."""
    manifest = ends.manifest
    if subject and not subject.is_binary:
        whole = subject.estimate(subject.contrast(ends))
        for result in manifest.searches:
            if result.whole and result.whole.worse and whole.worse:
                result.revise_whole(whole)


def _publish(search: Search, opening: Manifest, folder: Path, finished: bool) -> Result:
    """Writes a search's report.

    The trial that the report shows is copied into the search's folder, and the search's results are
    added to the manifest.
    """
    source = search.experiment.folder_of(search.shown())
    tried = (source / MANIFEST).exists()
    run = load_run(source if tried else folder)
    manifest = run.manifest
    manifest.created, manifest.command = opening.created, opening.command
    manifest.id, manifest.settings = opening.id, opening.settings
    manifest.complete = manifest.complete and finished
    if search.whole:
        search.record(manifest, search.whole)
        if tried and search.shown() == search.ends:
            revise_whole(search.experiment.subject, run)
    run.manifest = Redactor().record(manifest)
    if tried:
        for name in _OF_THE_SHOWN_TRIAL:
            if (folder / name).exists():
                remove_tree(folder / name)
        if (source / "logs").is_dir():
            shutil.copytree(source / "logs", folder / "logs")
        save_run(run, folder)
    else:
        RunFolder(folder).write_manifest(run.manifest)
    return conclude(folder, interrupted=not finished)
