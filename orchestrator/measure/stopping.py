"""Which comparisons need another round."""

import math
from collections.abc import Callable, Sequence

from orchestrator.analysis.timing.cases import NOTABLE_SHARE, Contrast, all_contrasts
from orchestrator.analysis.timing.intervals import MAX_ROUNDS, MIN_ROUNDS
from orchestrator.analysis.timing.model import Timing
from orchestrator.results.manifest import Case
from orchestrator.results.run import Run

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
    statements = contrast.statements() if contrast.case.kind == "script" else []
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
