"""Finds the user's statements that no execution of a cut program has run."""

import ast
from collections.abc import Iterator
from itertools import pairwise

from orchestrator.analysis.contrasts import Contrast
from orchestrator.model.sample import Sample
from orchestrator.model.steps import UnseenStatement
from orchestrator.sources.top_level import parse


def unseen_in(contrast: Contrast) -> list[UnseenStatement]:
    """Returns the statements that one side or the other missed in every round, in source order.

    The list is empty if any round ran whole.
    """
    if not contrast.is_cut:
        return []
    missed = [
        {(e.file, e.line): e for sample in pair for e in _missed(sample, contrast)}
        for pair in {pair[0].extent: pair for pair in contrast.all_rounds}.values()
    ]
    always = set.intersection(*map(set, missed))
    return [missed[0][place] for place in sorted(always)]


def ran_whole(contrast: Contrast) -> bool:
    """Returns whether both sides ran to their end without a cut in some round."""
    return any(not (ours.window or theirs.window) for ours, theirs in contrast.all_rounds)


def _missed(sample: Sample, contrast: Contrast) -> list[UnseenStatement]:
    if sample.window is None:
        return []
    return sample.window.unseen if sample.window.cuts else list(_after_a_stop(sample, contrast))


def _after_a_stop(sample: Sample, contrast: Contrast) -> Iterator[UnseenStatement]:
    """Yields the statements that follow the step at which a program was ended from outside.

    Without the source, the loop's own line stands for the rest of the program.
    """
    run, case, unit = contrast.run, contrast.case, sample.steps and sample.steps.unit
    if not (unit and case.regions):
        return
    tree = parse(run.sources[unit.file]) if unit.file in run.sources else None
    holders = [
        node
        for node in ast.walk(tree or ast.Module([], []))
        if isinstance(node, ast.stmt) and node.lineno <= unit.line <= (node.end_lineno or 0)
    ]
    if not holders:
        yield UnseenStatement(file=unit.file, line=unit.line)
    for outer, inner in pairwise(holders):  # outermost first
        for node in ast.iter_child_nodes(outer):
            if isinstance(node, ast.stmt) and node.lineno > inner.lineno:
                yield UnseenStatement(file=unit.file, line=node.lineno)
    own = next(each.path for each in run.manifest.workloads if each.name == case.workload)
    for region in case.regions[max(part.index for part in sample.regions) + 1 :]:
        if not region.is_exit:
            yield UnseenStatement(file=own, line=region.line)
