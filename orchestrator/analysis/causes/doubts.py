"""Reasons not to trust an explanation far."""

import math

from orchestrator.analysis.causes.blame import Ledger
from orchestrator.analysis.causes.ranking import Suspect

_REPRODUCED = 0.3  # of the measured change, on a log scale
_LEADING_SHARE = 0.25
_OFFSET = 2.0
_CLEAR_RATIO = 1.15  # one profile's times vary by about this much


def find_doubts(
    ledger: Ledger, suspects: list[Suspect], measured: float, profiled: float
) -> list[str]:
    """`measured` and `profiled` are ratios, with and without the timing's help."""
    doubts = []
    if math.log(profiled) / math.log(measured) < _REPRODUCED:
        doubts.append(f"under the profiler the ratio was {profiled:.2f}×, not {measured:.2f}×")
    if not suspects:
        return [*doubts, "no function stands out"]
    first = suspects[0]
    if first.seconds < _LEADING_SHARE * ledger.change:
        doubts.append("the change is spread over many functions")
    if sum(s.seconds for s in suspects if s.within is None) > _OFFSET * ledger.change:
        doubts.append("larger changes in both directions nearly cancel")
    faster_total = first.node.costs[1 - ledger.side].total
    times_alone = first.main.link is None and not first.node.edited
    if times_alone and first.seconds < (_CLEAR_RATIO - 1) * faster_total:
        doubts.append("it rests on a small difference in time, with no change in calls")
    return doubts
