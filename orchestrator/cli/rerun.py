"""`verdiff rerun`."""

import select
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options
from orchestrator.errors import InputError
from orchestrator.phrases import aligned, plural

if TYPE_CHECKING:
    from orchestrator.experiments.rerun import Rerun
    from orchestrator.experiments.result import Result

_SECONDS_FOR_A_PIPED_ANSWER = 3
_MOST_ROWS = 40


def _assignments(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> list[tuple[str, str]]:
    for text in values:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not NAME=VALUE.")
    return [(name, value) for name, _, value in (text.partition("=") for text in values)]


@click.command("rerun", short_help="Repeat a bundle's comparison on this machine.")
@click.argument("bundle", type=click.Path(exists=True, path_type=Path))
@click.argument("script_args", metavar="[-- SCRIPT ARGS]", nargs=-1)
@click.option("-y", "--yes", is_flag=True, help="Install and run without asking.")
@options.out_option
@click.option("--resume", is_flag=True, help="Finish the rerun in --out, or the latest one.")
@click.option("--run", metavar="COMMAND", help="The command line, if the bundle withholds a part.")
@click.option(
    "--variable",
    "variables",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_assignments,
    help="A value that the bundle withholds. It goes to the sides that had it.",
)
@click.option(
    "--supply",
    metavar="[SIDE=]LOCATION",
    multiple=True,
    help="A private package: a wheel, a folder of wheels, a project's folder or 'NAME @ URL'.",
)
@click.option(
    "--from-index",
    metavar="NAME,...",
    multiple=True,
    help="Take these packages of unknown origin from your index.",
)
@click.option("--without", metavar="NAME,...", multiple=True, help="Leave out private packages.")
@click.option(
    "--without-files", is_flag=True, help="Run although files that the workload read are missing."
)
@click.option("--allow-writes", is_flag=True, help="Let every execution change your real files.")
@click.option(
    "--allow-network",
    is_flag=True,
    help="Let every execution reach services that the workload did not start.",
)
@click.option("--include-output", is_flag=True, help="Put all that was printed into the bundle.")
@options.fail_on_option
def command(bundle: Path, yes: bool, **given: Any) -> None:
    """Build a bundle's environments from its locks, and measure its workload again.

    It shows what it will install and run, and asks first: the workload is somebody else's code,
    and runs with your rights. The report shows the reporter's ratios beside the new ones. Data
    files are not in a bundle; put them in the current folder. It names those that are missing
    before it builds anything.

    \b
    Examples:
      verdiff rerun bundle.zip
      verdiff rerun bundle.zip --yes --out confirmed
      verdiff rerun bundle.zip --variable MODE=old --variable MODE=new
      verdiff rerun bundle.zip --supply old=dist/1 --supply new=dist/2
    """
    options.require_posix()
    from orchestrator.cli.terminal import shown_progress
    from orchestrator.experiments.rerun import carry_out, plan_rerun
    from orchestrator.experiments.supplies import Supplies

    rerun = plan_rerun(
        bundle,
        given["variables"],
        given["script_args"],
        Supplies(given["supply"], given["from_index"], given["without"]),
        command=given["run"],
        allow_network=given["allow_network"],
        allow_writes=given["allow_writes"],
        include_output=given["include_output"],
        without_files=given["without_files"],
    )
    for line in _preview(rerun):
        click.echo(_inert(line))
    if not yes:
        _ask()
    with shown_progress() as progress:
        result = carry_out(rerun, given["out"], given["resume"], progress)
    for line in _side_by_side(result):
        click.echo(_inert(line))
    options.show_and_exit(result, given["fail_on"])


def _inert(line: str) -> str:
    """Escapes the unprintable characters in a line of text from a bundle.

    A stranger's text can then neither steer the terminal nor pass for a line of ours.
    """
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


def _preview(rerun: "Rerun") -> Iterator[str]:
    from orchestrator.environments.spec import read_lock
    from orchestrator.experiments.request import Request
    from orchestrator.redaction.credentials import without_credentials
    from orchestrator.workloads import kind_named

    yield "This will install:"
    for spec in rerun.specs:
        pins = read_lock(spec.lock.text, allow_urls=True) if spec.lock else []
        yield f"  {spec.name}: Python {spec.python}, {plural(len(pins), 'package')}"
        if pins:
            yield f"    {without_credentials(' '.join(map(str, pins)))}"
        for name, value in spec.variables.items():
            yield f"    variable {name}={shlex.quote(value)}"
    yield "and run, with your rights:"
    for workload in rerun.workloads.installed:
        yield f"  {workload.name}, from this verdiff's built-in suite"
    kinds = {workload.path: workload.kind for workload in rerun.workloads.bundled}
    for path, text in sorted(rerun.workloads.sources.items()):
        yield f"  {path} ({kinds.get(path, 'module')}, {plural(len(text.splitlines()), 'line')})"
    for env, sources in rerun.workloads.own_sources.items():
        yield from (f"  {path}, as {env} has it" for path in sorted(sources))
    yield from (f"  {path}" for path in rerun.workloads.data)
    yield from filter(None, {kind_named(kind).caution for kind in kinds.values()})
    if words := Request(settings=rerun.settings).option_words():
        yield f"  with {shlex.join(words)}"
    if rerun.workloads.sources:
        yield "To read the source first: verdiff report BUNDLE --out DIR, then see DIR/sources."
    for notice in rerun.notices:
        yield f"Note: {notice}"


def _ask() -> None:
    click.echo("Install and run this? [y/N] ", nl=False)
    if sys.stdin is not None and sys.stdin.isatty():
        answer = sys.stdin.readline()
    else:
        ready = sys.stdin and select.select([sys.stdin], [], [], _SECONDS_FOR_A_PIPED_ANSWER)[0]
        answer = sys.stdin.readline() if ready else ""
        click.echo()
    if answer.strip().lower() not in ("y", "yes"):
        raise InputError(
            f"{'Declined' if answer else 'No answer came'}, so nothing was installed or run.",
            "If you trust the bundle, answer y or pass --yes.",
        )


def _side_by_side(result: "Result") -> Iterator[str]:
    from orchestrator.report.formatting import format_estimate

    rows = [("Case", "Environment", "Reporter's", "Here")]
    for comparison in result.findings.comparisons[:_MOST_ROWS]:
        theirs = result.run.manifest.reported.get(comparison.case.name, {}).get(comparison.env)
        reported = f"{theirs.verdict} {format_estimate(theirs)}" if theirs else "not measured"
        here = f"{comparison.time.verdict} {format_estimate(comparison.time)}"
        rows.append((comparison.case.name, comparison.env, reported, here))
    if len(rows) > 1:
        yield from [*aligned(rows), ""]
