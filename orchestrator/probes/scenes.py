"""The probe that records what reaches one of the user's lines.

Only `reduce` asks for it, so no comparison selects it.
"""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.model.scenes import Scenes
from orchestrator.probes import Probe


class ScenesProbe(Probe[Scenes]):
    name = "scenes"
    label = "Recording what reaches the line"
    record_type = Scenes
    untimed = True

    def applies(self, contrast: Contrast) -> bool:
        return False

    def compare(self, baseline: Scenes, env: Scenes, comparison: Comparison) -> None:
        return None


PROBE = ScenesProbe()
