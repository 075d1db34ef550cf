"""`verdiff advise`: slow TensorFlow patterns in source."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.errors import InputError
from orchestrator.phrases import plural

if TYPE_CHECKING:
    from orchestrator.advice.finding import Finding


@click.command("advise")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=Path)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="How findings are printed.",
)
@click.option("--select", multiple=True, metavar="RULE", help="Check only these rules.")
@click.option("--ignore", multiple=True, metavar="RULE", help="Leave these rules out.")
def command(
    paths: tuple[Path, ...], output_format: str, select: tuple[str, ...], ignore: tuple[str, ...]
) -> None:
    """Find slow TensorFlow patterns in source, without running it.

    PATH is a script, a notebook or a folder. The exit code is 1 if something is found. The
    comment `# verdiff: ignore` or `# verdiff: ignore[RULE]` silences a line.

    \b
    Rules:
      session-in-loop   graph-growth-in-loop  function-in-loop  predict-in-loop
      map-before-batch  missing-cache         map-not-parallel

    \b
    Examples:
      verdiff advise train.py
      verdiff advise src notebooks --ignore map-not-parallel
      verdiff advise . --select session-in-loop,predict-in-loop --format json
    """
    from orchestrator.advice.advising import advise, choose_rules

    advice = advise(paths, choose_rules(select, ignore))
    for unparsed in advice.unparsed:
        click.echo(f"{unparsed.path}: not checked: {unparsed.reason}", err=True)
    if output_format == "json":
        click.echo(json.dumps([finding.model_dump() for finding in advice.findings], indent=2))
    else:
        for finding in advice.findings:
            click.echo(_text(finding))
    if not advice.files:
        raise InputError(
            "No file could be checked.",
            "Mend what is named above. Code must parse on the Python that runs verdiff.",
        )
    if output_format == "text":
        passed_over = f"; {len(advice.unparsed)} not checked" if advice.unparsed else ""
        found = plural(len(advice.findings), "finding")
        click.echo(f"{found} in {plural(advice.files, 'file')}{passed_over}.")
    if advice.findings:
        raise SystemExit(1)


def _text(finding: "Finding") -> str:
    lines = [f"{finding.where}: {click.style(finding.rule, bold=True)}: {finding.message}"]
    lines += [f"    {link.where}: {link.text}" for link in finding.chain]
    lines += [f"  Fix: {finding.fix}", f"  Measure it: verdiff compare -k {finding.case}", ""]
    return "\n".join(lines)
