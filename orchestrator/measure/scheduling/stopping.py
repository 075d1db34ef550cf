"""When measuring may stop: for a comparison, for a search's trial, and for a candidate fix.

These are pure functions of the samples. Time can run out before any of them is met, and
`budget.py` and `search_budget.py` decide that.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.analysis import intervals
from orchestrator.analysis.contrasts import (
    NOTABLE_SHARE,
    Contrast,
    all_contrasts,
)
from orchestrator.analysis.gains import LEAST_USEFUL_SHARE, is_general, recovered
from orchestrator.analysis.intervals import LOOKS, MIN_ROUNDS
from orchestrator.analysis.lines.compare import has_unsettled_line
from orchestrator.analysis.memory import compare_memory
from orchestrator.analysis.odd_rounds import may_hide_a_slowdown
from orchestrator.analysis.outputs import output_of
from orchestrator.analysis.steps import per_step
from orchestrator.analysis.verdicts import Timing
from orchestrator.analysis.whole import imports_lost_most, projected_body
from orchestrator.model.case import Case
from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import HALF
from orchestrator.model.run import Run

T = TypeVar("T")

# Whether a contrast that has had the least number of rounds needs no more.
Satisfied = Callable[[Contrast], bool]
# Whether a trial may stop. It also stops when its rounds or its budget run out.
Enough = Callable[[Estimate], bool]
# Measures the second against the first. A search says what they are: positions, or sets of names.
Trial = Callable[[T, T, Enough], Estimate]

# Each limit on rounds is a look, since only there is an interval valid.
ROUNDS_FOR_A_VERDICT = LOOKS[1]  # three timings agree by chance too often
ROUNDS_FOR_DETAIL = LOOKS[2]  # for an interval or a region, when the main question is answered
ROUNDS_TO_REFINE_A_TRIAL = LOOKS[3]
ROUNDS_FOR_A_TOTAL = LOOKS[3]  # a suite has no other verdict to lead its report
_ROUNDS_TO_GIVE_UP = LOOKS[4]  # on a case that is not expected to settle

_LARGE_RATIO = 2.0  # it is notable in any search, and nobody needs it to three digits
_BEYOND_TWO_SPEEDS = 2.5  # a process at half speed, and some noise, give less
_PRECISE_HALF_WIDTH = 0.6  # of the least change that matters; a ratio is then fit to quote
_MOST_HIGH_OVER_RATIO = 1.5  # an interval that reaches higher does not tell a slowdown's size
_MOST_SECONDS_TO_NARROW = 10.0  # a longer script runs only as often as its verdict needs
_SHORT_TEST_SECONDS = 0.1
_SMALL_BODY = 0.25  # of the time that the imports lost
_ERROR_PER_HALF_WIDTH = 0.4  # a standard error is about so much of half a 99% interval

# A search makes many trials, so a culprit's change must be this many half-widths of its interval.
CONVINCING_HALF_WIDTHS = 1.6
LEAST_CULPRIT_SHARE = 0.2  # of the whole change; less cannot be told from ordinary variation
_STANDARD_ERRORS_TO_DROP = 1.5  # a candidate fix that falls short by less goes on


# A comparison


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
    # Rounds whose sides were not cut alike do not count, and must not be repeated for ever.
    if max(rounds, len(contrast.all_rounds) - 1) >= most or contrast.ending():
        return False
    if isinstance(satisfied, FromTheStart):
        return not (rounds and satisfied(contrast))
    if rounds and case.screened and contrast.is_brief:
        return False
    # Only whole executions are dear enough to stop at a verdict from one round or two.
    is_dear = bool(case.regions) or case.self_timed
    if rounds < MIN_ROUNDS and not (is_dear and contrast.time().changed):
        return not _is_settled_by_imports(contrast)
    return case.metric != "memory" and not satisfied(contrast)


def _is_settled_by_imports(contrast: Contrast) -> bool:
    """Returns whether a program's imports are far slower, and its body is small and not suspect."""
    if not (contrast.pairs and imports_lost_most(contrast)) or _needs_a_repeat(contrast):
        return False
    lost = (contrast.imports() or Timing()).lost
    return all(p.env < p.baseline < _SMALL_BODY * lost for p in contrast.pairs)


def is_settled(contrast: Contrast) -> bool:
    """Returns whether a comparison answers the user's question, so that it needs no more rounds."""
    time = contrast.time()
    if contrast.case.screened and _is_screened_out(time):
        return not _is_suspect(contrast.notable_imports() or Timing())
    firm = _is_firm(time) and _is_firm(contrast.time_at_last_look())
    is_suspect = time.looks_slower
    if contrast.is_cut and (step := per_step(contrast)):
        # A window's own ratio mixes start-up and steps in a proportion that the job has not.
        body = projected_body(contrast)
        firm = _is_firm(body) if body else firm or step.worse
        firm = _is_firm(step) and (firm or time.rounds >= ROUNDS_FOR_DETAIL)
        is_suspect = step.looks_slower or (body or time).looks_slower
    if not time.changed and may_hide_a_slowdown(contrast.pairs, contrast.threshold):
        firm = time.not_slower
    if not firm and time.rounds >= ROUNDS_FOR_A_VERDICT and not is_suspect:
        firm = _has_another_answer(contrast)
    doubtful = _is_vague(contrast.case, time) or _may_be_luck(contrast.case, time)
    return firm and not (doubtful or has_suspect_region(contrast) or _needs_a_repeat(contrast))


def _has_another_answer(contrast: Contrast) -> bool:
    """Returns whether a program's memory or results changed, so that its time matters less."""
    if not contrast.case.is_program:
        return False
    memory = compare_memory(contrast.case, *contrast.paired_samples())
    return memory.verdict == "more" or output_of(contrast).verdict == "differs"


def _needs_a_repeat(contrast: Contrast) -> bool:
    """Returns whether only a second execution can tell a changed result from what varies anyway."""
    if len(contrast.all_rounds) > 1:
        return False
    output = output_of(contrast)
    return output.is_unconfirmed or output.basis in ("only_noise", "file_timings")


def _is_screened_out(time: Timing) -> bool:
    """Returns whether a test is short, and any slowdown in it is small enough to be noise."""
    if time.obstacle == "too_short":
        return True
    is_short = (time.seconds or 0.0) < _SHORT_TEST_SECONDS and time.verdict == "inconclusive"
    reach = math.log((time.high or 1.0) / (time.ratio or 1.0))
    return is_short and not (time.looks_slower and time.change > _ERROR_PER_HALF_WIDTH * reach)


def has_verdict(contrast: Contrast) -> bool:
    """Returns whether a comparison is settled, and a few more rounds would not say more.

    A comparison that is only known to be not slower goes on, if a few more rounds can tell `same`
    from `faster`.
    """
    times = contrast.time(), contrast.time_at_last_look()
    needed = (time.rounds_to_settle or math.inf for time in times if time.not_slower)
    most = ROUNDS_FOR_DETAIL if contrast.case.is_program else _ROUNDS_TO_GIVE_UP
    soon = any(rounds <= most for rounds in needed)
    return is_settled(contrast) and (contrast.case.screened or not soon)


def is_settled_and_narrow(contrast: Contrast) -> bool:
    """Returns whether a comparison has its verdict, and a slowdown's ratio is fit to quote.

    A program is not run again for that alone, since each round costs as much as a run by hand.
    """
    time = contrast.time()
    if contrast.case.is_program:
        return has_verdict(contrast)
    wanted = math.log1p(_PRECISE_HALF_WIDTH * time.threshold)
    is_wide = (
        time.worse and (time.ratio or _LARGE_RATIO) < _LARGE_RATIO and time.half_width > wanted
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
        hopeless = time.rounds >= _ROUNDS_TO_GIVE_UP and time.rounds_to_settle is None
        return without_ratio or hopeless
    return (time.low or math.inf) >= 1 + time.threshold / 2 or time.rounds >= _ROUNDS_TO_GIVE_UP


def _is_vague(case: Case, time: Timing) -> bool:
    """Returns whether a cheap case is proved slower, by an amount that may still be small."""
    timed_in_worker = case.metric == "time" and case.probeable
    wide = (time.high or 1.0) > _MOST_HIGH_OVER_RATIO * (time.ratio or 1.0)
    wide = wide and (time.low or 0.0) < _LARGE_RATIO
    cheap = (time.seconds or 0.0) < _MOST_SECONDS_TO_NARROW and time.rounds < ROUNDS_FOR_DETAIL
    return timed_in_worker and time.verdict == "slower" and wide and cheap


def _may_be_luck(case: Case, time: Timing) -> bool:
    """Returns whether a change that only three cheap rounds show deserves a fourth round.

    Some cases run at one of two speeds, at random in each process. Three rounds then agree on a
    false change once in 32 times, and nothing in their samples reveals that.
    """
    is_cheap = case.metric == "time" and not case.regions
    is_near = 1 / _BEYOND_TWO_SPEEDS < (time.ratio or math.inf) < _BEYOND_TWO_SPEEDS
    return is_cheap and is_near and time.changed and time.rounds < ROUNDS_FOR_A_VERDICT


def has_suspect_region(contrast: Contrast) -> bool:
    """Returns whether a statement, a line or the imports look slower and need more rounds.

    Once the whole script is proved slower, a statement or the imports count only if they lost more
    than half as much time as the script did.
    """
    regions, body = contrast.regions() if contrast.case.regions else [], contrast.time()
    notable = [each.time for each in regions if (each.body_share or 0) >= NOTABLE_SHARE]
    least = body.lost / 2 if body.worse else 0.0
    imports, job = contrast.notable_imports(), projected_body(contrast)
    if imports and job and imports.lost < NOTABLE_SHARE * (job.baseline_seconds or 0.0):
        imports = None  # they are notable only beside the window of a long job
    parts = filter(None, (*notable, imports))
    if any(_is_suspect(time) and time.lost > least for time in parts):
        return True
    is_early = len(contrast.rounds) < ROUNDS_FOR_DETAIL
    return bool(regions) and is_early and has_unsettled_line(contrast)


def _is_suspect(time: Timing) -> bool:
    most = _ROUNDS_TO_GIVE_UP if time.looks_clearly_slower else ROUNDS_FOR_DETAIL
    return time.looks_slower and time.rounds < most


# A trial of a search


def margin(estimate: Estimate) -> float:
    """Returns the smallest part of a regression that a search treats as a separate change."""
    share, threshold = LEAST_CULPRIT_SHARE * estimate.change, estimate.threshold
    if estimate.delta_mb is None:
        share, threshold = min(share, math.log(_LARGE_RATIO)), math.log1p(threshold)
    return min(max(share, threshold), estimate.change / 2)


def is_precise(estimate: Estimate) -> bool:
    """Returns whether an estimate is precise enough to quote, and to subtract others from."""
    is_narrow = estimate.half_width <= _PRECISE_HALF_WIDTH * margin(estimate)
    return is_narrow or estimate.rounds >= ROUNDS_TO_REFINE_A_TRIAL


def is_convincing(estimate: Estimate) -> bool:
    """Returns whether an estimate is certain enough to blame a release or a package for a change.

    That takes more than a confidence interval that excludes zero.
    """
    lucky = estimate.ratio is not None and estimate.rounds < ROUNDS_FOR_A_VERDICT
    return not lucky and abs(estimate.change) > CONVINCING_HALF_WIDTHS * estimate.half_width


def may_stop(estimate: Estimate, enough: Enough) -> bool:
    """Returns whether a trial may end now, because it failed or `enough` accepts its estimate.

    A confidence interval is valid only after one of the planned numbers of rounds. For a very large
    change, it is valid sooner.
    """
    is_look = estimate.rounds in LOOKS or (estimate.rounds < MIN_ROUNDS and estimate.changed)
    return bool(estimate.reason) or (is_look and enough(estimate))


def is_answered(estimate: Estimate) -> bool:
    return estimate.not_slower or estimate.verdict != "inconclusive"


def is_clear_of(
    change: float, contrast: Contrast, estimate: Estimate, whole: Estimate, is_careful: bool
) -> bool:
    """Returns whether a step of a search has shown on which side of `change` its estimate lies.

    That proves nothing, so the end of such a search needs fresh rounds. One round is enough only
    where the `whole` regression is more than a disturbed process could show.
    """
    rounds = len(contrast.rounds)
    if estimate.reason or rounds >= ROUNDS_TO_REFINE_A_TRIAL:
        return True
    is_large = (whole.ratio or math.inf) > _BEYOND_TWO_SPEEDS
    least = (1 if is_large else MIN_ROUNDS) + (MIN_ROUNDS if is_careful else 0)
    is_known = rounds >= least and (estimate.ratio is not None or estimate.delta_mb is not None)
    return is_known and abs(estimate.change - change) > _rough_error(contrast, estimate)


def is_confirmed_or_not(estimate: Estimate) -> bool:
    """Returns whether fresh rounds have settled the one claim that a search has ended on."""
    is_clear = abs(estimate.change) > CONVINCING_HALF_WIDTHS * estimate.half_width
    is_settled = is_clear if estimate.changed else estimate.verdict == "same"
    return is_settled or estimate.rounds >= ROUNDS_TO_REFINE_A_TRIAL


# A candidate fix. `gain` is the estimate from `contrast`, and `loss` is the regression.


def is_fix_screened(contrast: Contrast, gain: Estimate, loss: Estimate) -> bool:
    """Returns whether it is clear enough that a fix does, or does not, deserve new rounds."""
    if gain.reason or gain.halts or len(contrast.rounds) >= MIN_ROUNDS:
        return True
    if gain.ratio is None and gain.delta_mb is None:
        return False
    error = _rough_error(contrast, gain)
    least, most = (recovered(gain.change + end, loss) for end in (error, -error))
    return least >= LEAST_USEFUL_SHARE or most < HALF


def is_fix_decided(
    contrast: Contrast, gain: Estimate, loss: Estimate, left: Estimate | None
) -> bool:
    """Returns whether the new rounds of a fix have shown that it works, and how well, or not.

    `left` compares the fixed side with the good one. It is None if no size is of interest: the
    regression has none, or the fix skips work. A large gain is proved before the first look.
    """
    rounds = len(contrast.rounds)
    if gain.reason or contrast.ending() or rounds >= ROUNDS_TO_REFINE_A_TRIAL:
        return True
    if rounds not in LOOKS:
        return rounds < MIN_ROUNDS and gain.better
    if left is None:
        return True
    if not gain.better:
        return gain.verdict == "same" or recovered(gain.bounds[0], loss) < LEAST_USEFUL_SHARE
    is_enough = recovered(gain.bounds[1], loss) >= HALF
    return is_enough or left.half_width <= margin(loss) or rounds >= ROUNDS_FOR_DETAIL


def is_fix_surely_specific(contrast: Contrast, gain: Estimate, gain_on_bad: Estimate) -> bool:
    """Returns whether a fix on the good side clearly helps much less than it does on the bad."""
    return not is_general(gain.change - 2 * _rough_error(contrast, gain), gain_on_bad.change)


def _rough_error(contrast: Contrast, gain: Estimate) -> float:
    """Returns a margin of error for an estimated change, usable after very few rounds."""
    if not (gain.ratio and contrast.pairs):
        return float(getattr(gain, "noise_floor_mb", math.inf))
    spread = intervals.estimate(contrast.pairs, contrast.noise).likely_spread
    return _STANDARD_ERRORS_TO_DROP * spread / math.sqrt(len(contrast.rounds))
