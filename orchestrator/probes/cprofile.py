"""The probe that finds which Python functions take the time, in the cases that changed."""

import re
from collections.abc import Sequence

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.causes.findings import Explanation
from orchestrator.analysis.compare import compare_sides
from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison, Waits
from orchestrator.analysis.lines.flame import add_titles
from orchestrator.analysis.step_findings import StepComparison
from orchestrator.analysis.steps import compare_steps
from orchestrator.analysis.typical_steps import typical_steps
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.case import Case
from orchestrator.model.profile import CHILDREN, Profile
from orchestrator.model.run import Settings
from orchestrator.probes import Probe, Targets, first
from orchestrator.worker.protocol import ProbeOptions

QUICK_PROFILES = 8  # jobs, besides those that changed
_MOST_UNCHANGED_JOBS = 200  # a report leaves out such detail for larger runs anyway
_WAIT_FOR_CHILD = re.compile(r"\b(subprocess|multiprocessing|posix\.(wait\w*|system))\b")


class ProfileProbe(Probe[Profile]):
    name = "profile"
    label = "Profiling"
    record_type = Profile
    order = 20
    any_order = True

    def applies(self, contrast: Contrast) -> bool:
        """Returns whether there is a change to explain: in time, in memory, or in a part's time."""
        found = compare_sides(contrast)
        conclusion = conclusion_of(found)
        if conclusion.has("step", "startup", "line", "statement", "line_memory"):
            return True
        if conclusion.has("memory") and not found.memory.is_of_imports:
            return True
        if found.steps and found.steps.per_step.worse:
            return True
        # The imports have their own profile, and a changed result has its own probe.
        is_incidental = conclusion.is_regression and not contrast.time().worse
        return contrast.time().looks_slower or (contrast.time().changed and not is_incidental)

    def rides_with(self, other: str, found: Sequence[Contrast]) -> bool:
        """Shares the execution that profiles the imports, unless other processes do the work."""
        is_alone = not any(each.rounds[-1][1].started_processes for each in found if each.rounds)
        return other == "import_profile" and is_alone and any(map(self.applies, found))

    def select(self, measured: Targets, settings: Settings) -> Targets:
        most = QUICK_PROFILES if settings.quick else _MOST_UNCHANGED_JOBS
        asked = first(measured.items(), most) if settings.profile_all else {}
        changed = {job: list(filter(self.applies, found)) for job, found in measured.items()}
        worse = {job: [c for c in found if not _is_a_gain(c)] for job, found in changed.items()}
        chosen = worse if any(worse.values()) else changed  # a loss is what the user came for
        return first(((job, asked.get(job) or found) for job, found in chosen.items()), None)

    def problem(self, record: Profile) -> str | None:
        return record.problem()

    def options(self, found: Sequence[Contrast]) -> ProbeOptions:
        """Has a cut job's steady steps profiled apart, and of a whole loop only typical ones."""
        if len(found) == 1 and (typical := typical_steps(found[0])):
            return {"typical_steps": typical}
        steps = compare_steps(found[0]) if found and found[0].is_cut else None
        return {"steady_steps": [steps.warm_up, steps.last_checkpoint]} if steps else {}

    def compare(self, baseline: Profile, env: Profile, comparison: Comparison) -> Explanation:
        case, worst = comparison.case, comparison.worst_region
        exit_line = _exit_line(case)
        if by_phase := _by_phase(baseline, env, comparison.steps, comparison.measured):
            found = by_phase
        elif worst and comparison.measured.verdict != "slower":
            found = explain(baseline, env, worst.time, worst.region.line, exit_line)
        else:
            time = _as_profiled(case, comparison.measured)
            found = explain(baseline, env, time, exit_line=exit_line)
        return as_shown(
            _unless_in_children(found, comparison.waits, env), comparison, baseline, env
        )


PROBE = ProfileProbe()


def _is_a_gain(contrast: Contrast) -> bool:
    return contrast.time().better and not conclusion_of(compare_sides(contrast)).is_regression


def explanation_of(contrast: Contrast, time: Timing) -> Explanation | None:
    baseline, env = (diagnosis.records.get(PROBE.name) for diagnosis in contrast.diagnoses())
    if not (baseline and env):
        return None
    steps, case = compare_steps(contrast) if contrast.is_cut else None, contrast.case
    found = _by_phase(baseline, env, steps, time) or explain(
        baseline, env, _as_profiled(case, time), None, _exit_line(case)
    )
    return _unless_in_children(found, contrast.waits(), env)


def _by_phase(
    baseline: Profile, env: Profile, steps: StepComparison | None, window: Timing
) -> Explanation | None:
    """Explains a cut job's slower steps and its slower start-up, each by itself.

    The one that loses more over the whole job leads. It returns None if neither is slower, or if
    the profiles do not tell them apart.
    """
    if not (steps and steps.window) or (count := steps.last_checkpoint - steps.warm_up) < 1:
        return None
    step = steps.per_step
    before, after = (count * (each or 0.0) for each in (step.baseline_seconds, step.seconds))
    rest = (window.baseline_seconds or 0.0) - before, (window.seconds or 0.0) - after
    found = []
    for in_steps, time, (was, now) in ((True, step, (before, after)), (False, steps.startup, rest)):
        old, new = baseline.of_phase(in_steps), env.of_phase(in_steps)
        if old and new and time and time.worse and 0 < was < now:
            seconds = {"baseline_seconds": was, "seconds": now, "ratio": now / was}
            each = explain(old, new, time.model_copy(update=seconds))
            each.steps, each.is_of_startup = count if in_steps else None, not in_steps
            found.append(each)
    if len(found) == 2:
        is_brief = steps.startup and steps.total and steps.total * step.lost < steps.startup.lost
        found = found[::-1] if is_brief else found
        found[0].other_phase = found[1]
    return next(iter(found), None)


def as_shown(found: Explanation, comparison: Comparison, *profiles: Profile) -> Explanation:
    """Gives the explanation the flame graph from sampled stacks, if there is one, and returns it.

    That graph replaces the one that was inferred from the profile.
    """
    if comparison.lines.flame:
        add_titles(comparison.lines.flame, profiles)
        found.flame, found.flame_sampled = comparison.lines.flame, True
    return found


def _unless_in_children(found: Explanation, waits: Waits, profile: Profile) -> Explanation:
    """Returns the explanation without its causes if the time was lost in child processes.

    A function that only waits for a child is not a cause. A child that is itself waiting uses no
    CPU, so its CPU time shows nothing. The test is then whether the first cause lies in code that
    waits for children, such as `subprocess`.
    """
    places = (p for c in found.causes[:1] for p in (c.function, c.caller or "", *c.path))
    awaited = waits.beside_children and any(map(_WAIT_FOR_CHILD.search, places))
    unseen = waits.children_worked and all(each.name != CHILDREN for each in profile.functions)
    if found.change and (unseen or awaited):
        kept = {"change", "script", "line", "exit_line", "counters", "flame", "functions"}
        kept.add("start_methods")
        return Explanation(in_children=True, **{name: getattr(found, name) for name in kept})
    return found


def _exit_line(case: Case) -> int | None:
    return next((region.line for region in case.regions if region.is_exit), None)


def _as_profiled(case: Case, time: Timing) -> Timing:
    """Returns the timing, without its seconds if the case times itself.

    A case's own timing has no known unit, and covers only a part of what was profiled.
    """
    unknown = {"baseline_seconds": None, "seconds": None}
    return time.model_copy(update=unknown) if case.self_timed else time
