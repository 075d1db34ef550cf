"""After the timing: the profile of every case, and costlier probes where they would tell more."""

import math
from collections.abc import Callable, Sequence

from pydantic import ValidationError

from orchestrator.analysis.compare import explanation_of
from orchestrator.analysis.contrasts import Contrast, contrasts, sides_of
from orchestrator.analysis.memory import (
    SUSPECT_GROWTH_OF_CALLS_MB,
    compare_memory,
    leak_suspicion,
    needs_growth_probe,
)
from orchestrator.measure.children import CaseEnded
from orchestrator.measure.executor import Rig
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.lanes import Dispatch
from orchestrator.model.case import Side
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.records import Notice
from orchestrator.model.run import Settings

_MOST_UNCHANGED_PROFILES = 200  # jobs; a report leaves out such detail for larger runs anyway
_MOST_QUICK_PROFILES = 8
_MOST_GROWTH_PROBES = 8
_MOST_FALSE_SUSPECTS = 3
_MOST_OP_PROBES = 3
_MOST_SYMBOL_PROBES = 1
_FIXED_SECONDS = {"symbols": 10.0}  # perf takes that or more to read TensorFlow's symbols
_LONGEST_NATIVE_PROBE = 60.0  # seconds for a visit
_LEAST_PATIENCE = 5.0
_NATIVE_SHARE = 0.5


def profiled_share(settings: Settings, jobs: int) -> float:
    """Of the jobs, roughly, before anything is known of them."""
    most = 2 * _MOST_QUICK_PROFILES if settings.quick else jobs
    return min(1.0, most / jobs) if settings.diagnose else 0.0


def diagnose(rig: Rig, jobs: Sequence[Job]) -> None:
    measured = {job.name: _measured(rig, job) for job in jobs}
    # Worst first, in case the budget runs out.
    ranked = sorted(
        (job for job in jobs if measured[job.name]),
        key=lambda job: -max(map(_slowdown, measured[job.name])),
    )
    most = _MOST_QUICK_PROFILES if rig.settings.quick else _MOST_UNCHANGED_PROFILES
    profiled = [
        job
        for position, job in enumerate(ranked)
        if position < most or any(c.time().changed for c in measured[job.name])
    ]
    if not rig.settings.budget:
        profiled.sort(key=lambda job: job.key)
    growing = [(job, list(filter(_grows, measured[job.name]))) for job in ranked]
    growing.sort(key=lambda item: -max(map(_leak_suspicion, item[1]), default=0.0))
    leaking = [
        (job, [each for each in found if _leak_suspicion(each) > SUSPECT_GROWTH_OF_CALLS_MB])
        for job, found in growing
    ]
    # Without a suspect, one plateau is probed for its allocation sites.
    most = 2 if rig.settings.quick else _MOST_GROWTH_PROBES
    suspects = _first(leaking, most) or _first(growing, 1)
    # A verdict hangs on this probe, and only an explanation on the others.
    _run_probe(rig, "growth", "Watching memory", suspects, _enough_are_cleared)
    _run_probe(rig, "profile", "Profiling", [(job, measured[job.name]) for job in profiled])
    if not rig.settings.quick:
        native = [(job, [c for c in measured[job.name] if _is_native(rig, c)]) for job in ranked]
        native = [item for item in native if _visit_seconds(rig, item[1]) < _LONGEST_NATIVE_PROBE]
        _run_probe(rig, "ops", "Timing ops", _first(native, _MOST_OP_PROBES))
        _run_probe(rig, "symbols", "Sampling native code", _first(native, _MOST_SYMBOL_PROBES))


Work = list[tuple[Job, list[Contrast]]]


def _first(work: Work, count: int) -> Work:
    return [item for item in work if item[1]][:count]


def _measured(rig: Rig, job: Job) -> list[Contrast]:
    return [
        contrast
        for case in job.cases
        if case.kind in ("time", "script", "reported")
        for contrast in contrasts(rig.run, case)
        if contrast.comparable
    ]


def _slowdown(contrast: Contrast) -> float:
    return math.log(contrast.time().ratio or 1.0)


def _grows(contrast: Contrast) -> bool:
    baseline, env = contrast.paired_samples()
    return contrast.case.kind != "reported" and needs_growth_probe(contrast.case, baseline, env)


def _leak_suspicion(contrast: Contrast) -> float:
    baseline, env = contrast.paired_samples()
    return leak_suspicion(contrast.case, baseline, env)


def _enough_are_cleared(rig: Rig, probed: Work) -> bool:
    """The likeliest leaks come first, so after a few that are none, the rest hardly will be."""
    cleared = sum(not any(_leaks(rig, each) for each in found) for _, found in probed)
    return cleared >= (1 if rig.settings.quick else _MOST_FALSE_SUSPECTS)


def _leaks(rig: Rig, contrast: Contrast) -> bool:
    baseline, env = contrast.paired_samples()
    stored = (rig.run.diagnoses.get(side) for side in (contrast.baseline, contrast.other))
    before, after = (each.growth if each else None for each in stored)
    return compare_memory(contrast.case, baseline, env, before, after).leak


def _is_native(rig: Rig, contrast: Contrast) -> bool:
    time = contrast.time()
    if time.verdict != "slower" or contrast.case.kind == "reported":
        return False
    explanation = explanation_of(rig.run, contrast, time)
    change = (time.seconds or 0.0) - (time.baseline_seconds or 0.0)
    return explanation is not None and (explanation.native_change or 0.0) > _NATIVE_SHARE * change


def _visit_seconds(rig: Rig, found: Sequence[Contrast]) -> float:
    samples = [rig.run.samples(*side)[-1] for side in sides_of(found)]
    return sum(sum(s.batches.wall) + sum(each.wall for each in s.regions) for s in samples)


def _run_probe(
    rig: Rig, name: str, label: str, work: Work, enough: Callable[[Rig, Work], bool] | None = None
) -> None:
    waiting = {
        job.name: _FIXED_SECONDS.get(name, 0.0) + _visit_seconds(rig, found) * job.diagnosis_cost
        for job, found in work
    }
    budget = rig.settings.budget or math.inf
    done: set[str] = set()

    def stored(side: Side) -> Diagnosis:
        return rig.run.diagnoses.get(side) or Diagnosis(case=side[0], env=side[1])

    def wanted(job: Job, sides: Sequence[Side]) -> bool:
        if enough and enough(rig, [item for item in work if item[0].name in done]):
            return False
        rig.progress.step(label, len(work) - len(waiting), len(work), sum(waiting.values()))
        cost = waiting.pop(job.name)
        if all(getattr(each, name) or name in each.problems for each in map(stored, sides)):
            done.add(job.name)  # before an interruption
            return False
        if rig.recorder.seconds + cost > budget:
            message = "The budget left no time to look into the causes of every case."
            rig.recorder.notice(Notice(message=message, remedy="Raise --budget."))
            return False
        rig.patience = max(_LEAST_PATIENCE, (budget - rig.recorder.seconds) / len(sides))
        return True

    def keep(job: Job, probed: Probed, lanes: int) -> None:
        done.add(job.name)
        for side, result in probed.items():
            rig.recorder.diagnosis(_with_result(stored(side), name, result))

    dispatch = Dispatch(rig, wanted, lambda job, sides: job.probe(rig, name, sides), _failed, keep)
    dispatch.run([(job, sides_of(found)) for job, found in work])


def _failed(probed: Probed) -> bool:
    return any(isinstance(each, CaseEnded) and each.status == "failed" for each in probed.values())


def _with_result(diagnosis: Diagnosis, name: str, result: object) -> Diagnosis:
    if isinstance(result, CaseEnded):
        diagnosis.problems[name] = result.reason
        return diagnosis
    try:
        extended = Diagnosis.model_validate({**dict(diagnosis), name: result})
    except ValidationError as error:
        diagnosis.problems[name] = f"The probe's result cannot be used: {error.errors()[0]['msg']}."
        return diagnosis
    if extended.profile and (problem := extended.profile.problem()):
        extended.profile, extended.problems["profile"] = None, problem
    return extended
