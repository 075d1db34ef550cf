"""The probe that profiles one slower line by itself, to find why that line is slower.

It is used when speed-ups on other lines would hide the causes in the profile of the whole case.
"""

from collections.abc import Sequence

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.causes.findings import Explanation
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.lines.compare import compare_lines
from orchestrator.analysis.lines.findings import LineComparison
from orchestrator.model.profile import STATEMENT, Profile
from orchestrator.probes import Probe
from orchestrator.probes.cprofile import as_shown
from orchestrator.sources.top_level import statement_starts
from orchestrator.worker.protocol import ProbeOptions

_LEAST_EXPLAINED_SHARE = 0.75  # of a line's loss; with less, gains offset the rest


class LineProfileProbe(Probe[Profile]):
    name = "line_profile"
    label = "Profiling a line"
    record_type = Profile
    order = 25

    def applies(self, contrast: Contrast) -> bool:
        return _offset_line(contrast) is not None

    def options(self, found: Sequence[Contrast]) -> ProbeOptions:
        """Returns the options that tell the worker to profile the line that lost the most time.

        Only one line can be chosen, since all sides are compared with the same profile of the
        baseline.
        """
        # The first profile may since have put an early verdict in doubt, and with it the line's.
        offset = list(filter(None, map(_offset_line, found)))
        ranked = (line for each in found for line in compare_lines(each).ranked[:1])
        place = max(offset or ranked, key=lambda each: each.time.lost).location
        starts = statement_starts(found[0].run.sources.get(place.file, ""))
        lines = {place.line, *(line for line, start in starts.items() if start == place.line)}
        return {"focus_file": None if place.in_workload else place.file, "focus_lines": [*lines]}

    def compare(
        self, baseline: Profile, env: Profile, comparison: Comparison
    ) -> Explanation | None:
        worst = comparison.lines.worst
        if worst is None or not all(_is_of(worst, each) for each in (baseline, env)):
            return None
        found = explain(baseline, env, worst.time)
        found.only_in = worst.location.key
        return as_shown(found, comparison, baseline, env) if found.causes else None


PROBE = LineProfileProbe()


def _offset_line(contrast: Contrast) -> LineComparison | None:
    lines = compare_lines(contrast)
    if (worst := lines.worst) is None:
        return None
    body, statements = contrast.time(), [e.time for e in contrast.regions() if e.headlined]
    # The profile explains the body's loss or, failing that, the worst statement's.
    explained = max((time.lost for time in ([body] if body.worse else statements)), default=0.0)
    # A shorter wait for another thread hides no cause, since it is in no function that works.
    explained -= sum(min(0.0, e.time.lost) for e in lines.ranked if e.time.obstacle == "overlapped")
    return worst if explained < _LEAST_EXPLAINED_SHARE * worst.time.lost else None


def _is_of(line: LineComparison, profile: Profile) -> bool:
    """Returns whether the profile was taken of this line.

    Rounds that were measured after the profile may have made another line the worst.
    """
    return any((f.name, f.line) == (STATEMENT, line.location.line) for f in profile.functions)
