"""Finds the globals that keep a program's extra memory alive."""

from orchestrator.analysis.findings import Memory
from orchestrator.model.diagnosis import Growth, Holder

_LEAST_SHARE = 0.5  # of the growth, for all that are named together
_LEAST_PART = 0.1
_FEWEST_OBJECTS = 1000
_LEAST_RATIO_OF_OBJECTS = 10


def guilty_holders(memory: Memory, growth: tuple[Growth, Growth] | None) -> list[Holder]:
    """Returns the globals whose emptying freed half of the extra memory.

    What the baseline's globals freed does not count. Failing those, it returns the one that holds
    far more objects than all of the baseline's, if there is one.
    """
    if not (growth and memory.retained and memory.retained.delta_mb > 0):
        return []
    extra, before = memory.retained.delta_mb, {each.name: each.mb for each in growth[0].holders}
    holders = growth[1].holders
    freed = [each.mb - before.get(each.name, 0.0) for each in holders]
    # An earlier one may free nothing alone, and still be needed for a later one to.
    count = max((n for n, mb in enumerate(freed, 1) if mb >= _LEAST_PART * extra), default=0)
    moved = sum(before.values()) - sum(before.get(each.name, 0.0) for each in holders[:count])
    if sum(freed[:count]) - moved >= _LEAST_SHARE * extra:
        return holders[:count]
    usual = sum(each.objects for each in growth[0].holders)
    least = max(_FEWEST_OBJECTS, _LEAST_RATIO_OF_OBJECTS * usual)
    return [each for each in holders[:1] if each.objects >= least and 0 < each.mb < extra / 2]
