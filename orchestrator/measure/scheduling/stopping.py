"""When a comparison has had enough rounds. These are pure functions of its samples."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from orchestrator.analysis.contrasts import (
    NOTABLE_SHARE,
    Contrast,
    all_contrasts,
)
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.analysis.lines.compare import has_unsettled_line
from orchestrator.analysis.steps import per_step
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.case import Case
from orchestrator.model.run import Run

# Whether a contrast that has had the least number of rounds needs no more.
Satisfied = Callable[[Contrast], bool]

_NARROW = 0.03  # the half-width that it seeks
_LARGE_RATIO = 2.0  # nobody needs so large a ratio to three digits
ROUNDS_FOR_A_VERDICT = MIN_ROUNDS + 1  # the least number confirms only a very large change
_PATIENT_ROUNDS = 14  # before a case that is not expected to settle is given up
_ROUNDS_TO_NARROW = 6
_LONGEST_TO_NARROW = 10.0  # seconds; a longer script runs only as often as its verdict needs
_REGION_ROUNDS = 6  # for a region that is only just past the threshold
_CLEAR_SLOWDOWN = 1.25
_WIDEST_USEFUL = 1.5  # times the ratio

_SHORT_TEST = 0.1  # seconds
_BY_CHANCE = 0.4  # of a 99% interval's half, which is about one standard error


@dataclass(frozen=True)
class FromTheStart:
    """A stopping rule that is checked after every round, not only at the planned numbers.

    A comparison that this rule ends early proves nothing statistically. So the rule is only for
    screening.
    """

    is_met: Satisfied

    def __call__(self, contrast: Contrast) -> bool:
        return self.is_met(contrast)


def looks_slower(contrast: Contrast) -> bool:
    """Returns whether a comparison is proved slower, or looks slower without a verdict yet."""
    return contrast.time().worse or contrast.time().looks_slower


def open_contrasts(
    run: Run, cases: Iterable[Case], satisfied: Satisfied, most: int
) -> list[Contrast]:
    return [each for each in all_contrasts(run, cases) if is_open(each, satisfied, most)]


def is_open(contrast: Contrast, satisfied: Satisfied, most: int) -> bool:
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
    """Returns whether a comparison answers the user's question, so that it needs no more rounds."""
    time = contrast.time()
    if contrast.case.screened and _is_screened_out(time):
        return not _is_suspect(contrast.notable_imports() or Timing())
    firm = _is_firm(time) and _is_firm(contrast.time_at_last_look())
    if contrast.rounds and contrast.rounds[-1][0].window and (step := per_step(contrast)):
        # A window's own ratio mixes start-up and steps in a proportion that the job has not.
        firm = _is_firm(step) and (firm or time.rounds >= _REGION_ROUNDS)
    doubtful = _is_vague(contrast.case, time) or _may_be_luck(contrast.case, time)
    return firm and not doubtful and not has_suspect_region(contrast)


def _is_screened_out(time: Timing) -> bool:
    """Returns whether a test is short, and any slowdown in it is small enough to be noise."""
    if time.obstacle == "too_short":
        return True
    is_short = (time.seconds or 0.0) < _SHORT_TEST and time.verdict == "inconclusive"
    reach = math.log((time.high or 1.0) / (time.ratio or 1.0))
    return is_short and not (time.looks_slower and time.change > _BY_CHANCE * reach)


def has_verdict(contrast: Contrast) -> bool:
    """Returns whether a comparison is settled, and a few more rounds would not say more.

    A comparison that is only known to be not slower goes on, if a few more rounds can tell `same`
    from `faster`.
    """
    times = contrast.time(), contrast.time_at_last_look()
    soon = any(t.not_slower and (t.rounds_to_settle or math.inf) <= _PATIENT_ROUNDS for t in times)
    return is_settled(contrast) and (contrast.case.screened or not soon)


def is_settled_and_narrow(contrast: Contrast) -> bool:
    time = contrast.time()
    is_wide = (
        time.worse
        and (time.ratio or _LARGE_RATIO) < _LARGE_RATIO
        and time.half_width > math.log1p(_NARROW)
    )
    return has_verdict(contrast) and not is_wide


def _is_firm(time: Timing) -> bool:
    """Returns whether more rounds are unlikely to change a verdict, or to bring one.

    A slowdown whose interval only just clears 1 may yet turn out smaller than the threshold.
    """
    if time.not_slower:
        return True
    if time.verdict == "inconclusive":
        without_ratio = time.ratio is None and time.rounds >= MIN_ROUNDS
        hopeless = time.rounds >= _PATIENT_ROUNDS and time.rounds_to_settle is None
        return without_ratio or hopeless
    return (time.low or math.inf) >= 1 + time.threshold / 2 or time.rounds >= _PATIENT_ROUNDS


def _is_vague(case: Case, time: Timing) -> bool:
    """Returns whether a cheap case is proved slower, but by a very uncertain amount."""
    timed_in_worker = case.metric == "time" and case.probeable
    wide = (time.high or 1.0) > _WIDEST_USEFUL * (time.ratio or 1.0)
    cheap = (time.seconds or 0.0) < _LONGEST_TO_NARROW and time.rounds < _ROUNDS_TO_NARROW
    return timed_in_worker and time.verdict == "slower" and wide and cheap


def _may_be_luck(case: Case, time: Timing) -> bool:
    """Returns whether a change that only three cheap rounds show deserves a fourth round.

    Some cases run at one of two speeds, at random in each process. Three rounds then agree on a
    false change once in 32 times, and nothing in their samples reveals that.
    """
    is_cheap = case.metric == "time" and not case.regions
    is_near = 1 / _LARGE_RATIO < (time.ratio or _LARGE_RATIO) < _LARGE_RATIO
    return is_cheap and is_near and time.changed and time.rounds < ROUNDS_FOR_A_VERDICT


def has_suspect_region(contrast: Contrast) -> bool:
    """Returns whether a statement, a line or the imports look slower and need more rounds.

    Once the whole script is proved slower, a statement or the imports count only if they lost more
    than half as much time as the script did.
    """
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
