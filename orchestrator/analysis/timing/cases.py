"""The timing of each kind of case. The stopping rule and the report both read it from here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from orchestrator.analysis.timing import pairs, prospects
from orchestrator.analysis.timing.intervals import MIN_ROUNDS, estimate
from orchestrator.analysis.timing.model import Timing
from orchestrator.analysis.timing.verdicts import judge
from orchestrator.results.manifest import Case
from orchestrator.results.run import Run
from orchestrator.results.samples import Sample

Side = tuple[str, str]  # (case, environment)

NOTABLE_SHARE = 0.01  # of a script's body
_SHORTEST_STATEMENT = 1e-3  # below this, waking the process up is most of what is seen


@dataclass(frozen=True)
class StatementTiming:
    index: int
    time: Timing
    body_share: float | None


class Contrast:
    """Two sides to be told apart: a case in two environments, or two spellings in one."""

    def __init__(self, run: Run, case: Case, baseline: Side, other: Side) -> None:
        self.case = case
        self.baseline = baseline
        self.other = other
        self._run = run
        self._threshold = case.threshold or run.manifest.settings.threshold
        self._comparisons = run.manifest.comparison_count * case.siblings
        self.rounds = pairs.by_round(run.samples(*baseline), run.samples(*other))
        self.pairs = self._pairs()

    def paired_samples(self) -> tuple[list[Sample], list[Sample]]:
        """The baseline's and the other side's, from the rounds that they share."""
        return [pair[0] for pair in self.rounds], [pair[1] for pair in self.rounds]

    def ending(self) -> Sample | None:
        """The sample that failed or, failing that, skipped on either side."""
        for record in self._run.manifest.environments:
            if record.failure and record.name in (self.baseline[1], self.other[1]):
                reason = f"The environment was not built. {record.failure}"
                return Sample(
                    case=self.case.name, env=record.name, round=0, status="failed", reason=reason
                )
        samples = self._run.samples(*self.other) + self._run.samples(*self.baseline)
        ended = [sample for sample in samples if sample.status != "ok"]
        return min(ended, key=lambda sample: sample.status != "failed", default=None)

    def time(self) -> Timing:
        if ending := self.ending():
            verdict = "failed" if ending.status == "failed" else "skipped"
            return Timing.model_validate({"verdict": verdict, "threshold": self._threshold})
        if self.case.kind == "peakmem":
            return Timing(verdict="skipped", threshold=self._threshold)
        if self.case.kind in ("track", "reported") and len(self.pairs) < len(self.rounds):
            return self._without_ratio()
        return judge(self.pairs, self._threshold, self._comparisons, self.case.kind == "track")

    def chances(self) -> list[float]:
        """Of a verdict after each further round."""
        return prospects.chances(estimate(self.pairs), self._threshold, self._comparisons)

    def first_call(self) -> Timing | None:
        return self._aside(pairs.of_values(self.rounds, lambda sample: sample.first_call))

    def imports(self) -> Timing | None:
        return self._aside(pairs.of_statements(self.rounds, self._statements(imports=True)))

    def statements(self) -> list[StatementTiming]:
        """Each statement that ran on both sides."""
        found = {
            index: paired
            for index in range(len(self.case.statements))
            if (paired := pairs.of_statements(self.rounds, frozenset([index])))
        }
        body = sum(pair.env for pair in self.pairs) / max(1, len(self.pairs))
        timed = {
            index
            for index, paired in found.items()
            if max(min(p.baseline for p in paired), min(p.env for p in paired))
            > _SHORTEST_STATEMENT
        }
        timings = []
        for index, paired in found.items():
            time = judge(paired, self._threshold, self._comparisons * max(1, len(timed)))
            if index not in timed:
                time = _too_short(time)
            in_body = body > 0 and not self.case.statements[index].is_import
            share = min(1.0, (time.seconds or 0.0) / body) if in_body else None
            timings.append(StatementTiming(index, time, share))
        return timings

    def _pairs(self) -> list[pairs.Pair]:
        if self.case.kind == "script":
            return pairs.of_statements(self.rounds, self._statements(imports=False))
        if self.case.kind in ("time", "timeraw"):
            return pairs.of_batches(self.rounds, self.baseline[0] == self.other[0])
        return pairs.of_values(self.rounds, lambda sample: sample.value)

    def _statements(self, imports: bool) -> frozenset[int]:
        return frozenset(i for i, s in enumerate(self.case.statements) if s.is_import == imports)

    def _aside(self, paired: list[pairs.Pair]) -> Timing | None:
        return judge(paired, self._threshold, self._comparisons) if paired else None

    def _without_ratio(self) -> Timing:
        values = {sample.value for pair in self.rounds for sample in pair}
        steady = len(values) == 1 and None not in values and len(self.rounds) >= MIN_ROUNDS
        return Timing(
            verdict="same" if steady else "inconclusive",
            threshold=self._threshold,
            rounds=len(self.rounds),
            baseline_seconds=self.rounds[-1][0].value,
            seconds=self.rounds[-1][1].value,
            to_settle=None if steady else "Only positive values have a ratio. Report one.",
        )


def _too_short(time: Timing) -> Timing:
    nothing = dict.fromkeys(("ratio", "low", "high", "rounds_to_settle"))
    advice = "It takes under a millisecond, too little to time once. Repeat it in a loop."
    return time.model_copy(update={**nothing, "verdict": "inconclusive", "to_settle": advice})


def contrasts(run: Run, case: Case) -> list[Contrast]:
    """The case in each environment against the baseline."""
    baseline, *others = (environment.name for environment in run.manifest.environments)
    return [Contrast(run, case, (case.name, baseline), (case.name, env)) for env in others]


def sides_of(found: Iterable[Contrast]) -> list[Side]:
    return list(dict.fromkeys(side for each in found for side in (each.baseline, each.other)))


def remedy_contrasts(run: Run, case: Case) -> list[Contrast]:
    """The case against its reference spelling, in each environment."""
    if case.reference is None:
        return []
    names = [environment.name for environment in run.manifest.environments]
    return [Contrast(run, case, (case.reference, env), (case.name, env)) for env in names]


def all_contrasts(run: Run, cases: Iterable[Case]) -> Iterator[Contrast]:
    for case in cases:
        yield from contrasts(run, case) + remedy_contrasts(run, case)
