"""Why a time has no verdict, and what would give it one."""

import math

from orchestrator.analysis.findings import Comparison, Ending
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.analysis.verdicts import Obstacle, Timing
from orchestrator.report.wording import sentence

_OBSTACLES: dict[Obstacle | None, str] = {
    None: "",
    "no_rounds": "No round has measured it on both sides.",
    "few_rounds": "A verdict needs {least} rounds and there {are} {time.rounds}. Raise --budget.",
    "wide": "About {time.rounds_to_settle} rounds would settle it; it has had {time.rounds}. "
    "Raise --budget, or measure it alone with -k.",
    "near_threshold": "It lies too near the threshold to tell. "
    "With --threshold {percent} it would be same.",
    "noisy": "Its rounds differ by about {time.noise:.0%}. "
    "Use a quieter machine, fewer CPUs (--cpus 1), or a larger --threshold.",
    "parted": "Make both sides do the same work.",
    "no_ratio": "Only finite, positive values have a ratio. Report one.",
    "too_short": "It takes under a millisecond, too little to time once. Repeat it in a loop.",
}


@sentence.register
def _to_settle(time: Timing) -> str:
    are, percent = "is" if time.rounds == 1 else "are", math.ceil(100 * time.threshold_to_settle)
    return _OBSTACLES[time.obstacle].format(time=time, least=MIN_ROUNDS, are=are, percent=percent)


@sentence.register
def _why_it_ended(ending: Ending) -> str:
    return f"The environment was not built. {ending.reason}" if ending.unbuilt else ending.reason


@sentence.register
def _why_not_timed(comparison: Comparison) -> str:
    if ending := comparison.ending:
        where = "" if ending.env == comparison.env else f"In the baseline, {ending.env}: "
        return where + sentence(ending)
    return "It measures memory, not time." if comparison.case.metric == "memory" else ""
