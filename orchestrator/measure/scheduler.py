"""Which cases get the next round, in what order, and when a run stops.

`schedule` is a pure function of the run's state: it reads no clock and starts no process. It only
decides who is measured again. Intervals hold as long as a verdict ends a comparison only at one of
the planned looks.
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
from orchestrator.analysis.lines.compare import has_unsettled_line
from orchestrator.analysis.odd_rounds import sort_out
from orchestrator.analysis.steps import per_step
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
_ROUND_SECONDS = (0.3, 0.5)  # a round of few cases may as well run as long as its imports
_QUICK_SHORTENING = 2.5
_LIKELY_FURTHER_ROUNDS = 5  # as long as this one; they get shorter as cases settle

# A run shorter than this goes on to narrow the intervals of its slowdowns.
_NARROWING_SECONDS = 30.0
_NARROW = 0.03  # the half-width that it seeks
_FAR = 2.0  # nobody needs so large a ratio to three digits

_ROUNDS_TO_SPARE = 2  # that must be affordable, before a settled case gets another
_PATIENT_ROUNDS = 14  # before a case that is not expected to settle is given up
_ROUNDS_TO_NARROW = 6
_LONGEST_TO_NARROW = 10.0  # seconds; a longer script runs only as often as its verdict needs
_REGION_ROUNDS = 6  # for a region that is only just past the threshold
_CLEAR_SLOWDOWN = 1.25
_WIDEST_USEFUL = 1.5  # times the ratio

_SHORT_TEST = 0.1  # seconds
_BY_CHANCE = 0.4  # of a 99% interval's half, which is about one standard error

_LEAST_CHANCE = 0.05  # below it, a comparison gets only what --budget has to spare
_CHANCE_OF_A_REGION = 0.3  # a guess, which only ranks it among other cases
_WORTH_OF_A_SLOWDOWN = 2.0  # it is what the user came for
_WORTH_OF_A_REMEDY = 0.3
_WORTH_OF_FIRMING_UP = 0.05  # a verdict that is there already

# The most of the time that is kept for the probes.
_SHARE_FOR_SUSPECTS = 0.5
_SHARE_FOR_ALL = 1 / 3
_SHARE_FOR_ALL_OF_A_BUDGET = 0.1

_ROUNDS_FOR_A_VERDICT = MIN_ROUNDS + 1  # the least number confirms only a very large change
_WEIGHT_OF_A_SPEED_UP = 0.25
_DEAREST_ASSURED = 4  # times the median round


@dataclass(frozen=True)
class FromTheStart:
    """A `Satisfied` that is asked after every round. What it ends early proves nothing."""

    is_met: Satisfied

    def __call__(self, contrast: Contrast) -> bool:
        return self.is_met(contrast)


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


_USUAL = _Defaults(6, MAX_ROUNDS, 150.0, 435.0)
_QUICK = _Defaults(MIN_ROUNDS, 6, 60.0, 100.0, assured_jobs=5)


@dataclass(frozen=True)
class Budget:
    """The time that a run may spend, and what things have cost since it began or was resumed."""

    settings: Settings
    job_count: int
    limit: float | None = None  # the deadline's seconds; without one, `defaults` apply
    spent: float = 0.0
    import_seconds: float = 0.0  # for each group, in every round
    first_round_seconds: float = 0.0
    # What the probes are expected to take: on all jobs, on those that look slower or are, and on
    # those that are.
    probe_seconds: float = 0.0
    suspect_seconds: float = 0.0
    slower_seconds: float = 0.0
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

    def with_suspects(self, run: Run, jobs: Mapping[str, JobInfo]) -> Self:
        suspect = slower = 0.0
        for name, job in jobs.items():
            found = [c for case in job.cases if case.probeable for c in contrasts(run, case)]
            suspects = [each for each in found if looks_slower(each)]
            seconds = job.probe_cost * self.cost(name, sides_of(suspects))
            suspect += seconds
            slower += seconds * any(each.time().worse for each in suspects)
        return replace(self, suspect_seconds=suspect, slower_seconds=slower)

    def without_probes(self) -> Self:
        return replace(self, probe_seconds=0.0, suspect_seconds=0.0, slower_seconds=0.0)

    def left(self, reserving: bool) -> float:
        """Time to explain a proven slowdown is always kept back; `reserving` keeps the rest."""
        usual = max(self.defaults.least_seconds, 20 * self.first_round_seconds)
        # Half the threshold needs half the error, and so four times the samples.
        usual *= max(1.0, Settings().threshold / self.settings.threshold) ** 2
        whole = self.limit or min(self.defaults.most_seconds, usual)
        share = _SHARE_FOR_ALL_OF_A_BUDGET if self.limit else _SHARE_FOR_ALL
        causes = self.suspect_seconds if reserving else self.slower_seconds
        others = min(self.probe_seconds, share * whole) if reserving else 0.0
        return whole - max(min(causes, _SHARE_FOR_SUSPECTS * whole), others) - self.spent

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
        return min(expected, max(0.0, (self.limit or math.inf) - self.spent))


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
    groups: set[int] = set()
    affordable: Work = {}
    for name, sides in work.items():
        imports = state.budget.import_seconds * len(groups | {state.jobs[name].group})
        if can_afford(state, name, sides, imports):
            groups.add(state.jobs[name].group)
            affordable[name] = sides
    return affordable


def can_afford(state: RunState, name: str, sides: Sequence[Side], imports: float = 0.0) -> bool:
    """Asked again when the job's turn comes. Every case gets one round, whatever the budget."""
    budget, had = state.budget, _rounds_had(state.run, sides)
    if had < (1 if budget.limit else budget.defaults.assured_rounds):
        return True
    # A verdict comes before its explanation.
    return imports + budget.cost(name, sides) <= budget.left(reserving=had >= MIN_ROUNDS)


def has_open_cases(state: RunState) -> bool:
    return bool(_open(state, state.satisfied or is_settled))


def looks_slower(contrast: Contrast) -> bool:
    """Settled or not."""
    return contrast.time().worse or contrast.time().looks_slower


def _worth_a_round(state: RunState) -> _Open:
    budget = state.budget
    if state.satisfied:
        return _open(state, state.satisfied)
    is_short = budget.spent < _NARROWING_SECONDS and not budget.settings.quick
    unfinished = _open(state, _is_settled_and_narrow if is_short else _has_verdict)
    found = [item for item in unfinished if _is_open(item[1], is_settled, MAX_ROUNDS)]
    early: _Open = []
    later: _Open = []
    for item in found:
        (early if _is_early(item[1], budget.defaults.assured_rounds) else later).append(item)
    spare = budget.left(reserving=True) - _cost(budget, early)
    won = winners([_bid(state, *item) for item in later], spare)
    # A budget is there to be spent, even on long odds.
    chosen = early + [later[position] for position in won]
    chosen = chosen or (found if budget.limit else [])
    # What is settled never takes time from what is open, nor keeps a long run going.
    optional = [item for item in unfinished if item not in found]
    fits = _ROUNDS_TO_SPARE * _cost(budget, unfinished) <= budget.left(reserving=True)
    return chosen + optional if fits and (chosen or is_short) else chosen


def _cost(budget: Budget, chosen: _Open) -> float:
    return sum(budget.cost(*item) for item in _by_job(chosen).items())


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
    rounds, case = len(contrast.rounds), contrast.case
    if rounds >= most or contrast.ending():
        return False
    if isinstance(satisfied, FromTheStart):
        return not (rounds and satisfied(contrast))
    # Only whole executions are dear enough to stop at a verdict from two rounds.
    is_dear = bool(case.regions) or case.self_timed
    if rounds < MIN_ROUNDS and not (is_dear and contrast.time().changed):
        return True
    return case.metric != "memory" and not satisfied(contrast)


def is_settled(contrast: Contrast) -> bool:
    """Whether the user's question has its answer."""
    time = contrast.time()
    if contrast.case.screened and _is_screened_out(time):
        return not _is_suspect(contrast.notable_imports() or Timing())
    firm = _is_firm(time) and _is_firm(contrast.time_at_last_look())
    if contrast.rounds and contrast.rounds[-1][0].window and (step := per_step(contrast)):
        # A window's own ratio mixes start-up and steps in a proportion that the job has not.
        firm = _is_firm(step) and (firm or time.rounds >= _REGION_ROUNDS)
    doubtful = _is_vague(contrast.case, time) or _may_be_luck(contrast.case, time)
    return firm and not doubtful and not _has_suspect_region(contrast)


def _is_screened_out(time: Timing) -> bool:
    """A short test that does not look slower, or by less than its noise often makes it."""
    if time.obstacle == "too_short":
        return True
    is_short = (time.seconds or 0.0) < _SHORT_TEST and time.verdict == "inconclusive"
    reach = math.log((time.high or 1.0) / (time.ratio or 1.0))
    return is_short and not (time.looks_slower and time.change > _BY_CHANCE * reach)


def _has_verdict(contrast: Contrast) -> bool:
    """Or is only not slower, with `same` and `faster` not to be told apart soon."""
    times = contrast.time(), contrast.time_at_last_look()
    soon = any(t.not_slower and (t.rounds_to_settle or math.inf) <= _PATIENT_ROUNDS for t in times)
    return is_settled(contrast) and (contrast.case.screened or not soon)


def _is_settled_and_narrow(contrast: Contrast) -> bool:
    time = contrast.time()
    is_wide = time.worse and (time.ratio or _FAR) < _FAR and time.half_width > math.log1p(_NARROW)
    return _has_verdict(contrast) and not is_wide


def _is_firm(time: Timing) -> bool:
    """A slowdown whose interval only just clears 1 may yet turn out smaller than the threshold."""
    if time.not_slower:
        return True
    if time.verdict == "inconclusive":
        without_ratio = time.ratio is None and time.rounds >= MIN_ROUNDS
        hopeless = time.rounds >= _PATIENT_ROUNDS and time.rounds_to_settle is None
        return without_ratio or hopeless
    return (time.low or math.inf) >= 1 + time.threshold / 2 or time.rounds >= _PATIENT_ROUNDS


def _is_vague(case: Case, time: Timing) -> bool:
    """A few rounds can prove a slowdown and leave its size wide open."""
    timed_in_worker = case.metric == "time" and case.probeable
    wide = (time.high or 1.0) > _WIDEST_USEFUL * (time.ratio or 1.0)
    cheap = (time.seconds or 0.0) < _LONGEST_TO_NARROW and time.rounds < _ROUNDS_TO_NARROW
    return timed_in_worker and time.verdict == "slower" and wide and cheap


def _may_be_luck(case: Case, time: Timing) -> bool:
    """Where each process draws one of two speeds, three rounds agree on a change once in 32 times.

    Nothing in them shows it, so a case whose rounds are cheap gets a fourth.
    """
    is_cheap = case.metric == "time" and not case.regions
    is_near = 1 / _FAR < (time.ratio or _FAR) < _FAR
    return is_cheap and is_near and time.changed and time.rounds < _ROUNDS_FOR_A_VERDICT


def _has_suspect_region(contrast: Contrast) -> bool:
    """Once a script is proved slower, only a part that may hold most of its loss counts."""
    regions, body = contrast.regions() if contrast.case.regions else [], contrast.time()
    notable = [each.time for each in regions if (each.body_share or 0) >= NOTABLE_SHARE]
    least = body.lost / 2 if body.worse else 0.0
    parts = filter(None, (*notable, contrast.notable_imports()))
    if any(_is_suspect(time) and time.lost > least for time in parts):
        return True
    return bool(regions) and len(contrast.rounds) < _REGION_ROUNDS and has_unsettled_line(contrast)


def _is_suspect(time: Timing) -> bool:
    clear = (time.ratio or 1.0) > _CLEAR_SLOWDOWN
    return time.looks_slower and time.rounds < (_PATIENT_ROUNDS if clear else _REGION_ROUNDS)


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
        found = estimate(sort_out(contrast.pairs).kept, contrast.noise)
        odds = chances(found, contrast.threshold, contrast.comparisons)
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
    """Of an answer after one more round, after two more, and so on."""
    further = range(found.rounds + 1, MAX_ROUNDS + 1)
    return [_chance(found, math.log1p(threshold), comparisons, rounds) for rounds in further]


def _chance(found: LogRatio, limit: float, comparisons: int, rounds: int) -> float:
    moves_by = found.likely_spread * math.sqrt(1 / found.rounds - 1 / rounds)
    centre, then = statistics.NormalDist(found.centre, max(moves_by, 1e-9)), found.after(rounds)
    slower = 1 - centre.cdf(max(limit, then.least_change(comparisons)))
    return slower + centre.cdf(limit - then.half_width())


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
    assured = 0 if budget.limit else budget.defaults.assured_jobs
    rounds = {name: _rounds_had(run, sides) for name, sides in work.items()}
    if assured is None or not 0 < min(rounds.values(), default=0) < MIN_ROUNDS:
        return work
    contenders = [
        Contender(n, jobs[n].group, rounds[n], budget.cost(n, work[n]), _ratios(run, jobs[n]))
        for n in work
    ]
    seconds = budget.left(reserving=True)
    owed = assured - sum(_has_enough_rounds(run, job) for job in jobs.values())
    chosen = most_changed(contenders, seconds, budget.import_seconds, owed)
    kept = {name: sides for name, sides in work.items() if name in chosen}
    # A budget too small for any verdict still improves the ratios.
    return kept or (work if budget.limit else {})


def _has_enough_rounds(run: Run, job: JobInfo) -> bool:
    baseline = run.manifest.environments[0].name
    return any(len(run.samples(case.name, baseline)) >= MIN_ROUNDS for case in job.cases)


def _ratios(run: Run, job: JobInfo) -> list[float]:
    found = (each for case in job.cases for each in contrasts(run, case))
    return [ratio for each in found if (ratio := each.time().ratio)]
