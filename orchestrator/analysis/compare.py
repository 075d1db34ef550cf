"""From a stored run to its findings."""

import math

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.causes.findings import Explanation
from orchestrator.analysis.conditions import case_notices, machine_notices
from orchestrator.analysis.contrasts import NOTABLE_SHARE, Contrast, contrasts, remedy_contrasts
from orchestrator.analysis.findings import (
    Comparison,
    FailedProbe,
    Findings,
    Remedy,
    StatementComparison,
)
from orchestrator.analysis.memory import (
    compare_memory,
    compare_statement_memory,
    memory_detail,
    needs_growth_probe,
)
from orchestrator.analysis.native import compare_native
from orchestrator.analysis.outputs import compare_outputs
from orchestrator.analysis.verdicts import Series, Timing
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.run import Run

MOST_DETAILED = 200  # comparisons; the worst come first

_ORDER = ("slower", "failed", "inconclusive", "faster", "same", "skipped")


def analyse(run: Run) -> Findings:
    found = [
        (contrast, _compare(run, contrast))
        for case in run.manifest.cases
        for contrast in contrasts(run, case)
    ]
    found.sort(key=lambda item: _badness(item[1]))
    measured = [item for item in found if item[0].comparable]
    measured.sort(key=lambda item: not (item[1].time.changed or _needs_attention(item[1])))
    for contrast, comparison in measured[:MOST_DETAILED]:
        _add_detail(run, contrast, comparison)
    return Findings(
        comparisons=[comparison for _, comparison in found],
        remedies=_remedies(run),
        notices=run.manifest.notices + machine_notices(run),
        details_left_out=len(measured[MOST_DETAILED:]),
    )


def explanation_of(run: Run, contrast: Contrast, time: Timing) -> Explanation | None:
    return _explain(contrast, time, *_diagnoses(run, contrast))


def _diagnoses(run: Run, contrast: Contrast) -> tuple[Diagnosis, Diagnosis]:
    baseline, env = (
        run.diagnoses.get(side) or Diagnosis(case=side[0], env=side[1])
        for side in (contrast.baseline, contrast.other)
    )
    return baseline, env


def _explain(
    contrast: Contrast, time: Timing, baseline: Diagnosis, env: Diagnosis
) -> Explanation | None:
    if not (baseline.profile and env.profile):
        return None
    if contrast.case.kind == "reported":  # its value has no known unit, and covers only a part
        time = time.model_copy(update={"baseline_seconds": None, "seconds": None})
    return explain(baseline.profile, env.profile, time)


def _compare(run: Run, contrast: Contrast) -> Comparison:
    records = {record.name: record for record in run.manifest.environments}
    case, ours, theirs = contrast.case, records[contrast.baseline[1]], records[contrast.other[1]]
    comparison = Comparison(
        case=case,
        env=theirs.name,
        time=contrast.time(),
        different_interpreter=ours.python_id != theirs.python_id
        and not (ours.failure or theirs.failure),
    )
    if ending := contrast.ending():
        where = "" if ending.env == theirs.name else f"In the baseline, {ending.env}: "
        comparison.reason, comparison.detail = f"{where}{ending.reason}", ending.detail
        comparison.machine = ending.machine
        return comparison
    if case.kind == "peakmem":
        comparison.reason = "It measures memory, not time."
    if not contrast.rounds:
        return comparison
    baseline, env = contrast.paired_samples()
    comparison.machine = env[-1].machine
    comparison.first_call = contrast.first_call()
    comparison.sliced = any(sample.sliced for sample in env)
    comparison.notices = case_notices(contrast)
    comparison.output = compare_outputs(baseline, env)
    comparison.baseline_extras, comparison.extras = baseline[-1].extras, env[-1].extras
    comparison.parting = contrast.parting
    probed = needs_growth_probe(case, baseline, env)
    _add_memory_and_statements(contrast, comparison, _diagnoses(run, contrast) if probed else None)
    return comparison


def _add_memory_and_statements(
    contrast: Contrast, comparison: Comparison, diagnoses: tuple[Diagnosis, Diagnosis] | None
) -> None:
    baseline, env = contrast.paired_samples()
    growth = (diagnoses[0].growth, diagnoses[1].growth) if diagnoses else (None, None)
    if not contrast.parting:
        comparison.memory = compare_memory(contrast.case, baseline, env, *growth)
    if contrast.case.kind == "script":
        comparison.imports = contrast.imports()
        notable = contrast.notable_imports()
        comparison.has_slower_imports = notable is not None and notable.verdict == "slower"
        comparison.regions = [
            StatementComparison(
                statement=contrast.case.regions[each.index],
                time=each.time,
                memory=compare_statement_memory(each.index, baseline, env, *growth),
                body_share=each.body_share,
                headlined=each.time.verdict == "slower" and (each.body_share or 0) >= NOTABLE_SHARE,
            )
            for each in contrast.regions()
        ]


def _add_detail(run: Run, contrast: Contrast, comparison: Comparison) -> None:
    baseline, env = contrast.paired_samples()
    ours, theirs = _diagnoses(run, contrast)
    comparison.series = Series(
        baseline=[
            [p.baseline] if p.baseline_batches is None else p.baseline_batches.tolist()
            for p in contrast.pairs
        ],
        env=[[p.env] if p.env_batches is None else p.env_batches.tolist() for p in contrast.pairs],
    )
    comparison.failed_probes = [
        FailedProbe(probe=probe, env=diagnosis.env, reason=reason)
        for diagnosis in (ours, theirs)
        for probe, reason in diagnosis.problems.items()
    ]
    worst = comparison.worst_statement
    if worst and comparison.time.verdict != "slower" and ours.profile and theirs.profile:
        comparison.explanation = explain(
            ours.profile, theirs.profile, worst.time, worst.statement.line
        )
    else:
        comparison.explanation = _explain(contrast, comparison.time, ours, theirs)
    comparison.memory_detail = memory_detail(
        contrast.case, baseline, env, ours.growth, theirs.growth
    )
    if ours.ops and theirs.ops:
        comparison.ops = compare_native(ours.ops, theirs.ops)
    if ours.symbols and theirs.symbols:
        comparison.symbols = compare_native(ours.symbols, theirs.symbols)


def _needs_attention(comparison: Comparison) -> bool:
    return (
        comparison.is_slowdown
        or comparison.has_slower_imports
        or comparison.parting is not None
        or comparison.memory.verdict == "more"
        or comparison.output.verdict == "differs"
    )


def _badness(comparison: Comparison) -> tuple[float, float, str, str]:
    rank: float = 0 if comparison.is_slowdown else _ORDER.index(comparison.time.verdict)
    if _needs_attention(comparison):
        rank = min(rank, 0.5)
    return rank, -math.log(comparison.time.ratio or 1.0), comparison.case.name, comparison.env


def _remedies(run: Run) -> list[Remedy]:
    cases = {case.name: case for case in run.manifest.cases}
    remedies = []
    for case in run.manifest.cases:
        for contrast in remedy_contrasts(run, case) if case.reference in cases else []:
            reference = cases[contrast.baseline[0]]
            remedy = Remedy(
                case=case, reference=reference, env=contrast.other[1], time=contrast.time()
            )
            if contrast.rounds:
                remedy.output = compare_outputs(*contrast.paired_samples())
            remedies.append(remedy)
    return remedies
