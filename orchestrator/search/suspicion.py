"""Which differences to try first, going by the profile diff."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis.compare import explanation_of
from orchestrator.analysis.timing.cases import Contrast
from orchestrator.results.run import Run
from orchestrator.search.differences import PYTHON, VARIABLE

_TELLING = 0.3  # of the change; a package with less under it comes after what no profile shows


def by_suspicion(names: Sequence[str], run: Run, contrast: Contrast) -> list[str]:
    time = contrast.time()
    explanation = explanation_of(run, contrast, time)
    lost: dict[str, float] = defaultdict(float)  # the most under any one function of a module
    for change in (*explanation.causes, *explanation.functions) if explanation else ():
        module = change.function.partition(":")[0].partition("/")[0].partition(".")[0]
        lost[module] = max(lost[module], change.total - change.baseline_total)
    telling = _TELLING * abs((time.seconds or 0.0) - (time.baseline_seconds or 0.0))

    def suspicion(name: str) -> float:
        if name == PYTHON or name.startswith(VARIABLE):
            return telling
        records = run.manifest.environments
        return max((lost[m] for r in records for m in r.modules.get(name, ())), default=0.0)

    return sorted(names, key=lambda name: -suspicion(name))
