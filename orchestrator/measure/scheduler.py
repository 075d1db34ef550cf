"""Which cases get the next round, in what order, and when a run stops.

`schedule` is a pure function of the run's state: it reads no clock and starts no process. It only
decides who is measured again. No verdict rests on it, since intervals hold whenever sampling stops.
"""

import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Self

from orchestrator.analysis.contrasts import (
    NOTABLE_SHARE,
    Contrast,
    all_contrasts,
    contrasts,
    sides_of,
)
from orchestrator.analysis.intervals import MAX_ROUNDS, MIN_ROUNDS, LogRatio, estimate
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.case import Case, Side
from orchestrator.model.run import Run, Settings
from orchestrator.model.sample import Visit
from orchestrator.probes.cprofile import QUICK_PROFILES

# The sides to measure, by the name of their job, in the order in which the jobs are to start.
Work = dict[str, list[Side]]
# Whether a contrast that has had the least number of rounds needs no more.
Satisfied = Callable[[Contrast], bool]

_LEAST_SIDE_SECONDS = 0.1  # for each side of a case in a round
_ROUND_SECONDS = (0.3, 0.7)  # a round of few cases may as well run as long as its imports
_QUICK_SHORTENING = 2.5
_LIKELY_FURTHER_ROUNDS = 5  # as long as this one; they get shorter as cases settle

# A run shorter than this goes on to narrow its settled intervals.
_NARROWING_SECONDS = 30.0
_NARROWING_SECONDS_OF_ONE_JOB = 50.0
_NARROW = 0.03  # the half-width that it seeks

_PATIENT_ROUNDS = 12  # before a case that is not expected to settle is given up
_ROUNDS_TO_NARROW = 6
_LONGEST_TO_NARROW = 10.0  # seconds; a longer script runs only as often as its verdict needs
_REGION_ROUNDS = 8  # for a region that is only just past the threshold
_CLEAR_SLOWDOWN = 1.25
_WIDEST_USEFUL = 1.5  # times the ratio

_LEAST_CHANCE = 0.05  # below it, a comparison gets only what --budget has to spare
_CHANCE_OF_A_REGION = 0.3  # a guess, which only ranks it among other cases
_WORTH_OF_A_SLOWDOWN = 2.0  # it is what the user came for
_WORTH_OF_A_REMEDY = 0.3
_WORTH_OF_FIRMING_UP = 0.05  # a verdict that is there already
# A few rounds' spread is mostly luck, so it is drawn towards what their batches suggest.
_USUAL_BETWEEN_PROCESSES = 0.015
_ROUNDS_OF_TRUST = 3

_ROUNDS_FOR_A_VERDICT = MIN_ROUNDS + 1  # the least number confirms only a very large change
_WEIGHT_OF_A_SPEED_UP = 0.25
_DEAREST_ASSURED = 4  # times the median round


@dataclass(frozen=True)
class JobInfo:
    """What the scheduler knows of a job."""

    cases: Sequence[Case]
    group: int  # the jobs of a group share their imports, and groups run in this order
    shares_machine: bool = False
    probe_cost: float = 1.0  # in visits


@dataclass(frozen=True)
class _Defaults:
    """What a run spends without --budget."""

    assured_rounds: int  # for an open case, however long they take
    most_rounds: int
    least_seconds: float
    most_seconds: float
    assured_jobs: int | None = None  # how many have their assured rounds; None for all


_USUAL = _Defaults(5, MAX_ROUNDS, 150.0, 435.0)
_QUICK = _Defaults(MIN_ROUNDS, 6, 60.0, 100.0, assured_jobs=5)


@dataclass(frozen=True)
class Budget:
    """The time that a run may spend, and what things have cost since it began or was resumed."""

    settings: Settings
    job_count: int
    spent: float = 0.0
    import_seconds: float = 0.0  # for each group, in every round
    first_round_seconds: float = 0.0
    probe_seconds: float = 0.0  # expected
    side_seconds: Mapping[str, float] = field(default_factory=dict)  # in each job's latest visit

    @property
    def defaults(self) -> _Defaults:
        return _QUICK if self.settings.quick else _USUAL

    def after(self, name: str, job: JobInfo, visit: Visit) -> Self:
        first = 0.0 if name in self.side_seconds else visit.seconds
        each = visit.seconds / visit.lanes / max(1, len(visit.samples))
        # The share of the jobs that is profiled, roughly, before anything is known of them.
        most = 2 * QUICK_PROFILES if self.settings.quick else self.job_count
        profiled = min(1.0, most / self.job_count) if self.settings.diagnose else 0.0
        return replace(
            self,
            first_round_seconds=self.first_round_seconds + first,
            # Lanes speed up the profiles, and the other probes take about what that saves.
            probe_seconds=self.probe_seconds + first * job.probe_cost * profiled,
            side_seconds={**self.side_seconds, name: each},
        )

    def cost(self, name: str, sides: Sequence[Side]) -> float:
        """Of one more visit. Nothing, until there has been one."""
        return self.side_seconds.get(name, 0.0) * len(sides)

    def left(self, reserving: bool) -> float:
        """`reserving` keeps some back for the probes."""
        usual = max(self.defaults.least_seconds, 20 * self.first_round_seconds)
        whole = self.settings.budget or min(self.defaults.most_seconds, usual)
        return whole - (min(self.probe_seconds, whole / 3) if reserving else 0.0) - self.spent

    def seconds_per_side(self, work: Work) -> float:
        """How long a round measures each side, where the job has the choice."""
        least, most = _ROUND_SECONDS
        shared = min(most, max(least, self.import_seconds / 2)) / len(work)
        return max(_LEAST_SIDE_SECONDS, shared) / (_QUICK_SHORTENING if self.settings.quick else 1)

    def forecast(self, number: int, in_round: float, round_seconds: float) -> float | None:
        """The seconds still to go, with `in_round` of this round's left."""
        if not round_seconds:
            return None
        assured = max(0, self.defaults.assured_rounds - number - 1) * round_seconds
        likely = min(_LIKELY_FURTHER_ROUNDS * round_seconds, self.left(reserving=True) - in_round)
        expected = in_round + max(assured, likely) + self.probe_seconds
        return min(expected, max(0.0, (self.settings.budget or math.inf) - self.spent))


@dataclass(frozen=True)
class RunState:
    run: Run
    jobs: Mapping[str, JobInfo]  # by name
    budget: Budget
    satisfied: Satisfied | None = None  # replaces the usual rule for stopping


_Open = list[tuple[str, Contrast]]  # with the name of its job


def schedule(state: RunState, random: Random) -> Work:
    """Returns the next round's work, or none when the run is over."""
    work = _triaged(state, _ordered(state, _by_job(_worth_a_round(state)), random))
    return work if any(can_afford(state, *item) for item in work.items()) else {}


def can_afford(state: RunState, name: str, sides: Sequence[Side]) -> bool:
    """Asked again when the job's turn comes. Every case gets one round, whatever the budget."""
    budget, had = state.budget, _rounds_had(state.run, sides)
    if had < (1 if budget.settings.budget else budget.defaults.assured_rounds):
        return True
    # A verdict comes before its explanation.
    return budget.cost(name, sides) <= budget.left(reserving=had >= MIN_ROUNDS)


def has_open_cases(state: RunState) -> bool:
    return bool(_open(state, state.satisfied or is_settled))


def _worth_a_round(state: RunState) -> _Open:
    budget = state.budget
    if state.satisfied:
        return _open(state, state.satisfied)
    short = _NARROWING_SECONDS if len(state.jobs) > 1 else _NARROWING_SECONDS_OF_ONE_JOB
    if budget.spent < short and not budget.settings.quick:
        return _open(state, _is_settled_and_narrow)
    found = _open(state, is_settled)
    early: _Open = []
    later: _Open = []
    for item in found:
        (early if _is_early(item[1], budget.defaults.assured_rounds) else later).append(item)
    owed = sum(budget.cost(*item) for item in _by_job(early).items())
    won = winners([_bid(state, *item) for item in later], budget.left(reserving=True) - owed)
    chosen = early + [later[position] for position in won]
    # A budget is there to be spent, even on long odds.
    return chosen or (found if budget.settings.budget else [])


def _by_job(chosen: _Open) -> Work:
    found: dict[str, list[Contrast]] = {}
    for name, contrast in chosen:
        found.setdefault(name, []).append(contrast)
    return {name: sides_of(each) for name, each in found.items()}


def _ordered(state: RunState, work: Work, random: Random) -> Work:
    names = list(work)
    random.shuffle(names)
    # Long visits tend to go first, so that the lanes end together.
    names.sort(key=lambda name: -state.budget.cost(name, work[name]) * random.uniform(1, 3))
    # A group stays together, so that its interpreters are started once.
    names.sort(key=lambda name: (state.jobs[name].group, state.jobs[name].shares_machine))
    return {name: work[name] for name in names}


def _rounds_had(run: Run, sides: Sequence[Side]) -> int:
    return min(len(run.samples(*side)) for side in sides)


# When a comparison has had enough rounds.


def _open(state: RunState, satisfied: Satisfied) -> _Open:
    most = state.budget.defaults.most_rounds
    return [
        (name, contrast)
        for name, job in state.jobs.items()
        for contrast in open_contrasts(state.run, job.cases, satisfied, most)
    ]


def open_contrasts(
    run: Run, cases: Iterable[Case], satisfied: Satisfied, most: int
) -> list[Contrast]:
    return [each for each in all_contrasts(run, cases) if _is_open(each, satisfied, most)]


def _is_open(contrast: Contrast, satisfied: Satisfied, most: int) -> bool:
    rounds = len(contrast.rounds)
    if rounds >= most or contrast.ending():
        return False
    return rounds < MIN_ROUNDS or (contrast.case.metric != "memory" and not satisfied(contrast))


def is_settled(contrast: Contrast) -> bool:
    time = contrast.time()
    vague = _is_vague(contrast.case, time)
    return not vague and _is_firm(time) and not _has_suspect_region(contrast)


def _is_settled_and_narrow(contrast: Contrast) -> bool:
    time = contrast.time()
    width = max(time.high / time.ratio - 1, 0) if time.high and time.ratio else 0.0
    # Nobody needs a tenfold slowdown to three digits.
    is_far = math.log1p(width) < abs(math.log(time.ratio or 1.0)) / 12
    return is_settled(contrast) and (width <= _NARROW or is_far)


def _is_firm(time: Timing) -> bool:
    """A change whose interval only just clears 1 may yet turn out smaller than the threshold."""
    if time.verdict == "inconclusive":
        without_ratio = time.ratio is None and time.rounds >= MIN_ROUNDS
        hopeless = time.rounds >= _PATIENT_ROUNDS and time.rounds_to_settle is None
        return without_ratio or hopeless
    if time.changed and time.low and time.high:
        nearest = max(time.low, 1 / time.high)
        return nearest >= 1 + time.threshold / 2 or time.rounds >= _PATIENT_ROUNDS
    return True


def _is_vague(case: Case, time: Timing) -> bool:
    """Three rounds can prove a slowdown and leave its size open by a factor of ten."""
    timed_in_worker = case.metric == "time" and case.probeable
    wide = (time.high or 1.0) > _WIDEST_USEFUL * (time.ratio or 1.0)
    cheap = (time.seconds or 0.0) < _LONGEST_TO_NARROW and time.rounds < _ROUNDS_TO_NARROW
    return timed_in_worker and time.verdict == "slower" and wide and cheap


def _has_suspect_region(contrast: Contrast) -> bool:
    regions = contrast.regions() if contrast.case.regions else []
    notable = [each.time for each in regions if (each.body_share or 0) >= NOTABLE_SHARE]
    return any(time and _is_suspect(time) for time in (*notable, contrast.notable_imports()))


def _is_suspect(time: Timing) -> bool:
    clear = (time.ratio or 1.0) > _CLEAR_SLOWDOWN
    return time.looks_slower and time.rounds < (_PATIENT_ROUNDS * 2 if clear else _REGION_ROUNDS)


# When time cannot settle every comparison, it goes where it is likely to buy the most verdicts.


@dataclass(frozen=True)
class Bid:
    """One open comparison."""

    chances: Sequence[float]  # that it has a verdict after one more round, two more, and so on
    worth: float  # of that verdict
    sides: Mapping[Hashable, float]  # the seconds of a round, for each
    imports: Mapping[Hashable, float]  # likewise; shared by so many that they set no priority

    def best(self, seconds: float) -> tuple[float, int]:
        """The most worth per second that so much time can give, and the rounds that it takes."""
        own = max(sum(self.sides.values()), 1e-6)
        most = seconds / (own + sum(self.imports.values()))
        offers = (
            (self.worth * chance / (rounds * own), rounds)
            for rounds, chance in enumerate(self.chances, start=1)
            if rounds <= most and chance >= _LEAST_CHANCE
        )
        return max(offers, default=(0.0, 0))


def winners(bids: Sequence[Bid], seconds: float) -> list[int]:
    """Returns their positions. A side or an import that several need is paid for once."""
    offers = [bid.best(seconds) for bid in bids]
    paid: dict[Hashable, int] = {}
    chosen = []
    for position in sorted(range(len(bids)), key=lambda position: -offers[position][0]):
        rounds = offers[position][1]
        needs = {**bids[position].sides, **bids[position].imports}
        cost = sum(max(0, rounds - paid.get(need, 0)) * each for need, each in needs.items())
        if rounds and cost <= seconds:
            chosen.append(position)
            paid |= {need: max(rounds, paid.get(need, 0)) for need in needs}
            seconds -= cost
    return chosen


def _is_early(contrast: Contrast, assured_rounds: int) -> bool:
    """Too early to tell its chances, or to give up on what looks slower."""
    if len(contrast.rounds) <= MIN_ROUNDS:
        return True
    if len(contrast.rounds) >= assured_rounds:
        return False
    time = contrast.time()
    return time.looks_slower or time.verdict != "inconclusive" or _has_suspect_region(contrast)


def _bid(state: RunState, name: str, contrast: Contrast) -> Bid:
    time = contrast.time()
    if _has_suspect_region(contrast):
        odds, worth = [_CHANCE_OF_A_REGION], _WORTH_OF_A_SLOWDOWN
    elif time.verdict != "inconclusive" or len(contrast.pairs) < 2:
        odds, worth = [1.0], _WORTH_OF_FIRMING_UP
    else:
        odds = chances(estimate(contrast.pairs), contrast.threshold, contrast.comparisons)
        is_remedy = contrast.baseline[0] != contrast.other[0]
        worth = _WORTH_OF_A_SLOWDOWN if time.looks_slower else 1.0
        worth = _WORTH_OF_A_REMEDY if is_remedy else worth
    return Bid(
        odds,
        worth,
        {side: state.budget.cost(name, [side]) for side in (contrast.baseline, contrast.other)},
        {state.jobs[name].group: state.budget.import_seconds},
    )


def chances(found: LogRatio, threshold: float, comparisons: int) -> list[float]:
    """Of a verdict after one more round, after two more, and so on."""
    if found.scatter:
        expected = math.hypot(found.scatter, _USUAL_BETWEEN_PROCESSES)
        squares = (found.rounds - 1) * found.spread**2 + _ROUNDS_OF_TRUST * expected**2
        found = replace(found, spread=math.sqrt(squares / (found.rounds - 1 + _ROUNDS_OF_TRUST)))
    further = range(found.rounds + 1, MAX_ROUNDS + 1)
    return [_chance(found, math.log1p(threshold), comparisons, rounds) for rounds in further]


def _chance(found: LogRatio, limit: float, comparisons: int, rounds: int) -> float:
    moves_by = found.spread * math.sqrt(1 / found.rounds - 1 / rounds)
    centre = statistics.NormalDist(found.centre, max(moves_by, 1e-9))

    def within(reach: float) -> float:
        return max(0.0, centre.cdf(reach) - centre.cdf(-reach))

    changed = 1 - within(max(limit, found.half_width(comparisons, rounds)))
    return changed + within(limit - found.half_width(1, rounds))


# When time cannot give every case the rounds for a verdict, those that look most changed get them.


@dataclass(frozen=True)
class Contender:
    name: str
    group: int
    rounds: int  # so far
    seconds: float  # for one more
    ratios: Sequence[float]

    @property
    def urgency(self) -> float:
        changes = map(math.log, self.ratios)
        return max((max(c, -_WEIGHT_OF_A_SPEED_UP * c) for c in changes), default=0.0)


def most_changed(
    contenders: Sequence[Contender], seconds: float, import_seconds: float, owed: int
) -> set[str]:
    """Returns the names of those to go on with. `owed` more get the least rounds at any cost.

    Of those, only the worst may be far dearer than the rest. Each group costs its imports in
    every round.
    """
    chosen: set[str] = set()
    rounds_of_imports: dict[int, int] = {}
    dearest = _DEAREST_ASSURED * statistics.median(each.seconds for each in contenders)
    # A late starter would prolong the run by its own rounds, each with its imports.
    for each in sorted(contenders, key=lambda each: (owed > 0 and each.rounds == 1, -each.urgency)):
        rounds = max(1, _ROUNDS_FOR_A_VERDICT - each.rounds)
        imports = max(0, rounds - rounds_of_imports.get(each.group, 0))
        cost = rounds * each.seconds + imports * import_seconds
        lacks_rounds = each.rounds < MIN_ROUNDS
        is_owed = lacks_rounds and owed > 0 and (each.seconds <= dearest or not chosen)
        if cost <= seconds or is_owed:
            owed -= lacks_rounds
            chosen.add(each.name)
            rounds_of_imports[each.group] = rounds_of_imports.get(each.group, 0) + imports
            seconds -= cost
    return chosen


def _triaged(state: RunState, work: Work) -> Work:
    run, jobs, budget = state.run, state.jobs, state.budget
    assured = 0 if budget.settings.budget else budget.defaults.assured_jobs
    rounds = {name: _rounds_had(run, sides) for name, sides in work.items()}
    if assured is None or not 0 < min(rounds.values(), default=0) < MIN_ROUNDS:
        return work
    contenders = [
        Contender(n, jobs[n].group, rounds[n], budget.cost(n, work[n]), _ratios(run, jobs[n]))
        for n in work
    ]
    seconds = budget.left(reserving=not budget.settings.budget)
    owed = assured - sum(_has_enough_rounds(run, job) for job in jobs.values())
    chosen = most_changed(contenders, seconds, budget.import_seconds, owed)
    kept = {name: sides for name, sides in work.items() if name in chosen}
    # A budget too small for any verdict still improves the ratios.
    return kept or (work if budget.settings.budget else {})


def _has_enough_rounds(run: Run, job: JobInfo) -> bool:
    baseline = run.manifest.environments[0].name
    return any(len(run.samples(case.name, baseline)) >= MIN_ROUNDS for case in job.cases)


def _ratios(run: Run, job: JobInfo) -> list[float]:
    found = (each for case in job.cases for each in contrasts(run, case))
    return [ratio for each in found if (ratio := each.time().ratio)]
