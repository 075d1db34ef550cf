"""The probe that records which functions the calls in the user's code reach.

Only `fix` asks for it, so no comparison selects it.
"""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.model.calls import Calls
from orchestrator.probes import Probe


class CallsProbe(Probe[Calls]):
    name = "calls"
    label = "Following calls"
    record_type = Calls
    untimed = True

    def applies(self, contrast: Contrast) -> bool:
        return False

    def compare(self, baseline: Calls, env: Calls, comparison: Comparison) -> None:
        return None


PROBE = CallsProbe()
