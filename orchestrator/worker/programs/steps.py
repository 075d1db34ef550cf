"""Follows a program's steps, logs their times, and cuts its long loops.

A cut shortens a loop, so that the program goes on as if the loop had ended. Where that is not
possible or not allowed, the cut stops the program. The log is a file, so the orchestrator has it
even if this process hangs or is killed.
"""

import contextlib
import os
import sys
from _thread import get_ident
from json import dumps
from types import FrameType
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from ..clocks import monotonic, process_time
from ..devices.waiting import StepWaits
from ..origins import users_file
from ..protocol import CutNote, Lead, Task, TrackNote, Unreached
from .branches import Branches
from .counters import ALWAYS_WRITTEN, Counter
from .survey import STEADY_STEPS, Readiness, Reading, Surveyor
from .unseen import source_tree, still_to_run

_SHORTEST_GAP = 1e-3  # seconds between written checkpoints, of which each takes some microseconds
# An inner loop as quick as this would be slowed by being counted, and its outer loop will do.
_TOO_QUICK = 5e-6
_STEPS_TO_TELL = 2048


class Tracker:
    """Holds an execution's counters, and does with them what the task's `steps` ask."""

    def __init__(self, task: Task) -> None:
        self.counters: Dict[str, Counter] = {}
        self.loops_at: Dict[Tuple[str, int], List[Counter]] = {}  # around a line, outermost first
        self.library_loops: List[Counter] = []  # that are under way, likewise
        self.branches = Branches()
        self.traces = 0
        self.own_seconds = 0.0  # of CPU time, for rewriting modules and for new loops
        self.at_stop: Callable[[], None] = lambda: None  # a runner's, which does not return
        self.at_step: Callable[[int, int], None] = lambda region, done: None  # of the main loop
        self._task = task
        self._waits = None if task.get("probe") else StepWaits()
        self._orders = task.get("steps", {})
        self._cuts = self._orders.get("cuts", {})
        terms = self._orders.get("survey")
        self._surveyor = Surveyor(terms, self.branches) if terms else None
        self._descriptor = task.get("step_descriptor", -1)
        self._home = (os.getpid(), get_ident())
        self._region: Optional[int] = None  # None outside the body
        self._wall = self._cpu = 0.0  # of the body so far; less the clocks, while it runs
        self._began = 0.0
        self._cut_since: Optional[float] = None  # when the earliest pass that was cut began
        self._left_behind: List[Unreached] = []

    @property
    def is_surveying(self) -> bool:
        return self._surveyor is not None

    @property
    def may_cut(self) -> bool:
        return self.is_surveying or bool(self._cuts)

    def wants(self, *prefixes: str) -> bool:
        """Returns whether the task may need a counter whose key starts with one of the prefixes."""
        keys = [self._orders.get("unit", ""), *self._cuts]
        return self.is_surveying or any(key.startswith(prefixes) for key in keys)

    def wants_exactly(self, key: str) -> bool:
        return self.is_surveying or key == self._orders.get("unit") or key in self._cuts

    def follow(self, lead: Lead) -> None:
        """Takes note that the program is about to begin, and of how it went on the first side."""
        self._began = monotonic()
        if self._surveyor:
            self._surveyor.lead = lead

    def aim_of(self, counter: Counter) -> Optional[int]:
        """Returns the step at which a new pass of a loop is to be cut, or is likely to be."""
        if counter.key in self._cuts:
            counter.limit = self._cuts[counter.key]["steps"]
        theirs = self._surveyor.lead["cuts"].get(counter.key) if self._surveyor else None
        return counter.limit or (theirs["steps"] if theirs else None)

    def resume(self, region: int) -> None:
        self._region = region
        self._wall -= monotonic()
        self._cpu -= process_time()

    def pause(self) -> None:
        if self._region is not None:
            self._region = None
            self._wall += monotonic()
            self._cpu += process_time()

    def finish(self) -> Dict[str, Tuple[int, int]]:
        """Completes the log. Returns the steps of each loop in all, and in its longest pass."""
        counted = [c for c in self.counters.values() if c.first is not None and not c.retired]
        for counter in counted:
            if counter.unwritten is not None:
                self.announce(counter)
        return {each.key: (each.begun, max(each.longest, each.step)) for each in counted}

    def unseen(self) -> List[Unreached]:
        """Returns the statements that may have been missed because of a cut."""
        if self._cut_since is None:
            return []
        self.branches.collect(float("inf"))
        return self.branches.unseen(self._cut_since) + self._left_behind

    def checkpoint(self, counter: Counter, done: int) -> bool:
        """Records that a loop has done so many steps. Returns whether its pass is to end here."""
        if (os.getpid(), get_ident()) != self._home:
            counter.retire()  # its steps have no fixed place among the main thread's
            return False
        if self._region is None:
            return False
        if counter.key == self._orders.get("unit"):
            self.at_step(self._region, done)
        now, step = monotonic(), counter.step
        if counter.first is None:
            counter.first = now
            counter.outers = [each for each in self.enclosing() if each is not counter]
        is_due = step in (counter.aim, counter.limit) or counter.was_cut
        if step > ALWAYS_WRITTEN and now - counter.latest < _SHORTEST_GAP and not is_due:
            return False
        if self._waits and not self._waits.settle(
            counter.key, step if counter.aim else done, is_due
        ):
            return False
        counter.latest, now = now, monotonic()
        seconds, cpu = self._wall + now, self._cpu + process_time()
        self.branches.collect(seconds)
        counter.readings.append(Reading(step, seconds, self.traces))
        if not counter.was_cut:
            clocks = f"{now},{seconds},{cpu}"
            line = f'["{counter.key}",{done},{step},{clocks},{self._region},{self.traces}]'
            self._log(counter, line, is_urgent=now - counter.first >= _SHORTEST_GAP)
        is_too_quick = done > _STEPS_TO_TELL and now - counter.first < done * _TOO_QUICK
        if is_too_quick and counter.outers and not counter.aim:
            counter.retire()
            return False
        return self._cut_if_due(counter, now)

    def _cut_if_due(self, counter: Counter, now: float) -> bool:
        if counter.was_cut:  # it went on regardless, as a recursive one or an old Keras does
            counter.readings.pop()
            return self._cut(counter, stops=True)
        if counter.limit is not None:
            stops = counter.key in self._cuts and self._cuts[counter.key]["stops"]
            return counter.step == counter.limit and self._cut(counter, stops)
        surveyor = self._surveyor
        if surveyor is None or not counter.may_be_cut or surveyor.must_go_on(counter):
            return False
        if counter.begun >= 2 * STEADY_STEPS:
            for outer in counter.outers:
                outer.has_finer_steps = True
        readiness = surveyor.readiness(counter)
        if readiness is None:
            return False
        self._note(counter, readiness)
        is_late = now - self._began > (surveyor.terms["latest"] or float("inf"))
        if not (is_late or surveyor.should_cut(counter, readiness)):
            return False
        counter.limit = counter.step
        enough = max(counter.ripe_at or counter.step, counter.fit_since or counter.step)
        if counter.aim is None and 2 * enough <= counter.step:
            counter.limit = enough  # only its first pass had to be given the chance to end
        stops = is_late or not (surveyor.terms["shortens"] and counter.can_end)
        return self._cut(counter, stops, readiness.is_level)

    def _note(self, counter: Counter, readiness: Readiness) -> None:
        before = counter.fit_since, counter.ripe_at
        counter.fit_since = (counter.fit_since or counter.step) if readiness.is_fit else None
        if readiness.is_ripe and counter.ripe_at is None:
            counter.ripe_at = counter.step
        if before != (counter.fit_since, counter.ripe_at):
            self.announce(counter)

    def _cut(self, counter: Counter, stops: bool, is_steady: bool = True) -> bool:
        readings = counter.readings
        began = readings[0].seconds
        self._cut_since = began if self._cut_since is None else min(self._cut_since, began)
        note = CutNote(
            cut=counter.key,
            steps=readings[-1].step,
            length=counter.length,
            seconds=readings[-1].seconds - began,
            stops=stops,
            steady=is_steady,
            regular=self.branches.are_regular(readings[:2][-1].seconds),
            longest=counter.longest,
        )
        self._log(counter, dumps(note), is_urgent=True)
        counter.was_cut = True
        if stops:
            self.pause()
            self._left_behind = list(self._still_to_run(counter))
            self.at_stop()
        return True

    def _still_to_run(self, stopped: Counter) -> Iterator[Unreached]:
        """Yields the statements that the program will not reach if it stops here."""
        frames = [frame for frame in _stack() if self.is_users(frame.f_code.co_filename)][::-1]
        repeated = [stopped, *(each for each in self.enclosing() if each.step > 1)]
        for frame, inner in zip(frames, [*frames[1:], None]):
            path, callee = frame.f_code.co_filename, inner.f_code.co_name if inner else None
            lines = {each.line for each in repeated if each.kind == "loop" and each.path == path}
            tree = source_tree(path)
            found, has_run_before = still_to_run(tree, path, frame.f_lineno, lines, callee)
            yield from found
            if has_run_before:
                return
        if stopped.kind in ("fit", "validation") and not stopped.longest:
            # No epoch has ended, so its validation and its callbacks have not run.
            yield Unreached(path=stopped.path, line=stopped.line, works=True)

    def enclosing(self) -> List[Counter]:
        """Returns the counted loops that are in the middle of a step, innermost first."""
        found = self.library_loops[::-1]
        for frame in _stack():
            around = self.loops_at.get((frame.f_code.co_filename, frame.f_lineno), [])
            found += [each for each in reversed(around) if each.is_under_way and each not in found]
        return found

    def announce(self, counter: Counter) -> None:
        """Logs what is known of a loop, and the checkpoints that were held back."""
        total = counter.length
        for outer in counter.outers:
            total = total * outer.length if total and outer.length else None
        note = TrackNote(
            key=counter.key,
            kind=counter.kind,
            path=counter.path,
            line=counter.line,
            total=total,
            collects=counter.collects,
            can_end=counter.can_end,
            fit_since=counter.fit_since,
            ripe_at=counter.ripe_at,
        )
        lines, counter.unwritten = [dumps(note), *(counter.unwritten or ())], None
        self._write("\n".join(lines))

    def is_users(self, path: str) -> bool:
        return path == self._task["path"] or bool(users_file(path, self._task["roots"]))

    def users_line(self) -> Optional[Tuple[str, int]]:
        """Returns the path and line of the user's innermost running frame, if there is one."""
        places = ((frame.f_code.co_filename, frame.f_lineno) for frame in _stack())
        return next((place for place in places if self.is_users(place[0])), None)

    def _log(self, counter: Counter, line: str, is_urgent: bool) -> None:
        """Writes a line about a loop. Most loops are over at once, so a new one's are held back."""
        if counter.unwritten is None:
            self._write(line)
            return
        counter.unwritten.append(line)
        if is_urgent:
            self.announce(counter)

    def _write(self, line: str) -> None:
        with contextlib.suppress(OSError):  # a full disk is no error of the user's program
            os.write(self._descriptor, line.encode() + b"\n")


def _stack() -> List[FrameType]:
    frames = []
    frame: Any = sys._getframe(1)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames
