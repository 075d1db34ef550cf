"""Renders `summary.json`, which holds the findings for scripts to read.

Users depend on its keys, so a key may be added but never renamed.
"""

from pydantic import JsonValue, TypeAdapter

from orchestrator.advice.finding import Finding
from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.findings import (
    Comparison,
    Findings,
    FixedCost,
    Memory,
    NativeChange,
    RegionComparison,
    Remedy,
)
from orchestrator.analysis.lines.findings import LineComparison
from orchestrator.analysis.step_findings import OneSidedHalt, StepComparison
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.fix import Fix, FixResult
from orchestrator.model.reproducer import ReproducerResult
from orchestrator.model.run import Manifest, Run
from orchestrator.report.formatting import format_file
from orchestrator.report.marks import plain
from orchestrator.report.overview import other_findings
from orchestrator.report.wording import as_json, sentence, ticket
from orchestrator.report.wording.causes import marked_explanation
from orchestrator.report.wording.caveats import case_warnings, reason_of, warnings
from orchestrator.report.wording.devices import device_of_run
from orchestrator.report.wording.headline import headline
from orchestrator.report.wording.interpreters import interpreter_sentence
from orchestrator.report.wording.reproducer import timing_of
from orchestrator.report.wording.search import step_row
from orchestrator.report.wording.steps import describe_steps
from orchestrator.report.wording.why import best_why

SUMMARY_FORMAT = 1  # its own, whatever the format of the stored run

# Keys are listed, so that a field that a type gains or loses cannot change the contract.
_ESTIMATE = ("verdict", "ratio", "low", "high")
_ONLY_FOR_RERUN = {"lock", "modules", "interventions", "own_files", "changed_files"}
_LOCATION = ("file", "line", "function")
_OF_A_TOTAL = ("env", "reason", "whole", "lines", "why", "explanation", "causes", "warnings")
_TIME = (
    *_ESTIMATE,
    *("threshold", "rounds", "baseline_seconds", "seconds", "baseline_cpu_seconds", "cpu_seconds"),
    *("not_slower", "set_aside", "rounds_to_settle"),
)


def render_json(run: Run, findings: Findings, advice: list[Finding]) -> str:
    manifest = run.manifest
    summary: dict[str, JsonValue] = {
        "format": SUMMARY_FORMAT,
        "verdiff": manifest.verdiff,
        "created": manifest.created.isoformat(),
        "complete": manifest.complete,
        "headline": headline(run, findings),
        "warnings": [*warnings(manifest, findings)],
        "device": device_of_run(findings),
        "baseline": manifest.baseline.name,
        "environments": [
            environment.model_dump(mode="json", exclude=_ONLY_FOR_RERUN)
            | {"differing_files": [*environment.own_files, *environment.changed_files]}
            for environment in manifest.environments
        ],
        "machines": [machine.model_dump() for machine in manifest.machines],
        "settings": manifest.settings.model_dump(),
        "command": [*manifest.command],
        "seconds": manifest.seconds,
        "comparisons": [_comparison(comparison, manifest) for comparison in findings.of_cases],
        "totals": [_total(each, manifest) for each in findings.totals] or None,
        "fixed_costs": [_fixed_cost(cost) for cost in findings.fixed_costs],
        "remedies": [_remedy(remedy) for remedy in findings.remedies],
        "fixes": [_fix(each) for each in manifest.fix.fixes] if manifest.fix else None,
        "change": as_json(manifest.change) if manifest.change else None,
        "reproducer": _reproducer(manifest.reproducer) if manifest.reproducer else None,
        "ticket": _ticket(manifest),
        "advice": [finding.model_dump() for finding in advice],
    }
    optional = {"shard": manifest.shard, "bisect": manifest.bisect, "blame": manifest.blame}
    summary |= {key: as_json(record) for key, record in optional.items() if record}
    # JSON has no NaN or infinity; pydantic writes null, as for any number that was not measured.
    return TypeAdapter(object).dump_json(summary, indent=1).decode() + "\n"


def _total(total: Comparison, manifest: Manifest) -> JsonValue:
    found = _comparison(total, manifest)
    parts: dict[str, JsonValue] = {
        each.region.part or "": _time(each.time) for each in total.regions
    }
    return {
        "suite": total.case.name,
        **{key: found[key] for key in _OF_A_TOTAL},
        "tests": total.extras.get("tests"),
        "time": _time(conclusion_of(total).time),
        "after_collection": found["time"],
        "parts": parts,
    }


def _comparison(comparison: Comparison, manifest: Manifest) -> dict[str, JsonValue]:
    explained = (conclusion_of(comparison).whole_leads and comparison.of_imports) or comparison
    case, explanation = comparison.case, explained.explanation
    fix = manifest.fix if manifest.fix and manifest.fix.case == case.name else None
    reported = manifest.reported.get(case.name, {}).get(comparison.env)
    return {
        "case": case.name,
        "env": comparison.env,
        "kind": case.kind,
        "unit": case.unit,
        "self_reported": case.self_timed,
        "reason": reason_of(comparison),
        "time": _time(comparison.time),
        "whole": _time(comparison.whole),
        "unseen": [_fields(each, ("file", "line")) for each in comparison.unseen],
        "first_call": _time(comparison.first_call),
        "baseline_throughput": comparison.throughput and comparison.throughput[0],
        "throughput": comparison.throughput and comparison.throughput[1],
        "imports": _time(comparison.imports),
        "imports_headlined": comparison.has_slower_imports,
        "parted": _parting(comparison),
        "memory": _memory(comparison.memory),
        "output": comparison.output.verdict,
        "output_detail": sentence(comparison.output) or None,
        "new_warnings": [each.model_dump() for each in comparison.output.new_warnings],
        "output_origin": as_json(origin) if (origin := comparison.output_origin) else None,
        "why": _why(comparison, fix),
        "explanation": plain(marked_explanation(explained)) if explanation else None,
        "causes": [
            as_json(cause) | {"measured": bool(fix and fix.confirming(cause.function))}
            for cause in (explanation.causes if explanation else [])
        ],
        "counters": [c.model_dump() for c in (explanation.counters if explanation else [])],
        "symbols": _native(comparison.probes.get("symbols")),
        "ops": _native(comparison.probes.get("ops")),
        "probes": other_findings(comparison),
        "statements": [_statement(statement) for statement in comparison.regions],
        "lines": [_line(line) for line in comparison.lines.listed] if case.regions else None,
        "steps": _steps(comparison.steps, comparison.env) if comparison.steps else None,
        "windowed": comparison.windowed,
        "halt": _halt(comparison.halt) if comparison.halt else None,
        "machine": comparison.machine or None,
        "device": as_json(comparison.devices) if comparison.devices else None,
        "cpus": case.cpus,
        "sliced": comparison.sliced,
        "different_interpreter": comparison.different_interpreter,
        "interpreter": _interpreter(comparison),
        "warnings": [*case_warnings(comparison)],
        "baseline_extras": comparison.baseline_extras,
        "extras": comparison.extras,
        "reported": _fields(reported, _ESTIMATE) if reported else None,
    }


def _why(comparison: Comparison, fix: FixResult | None) -> JsonValue:
    found = best_why(comparison) if conclusion_of(comparison).is_regression else None
    if not (found and found.marked):
        return None
    is_proved = fix and found.cause and fix.confirming(found.cause.function)
    evidence = "measured" if is_proved else found.basis
    return {"text": found.text, "evidence": evidence, "about": found.about}


def _native(changes: list[NativeChange] | None) -> JsonValue:
    if changes is None:
        return None
    return [_fields(each, ("name", "baseline_seconds", "seconds")) for each in changes]


def _interpreter(comparison: Comparison) -> JsonValue:
    if comparison.interpreter is None:
        return None
    said = {"bearing": comparison.interpreter_bearing, "sentence": interpreter_sentence(comparison)}
    return {**as_json(comparison.interpreter), **said}


def _parting(comparison: Comparison) -> JsonValue:
    if (parting := comparison.parting) is None:
        return None
    last = comparison.case.regions[parting.region]
    return {"env": parting.stopped, "line": parting.exit_line or last.line, "cell": last.cell}


def _statement(compared: RegionComparison) -> JsonValue:
    statement = compared.region
    cell: dict[str, JsonValue] = {} if statement.cell is None else {"cell": statement.cell}
    return {
        "line": statement.line,
        "end_line": statement.end_line,
        **cell,
        "is_import": statement.is_import,
        "time": _time(compared.time),
        "memory": _memory(compared.memory),
        "body_share": compared.body_share,
        "headlined": compared.headlined,
    }


def _line(line: LineComparison) -> JsonValue:
    return {
        **_fields(line.location, (*_LOCATION, "cell")),
        "lost_seconds": line.time.lost,
        "time": _time(line.time),
        "bounded": line.bounded,
        "is_new": line.is_new,
        "headlined": line.headlined,
        "unproved": line.unproved,
        "is_import": line.in_imports,
        "memory_delta_mb": line.memory.delta_mb if line.memory else None,
        "memory_unproved": line.memory_is_unproved,
        "path": [_fields(caller, _LOCATION) for caller in line.callers],
    }


def _steps(steps: StepComparison, env: str) -> JsonValue:
    whole = steps.projection
    return {
        **_fields(steps.location, ("file", "line")),
        **_fields(steps, ("kind", "count", "baseline_count", "total", "break_even")),
        **_fields(steps, ("growth", "baseline_growth")),
        "startup": _time(steps.startup),
        "per_step": _time(steps.per_step),
        "projected": _fields(whole, ("steps", "baseline_seconds", "seconds")) if whole else None,
        "sentence": describe_steps(steps, env),
    }


def _halt(found: OneSidedHalt) -> JsonValue:
    halt, location = found.halt, found.location
    return {
        "env": found.env,
        "kind": halt.kind if halt else None,
        **(_fields(location, _LOCATION) if location else dict.fromkeys(_LOCATION)),
        "seconds": halt.seconds if halt else None,
        "steps": found.steps,
        "stack": [_fields(frame, _LOCATION) for frame in (halt.stack if halt else [])],
        "sentence": sentence(found),
    }


def _fix(fix: Fix) -> JsonValue:
    """Returns a fix as a JSON object, whose `time` has the same keys as a comparison's `time`."""
    found = fix.against_good
    return as_json(fix) | {"time": _time(Timing(**dict(found))) if found and found.ratio else None}


def _reproducer(result: ReproducerResult) -> JsonValue:
    return as_json(result) | {"time": _time(timing_of(result))}


def _ticket(manifest: Manifest) -> JsonValue:
    if not (tracker := ticket.tracker_of(manifest)):
        return None
    newest = manifest.newest
    tried = {"newest": newest and newest.release, "nightly": newest and newest.nightly}
    return {
        "file": ticket.FILE,
        "title": plain(ticket.marked_title(manifest)),
        "package": tracker.package,
        "url": tracker.url or None,
        "is_cured": bool(newest and newest.is_cured),
        **{key: step_row(step) if step else None for key, step in tried.items()},
    }


def _fixed_cost(cost: FixedCost) -> JsonValue:
    return {**_fields(cost, ("env", "peak_mb", "retained_mb", "cases")), "sentence": sentence(cost)}


def _remedy(remedy: Remedy) -> JsonValue:
    return {
        "case": remedy.case.name,
        "spelling": remedy.case.spelling,
        "reference": remedy.reference.name,
        "env": remedy.env,
        "time": _time(remedy.time),
        "output": remedy.output.verdict,
    }


def _time(timing: Timing | None) -> JsonValue:
    if timing is None:
        return None
    speeds = timing.two_speeds
    return {
        **_fields(timing, _TIME),
        "to_settle": sentence(timing) or None,
        "two_speeds": _fields(speeds, ("usual", "other", "rounds")) if speeds else None,
    }


def _memory(memory: Memory) -> JsonValue:
    return {
        "verdict": memory.verdict,
        "leak": memory.leak,
        **memory.figures,
        "sentence": sentence(memory),
    }


def _fields(finding: object, keys: tuple[str, ...]) -> dict[str, JsonValue]:
    fields = {key: getattr(finding, key) for key in keys}
    return fields | {"file": format_file(fields["file"])} if "file" in fields else fields
