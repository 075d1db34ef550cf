"""Shortens a reproducer and takes the user's words out, for as long as it shows the regression."""

import ast
import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from orchestrator.experiments.reduce_trials import ReduceTrials, are_equal
from orchestrator.reduction import edits
from orchestrator.reduction.scrubbing import Scrubber
from orchestrator.reduction.sketch import GO_ASIDE, Sketch

SHORT = 30  # lines; a maintainer reads that much at a glance

_DEEPEST = 6  # containers within containers
_PASSES: tuple[edits.Pass, ...] = (
    edits.statements,
    *(partial(edits.elements, depth) for depth in range(_DEEPEST)),
    edits.keywords,
    edits.wrappers,
    edits.flattened,
    edits.hoisted,
)
# Without a budget, shrinking ends after so many seconds: the first if it is short by then.
_PATIENCE = 120.0, 600.0
_SLOW_SECONDS = 2.5  # a program that takes longer has its sizes divided first
_HIGHEST_LEAST_RATIO = 3.0
_FEW = 6  # edits, which are tried one by one if they do not all work together


class Shrinking:
    def __init__(
        self,
        program: Sketch,
        trials: ReduceTrials,
        scrubber: Scrubber,
        keep: Callable[[Sketch], None],
    ) -> None:
        """`program` must show the regression. `keep` is told of each better one."""
        self.program, self.is_shortest = program, False
        self._trials, self._scrubber, self._keep = trials, scrubber, keep
        self._showing = trials.showing(program)
        self._began = time.monotonic()
        self._first_goal = trials.goal
        good, bad = self._showing.figures
        # A large regression is to stay large.
        half = min(math.sqrt(max(bad, 0.0) / good), _HIGHEST_LEAST_RATIO) if good > 0 else 1.0
        if program.kind == "time":
            trials.goal = replace(trials.goal, least=max(half, trials.goal.least))
        else:
            trials.goal = replace(trials.goal, least_factor=half)
        self._take(program)

    def anonymise(self) -> None:
        """Replaces the words that no library uses, as far as that works."""
        self._scrub(self._scrubber.likely_free)

    def run(self) -> None:
        if not self._showing.wrote:
            self._try(_staying_at_home(self.program))
        while self._is_slow() and not self._is_tired() and self._lighten():
            pass
        before = None
        while self.program != before and not self._is_tired():
            before = self.program
            for each_pass in (*_PASSES, edits.inlined):
                self._sweep(each_pass)
            if self._is_long():
                self._sweep(edits.inner_wrappers)
            self.is_shortest = self.program == before and not self._is_tired()
        self._try(edits.edited(self.program, edits.inlined, range(len(self.program.code))))
        self._trials.goal = self._first_goal  # no word is to stay for a slightly larger ratio
        self._scrub(self._scrubber.marks)
        self._try(self._scrubber.renumbered(self.program))

    def _is_slow(self) -> bool:
        return self._showing.measured_seconds > _SLOW_SECONDS

    def _is_long(self) -> bool:
        return len(self.program.rendered().source.splitlines()) > SHORT

    def _is_tired(self) -> bool:
        return time.monotonic() - self._began > _PATIENCE[self._is_long()]

    def _lighten(self) -> bool:
        """Divides one size, and returns whether that worked and saved much time."""
        before = self._showing.measured_seconds
        options = [(edits.lighter, range(len(self.program.code)))]
        options += [(edits.sizes, range(n, n + 1)) for n in range(_FEW)]
        for each_pass, chosen in options:
            candidate = edits.edited(self.program, each_pass, chosen)
            saves = candidate and self._trials.showing(candidate).measured_seconds < 0.7 * before
            if saves and self._try(candidate):
                return True
        return False

    def _sweep(self, each_pass: edits.Pass) -> None:
        # Without an argument, a result may differ for a default that the user never relied on.
        keeps_results = each_pass is edits.keywords
        self._halve(
            lambda: len(each_pass(self.program.tree(), self.program)),
            lambda chosen: self._try(edits.edited(self.program, each_pass, chosen), keeps_results),
            self._is_tired,
        )

    def _scrub(self, marks_of: Callable[[Sketch], list[str]]) -> None:
        def marks() -> list[str]:
            return marks_of(self.program)

        def replace_some(chosen: Collection[int]) -> bool:
            some = [mark for index, mark in enumerate(marks()) if index in chosen]
            return self._try(self._scrubber.without(self.program, some))

        self._halve(lambda: len(marks()), replace_some, lambda: False)

    def _halve(
        self, count: Callable[[], int], attempt: Callable[[range], bool], stops: Callable[[], bool]
    ) -> None:
        """Tries all the edits together, then halves of them and so on, as Zeller's ddmin does."""
        size = count()
        while size:
            start = 0
            while start < (before := count()) and not stops():
                has_worked = attempt(range(start, start + size))
                if not has_worked or count() >= before:
                    start += size
            size = 0 if size == 1 else 1 if count() <= _FEW else min(size, count()) // 2 or 1

    def _try(self, candidate: Sketch | None, keeps_results: bool = False) -> bool:
        if not candidate or candidate == self.program:
            return False
        candidate, showing = self._trials.long_enough(candidate)
        if not showing or (keeps_results and not are_equal(showing.results, self._showing.results)):
            return False
        self._showing = showing
        self._take(candidate)
        return True

    def _take(self, program: Sketch) -> None:
        self.program = program
        self._trials.limit = 3 * self._showing.seconds + 5
        self._keep(program)


def _staying_at_home(program: Sketch) -> Sketch:
    tree = program.tree()
    tree.body = [node for node in tree.body if ast.unparse(node) != GO_ASIDE]
    return program.with_tree(tree)
