"""From pairs to a verdict, and the interval on which it rests."""

import math
import statistics
from collections.abc import Callable, Sequence

from orchestrator.analysis.intervals import MAX_ROUNDS, MIN_ROUNDS, LogRatio, estimate
from orchestrator.analysis.pairs import Pair
from orchestrator.model.estimate import Estimate, Verdict
from orchestrator.model.records import Record

# What is said about time.


class Timing(Estimate):
    """`ratio` is environment over baseline, of mean time per call."""

    baseline_seconds: float | None = None  # or the case's own unit, if it reports a value
    seconds: float | None = None
    baseline_cpu_seconds: float | None = None
    cpu_seconds: float | None = None
    to_settle: str | None = None  # for `inconclusive`: what would settle it
    rounds_to_settle: int | None = None  # None if more rounds are not expected to

    @property
    def looks_slower(self) -> bool:
        """Past the threshold, but not settled."""
        return self.verdict == "inconclusive" and (self.ratio or 1.0) > 1 + self.threshold

    @property
    def lost(self) -> float:
        """Seconds; negative for a gain."""
        return (self.seconds or 0.0) - (self.baseline_seconds or 0.0)


class Parting(Record):
    """Where the sides of a script stopped running the same statements."""

    statement: int  # the index of the last one that both began
    stopped: str  # the environment that did not go on as the other did
    exit_line: int | None = None  # where it called sys.exit, if it did
    missed: int | None = None  # the index of the first statement that only the other ran


class Series(Record):
    """What was compared, for plotting: per round, the seconds per call of each steady batch."""

    baseline: list[list[float]] = []
    env: list[list[float]] = []


# From pairs to a verdict, and the interval on which it rests.

# No two processes agree better than this, whatever a few rounds suggest.
_LEAST_SPREAD = 0.002
_WIDEST = math.log(1e6)


def judge(pairs: Sequence[Pair], threshold: float, comparisons: int, exact: bool = False) -> Timing:
    """`comparisons` is how many verdicts share the error rate. `exact` values may have no noise."""
    if not pairs:
        return Timing(
            verdict="inconclusive",
            threshold=threshold,
            to_settle="No round has measured it on both sides.",
        )
    found = estimate(pairs, 0.0 if exact else _LEAST_SPREAD)
    timing = Timing(
        verdict="inconclusive",
        ratio=math.exp(found.centre),
        threshold=threshold,
        rounds=len(pairs),
        baseline_seconds=_mean(pairs, lambda pair: pair.baseline),
        seconds=_mean(pairs, lambda pair: pair.env),
        baseline_cpu_seconds=_mean(pairs, lambda pair: pair.baseline_cpu),
        cpu_seconds=_mean(pairs, lambda pair: pair.env_cpu),
    )
    if len(pairs) < MIN_ROUNDS:
        timing.to_settle = (
            f"A verdict needs {MIN_ROUNDS} rounds and there {'is' if len(pairs) == 1 else 'are'} "
            f"{len(pairs)}. Raise --budget."
        )
        return timing
    timing.verdict, half_width = _decide(found, threshold, comparisons, len(pairs))
    timing.low = math.exp(found.centre - min(half_width, _WIDEST))
    timing.high = math.exp(found.centre + min(half_width, _WIDEST))
    if timing.verdict == "inconclusive":
        timing.rounds_to_settle = _rounds_to_settle(found, threshold, comparisons)
        timing.to_settle = _advice(timing, found)
    return timing


def _decide(
    found: LogRatio, threshold: float, comparisons: int, rounds: int
) -> tuple[Verdict, float]:
    """A claim of change answers for all cases of the run, so its interval is the wider one."""
    limit, change = math.log1p(threshold), abs(found.centre)
    if change > limit:
        half_width = found.half_width(comparisons, rounds)
        if change > half_width:
            return ("slower" if found.centre > 0 else "faster"), half_width
        return "inconclusive", half_width
    half_width = found.half_width(1, rounds)
    return ("same" if change + half_width < limit else "inconclusive"), half_width


def _rounds_to_settle(found: LogRatio, threshold: float, comparisons: int) -> int | None:
    later = range(found.rounds + 1, MAX_ROUNDS + 1)
    settling = (n for n in later if _decide(found, threshold, comparisons, n)[0] != "inconclusive")
    return next(settling, None)


def _advice(timing: Timing, found: LogRatio) -> str:
    if timing.rounds_to_settle:
        return (
            f"About {timing.rounds_to_settle} rounds would settle it; it has had {found.rounds}. "
            "Raise --budget, or measure it alone with -k."
        )
    reach = math.ceil(100 * math.expm1(min(abs(found.centre) + found.half_width(), _WIDEST)))
    if found.half_width(rounds=MAX_ROUNDS) < math.log1p(timing.threshold):
        return f"It lies too near the threshold to tell. With --threshold {reach} it would be same."
    noise = math.expm1(min(max(found.spread, found.scatter), _WIDEST))
    return (
        f"Its rounds differ by about {noise:.0%}. "
        "Use a quieter machine, fewer CPUs (--cpus 1), or a larger --threshold."
    )


def _mean(pairs: Sequence[Pair], value: Callable[[Pair], float | None]) -> float | None:
    known = [(found, pair.weight) for pair in pairs if (found := value(pair)) is not None]
    return statistics.fmean(*zip(*known, strict=True)) if known else None
