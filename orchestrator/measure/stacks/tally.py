"""Adds up the stack samples of one execution, by line and by stack."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.measure.stacks.processes import Activity
from orchestrator.measure.stacks.user_code import SampledFunction, Stack
from orchestrator.model.lines import LineSample, SampledLines, SourceLine, StackFrame

_MOST_PATHS = 200
_LONGEST_PATH = 30
_MOST_FRAMES = 400
_DEEPEST = 60  # readers of nested JSON have recursion limits
_LEAST_WORK = 0.005  # seconds; starting a thread and going to sleep takes less
_ALONE = 0.8  # of a process's work; with less, a line is not given its memory

_Shares = dict[Stack, float]


def apportion(main: Activity, others: Sequence[Activity]) -> list[tuple[int, Stack, float]]:
    """Divides the time since the last sample among the threads.

    Returns a process id, a stack and a share of the time for each thread that gets any. The threads
    other than the main one get at most the whole time together, however many work at the same
    moment. The remaining time goes to the main thread. If the main thread only waits for the
    others, they get that too.
    """
    active = [each for each in others if each.in_user_code or (main.waits and not each.waits)]
    busy = sum(each.busy for each in active)
    shares = [each.busy / max(1.0, busy) for each in active]
    rest = max(0.0, 1 - busy)
    # Asleep in a library's call, a worker holds the program up. A heartbeat has hardly worked.
    claims = _claims(main, active)
    if 0 < max(claims, default=0.0) < _LEAST_WORK and _are_apart(others):
        claims = []  # any of them may be the one that is awaited, and the rest only listen
    if whole := sum(claims):
        shares = [share + rest * claim / whole for share, claim in zip(shares, claims, strict=True)]
        rest = 0.0
    origin = _user_part(main.stack) if main.waits else ()
    found = [(e.pid, origin + e.stack, share) for e, share in zip(active, shares, strict=True)]
    found.append((main.pid, main.stack, rest if main.waits else max(rest, main.busy)))
    return [each for each in found if each[2] > 0]


def overlapped(main: Activity, others: Sequence[Activity]) -> set[Stack]:
    """Returns the stacks on which the user's other threads sleep while the main one goes on."""
    return set() if main.waits else {e.stack for e in others if e.in_user_code and not e.busy}


def _claims(main: Activity, others: Sequence[Activity]) -> list[float]:
    """Returns each other thread's claim to the time in which no thread ran.

    A server that waits for a request holds nobody up. A client that waits for an answer gives way
    to any thread that may be preparing it.
    """
    claims = [each.worked if _may_wait_for(main, each) else 0.0 for each in others]
    pairs = list(zip(claims, others, strict=True))
    not_waiting = [0.0 if each.blocked in ("request", "answer") else c for c, each in pairs]
    if any(not_waiting):
        return not_waiting
    return [0.0 if each.blocked == "request" else claim for claim, each in pairs]


def _are_apart(threads: Sequence[Activity]) -> bool:
    """Returns whether threads are in different places. A pool's spare workers do not count."""
    stacks = (e.stack for e in threads if e.in_user_code or e.waits_for_program or not e.waits)
    return len({(_user_part(stack) or stack)[-1] for stack in stacks}) > 1


def _may_wait_for(main: Activity, other: Activity) -> bool:
    return main.waits and not other.waits and not (main.waits_for_program and other.pid == main.pid)


def _user_part(stack: Stack) -> Stack:
    return tuple(frame for frame in stack if frame.line)


def _path(stack: Stack) -> Stack:
    """Returns the frames of a stack that are in the user's code.

    If a line appears several times, as in recursion, only its innermost frame is kept.
    """
    return tuple(reversed(dict.fromkeys(reversed(_user_part(stack)))))


@dataclass
class _Line:
    seconds: float = 0.0
    variance: float = 0.0
    overlapped: float = 0.0
    rise: float = 0.0
    possible_rise: float = 0.0
    kept: float = 0.0  # by all stays together, with their edges


class _Stay:
    """The memory readings of one process while consecutive stack samples show the same line."""

    def __init__(self, path: Stack, before: float, now: float) -> None:
        self.path, self.before = path, before
        self.lowest = self.highest = self.last = now
        self.rise = 0.0

    def add(self, megabytes: float) -> None:
        self.last = megabytes
        self.lowest, self.highest = min(self.lowest, megabytes), max(self.highest, megabytes)
        self.rise = max(self.rise, megabytes - self.lowest)

    def close(self, line: _Line, after: float) -> None:
        rise = self.rise
        if any(frame.in_loop for frame in self.path):
            # What stays may be from a quick neighbour in the loop, which ran between the samples.
            rise = min(rise, self.highest - min(self.last, after))
        line.rise = max(line.rise, rise)
        line.kept += after - self.before
        reach = max(self.highest, after) - min(self.lowest, self.before)
        line.possible_rise = max(line.possible_rise, reach, line.kept)


class LineTally:
    def __init__(self, of_imports: bool = False) -> None:
        self._of_imports = of_imports
        self._samples = 0
        self._watched: dict[int, float] = defaultdict(float)
        self._stacks: _Shares = defaultdict(float)
        self._lines: dict[tuple[int, Stack], _Line] = defaultdict(_Line)
        self._last_stacks: _Shares = {}
        self._last_paths: _Shares = {}
        self._last_seconds = 0.0
        self._stays: dict[int, _Stay] = {}  # by process

    @property
    def has_samples(self) -> bool:
        return self._samples > 0

    def begin(self, pid: int, megabytes: float) -> None:
        self._stays[pid] = _Stay((), megabytes, megabytes)

    def add(
        self,
        region: int,
        seconds: float,
        threads: Sequence[tuple[int, Stack, float]],
        memory: Mapping[int, float],
    ) -> None:
        """Adds one stack sample, which stands for `seconds` of a region.

        `threads` is as `apportion` returns it. `memory` holds the megabytes of each process.
        """
        self._samples += 1
        stacks: _Shares = defaultdict(float)
        paths: _Shares = defaultdict(float)
        by_process: dict[int, _Shares] = defaultdict(lambda: defaultdict(float))
        for pid, stack, share in threads:
            stacks[stack] += share
            if path := _path(stack):
                paths[path] += share
                by_process[pid][path] += share
        self._note_edges(region, paths, seconds)
        self._last_stacks, self._last_paths, self._last_seconds = stacks, paths, seconds
        self._book(region, seconds)
        for pid, megabytes in memory.items():
            own = by_process[pid]
            alone = (path for path, share in own.items() if share >= _ALONE * sum(own.values()))
            self._note_memory(region, pid, next(alone, ()), megabytes)

    def add_overlapped(self, region: int, seconds: float, stacks: set[Stack]) -> None:
        for stack in stacks:
            self._lines[region, _path(stack)].overlapped += seconds

    def end(self, region: int, seconds: float, memory: Mapping[int, float]) -> None:
        """Adds the last `seconds` of a statement: those between its last sample and its end."""
        if self._last_stacks:
            self._book(region, seconds)
            self._note_edges(region, {}, self._last_seconds)
        for pid, stay in list(self._stays.items()):
            self._note_memory(region, pid, (), memory.get(pid, stay.last))
        self._last_stacks, self._last_paths, self._stays = {}, {}, {}

    def result(self, checksums: dict[str, int], planned_interval: float) -> SampledLines:
        longest = self._longest()
        lines = [
            LineSample(
                region=region,
                path=[_source_line(frame) for frame in path[-_LONGEST_PATH:]],
                seconds=round(line.seconds, 6),
                variance=round(line.variance, 10),
                overlapped=round(line.overlapped, 6),
                rise_mb=round(line.rise, 1),
                possible_rise_mb=round(line.possible_rise, 1),
            )
            for (region, path), line in longest
        ]
        return SampledLines(
            interval=sum(self._watched.values()) / self._samples
            if self._samples
            else planned_interval,
            of_imports=self._of_imports,
            watched={region: round(seconds, 6) for region, seconds in self._watched.items()},
            lines=lines,
            frames=[] if self._of_imports else list(self._frames()),
            checksums=checksums,
        )

    def _longest(self) -> list[tuple[tuple[int, Stack], _Line]]:
        """Returns the lines that are stored. In imports, the others' time stays with the import."""
        ranked = sorted(self._lines.items(), key=lambda item: -item[1].seconds)
        kept = defaultdict(_Line, ranked[:_MOST_PATHS])
        for (region, path), line in ranked[_MOST_PATHS:] if self._of_imports else ():
            kept[region, path[:1]].seconds += line.seconds
        return list(kept.items())

    def _book(self, region: int, seconds: float) -> None:
        self._watched[region] += seconds
        for stack, share in self._last_stacks.items():
            self._stacks[stack[:_DEEPEST]] += share * seconds
        for path, share in self._last_paths.items():
            self._lines[region, path].seconds += share * seconds

    def _note_edges(self, region: int, paths: _Shares, seconds: float) -> None:
        """Updates the variance of each line's time with a new sample.

        It adds half the squared difference between the line's time in this sample and in the one
        before (von Neumann, 1941). For lines that alternate quickly, the sum is the binomial
        variance. If one line runs for many samples in a row, only the start and the end of that
        period count.
        """
        for path in paths.keys() | self._last_paths.keys():
            step = paths.get(path, 0.0) - self._last_paths.get(path, 0.0)
            self._lines[region, path].variance += (step * seconds) ** 2 / 2

    def _note_memory(self, region: int, pid: int, path: Stack, megabytes: float) -> None:
        stay = self._stays.get(pid)
        if stay and stay.path == path:
            stay.add(megabytes)
            return
        if stay and stay.path:
            stay.close(self._lines[region, stay.path], megabytes)
        self._stays[pid] = _Stay(path, stay.last if stay else megabytes, megabytes)

    def _frames(self) -> Iterator[StackFrame]:
        totals: dict[tuple[int, str], float] = defaultdict(float)  # by the caller's number
        numbers: dict[tuple[int, str], int] = {}
        for stack, seconds in self._stacks.items():
            caller = -1
            for frame in stack:
                key = caller, _label(frame)
                totals[key] += seconds
                caller = numbers.setdefault(key, len(numbers))
        # No callee is wider than its caller, and the sort is stable, so callers come first.
        widest = sorted(totals, key=lambda key: -totals[key])[:_MOST_FRAMES]
        positions = {-1: -1} | {numbers[key]: position for position, key in enumerate(widest)}
        for key in widest:
            yield StackFrame(positions[key[0]], key[1], round(totals[key], 6))


def _source_line(frame: SampledFunction) -> SourceLine:
    return SourceLine(file=frame.file, line=frame.line, function=frame.name)


def _label(frame: SampledFunction) -> str:
    file = frame.file.rpartition("/")[2]
    return f"{frame.name}:{frame.line} ({file})" if frame.line else f"{frame.name} ({file})"
