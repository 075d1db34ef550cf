"""What a bisection knows, finished or not, as records and in words."""

import math
from dataclasses import dataclass
from typing import Literal

from orchestrator.experiments.differences import imported
from orchestrator.experiments.halving import Halving, Stretch, Trial
from orchestrator.experiments.points import Line, Point, borders, gap_between, weights
from orchestrator.experiments.readings import Enough, Reading
from orchestrator.experiments.releases import line_name
from orchestrator.experiments.result import Result
from orchestrator.experiments.search import conduct
from orchestrator.experiments.search_request import BisectOptions, SearchRequest
from orchestrator.experiments.trial import Pair, Prober
from orchestrator.model.run import Manifest
from orchestrator.model.search import BisectChange, BisectResult, BisectStep
from orchestrator.progress import Progress
from orchestrator.report.formatting import format_share, join_words, plural
from orchestrator.report.wording.search import amount, figures, no_difference, trouble

# What a bisection knows, finished or not, as records and in words.

Outcome = Literal["good", "bad", "between", "skipped", "unclear"]

_MOSTLY = 0.7  # of the whole change; if the steps add up to less, that is said


def without_difference(line: Line, whole: Reading, sentence: str) -> BisectResult:
    good, bad = map(str, line.versions)
    outcome: Outcome = "unclear" if whole.verdict == "unclear" else "good"
    level = _level(whole.change, whole)
    step = BisectStep(version=bad, against=good, outcome=outcome, level=level, **figures(whole))
    return BisectResult(
        status="no_difference",
        package=line.package,
        fixed=line.fixed,
        steps=[step],
        sentence=sentence,
    )


def about_dependencies(package: str, manifest: Manifest) -> str:
    """Each release has the dependencies of its day, so the step may be theirs."""
    good, bad = manifest.environments
    others = [
        name
        for name in sorted(imported([good, bad]))
        if line_name(name) != package and good.packages.get(name) != bad.packages.get(name)
    ]
    if not others:
        return ""
    which = join_words(others) if len(others) <= 3 else f"{len(others)} other imported packages"
    return f" The two also differ in {which}; `verdiff blame` tells those from {package} itself."


def _level(change: float | None, whole: Reading) -> float | None:
    return math.exp(change) if change is not None and whole.logarithmic else change


@dataclass(frozen=True)
class Account:
    package: str
    fixed: bool
    points: list[Point]
    halving: Halving

    def main(self) -> Stretch | None:
        """The first lasting step between two releases, or failing that any other."""
        steps = self.halving.lasting()
        ranked = sorted(steps, key=lambda step: self._kind(step) in ("python", "setup"))
        return ranked[0] if ranked else None

    def result(self, latest: BisectStep | None) -> BisectResult:
        halving, lasting = self.halving, self.halving.lasting()
        changes = sorted(halving.found + halving.unconfirmed, key=lambda each: each.start)
        result = BisectResult(
            status="range",
            package=self.package,
            fixed=self.fixed,
            steps=[self._step(trial) for trial in halving.trials],
            changes=[self._change(stretch, stretch in lasting) for stretch in changes],
            latest=latest,
            sentence=" ".join(filter(None, [self.sentence(), self._about_latest(latest)])),
        )
        main = self.main()
        if main and self._kind(main) in ("python", "setup"):
            if not halving.pending:
                result.status = "no_difference"  # between releases
                return result
            main = None
        start, end = self._span(main)
        result.last_good, result.first_bad = self.points[start].version, self.points[end].version
        if main and self._is_exact(main):
            result.status = "found"
        return result

    def so_far(self) -> str:
        stretch = self.halving.pending[0]
        between = self._between(stretch)
        left = [n for n in between if n not in self.halving.unusable]
        where = f"between {self._ends(stretch, 'and')}"
        if not left:
            return f"Checking the step {where}."
        return f"Looking {where}, with {plural(len(left), 'release')} in between."

    def sentence(self) -> str:
        halving, main = self.halving, self.main()
        if halving.pending:
            known = f"{self._about(main)} " if main else ""
            return f"{known}The search stopped between {self._ends(halving.pending[0], 'and')}."
        doubts = [
            f"A step {self._ends(each, '→')} is suspected, but head to head it was not proved."
            for each in halving.unconfirmed
        ]
        if main is None:
            whole = Stretch(0, halving.last, halving.whole)
            opening = (
                f"No one release of {self.package} was shown to carry the {trouble(whole.reading)} "
                f"from {self._ends(whole, 'to')}, which is {amount(whole.reading)}."
            )
            return " ".join([opening, *doubts])
        steps = halving.lasting()
        sentences = [self._about(main)]
        if len(steps) > 1:
            each = [f"{self._ends(step, '→')} at {amount(step.reading)}" for step in steps]
            sentences.append(f"It came in {len(steps)} steps: {join_words(each)}.")
        share = sum(step.reading.change for step in steps) / halving.whole.change
        if share < _MOSTLY:
            sentences.append(
                f"That is {format_share(share)} of the {amount(halving.whole)} between the ends; "
                "the rest was not traced to a step."
            )
        return " ".join(sentences + doubts)

    def tells_of_latest(self, reading: Reading) -> bool:
        return self.halving.trend(reading) is not None

    def latest_step(self, point: Point, reading: Reading) -> BisectStep:
        level = reading.change if self.halving.trend(reading) else None
        step = self._record(self.points[0], point, reading, level)
        if not reading.failure and point.interpreter != self.points[0].interpreter:
            step.reason = (
                f"That includes the step from Python {self.points[0].python} to {point.python}."
            )
        return step

    def _about(self, step: Stretch) -> str:
        good, bad = self.points[step.start], self.points[step.end]
        size, what, kind = amount(step.reading), trouble(step.reading), self._kind(step)
        if kind == "python":
            return (
                f"The {what} comes with the interpreter, not with a release of {self.package}: "
                f"{bad.label} against {good.label} is {size}."
            )
        if kind == "setup":
            return (
                f"The {what} comes with something other than a release of {self.package}: "
                f"{bad.label} against {good.label} is {size}. `verdiff blame` finds what."
            )
        measured = f"{bad.version} against {good.version} is {size}"
        if good.interpreter != bad.interpreter:
            measured += f", which includes the step from Python {good.python} to {bad.python}"
        if self._is_exact(step):
            if self.fixed:
                return f"{self.package} {good.version} fixed it: {measured}."
            return f"{self.package} {bad.version} is the first bad release: {measured}."
        older, newer = (bad, good) if self.fixed else (good, bad)
        where = f"after {self.package} {older.version} and by {newer.version}"
        opening = f"The {'fix' if self.fixed else what} came {where}"
        if step.gradual:
            return f"{opening}, a little at a time: {measured}."
        skipped = self._skipped(step)
        return f"{opening}: {measured}." + (
            f" {join_words(skipped)} could not be judged." if skipped else ""
        )

    def _about_latest(self, latest: BisectStep | None) -> str:
        if latest is None:
            return ""
        state = {
            "good": "is free of it",
            "bad": "still has it",
            "between": "still has part of it",
            "unclear": "could not be judged",
            "skipped": "could not be run",
        }[latest.outcome]
        caveat = f" {latest.reason}" if latest.reason and latest.outcome != "skipped" else ""
        return f"The latest release, {latest.version}, {state}.{caveat}"

    def _is_exact(self, step: Stretch) -> bool:
        good, bad = self.points[step.start], self.points[step.end]
        alone = step.end - step.start == 1
        return alone and not step.gradual and good.interpreter == bad.interpreter

    def _span(self, main: Stretch | None) -> tuple[int, int]:
        if main:
            return main.start, main.end
        pending = self.halving.pending
        return (pending[0].start, pending[-1].end) if pending else (0, self.halving.last)

    def _kind(self, step: Stretch) -> Literal["release", "python", "setup", "gradual"]:
        gap = gap_between(self.points[step.start], self.points[step.end])
        return "gradual" if step.gradual and gap == "release" else gap

    def _between(self, step: Stretch) -> list[int]:
        own = (self.points[step.start].version, self.points[step.end].version)
        return [n for n in range(step.start, step.end) if self.points[n].version not in own]

    def _skipped(self, step: Stretch) -> list[str]:
        """With an end's plain release, if that failed: the step may then lie in the setup."""
        inside = range(step.start + 1, step.end)
        unjudged = (n for n in inside if not step.gradual or n in self.halving.unusable)
        return [self.points[n].label for n in unjudged]

    def _ends(self, stretch: Stretch, word: str) -> str:
        return f"{self.points[stretch.start].label} {word} {self.points[stretch.end].label}"

    def _change(self, step: Stretch, lasting: bool) -> BisectChange:
        return BisectChange(
            last_good=self.points[step.start].label,
            first_bad=self.points[step.end].label,
            skipped=self._skipped(step),
            kind=self._kind(step),
            confirmed=step not in self.halving.unconfirmed,
            lasting=lasting,
            **figures(step.reading),
        )

    def _step(self, trial: Trial) -> BisectStep:
        known, point = self.points[trial.start], self.points[trial.end]
        return self._record(known, point, trial.reading, trial.level)

    def _record(
        self, known: Point, point: Point, reading: Reading, level: float | None
    ) -> BisectStep:
        whole, margin = self.halving.whole, self.halving.margin
        outcome: Outcome = "skipped" if reading.failure else "unclear"
        if level is not None:
            is_bad = level >= whole.change - margin
            outcome = "bad" if is_bad else "good" if level < 0.75 * margin else "between"
        return BisectStep(
            version=point.label,
            against=known.label,
            outcome=outcome,
            python=point.python or None,
            level=_level(level, whole),
            reason=reading.failure,
            **figures(reading),
        )


# `bisect`: the first bad release.


def bisect(request: SearchRequest, options: BisectOptions, progress: Progress) -> Result:
    command = request.command("bisect", options.words())
    return conduct(request, command, lambda prober: _Bisection(prober, options), progress)


class _Bisection:
    _line: Line

    def __init__(self, prober: Prober, options: BisectOptions) -> None:
        self._prober = prober
        self._options = options
        self._whole: Reading | None = None
        self._account: Account | None = None
        self._latest: BisectStep | None = None

    def prepare(self) -> None:
        prober = self._prober
        good, bad = prober.built_ends()
        records = (good.record, bad.record)
        self._line = Line(prober.request.comparison, prober.ends, records, self._options)

    def pursue(self, whole: Reading) -> None:
        prober, line = self._prober, self._line
        if whole.verdict != "worse":
            self._whole = whole
            return
        prober.progress.say(f"{prober.subject}: the ends differ, by {amount(whole)}.")
        line.learn_imports(prober.stored(prober.ends).sources.values())
        points = line.points()

        def probe(start: int, end: int, enough: Enough) -> Reading:
            return self._probe(points[start], points[end], enough)

        halving = Halving(weights(points), whole, probe, borders(points))
        account = self._account = Account(line.package, line.fixed, points, halving)
        while halving.pending:
            prober.progress.say(account.so_far())
            halving.advance()
            open_ends = [points[n].spec for s in halving.pending for n in (s.start, s.end)]
            prober.keep_only([*filter(None, open_ends), *self.shown()])
        prober.progress.say(account.sentence())
        prober.diagnose(self.shown())
        prober.keep_only([])
        if self._options.latest and (latest := line.latest()):
            reading = self._probe(points[0], latest, account.tells_of_latest)
            self._latest = account.latest_step(latest, reading)

    def _probe(self, known: Point, point: Point, enough: Enough) -> Reading:
        if known.spec and point.spec:
            reading = self._prober.probe((known.spec, point.spec), enough)
        else:
            reading = Reading(failure=point.problem or known.problem)
        found = f"skipped. {reading.failure}" if reading.failure else amount(reading)
        self._prober.progress.say(f"{point.label} against {known.label}: {found}")
        return reading

    def shown(self) -> Pair:
        if self._account and (main := self._account.main()):
            good, bad = (self._account.points[each].spec for each in (main.start, main.end))
            if good and bad:
                return good, bad
        return self._prober.ends

    def record(self, manifest: Manifest) -> None:
        result: BisectResult
        subject = str(self._prober.subject)
        if self._account:
            result = self._account.result(self._latest)
        elif self._whole:
            good, bad = (spec.name for spec in self._prober.ends)
            sentence = no_difference(subject, good, bad, self._whole)
            result = without_difference(self._line, self._whole, sentence)
        else:
            return
        if result.status == "found":
            result.sentence += about_dependencies(result.package, manifest)
        result.subject, result.metric = subject, self._prober.request.metric
        manifest.bisect = result
