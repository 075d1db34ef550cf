"""What a job's first round decided for the later ones: the steps to count, and where to cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.model.case import Region
from orchestrator.model.sample import Sample
from orchestrator.model.steps import LoopCut, Unit, WindowCause
from orchestrator.worker.protocol import CutOrder, Orders, StepOrders


@dataclass(frozen=True)
class StepPlan:
    unit: Unit | None
    cuts: Sequence[LoopCut]
    cause: WindowCause
    seconds: float  # that the slowest side takes, with its imports
    body_seconds: float
    is_tried: bool = True  # a stored round has followed it

    @property
    def orders(self) -> Orders:
        """Returns the part of a task that tells a worker which steps to count and where to cut."""
        cuts = {cut.loop.key: CutOrder(steps=cut.steps, stops=cut.stops) for cut in self.cuts}
        steps = StepOrders(cuts=cuts)
        if self.unit:
            steps["unit"] = self.unit.key
        return {"steps": steps}


def plan_of(earlier: Sequence[Sequence[Sample]], regions: Sequence[Region]) -> StepPlan | None:
    """Returns the plan that the latest round followed, or None if there is none to follow."""
    latest = [s[-1] for s in earlier if s and s[-1].status == "ok"]
    windows = [sample.window for sample in latest if sample.window]
    if not latest or not all(window.cuts for window in windows):
        return None
    unit = next((sample.steps.unit for sample in latest if sample.steps), None)
    cuts = list({cut.loop.key: cut for window in windows for cut in window.cuts}.values())
    cause = windows[0].cause if windows else "length"
    if not regions:  # its length is not stored
        return StepPlan(unit, cuts, cause, math.inf, math.inf)
    whole = max(sum(part.wall for part in sample.regions) for sample in latest)
    body = max(sum(p.wall for p in s.regions if not regions[p.index].is_import) for s in latest)
    return StepPlan(unit, cuts, cause, whole, body)
