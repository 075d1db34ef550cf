"""`investigate`, which runs `compare`, `fix`, `blame`, `bisect` and `reduce`, and writes a ticket.

The stages share their trials and one report.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from orchestrator.errors import InputError
from orchestrator.experiments.bisect import BisectSearch
from orchestrator.experiments.blame import BlameSearch
from orchestrator.experiments.fix import FixSearch
from orchestrator.experiments.newest import NewestSearch
from orchestrator.experiments.reduce import ReduceSearch
from orchestrator.experiments.releases import line_name
from orchestrator.experiments.request import BisectOptions, ChangeOptions, FixOptions, SearchRequest
from orchestrator.experiments.result import Result
from orchestrator.experiments.search import Search, run_search
from orchestrator.experiments.trial import Experiment, OutOfTimeError, VariantPair
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.run import Manifest
from orchestrator.progress import Progress
from orchestrator.report.wording.fixes import OUT_OF_TIME

# Each is of the time that is left when the stage begins.
_SHARE_OF_FIX = 0.4
_SHARE_OF_BLAME = 0.25
_SHARE_OF_BISECT = 0.5
_SHARE_OF_REDUCE = 0.6
_SHARE_OF_NEWEST = 0.5


def investigate(
    request: SearchRequest, options: FixOptions, deeper: ChangeOptions, progress: Progress
) -> Result:
    command = request.command(
        "investigate", [*options.words(), *deeper.words(commits_by_default=True)]
    )
    return run_search(request, command, partial(_Investigation, options, deeper), progress)


class _Investigation(Search):
    _built: tuple[Environment, Environment]

    def __init__(
        self, options: FixOptions, deeper: ChangeOptions, experiment: Experiment, ends: VariantPair
    ) -> None:
        super().__init__(experiment, ends)
        self._fix = FixSearch(options, experiment, ends)
        self._bisect = BisectSearch(BisectOptions(latest=False), experiment, ends, deeper)
        self._wants_ticket = deeper.ticket
        self._begun: list[Search] = [self._fix]

    def prepare(self, good: Environment, bad: Environment) -> None:
        self._built = good, bad
        self._fix.prepare(good, bad)

    def pursue(self, whole: Estimate) -> None:
        """Gives each stage its share of a budget, and then `fix` what the others have left."""
        fix, blame = self._fix, BlameSearch(self.experiment, self.ends)
        fix.show_progress = self.show_progress
        with fix.begun(whole):
            are_done = [self._within(_SHARE_OF_FIX, fix.look)]
            are_done.append(self._within(_SHARE_OF_BLAME, partial(self._stage, blame, whole)))
            self._bisect.package = blame.only_package() or fix.main_package()
            is_last = are_done[0] and not self._wants_ticket
            share = 1.0 if is_last else _SHARE_OF_BISECT
            are_done.append(self._within(share, partial(self._stage, self._bisect, whole)))
            are_done += self._for_the_ticket(whole) if self._wants_ticket else []
            are_done[0] = self._within(1.0, fix.look)
            are_done.append(are_done[0] and self._within(1.0, partial(fix.finish, self._bisect)))
        if not all(are_done):
            self.say(OUT_OF_TIME)

    def _for_the_ticket(self, whole: Estimate) -> list[bool]:
        """Writes a reproducer and tries the newest builds, and returns whether each finished."""
        stages: list[tuple[float, Search]] = [
            (_SHARE_OF_REDUCE, ReduceSearch(self.experiment, self.ends))
        ]
        if package := self._bisect.guilty_package():
            newest = NewestSearch(line_name(package), self.experiment, self.ends)
            stages.append((_SHARE_OF_NEWEST, newest))
        return [self._within(share, partial(self._stage, each, whole)) for share, each in stages]

    def _within(self, share: float, stage: Callable[[], None]) -> bool:
        """Runs a stage in a share of the time that is left, and returns whether it finished."""
        with self.experiment.budget.sharing(share), suppress(OutOfTimeError):
            stage()
            return True
        return False

    def shown(self) -> VariantPair:
        return self.ends

    def record(self, manifest: Manifest, whole: Estimate) -> None:
        for stage in self._begun:
            stage.record(manifest, whole)

    def _stage(self, search: Search, whole: Estimate) -> None:
        self.show_progress()
        search.is_stage, search.show_progress = True, self.show_progress
        try:
            search.prepare(*self._built)
        except InputError as error:
            self.say(f"Left out: {error.cause}")
            return
        self._begun.append(search)
        search.pursue(whole)
