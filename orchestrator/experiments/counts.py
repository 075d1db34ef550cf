"""Finds an exact count that tells a good side from a bad one, so that one execution can judge."""

from dataclasses import dataclass
from typing import Any

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.native import ops_that_lost
from orchestrator.experiments.subject import Subject
from orchestrator.model.change import StepBasis

# Calls repeat to about 0.1%, but other changes between two releases move them by a few percent.
_LEAST_RATIO_OF_CALLS = 1.1
_LEAST_RATIO_OF_OPS = 2.0
_MOST_SECONDS_PER_CALL = 2e-6  # if each extra call would have to take longer, they are not the loss


@dataclass(frozen=True)
class Count:
    """The number of Python calls that a probe sees, or of the ops of one type that are made."""

    probe: str
    op: str = ""
    in_steps: bool = False
    good: float = 0.0
    bad: float = 0.0

    @property
    def basis(self) -> StepBasis:
        return "ops" if self.op else "calls"

    def of(self, record: Any) -> float:
        if self.op:
            return float(record.made.get(self.op, 0))
        profile = (record.of_phase(True) if self.in_steps else None) or record
        return float(sum(t.calls for s in profile.sections for t in s.tallies) / profile.calls)

    def share(self, count: float) -> float:
        """Returns where a count lies between the good side's, at 0, and the bad side's, at 1."""
        return (count - self.good) / (self.bad - self.good)


def profile_probe(subject: Subject) -> str:
    return "import_profile" if subject.region and subject.region.is_import else "profile"


def telling_count(subject: Subject, contrast: Contrast, comparison: Comparison) -> Count | None:
    """Returns a count that follows a slowdown between two diagnosed sides, or None."""
    if subject.is_binary or subject.metric != "time":
        return None
    probe = profile_probe(subject)
    explanation = comparison.probes.get(probe)
    if not (explanation and explanation.change == "slower"):
        return None
    calls = _measured(Count(probe, in_steps=bool(explanation.steps)), contrast)
    are_enough = (calls.bad - calls.good) * _MOST_SECONDS_PER_CALL > explanation.lost
    if (
        are_enough
        and calls.bad > _LEAST_RATIO_OF_CALLS * calls.good
        and not explanation.mostly_native
    ):
        return calls
    for op in ops_that_lost(comparison.probes.get("ops", []), explanation.lost):
        ops = _measured(Count("ops", op.maker.made_as), contrast) if op.maker else None
        if ops and ops.bad > _LEAST_RATIO_OF_OPS * ops.good:
            return ops
    return None


def _measured(count: Count, contrast: Contrast) -> Count:
    good, bad = (count.of(each.records[count.probe]) for each in contrast.diagnoses())
    return Count(count.probe, count.op, count.in_steps, good, bad)
