"""The unit of scheduling: cases that are measured side by side."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from pydantic import JsonValue

from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.processes.parents import ParentKey
from orchestrator.measure.recorder import Recorder
from orchestrator.model.case import Case, Side
from orchestrator.model.sample import Sample, Visit
from orchestrator.worker.protocol import ProbeOptions

MAX_CASES = 20_000

Probed = dict[Side, JsonValue | CaseEnded]


class Job(ABC):
    """A group of cases that are measured together. Each kind of workload has its own subclass."""

    diagnosis_cost = 2.0  # of a probe, in visits, with the redaction and analysis of its record

    def __init__(self, name: str, key: ParentKey, executor: Executor, recorder: Recorder) -> None:
        self.name = name
        self.key = key
        self.executor = executor
        self.recorder = recorder
        self.cases: list[Case] = []
        # Sides that were found to be skipped or broken before the first round.
        self.ruled_out: dict[Side, CaseEnded] = {}
        self.starts_processes: bool | None = None  # of a program; None until a round has shown it

    def shares_machine(self) -> bool:
        """Returns whether other jobs may be measured at the same time, on other CPUs."""
        return False

    def register(self) -> None:
        """Adds the job's cases to the run.

        This is called once the cases are certain to be measured.
        """
        self.cases = [self.recorder.case(case) for case in self.cases]
        samples = [
            self.recorder.sample(side, 0, ending)
            for side, ending in self.ruled_out.items()
            if not self.samples(*side)
        ]
        if samples:
            self.recorder.save()
            self.recorder.visit(Visit(samples=samples))

    def samples(self, case: str, env: str) -> list[Sample]:
        """Returns the samples that earlier rounds took of one case in one environment."""
        return self.recorder.run.samples(case, env)

    @abstractmethod
    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        """Measures the sides for one round.

        `seconds` is how long to measure each side, where the job has the choice.
        """

    def shared_seconds(self, probe: str, sides: Sequence[Side]) -> float:
        """Returns the seconds of a round that several executions under a probe pay only once."""
        return 0.0

    def has_ridden(self, probe: str, sides: Sequence[Side]) -> bool:
        """Returns whether a probe needs no execution, because it shared another's."""
        return False

    def probe(self, name: str, sides: Sequence[Side], more: ProbeOptions | None = None) -> Probed:
        """Runs the sides under the probe of that name, if the job can.

        `more` adds to the probe's own options.
        """
        return {}
