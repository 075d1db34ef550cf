"""The unit of planning: cases that are measured side by side."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from orchestrator.measure.children import CaseEnded
from orchestrator.measure.executor import Rig
from orchestrator.measure.parents import ParentKey
from orchestrator.model.case import Case, Side
from orchestrator.model.sample import Visit

Probed = dict[Side, JsonValue | CaseEnded]


class Job(ABC):
    name: str
    cases: list[Case]
    key: ParentKey
    # Sides that discovery already found to be skipped or broken.
    ruled_out: dict[Side, CaseEnded]
    diagnosis_cost = 1.0  # of a probe, in visits
    _rig: Rig

    def __init_subclass__(cls) -> None:
        """Accepts the old calls, which passed a rig."""

        def without_rig(method: Any) -> Any:
            return lambda *args: method(*(each for each in args if not isinstance(each, Rig)))

        for name in ("shares_machine", "visit", "probe"):
            setattr(cls, name, without_rig(getattr(cls, name)))

    def shares_machine(self) -> bool:
        """Whether other jobs may be measured meanwhile, on other CPUs."""
        return False

    def enrol(self, rig: Rig) -> None:
        """Enter its cases in the run, once it is certain that this run measures them."""
        self.cases = [rig.recorder.case(case) for case in self.cases]
        samples = [
            rig.sample(side, 0, ending)
            for side, ending in self.ruled_out.items()
            if not rig.run.samples(*side)
        ]
        if samples:
            rig.recorder.save()
            rig.recorder.visit(Visit(samples=samples))

    @abstractmethod
    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        """One round. `seconds` is how long to measure each side, where the job has the choice."""

    @abstractmethod
    def probe(self, name: str, sides: Sequence[Side]) -> Probed:
        """Run the sides under the probe of that name."""
