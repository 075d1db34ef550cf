"""How likely further rounds are to give a verdict. For planning only: no verdict rests on it."""

import math
import random
import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import NormalDist

from orchestrator.analysis.contrasts import (
    NOTABLE_SHARE,
    Contrast,
    all_contrasts,
    contrasts,
    sides_of,
)
from orchestrator.analysis.intervals import MAX_ROUNDS, MIN_ROUNDS, LogRatio, estimate
from orchestrator.analysis.verdicts import Timing
from orchestrator.measure.executor import Rig
from orchestrator.measure.jobs import Job
from orchestrator.measure.lanes import Work
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.probing import profiled_share
from orchestrator.model.case import Case, Side
from orchestrator.model.run import Run
from orchestrator.model.sample import Visit

# How likely further rounds are to give a verdict. For planning only: no verdict rests on it.

# A few rounds' spread is mostly luck, so it is drawn towards what their batches suggest.
_USUAL_BETWEEN_PROCESSES = 0.015
_ROUNDS_OF_TRUST = 3


def chances(found: LogRatio, threshold: float, comparisons: int) -> list[float]:
    """Of a verdict after one more round, after two more, and so on."""
    likely = replace(found, spread=_likely_spread(found))
    limit = math.log1p(threshold)
    return [
        _chance(likely, limit, comparisons, rounds)
        for rounds in range(found.rounds + 1, MAX_ROUNDS + 1)
    ]


def _likely_spread(found: LogRatio) -> float:
    if not found.scatter:
        return found.spread
    expected = math.hypot(found.scatter, _USUAL_BETWEEN_PROCESSES)
    squares = (found.rounds - 1) * found.spread**2 + _ROUNDS_OF_TRUST * expected**2
    return math.sqrt(squares / (found.rounds - 1 + _ROUNDS_OF_TRUST))


def _chance(found: LogRatio, limit: float, comparisons: int, rounds: int) -> float:
    moves_by = found.spread * math.sqrt(1 / found.rounds - 1 / rounds)
    centre = NormalDist(found.centre, max(moves_by, 1e-9))

    def within(reach: float) -> float:
        return max(0.0, centre.cdf(reach) - centre.cdf(-reach))

    changed = 1 - within(max(limit, found.half_width(comparisons, rounds)))
    return changed + within(limit - found.half_width(1, rounds))


# Which comparisons need another round.

NARROW = 0.03  # the half-width that is sought while the run is still short

# Whether a contrast that has had the least number of rounds needs no more.
Satisfied = Callable[[Contrast], bool]

_PATIENT_ROUNDS = 12  # before a case that is not expected to settle is given up
_ROUNDS_TO_NARROW = 6
_LONGEST_TO_NARROW = 10.0  # seconds; a longer script runs only as often as its verdict needs
_STATEMENT_ROUNDS = 8  # for a statement that is only just past the threshold
_CLEAR_SLOWDOWN = 1.25
_WIDEST_USEFUL = 1.5  # times the ratio


def open_contrasts(
    run: Run, cases: Sequence[Case], satisfied: Satisfied, most: int
) -> list[Contrast]:
    return [each for each in all_contrasts(run, cases) if _is_open(each, satisfied, most)]


def _is_open(contrast: Contrast, satisfied: Satisfied, most: int) -> bool:
    rounds = len(contrast.rounds)
    if rounds >= min(most, MAX_ROUNDS) or contrast.ending():
        return False
    return rounds < MIN_ROUNDS or (contrast.case.kind != "peakmem" and not satisfied(contrast))


def is_settled(contrast: Contrast) -> bool:
    time = contrast.time()
    if contrast.case.kind in ("time", "script") and _is_vague(time):
        return False
    return _is_firm(time) and not has_suspect_statement(contrast)


def has_suspect_statement(contrast: Contrast) -> bool:
    statements = contrast.regions() if contrast.case.kind == "script" else []
    notable = [each.time for each in statements if (each.body_share or 0) >= NOTABLE_SHARE]
    return any(time and _is_suspect(time) for time in (*notable, contrast.notable_imports()))


def is_settled_and_narrow(contrast: Contrast) -> bool:
    time = contrast.time()
    width = max(time.high / time.ratio - 1, 0) if time.high and time.ratio else 0.0
    return is_settled(contrast) and (width <= NARROW or _is_far(time, width))


def _is_far(time: Timing, width: float) -> bool:
    """Nobody needs a tenfold slowdown to three digits."""
    return math.log1p(width) < abs(math.log(time.ratio or 1.0)) / 12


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


def _is_vague(time: Timing) -> bool:
    """Three rounds can prove a slowdown and leave its size open by a factor of ten."""
    wide = (time.high or 1.0) > _WIDEST_USEFUL * (time.ratio or 1.0)
    cheap = (time.seconds or 0.0) < _LONGEST_TO_NARROW and time.rounds < _ROUNDS_TO_NARROW
    return time.verdict == "slower" and wide and cheap


def _is_suspect(time: Timing) -> bool:
    if not time.looks_slower:
        return False
    clear = (time.ratio or 1.0) > _CLEAR_SLOWDOWN
    return time.rounds < (_PATIENT_ROUNDS * 2 if clear else _STATEMENT_ROUNDS)


# When time cannot settle every comparison, it goes where it is likely to buy the most verdicts.
#
# The choice only decides who gets another round. Intervals hold whenever sampling stops.

_LEAST_CHANCE = 0.05
_CHANCE_OF_A_STATEMENT = 0.3  # a guess, which only ranks it among other cases
_WORTH_OF_A_SLOWDOWN = 2.0  # it is what the user came for
_WORTH_OF_A_REMEDY = 0.3
_WORTH_OF_FIRMING_UP = 0.05  # a verdict that is there already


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
            for rounds, chance in zip(count(1), self.chances)
            if rounds <= most and chance >= _LEAST_CHANCE
        )
        return max(offers, default=(0.0, 0))


def bid(
    contrast: Contrast, sides: Mapping[Hashable, float], imports: Mapping[Hashable, float]
) -> Bid:
    if has_suspect_statement(contrast):
        return Bid([_CHANCE_OF_A_STATEMENT], _WORTH_OF_A_SLOWDOWN, sides, imports)
    time = contrast.time()
    if time.verdict != "inconclusive" or len(contrast.pairs) < 2:
        return Bid([1.0], _WORTH_OF_FIRMING_UP, sides, imports)
    worth = _WORTH_OF_A_SLOWDOWN if time.looks_slower else 1.0
    is_remedy = contrast.baseline[0] != contrast.other[0]
    odds = chances(estimate(contrast.pairs), contrast.threshold, contrast.comparisons)
    return Bid(odds, _WORTH_OF_A_REMEDY if is_remedy else worth, sides, imports)


def winners(bids: Sequence[Bid], seconds: float) -> list[int]:
    """Their positions. A side or an import that several need is paid for once."""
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


# When time cannot bring every case to a verdict, those that look most changed get one.

_ROUNDS_FOR_A_VERDICT = MIN_ROUNDS + 1  # the least number confirms only a very large change
_WEIGHT_OF_A_SPEED_UP = 0.25
_DEAREST_OWED = 4  # times the median round


@dataclass(frozen=True)
class Candidate:
    name: str
    key: ParentKey
    rounds: int  # so far
    seconds: float  # for one more
    ratios: Sequence[float]

    @property
    def urgency(self) -> float:
        changes = map(math.log, self.ratios)
        return max((max(c, -_WEIGHT_OF_A_SPEED_UP * c) for c in changes), default=0.0)


def choose(
    candidates: Sequence[Candidate], seconds: float, import_seconds: float, owed: int
) -> set[str]:
    """The names of those to go on with. `owed` more get the least rounds, whatever those take.

    Of those, only the worst may be far dearer than the rest. Each key costs its imports in every
    round.
    """
    chosen: set[str] = set()
    rounds_of_imports: dict[ParentKey, int] = {}
    dearest = _DEAREST_OWED * statistics.median(each.seconds for each in candidates)
    # A late starter would prolong the run by its own rounds, each with its imports.
    ranked = sorted(candidates, key=lambda each: (owed > 0 and each.rounds == 1, -each.urgency))
    for candidate in ranked:
        rounds = max(1, _ROUNDS_FOR_A_VERDICT - candidate.rounds)
        imports = max(0, rounds - rounds_of_imports.get(candidate.key, 0))
        cost = rounds * candidate.seconds + imports * import_seconds
        lacks_rounds = candidate.rounds < MIN_ROUNDS
        is_owed = lacks_rounds and owed > 0 and (candidate.seconds <= dearest or not chosen)
        if cost <= seconds or is_owed:
            owed -= lacks_rounds
            chosen.add(candidate.name)
            rounds_of_imports[candidate.key] = rounds_of_imports.get(candidate.key, 0) + imports
            seconds -= cost
    return chosen


# How much time a run may spend, and what its visits cost.


@dataclass(frozen=True)
class Effort:
    """What a run spends without --budget."""

    assured_rounds: int  # for an open case, however long they take
    most_rounds: int
    least_seconds: float
    most_seconds: float
    assured_jobs: int | None = None  # how many have their assured rounds; None for all

    def seconds(self, first_round: float) -> float:
        return min(self.most_seconds, max(self.least_seconds, 20 * first_round))


_USUAL_EFFORT = Effort(5, MAX_ROUNDS, 150.0, 435.0)
_QUICK_EFFORT = Effort(MIN_ROUNDS, 6, 60.0, 100.0, assured_jobs=5)
_LIKELY_FURTHER_ROUNDS = 5  # as long as this one; they get shorter as cases settle


class Purse:
    def __init__(self, rig: Rig, jobs: int) -> None:
        self.effort = _QUICK_EFFORT if rig.settings.quick else _USUAL_EFFORT
        self._rig = rig
        self._profiled_share = profiled_share(rig.settings, jobs)
        self._first_round_seconds = 0.0
        self._diagnosis_seconds = 0.0
        self._costs: dict[str, float] = {}  # seconds for each side of a job's latest visit

    def note(self, job: Job, visit: Visit) -> None:
        if job.name not in self._costs:
            self._first_round_seconds += visit.seconds
            # Lanes speed up the profiles, and the other probes take about what that saves.
            self._diagnosis_seconds += visit.seconds * job.diagnosis_cost * self._profiled_share
        self._costs[job.name] = visit.seconds / visit.lanes / max(1, len(visit.samples))

    def cost(self, job: Job, sides: Sequence[Side]) -> float:
        """Of one more visit. Nothing, until there has been one."""
        return self._costs.get(job.name, 0.0) * len(sides)

    def left(self, reserving: bool) -> float:
        """`reserving` keeps some back for the search for causes."""
        budget = self._rig.settings.budget or self.effort.seconds(self._first_round_seconds)
        reserve = min(self._diagnosis_seconds, budget / 3) if reserving else 0.0
        return budget - reserve - self._rig.recorder.seconds

    def forecast(self, number: int, in_round: float, round_seconds: float) -> float | None:
        """The seconds still to go, with `in_round` of this round's left."""
        if not round_seconds:
            return None
        assured = max(0, self.effort.assured_rounds - number - 1) * round_seconds
        likely = min(_LIKELY_FURTHER_ROUNDS * round_seconds, self.left(reserving=True) - in_round)
        expected = in_round + max(assured, likely) + self._diagnosis_seconds
        budget = self._rig.settings.budget
        return min(expected, max(0.0, budget - self._rig.recorder.seconds)) if budget else expected


# Which sides get the next round, and in what order.

# A run shorter than this goes on to narrow its settled intervals.
_NARROWING_SECONDS = 30.0
_NARROWING_SECONDS_OF_ONE_JOB = 50.0

Open = list[tuple[Job, Contrast]]


class Agenda:
    def __init__(
        self, rig: Rig, jobs: Sequence[Job], purse: Purse, satisfied: Satisfied | None
    ) -> None:
        self._rig = rig
        self._jobs = jobs
        self._purse = purse
        self._satisfied = satisfied

    def next_work(self) -> Work:
        return self._triaged(self._ordered(self._next()))

    def has_open_cases(self) -> bool:
        return bool(self._open(self._satisfied or is_settled))

    def can_afford(self, job: Job, sides: Sequence[Side]) -> bool:
        """Every case gets one round, whatever the budget."""
        had = self._rounds_had(sides)
        if had < (1 if self._rig.settings.budget else self._purse.effort.assured_rounds):
            return True
        # A verdict comes before its explanation.
        return self._purse.cost(job, sides) <= self._purse.left(reserving=had >= MIN_ROUNDS)

    def _next(self) -> Open:
        rig = self._rig
        if self._satisfied:
            return self._open(self._satisfied)
        short = _NARROWING_SECONDS if len(self._jobs) > 1 else _NARROWING_SECONDS_OF_ONE_JOB
        if rig.recorder.seconds < short and not rig.settings.quick:
            return self._open(is_settled_and_narrow)
        found = self._open(is_settled)
        early: Open = []
        later: Open = []
        for item in found:
            (early if self._is_early(item[1]) else later).append(item)
        owed = sum(self._purse.cost(job, sides) for job, sides in self._ordered(early))
        bids = [self._bid(job, contrast) for job, contrast in later]
        won = winners(bids, self._purse.left(reserving=True) - owed)
        chosen = early + [later[position] for position in won]
        # A budget is there to be spent, even on long odds.
        return chosen or (found if rig.settings.budget else [])

    def _open(self, satisfied: Satisfied) -> Open:
        most = self._purse.effort.most_rounds
        return [
            (job, contrast)
            for job in self._jobs
            for contrast in open_contrasts(self._rig.run, job.cases, satisfied, most)
        ]

    def _is_early(self, contrast: Contrast) -> bool:
        """Too early for a forecast, or to give up on what looks slower."""
        if len(contrast.rounds) <= MIN_ROUNDS:
            return True
        if len(contrast.rounds) >= self._purse.effort.assured_rounds:
            return False
        time = contrast.time()
        suspect = time.looks_slower or has_suspect_statement(contrast)
        return suspect or time.verdict != "inconclusive"

    def _bid(self, job: Job, contrast: Contrast) -> Bid:
        sides = (contrast.baseline, contrast.other)
        return bid(
            contrast,
            {side: self._purse.cost(job, [side]) for side in sides},
            {job.key: self._rig.parents.import_seconds},
        )

    def _ordered(self, chosen: Open) -> Work:
        by_job: dict[str, tuple[Job, list[Contrast]]] = {}
        for job, contrast in chosen:
            by_job.setdefault(job.name, (job, []))[1].append(contrast)
        work = [(job, sides_of(found)) for job, found in by_job.values()]
        random.shuffle(work)
        # Long visits tend to go first, so that the lanes end together.
        work.sort(key=lambda item: -self._purse.cost(*item) * random.uniform(1, 3))
        # Jobs that share parents stay together, so that those are started once.
        return sorted(work, key=lambda item: (item[0].key, item[0].shares_machine(self._rig)))

    def _triaged(self, work: Work) -> Work:
        rig, purse = self._rig, self._purse
        assured = 0 if rig.settings.budget else purse.effort.assured_jobs
        rounds = [self._rounds_had(sides) for _, sides in work]
        if assured is None or not 0 < min(rounds, default=0) < MIN_ROUNDS:
            return work
        candidates = [
            Candidate(job.name, job.key, had, purse.cost(job, sides), self._ratios(job))
            for (job, sides), had in zip(work, rounds, strict=True)
        ]
        seconds = purse.left(reserving=not rig.settings.budget)
        owed = assured - sum(map(self._has_enough_rounds, self._jobs))
        chosen = choose(candidates, seconds, rig.parents.import_seconds, owed)
        kept = [item for item in work if item[0].name in chosen]
        # A budget too small for any verdict still improves the ratios.
        return kept or (work if rig.settings.budget else [])

    def _has_enough_rounds(self, job: Job) -> bool:
        run, baseline = self._rig.run, self._rig.baseline
        return any(len(run.samples(case.name, baseline)) >= MIN_ROUNDS for case in job.cases)

    def _ratios(self, job: Job) -> list[float]:
        found = (each for case in job.cases for each in contrasts(self._rig.run, case))
        return [ratio for each in found if (ratio := each.time().ratio)]

    def _rounds_had(self, sides: Sequence[Side]) -> int:
        return min(len(self._rig.run.samples(*side)) for side in sides)
