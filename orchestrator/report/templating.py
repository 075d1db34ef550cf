"""The Jinja2 set-up and the context that the page and the Markdown share."""

import shlex
from pathlib import Path

import jinja2

from orchestrator.advice.finding import Finding
from orchestrator.analysis.conclusion import causes_of_slowdown, conclusion_of, word_for
from orchestrator.analysis.findings import Findings
from orchestrator.model.run import Run
from orchestrator.phrases import plural
from orchestrator.report import formatting
from orchestrator.report.differences import code_changes, side_by_side
from orchestrator.report.first_screen import first_screen
from orchestrator.report.overview import blamed_modules, listed_causes, remedy_rows
from orchestrator.report.wording import (
    causes,
    caveats,
    change,
    fixes,
    halts,
    interpreters,
    places,
    rounds,
    search,
    sentence,
    steps,
)
from orchestrator.report.wording.lacking_files import describe_lacking_files


def template_environment(*, autoescape: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {
        name.removeprefix("format_"): function
        for name, function in vars(formatting).items()
        if name.startswith("format_")
    }
    environment.filters |= {
        "plural": plural,
        "listed_causes": listed_causes,
        "sentence": sentence,
        "machine": caveats.describe_machine,
        "interpreter_flag": interpreters.interpreter_flag,
        "interpreter_sentence": interpreters.interpreter_sentence,
        "conclusion": conclusion_of,
        "verdict": word_for,
        "causes_of_slowdown": causes_of_slowdown,
        "slower_parts": places.slower_parts,
        "extent_flag": places.extent_flag,
        "lead_figure": places.lead_figure,
        "marked_explanation": causes.marked_explanation,
        "marked_evidence": causes.marked_evidence,
        "marked_undoing": change.marked_undoing,
        "marked_commit": change.marked_commit,
        "link_to": change.link_to,
        "companions": search.companions,
        "followed": search.followed,
        "share_in_words": search.share_in_words,
        "fix_effect": fixes.effect,
        "fix_outcome": fixes.outcome,
        "fix_measured": fixes.measured,
        "odd_rounds_flag": rounds.odd_rounds_flag,
        "describe_odd_rounds": rounds.describe_odd_rounds,
        "describe_steps": steps.describe_steps,
        "stack_lines": halts.stack_lines,
        "reason": caveats.reason_of,
        "case_warnings": caveats.case_warnings,
        "probe_warnings": caveats.probe_warnings,
    }
    return environment


def shared_context(run: Run, findings: Findings, advice: list[Finding]) -> dict[str, object]:
    manifest = run.manifest
    return {
        "manifest": manifest,
        "baseline": manifest.baseline.name,
        "comparisons": findings.comparisons,
        "screen": first_screen(run, findings),
        "warnings": caveats.warnings(manifest, findings),
        "conditions": caveats.conditions(run),
        "sides": side_by_side([manifest.baseline, *manifest.others], blamed_modules(findings)),
        "code_changes": code_changes(run),
        "remedies": remedy_rows(findings),
        "advice": advice,
        "lacking_files": describe_lacking_files(manifest),
        "command": shlex.join(manifest.command),
    }
