"""Looks among the recorded scenes for a first program that shows the regression."""

import ast
import math
from collections.abc import Iterator
from contextlib import suppress

from orchestrator.experiments.reduce_trials import AIMED_SECONDS, ReduceTrials, Showing
from orchestrator.model.scenes import Scene, Scenes
from orchestrator.reduction import edits
from orchestrator.reduction.drafting import draft
from orchestrator.reduction.scrubbing import Scrubber, round_down
from orchestrator.reduction.sketch import Sketch

_LONGEST_SECONDS = 15.0  # for which a draft may repeat its line as often as the program did
_SLOW_PREPARATION = 1.0  # seconds of a call, such as a fit, that is left out at first
_LEAST_SHARE_OF_THE_LINE = 0.1
_MOST_OPERATIONS = 3
_MOST_REPAIRS = 8
_PASSES_FOR_A_RESULT = 2  # the second may depend on the first
# A scene may not be able to stand alone, or only a later Python may read it.
_UNWRITABLE = (SyntaxError, RecursionError, IndexError, ValueError)


class Drafts:
    def __init__(self, blank: Sketch, scenes: Scenes, trials: ReduceTrials) -> None:
        self._blank, self._scenes, self._trials = blank, scenes, trials
        self._scrubber = Scrubber(scenes.library_words)
        self.lacks: list[str] = []  # of each scene that was tried in vain

    def first_that_shows(self) -> Sketch | None:
        """Tries the line's operations and then more and more of the code around it."""
        for scene in self.in_order():
            lacks = []
            try:
                for program, showing in self._attempts(scene):
                    if showing:
                        return program
                    lacks.append(showing.lack)
            except _UNWRITABLE:
                continue
            self.lacks += lacks[-1:]
        # What is slow may be a text of the user's, such as a pattern or a format.
        for scene in self.in_order()[:1] if self.lacks else ():
            with suppress(*_UNWRITABLE):
                program, showing = self._repaired(self.written(scene, self._first_passes(scene)))
                return program if showing else None
        return None

    def in_order(self) -> list[Scene]:
        operations = sorted(self._scenes.operations, key=lambda scene: -scene.seconds)
        least = _LEAST_SHARE_OF_THE_LINE * sum(scene.seconds for scene in operations)
        if self._blank.kind == "time":
            operations = [scene for scene in operations if scene.seconds >= least]
        around = self._scenes.around
        if self._blank.kind == "output":  # a statement gives no value
            around = [scene for scene in around if not scene.last.quote]
        return [*operations[:_MOST_OPERATIONS], *around]

    def written(self, scene: Scene, passes: int = 1, longest: float = math.inf) -> Sketch:
        return draft(self._blank, scene, self._scenes, passes, longest)

    def _attempts(self, scene: Scene) -> Iterator[tuple[Sketch, Showing]]:
        passes = self._first_passes(scene)
        program, showing = self._tried(scene, passes, _SLOW_PREPARATION)
        yield program, showing
        if any(not step.name and step.seconds > _SLOW_PREPARATION for step in scene.steps):
            yield self._tried(scene, passes, math.inf)
        # A cost that grows from pass to pass needs them all.
        is_bearable = self._blank.kind == "time" and scene.seconds < _LONGEST_SECONDS
        if is_bearable and scene.passes > 1.5 * passes and not showing.failed:
            yield self._tried(scene, round_down(scene.passes), _SLOW_PREPARATION)

    def _first_passes(self, scene: Scene) -> int:
        kind, each = self._blank.kind, scene.seconds / scene.passes
        if kind not in ("time", "peak", "leak"):
            return min(scene.passes, _PASSES_FOR_A_RESULT)
        seconds = _LONGEST_SECONDS if kind == "leak" else AIMED_SECONDS
        affordable = math.ceil(seconds / each) if each else (scene.passes if kind == "leak" else 1)
        return round_down(min(scene.passes, max(affordable, 4 if kind == "leak" else 1)))

    def _tried(self, scene: Scene, passes: int, longest: float) -> tuple[Sketch, Showing]:
        """Tries a draft without the user's words, and with them only if it does not run so."""
        raw = self.written(scene, passes, longest)
        clean = self._scrubber.without(raw, self._scrubber.likely_free(raw))
        if self._trials.showing(clean).failed and not self._trials.showing(raw).failed:
            return self._repaired(raw)
        program, showing = self._repaired(clean)
        return self._repaired(raw) if showing.failed else (program, showing)

    def _repaired(self, program: Sketch) -> tuple[Sketch, Showing]:
        """Lightens a draft that takes too long, and takes out of one what makes it fail."""
        program, showing = self._trials.long_enough(program)
        for _ in range(_MOST_REPAIRS):
            if not (showing.failed or showing.is_too_long):
                break
            each_pass = edits.repairs(showing.failed) if showing.failed else edits.lighter
            chosen = range(len(each_pass(program.tree(), program)))
            if not (better := edits.edited(program, each_pass, chosen)):
                break
            program, showing = self._trials.long_enough(better)
        return program, showing

    def seen(self) -> list[str]:
        """Returns the calls and shapes that reached the line, without any word of the user's."""
        for scene in (each for each in self.in_order() if not each.last.quote):
            try:
                program = self.written(scene)
            except _UNWRITABLE:
                continue
            tree = self._scrubber.without(program, self._scrubber.marks(program)).tree()
            plain = (n for n in tree.body if not isinstance(n, ast.FunctionDef | ast.ClassDef))
            return [ast.unparse(node) for node in plain if "__" not in ast.unparse(node)][1:]
        return []
