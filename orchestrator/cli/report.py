"""`verdiff report`: render a stored run again."""

from pathlib import Path

import click


@click.command("report", short_help="Render a run or a bundle again; runs and installs nothing.")
@click.argument("source", metavar="RUN_DIR|BUNDLE", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="A new or empty folder. By default a run's own, and for a bundle one under reports/.",
)
@click.option(
    "--baseline",
    metavar="NAME",
    help="Compare the same rounds with this side, in place of the first.",
)
@click.option("--no-source", is_flag=True, help="Leave your source out of the report and bundle.")
@click.option(
    "--include-output",
    is_flag=True,
    help="Put all that was printed, logs included, into the bundle.",
)
def command(
    source: Path, out: Path | None, baseline: str | None, no_source: bool, include_output: bool
) -> None:
    """Render the report, summaries and bundle again from a run's stored data.

    Nothing is installed or executed, so it is safe on a bundle from a stranger.

    \b
    Examples:
      verdiff report reports/my-run
      verdiff report reports/my-run --baseline tf2.3
      verdiff report bundle.zip --out from-ticket
      verdiff report reports/my-run --no-source --out public
    """
    from orchestrator.phrases import printable
    from orchestrator.report.publishing import describe_bundle, republish
    from orchestrator.report.wording.headline import headline

    run, findings, folder = republish(
        source, out, leave_source_out=no_source, include_output=include_output, baseline=baseline
    )
    lines = [headline(run, findings), *describe_bundle(run)]
    click.echo(printable("\n".join([*lines, f"Report: {folder / 'report.html'}"])))
