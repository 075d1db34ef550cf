"""Builds the flame graph of a script from the stacks that were sampled while it was timed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from orchestrator.analysis.causes.details import NARROWEST_FRAME_SHARE
from orchestrator.analysis.causes.findings import FlameNode
from orchestrator.analysis.causes.graph import Function
from orchestrator.analysis.pairs import SamplePairs
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.lines import SampledLines
from orchestrator.model.profile import Profile

_FEWEST_SAMPLES = 100  # on the slower side; with fewer, cProfile's inferred stacks show more
_FEW_FRAMES = 3


def sampled_flame(rounds: SamplePairs, body: Timing) -> FlameNode | None:
    """Merges both sides' sampled stacks into one flame graph, scaled to the times in `body`.

    Returns None if there are too few samples.
    """
    sides = [
        [each for pair in rounds for each in pair[side].lines if not each.of_imports]
        for side in (0, 1)
    ]
    samples = (sum(_watched(each) / each.interval for each in side) for side in sides)
    if max(samples) < _FEWEST_SAMPLES or not (body.baseline_seconds and body.seconds):
        return None
    root = FlameNode(name="all", baseline=body.baseline_seconds, seconds=body.seconds)
    _add(root, "baseline", sides[0])
    _add(root, "seconds", sides[1])
    _prune(root, NARROWEST_FRAME_SHARE * max(root.baseline, root.seconds))
    return root


def add_titles(root: FlameNode, profiles: Iterable[Profile]) -> None:
    """Gives each sampled frame the names, such as `Model.fit`, that the report has for it.

    A sample has only a function's own name and its file's, so several methods may share a frame.
    """
    frames: dict[tuple[str, str], list[FlameNode]] = defaultdict(list)
    waiting = [root]
    while waiting:
        node = waiting.pop()
        waiting += node.children
        name, _, file = node.name.removesuffix(")").partition(" (")
        frames[name.partition(":")[0], file].append(node)
    for profile in profiles:
        for index, line, name, _ in profile.functions:
            source = profile.files[index]
            for node in frames.get((name.rpartition(".")[2], source.path.rpartition("/")[2]), ()):
                title = Function(source.path, source.origin, line, name).title
                if "." in title and title not in node.titles:
                    node.titles.append(title)


def lost_in_few_frames(rounds: SamplePairs) -> float:
    """Returns the self time that a round loses in the few functions that lose the most.

    Stacks hold only Python's frames. So a loss in native code shows as one in very few of them.
    """
    growth: dict[str, float] = defaultdict(float)
    for pair in rounds:
        for sign, sample in zip((-1, 1), pair, strict=True):
            for frames in (each.frames for each in sample.lines):
                for parent, name, seconds in frames:
                    growth[name] += sign * seconds
                    if parent >= 0:
                        growth[frames[parent].name] -= sign * seconds
    return sum(sorted(growth.values())[-_FEW_FRAMES:]) / max(1, len(rounds))


def _watched(execution: SampledLines) -> float:
    return sum(execution.watched.values())


def _add(root: FlameNode, side: str, executions: Sequence[SampledLines]) -> None:
    scale = getattr(root, side) / (sum(map(_watched, executions)) or 1.0)
    for execution in executions:
        nodes = {-1: root}
        for index, (parent, name, seconds) in enumerate(execution.frames):
            siblings = nodes[parent].children
            node = next((each for each in siblings if each.name == name), None)
            if node is None:
                siblings.append(node := FlameNode(name=name, baseline=0.0, seconds=0.0))
            setattr(node, side, getattr(node, side) + scale * seconds)
            nodes[index] = node


def _prune(node: FlameNode, least: float) -> None:
    node.children = [each for each in node.children if max(each.baseline, each.seconds) > least]
    for child in node.children:
        _prune(child, least)
