"""Whether the two sides of a script ran the same statements. If not, their times say nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.analysis import pairs
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.analysis.pairs import SamplePairs
from orchestrator.analysis.verdicts import Parting, Timing, judge
from orchestrator.model.case import Case, Region, Side
from orchestrator.model.estimate import Verdict
from orchestrator.model.run import Run
from orchestrator.model.sample import Sample

# Whether the two sides of a script ran the same statements. If not, their times say nothing.


def find_parting(statements: Sequence[Region], rounds: SamplePairs) -> Parting | None:
    """The first that any round shows."""
    found = (_parting(statements, *pair) for pair in rounds) if statements else ()
    return next(filter(None, found), None)


def _parting(statements: Sequence[Region], baseline: Sample, env: Sample) -> Parting | None:
    # The last statement stands for Python's own exit, which every execution reaches.
    ours, theirs = (
        {each.index for each in sample.regions} - {len(statements) - 1}
        for sample in (baseline, env)
    )
    exits = [_early_exit(statements, sample) for sample in (baseline, env)]
    if ours == theirs and exits[0] == exits[1]:
        return None
    first_apart = min(ours ^ theirs, default=None)
    shared = [index for index in ours & theirs if first_apart is None or index < first_apart]
    if first_apart is not None:
        stopped = env if first_apart in ours else baseline
    else:
        stopped = env if exits[1] and not (exits[0] and exits[0] < exits[1]) else baseline
    return Parting(
        statement=max(shared, default=0),
        stopped=stopped.env,
        exit_line=_early_exit(statements, stopped),
        missed=first_apart,
    )


def _early_exit(statements: Sequence[Region], sample: Sample) -> int | None:
    """A last call such as `app.run(main)` may exit in one version and return in another."""
    ends = {each.end_line for each in statements[-2:-1] if each.line == each.end_line or each.cell}
    return None if sample.exit_line in ends else sample.exit_line


# The timing of each kind of case. The stopping rule and the report both read it from here.


NOTABLE_SHARE = 0.01  # of a script's body
_SHORTEST_STATEMENT = 1e-3  # below this, waking the process up is most of what is seen
_SHORTEST_IMPORTS = 0.02  # seconds lost; finding a module among more packages costs some
_OWN_FIGURES = {"baseline_seconds", "seconds", "baseline_cpu_seconds", "cpu_seconds"}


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
        self.threshold = case.threshold or run.manifest.settings.threshold
        self.comparisons = run.manifest.comparison_count * case.siblings
        self.rounds = pairs.by_round(run.samples(*baseline), run.samples(*other))
        self.parting = find_parting(case.regions, self.rounds)
        self.pairs = [] if self.parting else self._pairs()

    @property
    def comparable(self) -> bool:
        """Both sides ran, and did the same work."""
        return bool(self.rounds) and not self.parting and not self.ending()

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
            return Timing.model_validate({"verdict": verdict, "threshold": self.threshold})
        if self.parting:
            return Timing(
                verdict="inconclusive",
                threshold=self.threshold,
                rounds=len(self.rounds),
                to_settle="Make both sides do the same work.",
            )
        if self.case.kind == "peakmem":
            return Timing(verdict="skipped", threshold=self.threshold)
        if self.case.kind in ("track", "reported") and len(self.pairs) < len(self.rounds):
            return self._without_ratio()
        return judge(self.pairs, self.threshold, self.comparisons, self.case.kind == "track")

    def first_call(self) -> Timing | None:
        return self._aside(pairs.of_values(self.rounds, lambda sample: sample.first_call))

    def imports(self) -> Timing | None:
        return self._aside(pairs.of_statements(self.rounds, self._statements(imports=True)))

    def notable_imports(self) -> Timing | None:
        """The imports, if they lost enough time for the script's user to notice."""
        time = self.imports()
        body = sum(pair.baseline for pair in self.pairs) / max(1, len(self.pairs))
        return time if time and time.lost > max(_SHORTEST_IMPORTS, NOTABLE_SHARE * body) else None

    def regions(self) -> list[StatementTiming]:
        """Each statement that both sides ran to its end."""
        found = {
            index: paired
            for index in self._finished_by_both()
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
            time = judge(paired, self.threshold, self.comparisons * max(1, len(timed)))
            if index not in timed:
                time = _too_short(time)
            elif self._is_whole_body(index, time) and time.verdict != self.time().verdict:
                # Judged as one of several, it would get a wider interval for the same figures.
                time = self.time().model_copy(update=time.model_dump(include=_OWN_FIGURES))
            in_body = body > 0 and not self.case.regions[index].is_import
            share = min(1.0, (time.seconds or 0.0) / body) if in_body else None
            is_exit = index == len(self.case.regions) - 1
            if not is_exit or (index in timed and self._is_notable(time)):
                timings.append(StatementTiming(index, time, share))
        return timings

    def _is_notable(self, time: Timing) -> bool:
        body = self.time()
        sides = ((body.baseline_seconds, time.baseline_seconds), (body.seconds, time.seconds))
        return any(whole and own and own >= NOTABLE_SHARE * whole for whole, own in sides)

    def _is_whole_body(self, index: int, time: Timing) -> bool:
        body = self.time()
        sides = ((body.baseline_seconds, time.baseline_seconds), (body.seconds, time.seconds))
        return not self.case.regions[index].is_import and all(
            whole and own and whole - own <= max(NOTABLE_SHARE * whole, _SHORTEST_STATEMENT)
            for whole, own in sides
        )

    def _finished_by_both(self) -> range:
        return range(self.parting.statement if self.parting else len(self.case.regions))

    def _pairs(self) -> list[pairs.Pair]:
        if self.case.kind == "script":
            return pairs.of_statements(self.rounds, self._statements(imports=False))
        if self.case.kind in ("time", "timeraw"):
            return pairs.of_batches(self.rounds, self.baseline[0] == self.other[0])
        return pairs.of_values(self.rounds, _finite_value)

    def _statements(self, imports: bool) -> frozenset[int]:
        statements = self.case.regions
        return frozenset(i for i in self._finished_by_both() if statements[i].is_import == imports)

    def _aside(self, paired: list[pairs.Pair]) -> Timing | None:
        return judge(paired, self.threshold, self.comparisons) if paired else None

    def _without_ratio(self) -> Timing:
        verdicts = {_by_order(ours.value, theirs.value) for ours, theirs in self.rounds}
        values = {sample.value for pair in self.rounds for sample in pair}
        agreed = len(verdicts) == 1 and (verdicts != {"same"} or len(values) == 1)
        verdict = verdicts.pop() if agreed and len(self.rounds) >= MIN_ROUNDS else "inconclusive"
        advice = "Only finite, positive values have a ratio. Report one."
        return Timing(
            verdict=verdict,
            threshold=self.threshold,
            rounds=len(self.rounds),
            baseline_seconds=self.rounds[-1][0].value,
            seconds=self.rounds[-1][1].value,
            to_settle=advice if verdict == "inconclusive" else None,
        )


def _finite_value(sample: Sample) -> float | None:
    return sample.value if math.isfinite(sample.value or 0.0) else None


def _by_order(baseline: float | None, env: float | None) -> Verdict:
    """Of two values that have no ratio. Infinity is past any threshold."""
    if baseline is None or env is None or math.isnan(baseline) or math.isnan(env):
        return "inconclusive"
    if baseline == env:
        return "same"
    if math.isinf(baseline) or math.isinf(env):
        return "slower" if env > baseline else "faster"
    return "inconclusive"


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
