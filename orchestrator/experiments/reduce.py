"""`reduce`, which writes a short program that shows a regression, with nothing of the user's."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from packaging.version import Version
from pydantic import ValidationError

from orchestrator.analysis.findings import Comparison
from orchestrator.experiments.reduce_drafts import Drafts
from orchestrator.experiments.reduce_shrinking import Shrinking
from orchestrator.experiments.reduce_trials import ReduceTrials
from orchestrator.experiments.request import SearchRequest
from orchestrator.experiments.result import Result
from orchestrator.experiments.search import Search, run_search
from orchestrator.experiments.trial import Experiment, OutOfTimeError, VariantPair
from orchestrator.files import write_atomically
from orchestrator.measure.deadline import Deadline
from orchestrator.measure.measuring import redactor_for
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.programs.sandbox import Reading, opened_sandbox
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Record
from orchestrator.model.reproducer import ReproducerResult
from orchestrator.model.run import Manifest, Run
from orchestrator.model.scenes import Scenes
from orchestrator.model.variant import Intervention, Variant
from orchestrator.probes import ProbeOptions, analyse
from orchestrator.probes.scenes import PROBE as SCENES
from orchestrator.progress import Progress
from orchestrator.redaction.variables import is_shown, is_tuning
from orchestrator.reduction import needs
from orchestrator.reduction.drafting import as_compat_v1
from orchestrator.reduction.goal import Goal, goal_of
from orchestrator.reduction.scrubbing import Scrubber
from orchestrator.reduction.sketch import Sketch
from orchestrator.report.wording import reproducer as wording
from orchestrator.report.wording.search import differing

_ROUNDS_KEPT_BACK = 3  # of the budget, for the fresh rounds
_FIRST_WITH_METADATA = Version("3.8")  # of Python
_MOST_SEEN, _MOST_PRINTED = 40, 12  # lines


def reduce(request: SearchRequest, progress: Progress, earlier: Run | None = None) -> Result:
    """Searches for a reproducer, and writes it with the report.

    `earlier` is a finished comparison of the two sides, whose rounds and profiles are reused.
    """
    request = replace(request, is_for_reproducer=True)
    return run_search(request, request.command("reduce", []), ReduceSearch, progress, earlier)


class _State(Record):
    """What a resumed search goes on from."""

    programs: list[Sketch] = []  # each showed the regression; the last is the best
    library_words: list[str] = []
    result: ReproducerResult = ReproducerResult()


class ReduceSearch(Search):
    _built: tuple[Environment, Environment]

    def __init__(self, experiment: Experiment, ends: VariantPair) -> None:
        super().__init__(experiment, ends)
        self._state = _State()
        self._reserve = 0.0  # seconds

    def prepare(self, good: Environment, bad: Environment) -> None:
        self._built = good, bad
        self._file = self.experiment.folder_of(self.ends) / "reproducer.json"
        sides = [end.built(each) for end, each in zip(self.ends, self._built, strict=True)]
        self._redactor = redactor_for(self.experiment.files, sides)

    def knows_ends(self, whole: Estimate) -> bool:
        return True  # the reproducer gets rounds of its own

    def shown(self) -> VariantPair:
        return self.ends

    def record(self, manifest: Manifest, whole: Estimate) -> None:
        result = self._state.result.model_copy(deep=True)
        result.ends, result.whole = (self.ends[0].name, self.ends[1].name), whole
        result.finished |= not whole.worse
        manifest.reproducer = self._redactor.record(self.with_subject(result))

    def pursue(self, whole: Estimate) -> None:
        with suppress(OSError, ValidationError):
            self._state = _State.model_validate_json(self._file.read_bytes())
        if self._state.result.finished:
            return
        self.say(differing(str(self.experiment.subject), "two", whole))
        run = self.experiment.diagnose(self.ends)
        subject, result = self.experiment.subject, self._state.result
        assert subject
        comparison = next(c for c in analyse(run).comparisons if c.case.name == subject.case.name)
        goal = goal_of(
            comparison, subject.metric, subject.region, run.manifest.environments[1].imported
        )
        result.kind, result.obstacles = goal.kind, []
        if subject.metric == "memory" and comparison.memory.is_in_children:
            result.obstacles, result.finished = [wording.IN_CHILDREN], True
            return
        try:
            self._search(goal, run, comparison)
        except OutOfTimeError:
            result.obstacles.append(wording.OUT_OF_TIME)
        self._save()

    def _search(self, goal: Goal, run: Run, comparison: Comparison) -> None:
        state = self._state
        if state.programs:
            with self._trials(goal, run, state.programs[-1]) as trials:
                while state.programs and not trials.showing(state.programs[-1]):
                    state.programs.pop()
                if state.programs:
                    return self._finish(state.programs[-1], trials)
        for scenes in self._recordings(goal):
            blank = _blank(goal, scenes, run)
            state.library_words = scenes.library_words
            with self._trials(goal, run, blank) as trials:
                drafts = Drafts(blank, scenes, trials)
                state.result.seen = state.result.seen or drafts.seen()[-_MOST_SEEN:]
                self.say(wording.drafting(len(drafts.in_order())))
                if program := drafts.first_that_shows():
                    return self._finish(program, trials)
            gaps = [gap for scene in drafts.in_order()[:1] for gap in scene.gaps]
            state.result.obstacles += wording.obstacles(drafts.lacks, gaps, scenes.problems)
        state.result.obstacles = list(dict.fromkeys(state.result.obstacles))
        state.result.finished = True
        return None

    def _recordings(self, goal: Goal) -> Iterator[Scenes]:
        """Yields what reaches the goal's line, and then the slowest call of a library within it."""
        first = self._recorded(goal, goal.file, goal.line)
        if first and goal.line:
            yield first
        if first and first.slowest and not goal.is_of_import:
            yield from filter(None, [self._recorded(goal, *first.slowest)])
        elif first and not goal.line:
            self._state.result.obstacles.append(wording.NO_LINE)

    def _recorded(self, goal: Goal, file: str | None, line: int) -> Scenes | None:
        if not self.experiment.budget.affords_trial(1):
            raise OutOfTimeError
        # A side that hangs or fails would report nothing.
        side = self.ends[goal.kind not in ("exception", "crash", "hang")].name
        options: ProbeOptions = {"focus_file": file, "focus_lines": [line]}
        found = self.experiment.observe(self.ends, lambda watch: watch(SCENES, side, options))
        if found is None or isinstance(found, Exception):
            self._state.result.obstacles.append(wording.unrecorded(getattr(found, "error", None)))
            return None
        scenes = Scenes.model_validate(found)
        return (
            as_compat_v1(scenes)
            if self.experiment.request.comparison.settings.compat_v1
            else scenes
        )

    @contextmanager
    def _trials(self, goal: Goal, run: Run, program: Sketch) -> Iterator[ReduceTrials]:
        experiment, sides = self.experiment, []
        for end, built in zip(self.ends, self._built, strict=True):
            variables = (end.variables | program.variables).items()
            given = tuple(Intervention.variable(*item) for item in variables)
            sides.append(Variant(end.name, built, interventions=given))
        deadline = experiment.budget.for_trial(is_first=False) or Deadline(None)
        settings, gpus = experiment.request.comparison.settings, run.manifest.machines[-1].gpus
        experiment.progress.label = "repro.py"
        with opened_sandbox(sides, settings, gpus, deadline, experiment.progress) as sandbox:
            names = self.ends[0].name, self.ends[1].name
            trials = ReduceTrials(sandbox, goal, names, self._seconds_left)
            try:
                yield trials
            finally:
                self._state.result.tried += trials.tried

    def _seconds_left(self) -> float:
        return self.experiment.budget.seconds_left() - self._reserve

    def _finish(self, program: Sketch, trials: ReduceTrials) -> None:
        """Shrinks a program that shows the regression, and confirms the best that holds."""
        state, scrubber = self._state, Scrubber(self._state.library_words)
        result, least = state.result, trials.goal.least
        first_lines = len(program.rendered().source.splitlines())
        self.say(wording.shrinking(first_lines))
        self._reserve = -math.inf  # no budget is a reason to leave the user's words in
        shrinking, is_cut = Shrinking(program, trials, scrubber, self._keep), False
        shrinking.anonymise()
        state.programs = [
            each for each in state.programs if not _is_cruder(each, shrinking.program, scrubber)
        ]
        self._reserve = _ROUNDS_KEPT_BACK * 2 * trials.showing(program).seconds
        try:
            shrinking.run()
        except OutOfTimeError:
            is_cut = True
        self._reserve = -math.inf
        self.experiment.progress.step("Confirming it in fresh rounds")
        trials.goal = replace(trials.goal, least=least)
        for candidate in _best_first(state.programs):
            if confirmed := trials.confirmed(candidate):
                result.estimate, result.figures = confirmed
                self._describe(candidate, [trials.latest[end.name] for end in self.ends])
                result.cause = trials.shared_cause(trials.showing(candidate))
                result.kept = scrubber.marks(candidate)
                result.has_own_words = any(map(scrubber.is_own, result.kept))
                result.is_shortest = shrinking.is_shortest and candidate == shrinking.program
                break
        else:
            result.obstacles = [wording.UNCONFIRMED]
        if is_cut:
            raise OutOfTimeError
        result.finished = True

    def _describe(self, program: Sketch, ran: Sequence[Reading | CaseEnded]) -> None:
        """Notes a confirmed program in the result, with what it loaded and printed on each side."""
        result, (good, bad) = self._state.result, (each.record for each in self._built)
        result.source, result.call = program.rendered().source, program.measured_call()
        result.seen, result.obstacles = [], []
        loaded = {name for each in ran if isinstance(each, Reading) for name in each.modules}
        result.pins = needs.pins(good, loaded), needs.pins(bad, loaded)
        result.private_packages = needs.private_packages(bad, program.packages())
        result.printed = _printed(ran[0]), _printed(ran[1])

    def _keep(self, program: Sketch) -> None:
        """Stores a program that shows the regression, unless it still holds a secret."""
        programs, source = self._state.programs, program.rendered().source
        self.experiment.progress.step(f"Shrinking, at {len(source.splitlines())} lines")
        if program not in programs and self._redactor.text(source) == source:
            programs.append(program)
            self._save()

    def _save(self) -> None:
        write_atomically(self._file, self._state.model_dump_json())


def _blank(goal: Goal, scenes: Scenes, run: Run) -> Sketch:
    """Returns a program without code, but with the variables and versions that matter."""
    good, bad = run.manifest.environments
    known = (name for name in bad.imported if bad.imported[name] and good.imported.get(name))
    versioned = [name for name in known if bad.imported[name] != good.imported[name]]
    if "tensorflow" in good.imported.keys() & bad.imported.keys() - {*versioned}:
        versioned.append("tensorflow")  # some releases load their `__version__` only when asked
    has_metadata = all(Version(each.python) >= _FIRST_WITH_METADATA for each in (good, bad))
    moved = (n for n in bad.modules if good.packages.get(n) not in (None, bad.packages.get(n)))
    others = {module: name for name in moved for module in bad.modules[name] if has_metadata}
    variables = {
        name: value
        for name, value in scenes.variables.items()
        if is_tuning(name) and is_shown(name, value) and "LOG" not in name
    }
    blank = Sketch(kind=goal.kind, code="", imports={}, variables=variables)
    return blank.model_copy(update={"versioned": versioned, "distributions": others})


def _is_cruder(program: Sketch, other: Sketch, scrubber: Scrubber) -> bool:
    """Returns whether a program has words of the user's own that another does without."""
    return any(map(scrubber.is_own, set(scrubber.marks(program)) - set(scrubber.marks(other))))


def _printed(ran: Reading | CaseEnded) -> str:
    if isinstance(ran, Reading):
        lines = [line for line in ran.printed.split("\n") if line.isprintable()]  # no progress bar
        return "\n".join(filter(None, lines[-_MOST_PRINTED:]))
    return wording.STOPPED if ran.kind == "unfinished" else ran.reason


def _best_first(programs: Sequence[Sketch]) -> list[Sketch]:
    """Returns the last program, and then a few ever earlier ones, in case noise let it through."""
    steps = dict.fromkeys(min(back, len(programs)) for back in (1, 3, 8, len(programs)))
    return [programs[-back] for back in steps if programs]
