"""Traces, Sessions, graph nodes, datasets and iterators, on both sides."""

from collections import defaultdict

from orchestrator.analysis.causes.model import Counter
from orchestrator.model.profile import Profile


def compare_counters(baseline: Profile, env: Profile, line: int | None = None) -> list[Counter]:
    """Per call of the case. `line` keeps one statement of a script."""
    old, new = _per_call(baseline, line), _per_call(env, line)
    return [Counter(name=name, baseline=old[name], count=new[name]) for name in {**old, **new}]


def _per_call(profile: Profile, line: int | None) -> dict[str, float]:
    counts: dict[str, float] = defaultdict(float)
    for section in profile.sections:
        if line in (None, section.line):
            for name, count in section.counters.items():
                counts[name] += count / max(profile.calls, 1)
    return counts
