"""Computes the findings of a stored run: the verdicts on each case, and the reasons for them."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.conditions import baseline_notices, case_notices, machine_notices
from orchestrator.analysis.contrasts import Contrast, contrasts, remedy_contrasts
from orchestrator.analysis.devices import compare_devices
from orchestrator.analysis.findings import (
    Comparison,
    FailedProbe,
    Findings,
    FixedCost,
    Remedy,
    Series,
)
from orchestrator.analysis.fixed_cost import find_fixed_cost
from orchestrator.analysis.halts import one_sided_halt
from orchestrator.analysis.holders import guilty_holders
from orchestrator.analysis.interpreters import interpreter_effect, python_share
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.analysis.lines.allocations import mark_allocating_line
from orchestrator.analysis.lines.compare import compare_lines
from orchestrator.analysis.lines.unproved import mark_unproved
from orchestrator.analysis.memory import (
    compare_memory,
    growth_of,
    memory_detail,
    needs_growth_probe,
    net_of,
)
from orchestrator.analysis.outputs import output_of
from orchestrator.analysis.programs import judge_program
from orchestrator.analysis.steps import compare_steps
from orchestrator.analysis.suites import keep_to_one_verdict
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.run import Run

MOST_DETAILED = 200  # comparisons; the worst come first
_ORDER = ("slower", "failed", "inconclusive", "faster", "same", "skipped")


class ComparesRecords(Protocol):
    """The part of a probe that analysis uses: its name, and how it compares two sides' data."""

    name: str
    needs_first_side: bool

    def finding(self, baseline: Diagnosis, env: Diagnosis, comparison: Comparison) -> object: ...


def analyse(
    run: Run, probes: Sequence[ComparesRecords], most_detailed: int = MOST_DETAILED
) -> Findings:
    """Returns the findings of a run. `orchestrator.probes.analyse` calls this with every probe."""
    found = [
        (contrast, compare_sides(contrast))
        for case in run.manifest.cases
        for contrast in contrasts(run, case)
    ]
    fixed_costs = list(_take_out_fixed_costs(found))
    found.sort(key=lambda item: _badness(item[1]))
    measured = [item for item in found if item[0].comparable]
    measured.sort(
        key=lambda item: (
            not (
                item[1].case.is_total
                or item[1].time.changed
                or conclusion_of(item[1]).is_regression
            )
        )
    )
    for contrast, comparison in measured[:most_detailed]:
        _add_detail(contrast, comparison, probes)
    for _, comparison in found:
        if run.manifest.change and run.manifest.change.case == comparison.case.name:
            comparison.change = run.manifest.change
    return Findings(
        comparisons=[comparison for _, comparison in found],
        remedies=list(_remedies(run)),
        fixed_costs=fixed_costs,
        notices=[*baseline_notices(run), *run.manifest.notices, *machine_notices(run)],
        details_left_out=len(measured[most_detailed:]),
    )


def compare_sides(contrast: Contrast) -> Comparison:
    """Returns what the rounds show of one case in one environment, without probes' findings."""
    records = {record.name: record for record in contrast.run.manifest.environments}
    case, ours, theirs = contrast.case, records[contrast.baseline[1]], records[contrast.other[1]]
    comparison = Comparison(
        case=case,
        env=theirs.name,
        time=contrast.time(),
        different_interpreter=ours.python_id != theirs.python_id
        and not (ours.failure or theirs.failure),
    )
    if ending := contrast.ending():
        comparison.ending, comparison.machine = ending, ending.machine
        comparison.halt = one_sided_halt(contrast)
    if ending or not contrast.rounds:
        return comparison
    baseline, env = contrast.paired_samples()
    comparison.machine = env[-1].machine
    if not contrast.is_tracked and comparison.time.ratio is not None:
        comparison.interpreter = interpreter_effect(
            contrast.run.manifest, comparison.env, comparison.machine
        )
    comparison.devices = compare_devices(contrast.run, baseline, env)
    comparison.first_call = contrast.first_call()
    comparison.sliced = any(sample.sliced for sample in env)
    comparison.windowed = any(sample.window for sample in env)
    comparison.steps = compare_steps(contrast)
    comparison.notices = list(case_notices(contrast))
    comparison.output = output_of(contrast)
    comparison.baseline_extras, comparison.extras = baseline[-1].extras, env[-1].extras
    comparison.parting = contrast.parting
    growth = growth_of(contrast) if needs_growth_probe(case, baseline, env) else None
    if not contrast.parting:
        comparison.memory = compare_memory(case, baseline, env, growth)
    if case.regions:
        comparison.imports = contrast.imports()
        notable = contrast.notable_imports()
        comparison.has_slower_imports = notable is not None and notable.verdict == "slower"
        comparison.regions = contrast.regions()
        comparison.lines = compare_lines(contrast)
        for each in comparison.regions:
            each.memory = compare_memory(case, baseline, env, growth, each.index)
        if case.is_total:
            keep_to_one_verdict(comparison)
        worst = comparison.worst_region if comparison.time.verdict != "slower" else None
        comparison.waits = contrast.waits(worst.index if worst else None)
    if len(contrast.rounds) < MIN_ROUNDS and contrast.work.is_left_to_chance:
        _doubt_memory(comparison)
    if case.is_program and not contrast.parting:
        judge_program(comparison, contrast)
    mark_unproved(comparison)
    return comparison


def _doubt_memory(comparison: Comparison) -> None:
    """Takes back each change in the body's memory. Too few rounds show how far chance moves it."""
    body = (each.memory for each in comparison.regions if not each.region.is_import)
    estimates = []
    for memory in (comparison.memory, *body):
        memory.may_be_chance = True
        estimates += [memory.peak, memory.retained]
    imports = comparison.memory.imports
    if imports and not imports.taken.changed:
        estimates.append(imports.whole)
    for each in estimates:
        if each and each.changed:
            each.verdict = "inconclusive"
    for line in comparison.lines.ranked:
        line.memory = None


def _take_out_fixed_costs(found: Sequence[tuple[Contrast, Comparison]]) -> Iterator[FixedCost]:
    for env in dict.fromkeys(comparison.env for _, comparison in found):
        own = [item for item in found if item[1].env == env]
        if cost := find_fixed_cost(env, [comparison.memory for _, comparison in own]):
            for contrast, comparison in own:
                comparison.memory = net_of(cost, comparison.memory, contrast)
            yield cost


def _add_detail(
    contrast: Contrast, comparison: Comparison, probes: Sequence[ComparesRecords]
) -> None:
    comparison.series = Series(
        baseline=[
            [p.baseline] if p.baseline_batches is None else p.baseline_batches.tolist()
            for p in contrast.pairs
        ],
        env=[[p.env] if p.env_batches is None else p.env_batches.tolist() for p in contrast.pairs],
    )
    diagnoses = contrast.diagnoses()
    for probe in probes:
        if probe.needs_first_side and contrast.run.manifest.has_other_baseline:
            continue
        if (found := probe.finding(*diagnoses, comparison)) is not None:
            comparison.probes[probe.name] = found
    # A case's own timing covers an unknown part of what was profiled.
    profile = None if contrast.case.self_timed else diagnoses[0].records.get("profile")
    if comparison.interpreter and profile:
        comparison.interpreter.python_share = python_share(profile)
    comparison.failed_probes = [
        FailedProbe(probe=name, env=diagnosis.env, reason=reason)
        for diagnosis in diagnoses
        for name, reason in diagnosis.problems.items()
    ]
    mark_allocating_line(comparison, contrast)
    sites = comparison.probes.get("growth", [])
    comparison.memory_detail = memory_detail(contrast.case, *contrast.paired_samples(), sites)
    if comparison.memory_detail:
        comparison.memory_detail.holders = guilty_holders(comparison.memory, growth_of(contrast))


def _badness(comparison: Comparison) -> tuple[float, float, str, str]:
    """Returns a key that sorts comparisons with the worst first."""
    conclusion = conclusion_of(comparison)
    rank: float = _ORDER.index(comparison.time.verdict)
    if conclusion.has("halt", "device"):
        rank = -1
    elif comparison.case.is_total:
        rank = -0.5
    elif conclusion.is_slowdown or conclusion.has("whole"):
        rank = 0
    elif conclusion.is_regression or comparison.parting:
        rank = 0.5
    elif conclusion.time_word == "too short":
        rank = _ORDER.index("same") + 0.5
    elif conclusion.time_word == "not slower":
        rank += 0.5
    return rank, -math.log(conclusion.time.ratio or 1.0), comparison.case.name, comparison.env


def _remedies(run: Run) -> Iterator[Remedy]:
    cases = {case.name: case for case in run.manifest.cases}
    for case in run.manifest.cases:
        for contrast in remedy_contrasts(run, case) if case.reference in cases else []:
            reference = cases[contrast.baseline[0]]
            remedy = Remedy(
                case=case, reference=reference, env=contrast.other[1], time=contrast.time()
            )
            if contrast.rounds:
                remedy.output = output_of(contrast)
            yield remedy
