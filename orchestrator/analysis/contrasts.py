"""Pairs two sides of a run by round. The scheduler and the report both read timings from here."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, cast

from orchestrator.analysis import pairs
from orchestrator.analysis.findings import Ending, Parting, RegionComparison, Waits
from orchestrator.analysis.intervals import LOOKS, MIN_ROUNDS, at_a_share, estimate
from orchestrator.analysis.noise import Noise, OnePiece, learn, learn_one_piece
from orchestrator.analysis.odd_rounds import sort_out
from orchestrator.analysis.step_times import of_equal_work
from orchestrator.analysis.verdicts import Obstacle, Timing, judge, judge_without_ratio
from orchestrator.analysis.work import Repeatability, bias_of, work_of
from orchestrator.model.case import Case, Region, Side
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.run import Run
from orchestrator.model.sample import Sample

# A line or region with less than this share of a script's body is never headlined. `--fail-on`
# documents the figure.
NOTABLE_SHARE = 0.01
SHORTEST_REGION = 1e-3  # seconds; below this, waking the process up is most of what is seen
# Imports must lose this much to be reported, since merely finding a module among more packages
# costs some time.
_LEAST_IMPORT_LOSS_SECONDS = 0.02
# A change counts as waiting if idle time makes up this share of it. That is more than half, since
# idle time is an estimate.
_LEAST_IDLE_SHARE = 0.6
# Child processes count as working if their CPU time makes up this share of a change. It is low,
# since a busy machine gives them little.
_LEAST_CHILD_CPU_SHARE = 0.2
# A case with regions has half of its risk of a false alarm for its own time. Its whole, imports,
# steps, statements and lines have a tenth each.
_SHARES_OF_RISK = {"own": 0.5, "part": 0.1}
_MOST_LOSS_WHEN_LATE = 0.25  # of its usual loss, for a test to have paid for others
_OWN_FIGURES = {"baseline_seconds", "seconds", "baseline_cpu_seconds", "cpu_seconds"}


class Contrast:
    """The paired rounds of two sides, and the comparisons of time that are computed from them.

    The sides are one case in two environments, or two spellings of a case in one environment.
    `rounds` holds the samples of each round that both completed, and `pairs` their times. `parting`
    is set if the sides of a script did not run the same statements.
    """

    def __init__(
        self,
        run: Run,
        case: Case,
        baseline: Side,
        other: Side,
        rounds: pairs.SamplePairs | None = None,
    ) -> None:
        """`rounds` takes the place of the run's own."""
        self.run = run
        self.case = case
        self.baseline = baseline
        self.other = other
        self.threshold = case.threshold or run.manifest.settings.threshold
        self.comparisons = run.manifest.comparison_count * case.siblings
        if case.is_total:  # its tests have an error rate of their own to share
            self.comparisons = len(run.manifest.workloads) * (len(run.manifest.environments) - 1)
        self.all_rounds = rounds or pairs.by_round(run.samples(*baseline), run.samples(*other))
        self.rounds = of_equal_work(self.all_rounds)
        partings = (
            _crash(case.regions, *pair)
            or _parting(case.regions, *pair)
            or _early_return(case.regions, *pair, self.threshold)
            for pair in self.rounds
            if case.regions
        )
        self.parting = next(filter(None, partings), None)
        self.pairs = [] if self.parting else self._pairs()

    @property
    def comparable(self) -> bool:
        """Returns whether both sides ran without failing, and did the same work."""
        return bool(self.rounds) and not self.parting and not self.ending()

    @property
    def is_cut(self) -> bool:
        """Returns whether the rounds are of a program whose loops were cut."""
        return bool(self.rounds and self.rounds[-1][0].window)

    @property
    def is_brief(self) -> bool:
        """Returns whether every region is too short to time, which no further round can change."""
        first = (sample for pair in self.rounds[:1] for sample in pair)
        times = (pairs.region_seconds(part, s.contended) for s in first for part in s.regions)
        return bool(self.pairs) and all(seconds <= SHORTEST_REGION for seconds in times)

    def risk(self, claim: Literal["own", "part"], among: int = 1, is_proved: bool = False) -> float:
        """Returns the number of comparisons by which a claim of change divides the error rate.

        The claim is about the case's own time, or about one `among` several parts of one kind. Once
        the case `is_proved` to have changed, a part can raise no false alarm, and only says where.
        """
        if is_proved:
            return among
        share = _SHARES_OF_RISK[claim] / among
        return at_a_share(self.comparisons, share) if self.case.regions else self.comparisons

    @property
    def is_tracked(self) -> bool:
        """Returns whether the case reports a value other than a time, which may have no noise."""
        return self.case.metric == "value" and not self.case.self_timed

    def paired_samples(self) -> tuple[list[Sample], list[Sample]]:
        """Returns the baseline's samples and the other side's, from the rounds that they share."""
        return [pair[0] for pair in self.rounds], [pair[1] for pair in self.rounds]

    def diagnoses(self) -> tuple[Diagnosis, Diagnosis]:
        """Returns what the probes recorded of the baseline and of the other side."""
        return diagnosis_of(self.run, self.baseline), diagnosis_of(self.run, self.other)

    def ending(self) -> Ending | None:
        """Returns which side failed or was skipped, and why, or None if neither did.

        If there are both a failure and a skip, the failure is returned.
        """
        for record in self.run.manifest.environments:
            if record.failure and record.name in (self.baseline[1], self.other[1]):
                return Ending(status="failed", env=record.name, reason=record.failure, unbuilt=True)
        sides = self.run.samples(*self.other), self.run.samples(*self.baseline)
        baseline_reason = next((s.reason or "" for s in sides[1] if s.status == "failed"), "")
        endings = (
            Ending(
                status=s.status,
                env=s.env,
                reason=s.reason or "",
                detail=s.detail,
                machine=s.machine,
                needs=s.needs,
                rounds_passed=len(self.all_rounds),
                is_on_both=all(any(each.status == "failed" for each in side) for side in sides),
                baseline_reason=baseline_reason,
            )
            for s in sides[0] + sides[1]
            if s.status != "ok"
        )
        return min(endings, key=lambda ending: ending.status != "failed", default=None)

    @property
    def noise(self) -> Noise | None:
        """Returns the usual noise of the run's cases that are timed in the same way as this one.

        Returns None for a case that is not grouped with others, such as a script.
        """
        if self.case.screened and self.pairs:
            return _noise_in_one_piece(self.run).get(_length_class(self.pairs))
        return _noise_in_batches(self.run) if _is_batched(self.case) else None

    @cached_property
    def work(self) -> Repeatability:
        """Returns how far the rounds of a program or a test are known to do the same work."""
        if not (self.case.regions and self.rounds):
            return Repeatability(bias=bias_of(self.rounds))
        body = frozenset(i for i, region in enumerate(self.case.regions) if not region.is_import)
        is_early = (
            self.case.is_program and len(self.rounds) < MIN_ROUNDS
        )  # a profile is dear to unpack
        return work_of(self.rounds, body, self.diagnoses() if is_early else ())

    def time(self) -> Timing:
        """Returns the ratio, interval and verdict on the case's time, from all rounds so far."""
        return self._time

    def time_at_last_look(self) -> Timing:
        """Returns the ratio and verdict on time, using only the rounds up to the latest look.

        A look is one of the planned numbers of rounds, `LOOKS`, at which a comparison may stop.
        """
        rounds = len(self.pairs)
        since = rounds - max((look for look in LOOKS if look <= rounds), default=rounds)
        return self._judge(self.pairs[:-since]) if since and self._time.ratio else self._time

    @cached_property
    def _time(self) -> Timing:
        if ending := self.ending():
            return Timing(verdict=ending.status, threshold=self.threshold)
        if self.parting:
            return Timing(threshold=self.threshold, rounds=len(self.rounds), obstacle="parted")
        if self.case.metric == "memory":
            return Timing(verdict="skipped", threshold=self.threshold)
        if self.case.metric == "value" and len(self.pairs) < len(self.rounds):
            values = [(baseline.value, env.value) for baseline, env in self.rounds]
            return judge_without_ratio(values, self.threshold)
        time = self._judge(self.pairs)
        if _is_paid_once(time, self.rounds):
            return _without_ratio(time, "paid_once")
        is_timed_once = self.case.screened or self.case.is_program
        return _too_short(time) if is_timed_once and _is_too_short(self.pairs) else time

    def _judge(self, paired: Sequence[pairs.Pair]) -> Timing:
        return judge(
            paired, self.threshold, self.risk("own"), self.is_tracked, self.noise, self.work
        )

    def first_call(self) -> Timing | None:
        """Compares the time of the case's first call. Returns None if that was not recorded."""
        return self._aside(pairs.of_values(self.rounds, lambda sample: sample.first_call))

    def imports(self) -> Timing | None:
        """Compares the summed time of the import regions. Returns None if there are none."""
        return self._imports

    @cached_property
    def _imports(self) -> Timing | None:
        return self._aside(self._summed_regions(imports=True))

    def notable_imports(self) -> Timing | None:
        """Returns the imports' timing if they slowed enough for a user to notice, else None."""
        time = self.imports()
        body = sum(pair.baseline for pair in self.pairs) / max(1, len(self.pairs))
        return (
            time
            if time and time.lost > max(_LEAST_IMPORT_LOSS_SECONDS, NOTABLE_SHARE * body)
            else None
        )

    def regions(self) -> list[RegionComparison]:
        """Compares the time of each region that both sides ran to its end.

        The regions share the error rate (Bonferroni). A region that is too short to time gets no
        ratio. Python's exit is listed only if it takes at least `NOTABLE_SHARE` of the body's time.
        """
        found = {
            index: paired
            for index in self._finished_by_both()
            if (paired := pairs.of_regions(self.rounds, frozenset([index])))
        }
        timed = {index for index, paired in found.items() if not _is_too_short(paired)}
        body = self.time()
        body_seconds = sum(pair.env for pair in self.pairs) / max(1, len(self.pairs))
        compared, risk = [], self.risk("part", max(1, len(timed)), body.worse)
        for index, paired in found.items():
            region = self.case.regions[index]
            time = judge(paired, self.threshold, risk, work=None if region.is_import else self.work)
            time = body if not (self.case.is_program or region.is_import) else time
            if index not in timed:
                time = _too_short(time)
            elif not region.is_import and _is_all_of(body, time) and time.verdict != body.verdict:
                # A region that is the whole body takes the body's verdict. Judged as one of
                # several, it would get a wider interval for the same figures.
                time = body.model_copy(update=time.model_dump(include=_OWN_FIGURES))
            if region.is_exit and not (index in timed and _is_notable_in(body, time)):
                continue
            each = RegionComparison(index=index, region=region, time=time)
            if body_seconds > 0 and not region.is_import:
                each.body_share = min(1.0, (time.seconds or 0.0) / body_seconds)
                each.headlined = time.verdict == "slower" and each.body_share >= NOTABLE_SHARE
            compared.append(each)
        return compared

    def waits(self, index: int | None = None) -> Waits:
        """Returns whether a change in time is mostly idle time in a case that has child processes.

        The result also says whether the children's CPU time changed with it. The method looks at
        the region at `index`, or at the whole body if `index` is None.
        """
        if not any(sample.children_cpu for pair in self.rounds for sample in pair):
            return Waits()
        body = {i for i, region in enumerate(self.case.regions) if not region.is_import}
        chosen = body if index is None else {index}

        def growth(read: Callable[[Sample], float]) -> float:
            return statistics.median(read(env) - read(baseline) for baseline, env in self.rounds)

        wall = growth(lambda s: sum(each.wall for each in s.regions if each.index in chosen))
        idle = growth(lambda s: sum(each.idle for each in s.regions if each.index in chosen))
        if not wall or idle / wall < _LEAST_IDLE_SHARE:
            return Waits()
        worked = growth(lambda sample: sample.children_cpu) / wall >= _LEAST_CHILD_CPU_SHARE
        return Waits(beside_children=True, children_worked=worked)

    def _finished_by_both(self) -> range:
        return range(self.parting.region if self.parting else len(self.case.regions))

    def _pairs(self) -> list[pairs.Pair]:
        if self.case.regions:
            return self._summed_regions(imports=False)
        if self.case.metric == "time":
            return pairs.of_batches(self.rounds, self.baseline[0] == self.other[0])
        return pairs.of_values(self.rounds, _finite_value)

    def _summed_regions(self, imports: bool) -> list[pairs.Pair]:
        chosen = (i for i in self._finished_by_both() if self.case.regions[i].is_import == imports)
        return pairs.of_regions(self.rounds, frozenset(chosen))

    def _aside(self, paired: list[pairs.Pair]) -> Timing | None:
        return judge(paired, self.threshold, self.risk("part")) if paired else None


def contrasts(run: Run, case: Case) -> list[Contrast]:
    """Returns a `Contrast` of a case with the baseline, for each of the other environments."""
    baseline = case.name, run.manifest.baseline.name
    return [Contrast(run, case, baseline, (case.name, env.name)) for env in run.manifest.others]


def remedy_contrasts(run: Run, case: Case) -> list[Contrast]:
    """Returns, for each environment, a `Contrast` of a case with its reference case.

    The two cases are different ways to write the same work. The list is empty if the case has no
    reference.
    """
    if case.reference is None:
        return []
    names = [environment.name for environment in run.manifest.environments]
    return [Contrast(run, case, (case.reference, env), (case.name, env)) for env in names]


def all_contrasts(run: Run, cases: Iterable[Case]) -> Iterator[Contrast]:
    """Yields every `Contrast` of these cases: with the baseline, and with any reference case."""
    for case in cases:
        yield from contrasts(run, case) + remedy_contrasts(run, case)


def sides_of(found: Iterable[Contrast]) -> list[Side]:
    """Returns each (case, environment) that occurs in these contrasts, once and in order."""
    return list(dict.fromkeys(side for each in found for side in (each.baseline, each.other)))


def diagnosis_of(run: Run, side: Side) -> Diagnosis:
    """Returns what the probes recorded of a side, or an empty diagnosis if it was not probed."""
    return run.diagnoses.get(side) or Diagnosis(case=side[0], env=side[1])


def _is_batched(case: Case) -> bool:
    return case.metric == "time" and not case.regions


def _noise_in_batches(run: Run) -> Noise:
    """Returns the usual noise of the run's cases that are timed in batches of calls.

    The result is cached on the run. It is learned from the samples alone, so it is the same however
    they were split into shards.
    """
    if Noise not in run.derived:
        found = all_contrasts(run, filter(_is_batched, run.manifest.cases))
        spreads = [estimate(sort_out(each.pairs).kept).spread for each in found if each.pairs]
        run.derived[Noise] = learn(spreads)
    return cast("Noise", run.derived[Noise])


def _noise_in_one_piece(run: Run) -> dict[int, Noise]:
    """Returns the usual noise of the cases that are timed once a round, for each length of case.

    A shorter timing is noisier, so each power of ten of seconds has its own entry. The key is the
    exponent.
    """
    if OnePiece not in run.derived:
        by_length = defaultdict(list)
        for each in all_contrasts(run, (case for case in run.manifest.cases if case.screened)):
            if len(each.pairs) > 1 and not _is_too_short(each.pairs):
                by_length[_length_class(each.pairs)].append(estimate(each.pairs).spread)
        run.derived[OnePiece] = {n: learn_one_piece(spreads) for n, spreads in by_length.items()}
    return cast("dict[int, Noise]", run.derived[OnePiece])


def _length_class(paired: Sequence[pairs.Pair]) -> int:
    return math.floor(math.log10(statistics.median(pair.baseline for pair in paired)))


def _is_too_short(paired: Sequence[pairs.Pair]) -> bool:
    """Returns whether the quickest round of each side took no more than `SHORTEST_REGION`."""
    quickest = (min((getattr(p, s) for p in paired), default=math.inf) for s in ("baseline", "env"))
    return max(quickest) <= SHORTEST_REGION


def _finite_value(sample: Sample) -> float | None:
    return sample.value if math.isfinite(sample.value or 0.0) else None


def _is_notable_in(body: Timing, part: Timing) -> bool:
    sides = ((body.baseline_seconds, part.baseline_seconds), (body.seconds, part.seconds))
    return any(whole and own and own >= NOTABLE_SHARE * whole for whole, own in sides)


def _is_all_of(body: Timing, part: Timing) -> bool:
    """Returns whether a region takes almost all of the body's time on both sides."""
    sides = ((body.baseline_seconds, part.baseline_seconds), (body.seconds, part.seconds))
    return all(
        whole and own and whole - own <= max(NOTABLE_SHARE * whole, SHORTEST_REGION)
        for whole, own in sides
    )


def _too_short(time: Timing) -> Timing:
    """Returns a copy of a timing without its ratio, marked `inconclusive` and `too_short`."""
    return _without_ratio(time, "too_short")


def _without_ratio(time: Timing, obstacle: Obstacle) -> Timing:
    nothing = dict.fromkeys(("ratio", "low", "high", "rounds_to_settle"))
    return time.model_copy(update={**nothing, "verdict": "inconclusive", "obstacle": obstacle})


def _is_paid_once(time: Timing, rounds: pairs.SamplePairs) -> bool:
    """Returns whether a test's loss went away in both of its trials after the later tests."""
    late = [pair for a, b in rounds for pair in zip(a.late_calls, b.late_calls, strict=False)]
    most = _MOST_LOSS_WHEN_LATE * time.lost
    # It must be the slower side that gained, and not the baseline that lost.
    least = (time.baseline_seconds or 0.0) + most
    return len(late) > 1 and time.lost > 0 and all(b - a < most and b < least for a, b in late)


def _parting(regions: Sequence[Region], baseline: Sample, env: Sample) -> Parting | None:
    """Returns where two executions of a script stopped running the same statements, or None.

    The times of sides that did different work cannot be compared.
    """
    # Every execution reaches Python's own exit.
    reached_by_all = {index for index, region in enumerate(regions) if region.is_exit}
    ours, theirs = ({each.index for each in s.regions} - reached_by_all for s in (baseline, env))
    exits = [_early_exit(regions, sample) for sample in (baseline, env)]
    if ours == theirs and exits[0] == exits[1]:
        return None
    first_apart = min(ours ^ theirs, default=None)
    shared = [index for index in ours & theirs if first_apart is None or index < first_apart]
    if first_apart is not None:
        stopped = env if first_apart in ours else baseline
    else:
        stopped = env if exits[1] and not (exits[0] and exits[0] < exits[1]) else baseline
    return Parting(
        region=max(shared, default=0),
        stopped=stopped.env,
        exit_line=_early_exit(regions, stopped),
        missed=first_apart,
    )


def _crash(regions: Sequence[Region], baseline: Sample, env: Sample) -> Parting | None:
    """Returns a `Parting` if a thread or child process crashed on only one side, else None.

    Messages differ between versions, so only the kinds of crash are compared.
    """
    for sample, other in ((env, baseline), (baseline, env)):
        ours, theirs = (Counter(c.partition(":")[0] for c in s.crashes) for s in (sample, other))
        for crash in sample.crashes:
            if crash.partition(":")[0] in ours - theirs:
                return Parting(region=_first_of_body(regions), stopped=sample.env, crash=crash)
    return None


def _early_return(
    regions: Sequence[Region], baseline: Sample, env: Sample, threshold: float
) -> Parting | None:
    """Returns a `Parting` if a script's entry function returned early on only one side, else None.

    A return is ignored if the statement that it happened in takes no more than the share
    `threshold` of the other side's body. Skipping so little cannot change the verdict, and the
    function is probably only a helper.
    """
    for sample, other in ((env, baseline), (baseline, env)):
        walls = {r.index: r.wall for r in other.regions if not regions[r.index].is_import}
        for line, index in sample.early_returns.items():
            matters = index is None or walls.get(index, 0.0) > threshold * sum(walls.values())
            if matters and line not in other.early_returns:
                region = _first_of_body(regions) if index is None else index
                return Parting(region=region, stopped=sample.env, exit_line=line)
    return None


def _first_of_body(regions: Sequence[Region]) -> int:
    return next((index for index, region in enumerate(regions) if not region.is_import), 0)


def _early_exit(regions: Sequence[Region], sample: Sample) -> int | None:
    """Returns the line at which a script called exit before its end, or None if it did not.

    An exit on the last line does not count, since a last call such as `app.run(main)` may exit in
    one version and return in another.
    """
    last = [region for region in regions if not region.is_exit][-1:]
    ends = {each.end_line for each in last if each.line == each.end_line or each.cell}
    return None if sample.exit_line in ends else sample.exit_line
