"""Where in a library the findings say to look."""

import pytest

from orchestrator.analysis.causes.findings import Counter, Explanation
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.verdicts import Timing
from orchestrator.changes.evidence import is_native
from orchestrator.model.case import Case

LARGER = Counter(name="graph nodes added", baseline=104, count=3658)


@pytest.mark.parametrize(("moved", "expected"), [([], True), ([LARGER], False)])
def test_time_in_a_graph_that_python_made_larger_is_not_blamed_on_native_code(moved, expected):
    found = Explanation(change="slower", mostly_native=True, moved_counters=moved)
    case = Case(name="job", workload="job", kind="script")
    comparison = Comparison(case=case, env="new", time=Timing(), probes={"profile": found})
    assert is_native(comparison, "time") is expected
