"""Gives a verdict on each of the user's lines, from the stack samples of each round.

The stack samples say only how a statement's time divides among lines. The amount of time comes from
the statement's own timing, so that the lines and the statements add up to the same total.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.analysis import pairs
from orchestrator.analysis.contrasts import NOTABLE_SHARE, Contrast
from orchestrator.analysis.lines.findings import LineComparison, Lines, Location
from orchestrator.analysis.lines.flame import sampled_flame
from orchestrator.analysis.lines.imports import Sides, with_small_lines_folded
from orchestrator.analysis.verdicts import MemoryEstimate, Timing, judge, judge_memory
from orchestrator.analysis.work import Repeatability
from orchestrator.model.lines import LineSample, SampledLines, SourceLine
from orchestrator.model.sample import Sample

MOST_COMPARED_LINES = 30  # each one more makes the test of the others stricter
_FEWEST_SAMPLES = 2  # in an execution; a line with fewer on both sides gets no ratio
# Page faults keep memory from growing faster than this. What can grow between two samples may
# belong to a neighbouring line, so a line's rise must be larger.
MOST_MB_PER_SECOND = 4000.0
_MOST_NEW_LINE_OVER_LOSS = 1.5  # a new line that takes more has taken over other lines' work
_MACHINE_SPEED_DRIFT = 0.05  # a share, between the moments at which two sides run one line


@dataclass
class _Time:
    """The estimated time of one line on one side in one round, with its stack samples."""

    seconds: float = 0.0
    variance: float = 0.0
    overlapped: float = 0.0
    seen: list[LineSample] = field(default_factory=list)


class _Round:
    """The time of every sampled line on both sides of one round.

    The times are scaled so that they agree with the measured time of the region that they ran in.
    """

    def __init__(self, samples: tuple[Sample, Sample], sampled: Sides) -> None:
        """`sampled` holds each side's stack samples of either the body or the imports."""
        self.samples, self._sampled = samples, sampled
        self.executions = [*sampled[0], *sampled[1]]
        indexes = {index for each in self.executions for index in each.watched}
        timed = {index: pairs.of_regions([samples], frozenset([index])) for index in indexes}
        self.regions = {index: found[0] for index, found in timed.items() if found}
        self.sides = self._times(0), self._times(1)

    def region_seconds(self, index: int, side: int) -> float:
        pair = self.regions.get(index)
        return (pair.baseline, pair.env)[side] if pair else 0.0

    def _times(self, side: int) -> dict[SourceLine, _Time]:
        executions = self._sampled[side]
        times: dict[SourceLine, _Time] = defaultdict(_Time)
        for seen in (line for execution in executions for line in execution.lines):
            if watched := sum(each.watched.get(seen.region, 0.0) for each in executions):
                scale = self.region_seconds(seen.region, side) / watched
                time = times[seen.path[-1]]
                time.seconds += scale * seen.seconds
                time.variance += scale**2 * seen.variance
                time.overlapped += scale * seen.overlapped
                time.seen.append(seen)
        return times


class _Line:
    """The times of one line on both sides, over all rounds."""

    def __init__(self, key: SourceLine, rounds: Sequence[_Round], interval: float) -> None:
        self.key, self._rounds, self._interval = key, rounds, interval
        self._times = [[each.sides[side].get(key, _Time()) for each in rounds] for side in (0, 1)]
        self.seconds = [statistics.fmean(time.seconds for time in side) for side in self._times]
        self.seen = [seen for side in self._times for time in side for seen in time.seen]
        self.regions = {seen.region for seen in self.seen}

    @property
    def is_resolved(self) -> bool:
        """Returns whether the line takes long enough on either side for sampling to time it."""
        return max(self.seconds) >= _FEWEST_SAMPLES * self._interval

    @property
    def is_new(self) -> bool:
        executions = (e for each in self._rounds for e in each.executions)
        return any(self.key.line in e.unmatched.get(self.key.file, ()) for e in executions)

    @property
    def is_bounded(self) -> bool:
        """Returns whether one side spends less on the line than sampling can resolve."""
        return any(self.seconds[side] < self._resolution(side) for side in (0, 1))

    @property
    def is_only_awaited_differently(self) -> bool:
        """Returns whether a thread sleeps there as before, and only the wait for it differs."""
        before, after = (statistics.fmean(t.overlapped for t in side) for side in self._times)
        lost = self.seconds[1] - self.seconds[0]
        return abs(lost + after - before) < abs(lost) / 2

    def pairs(self) -> list[pairs.Pair]:
        (baseline, baseline_variance), (env, env_variance) = self._side(0), self._side(1)
        main = max(self.seen, key=lambda seen: seen.seconds).region
        return [
            pairs.Pair(
                before,
                after,
                variance=baseline_variance
                + env_variance
                + (each.regions[main].variance if main in each.regions else 0.0),
                in_turns=main in each.regions and each.regions[main].in_turns,
            )
            for before, after, each in zip(baseline, env, self._rounds, strict=True)
        ]

    def _resolution(self, side: int) -> float:
        """Returns the seconds that the line is assumed to take on a side where it was barely seen.

        This is an upper bound. A line that appears in no stack sample took less than one sampling
        interval, and less than the statements that it ran in.
        """
        statements = statistics.fmean(
            sum(each.region_seconds(index, side) for index in self.regions) for each in self._rounds
        )
        return min(self._interval, statements) or self._interval

    def _side(self, side: int) -> tuple[list[float], float]:
        """Returns the line's seconds in each round on one side, and the variance of their log."""
        times, least = self._times[side], self._resolution(side)
        variance = statistics.fmean(time.variance for time in times)
        if self.seconds[side] >= least:
            seconds = [max(time.seconds, least / 2) for time in times]
            return seconds, variance / self.seconds[side] ** 2
        by_statement = least < self._interval  # that bound is a measurement
        return [least] * len(times), 0.0 if by_statement else max(variance / least**2, 0.25)

    def more_memory(self) -> MemoryEstimate | None:
        """Returns the line's memory estimate if the line takes more memory than before, else None.

        It compares the least that the line can have taken in the environment with the most that it
        can have taken in the baseline.
        """
        env = [max((seen.rise_mb for seen in time.seen), default=0.0) for time in self._times[1]]
        baseline = [
            max(
                (seen.possible_rise_mb for seen in time.seen),
                default=self._statement_rise(each.samples[0]),
            )
            for time, each in zip(self._times[0], self._rounds, strict=True)
        ]
        found = judge_memory(baseline, env, scale=statistics.median(baseline), heap=0.0)
        return (
            found if found.worse and found.delta_mb > MOST_MB_PER_SECOND * self._interval else None
        )

    def _statement_rise(self, sample: Sample) -> float:
        chosen = (each for each in sample.regions if each.index in self.regions)
        return max(((s.memory_peak or 0.0) - (s.memory_before or 0.0) for s in chosen), default=0.0)


def compare_lines(contrast: Contrast) -> Lines:
    """Compares the time and memory of the user's costliest lines, and ranks them by time lost.

    The lines share the error rate (Bonferroni). The result is empty if no stacks were sampled.
    """
    rounds = _sampled_rounds(contrast)
    if not rounds:
        return Lines()
    body = contrast.time()
    ranked, imports = _compared(rounds, body, contrast), _slower_in_imports(contrast)
    files, sources = {each.location.file for each in (*ranked, *imports)}, contrast.run.sources
    return Lines(
        ranked=ranked,
        imports=imports,
        interval=_interval(rounds),
        sources={file: sources[file] for file in sorted(files) if file in sources},
        flame=sampled_flame([each.samples for each in rounds], body),
    )


def _slower_in_imports(contrast: Contrast) -> list[LineComparison]:
    """Compares the lines that ran during the imports, if those lost enough for a user to notice."""
    time = contrast.notable_imports() if contrast.case.is_program else None
    rounds = _sampled_rounds(contrast, of_imports=True) if time else []
    compared = _compared(rounds, time, contrast, in_imports=True) if time and rounds else []
    return [each for each in compared if time and each.time.lost > NOTABLE_SHARE * time.lost]


def _compared(
    rounds: Sequence[_Round], part: Timing, contrast: Contrast, in_imports: bool = False
) -> list[LineComparison]:
    """Compares the notable lines of the body or the imports, whose own timing is `part`."""
    interval, lines = _interval(rounds), _notable_lines(rounds, part)
    among = max(1, sum(line.is_resolved for line in lines))
    work = None if in_imports else contrast.work

    def judged(is_proved: bool) -> list[Timing]:
        risk = contrast.risk("part", among, is_proved)
        return [_judged(line, contrast.threshold, risk, interval, work) for line in lines]

    times = judged(part.changed)
    if not part.changed and any(time.changed for time in times):
        times = judged(is_proved=True)
    compared = []
    for line, time in zip(lines, times, strict=True):
        *callers, location = (
            locate(each, contrast) for each in max(line.seen, key=lambda s: s.seconds).path
        )
        each = LineComparison(
            location=location,
            callers=callers,
            time=time,
            regions=sorted(line.regions),
            in_imports=in_imports,
            bounded=line.is_resolved and line.is_bounded,
            is_new=line.is_new,
        )
        if not in_imports:
            each.body_share = min(1.0, (time.seconds or 0.0) / (part.seconds or math.inf))
            each.headlined = time.verdict == "slower" and each.body_share >= NOTABLE_SHARE
            each.memory = line.more_memory()
        compared.append(each)
    return sorted(compared, key=lambda each: -each.time.lost)


def time_of_line(contrast: Contrast, key: SourceLine) -> Timing | None:
    """Judges the time of one line, however little it takes. Returns None without stack samples."""
    rounds = _sampled_rounds(contrast)
    if not rounds:
        return None
    line = _Line(key, rounds, _interval(rounds))
    paired = line.pairs() if line.seen else [pairs.Pair(_interval(rounds), _interval(rounds))]
    return judge(paired * (len(rounds) // len(paired)), contrast.threshold, 1)


def has_unsettled_line(contrast: Contrast) -> bool:
    """Returns whether no line has the verdict `slower`, but one looked slower in every round.

    Among many lines, some always look slower by chance. So each round must show the slowdown
    clearly.
    """
    rounds = _sampled_rounds(contrast)
    if not rounds:
        return False
    found = compare_lines(contrast)
    if found.worst:
        return False
    suspects = (
        _Line(each.location.key, rounds, found.interval)
        for each in found.ranked
        if each.time.looks_slower and each.body_share >= NOTABLE_SHARE
    )
    return any(
        all(
            math.log(pair.env / pair.baseline / (1 + contrast.threshold))
            > math.sqrt(pair.variance + _MACHINE_SPEED_DRIFT**2)
            for pair in line.pairs()
        )
        for line in suspects
    )


def _sampled_rounds(contrast: Contrast, of_imports: bool = False) -> list[_Round]:
    if not contrast.comparable or contrast.time().obstacle == "paid_once":
        return []
    counted = pairs.counted_rounds(contrast.rounds)

    def of_part(sample: Sample) -> list[SampledLines]:
        return [each for each in sample.lines if each.of_imports == of_imports]

    sampled = [(of_part(baseline), of_part(env)) for baseline, env in counted]
    sampled = with_small_lines_folded(sampled) if of_imports else sampled
    return [_Round(pair, sides) for pair, sides in zip(counted, sampled, strict=True) if all(sides)]


def _interval(rounds: Sequence[_Round]) -> float:
    return statistics.median_high(e.interval for each in rounds for e in each.executions)


def _notable_lines(rounds: Sequence[_Round], body: Timing) -> list[_Line]:
    """Returns the costliest lines that take more than `NOTABLE_SHARE` of the body on either side.

    Files whose text differs between executions are left out, since their line numbers do not
    correspond. A line that the baseline lacks may only be doing the work of other lines. So it is
    included only if the whole body lost about as much time as the line takes.
    """
    checksums = defaultdict(set)
    for execution in (e for each in rounds for e in each.executions):
        for file, checksum in execution.checksums.items():
            checksums[file].add(checksum)
    keys = dict.fromkeys(key for each in rounds for side in each.sides for key in side)
    interval = _interval(rounds)
    lines = [_Line(key, rounds, interval) for key in keys if len(checksums[key.file]) <= 1]
    loss = body.lost if body.worse or body.looks_clearly_slower else 0.0
    lines = [
        line
        for line in lines
        if not line.is_new or 0 < line.seconds[1] < _MOST_NEW_LINE_OVER_LOSS * loss
    ]
    wholes = body.baseline_seconds or 0.0, body.seconds or 0.0
    notable = (
        line
        for line in lines
        if any(own > NOTABLE_SHARE * whole for own, whole in zip(line.seconds, wholes, strict=True))
    )
    return sorted(notable, key=lambda line: -max(line.seconds))[:MOST_COMPARED_LINES]


def _judged(
    line: _Line, threshold: float, comparisons: float, interval: float, work: Repeatability | None
) -> Timing:
    """Returns the ratio and verdict for one line's time.

    The result is marked `too_short` if the line's time, or its change, is too small for stack
    sampling to measure. A sleep on another thread that has not changed gets no ratio either.
    """
    paired = line.pairs()
    is_overlapped = line.is_resolved and line.is_only_awaited_differently
    if line.is_resolved and not is_overlapped:
        time = judge(paired, threshold, comparisons, work=work)
        # Samples fall on much the same moments in each round, so more rounds resolve no less.
        if not time.changed or abs(time.lost) > interval:
            return time
    return Timing(
        threshold=threshold,
        rounds=len(paired),
        baseline_seconds=line.seconds[0],
        seconds=line.seconds[1],
        obstacle="overlapped" if is_overlapped else "too_short",
    )


def locate(place: SourceLine, contrast: Contrast) -> Location:
    """Returns a line's location for the report, with its text and its notebook cell."""
    run, case = contrast.run, contrast.case
    text = run.sources.get(place.file, "").split("\n")[place.line - 1 : place.line]
    own = any(w.name == case.workload and w.path == place.file for w in run.manifest.workloads)
    found = Location(**place.model_dump(), in_workload=own, source="".join(text).strip())
    above = [each for each in case.regions if each.cell is not None and each.line <= place.line]
    if own and above:
        found.cell = max(above, key=lambda each: each.line).cell
    return found
