"""`verdiff blame`."""

from typing import Any

import click

from orchestrator.cli import options, searching


@click.command(
    "blame",
    cls=options.MeasuringCommand,
    short_help="Find which difference between two environments is the cause.",
)
@searching.search_options
@options.measuring_options
@options.fail_on_option
@click.pass_context
def command(ctx: click.Context, /, **given: Any) -> None:
    """Find which packages, variables or interpreter carry a slowdown, and each one's share.

    It measures hybrids of the two environments. An existing environment is copied by its versions
    and never changed. A script's own arguments follow --.

    \b
    Examples:
      verdiff blame train.py --good old-venv --bad new-venv
      verdiff blame train.py --good "tensorflow-cpu==2.16.1 as-of=today" \\
                             --bad "tensorflow-cpu==2.16.1 as-of=2024-04-05"
      verdiff blame --resume

    \b
    Exit codes: 0 done; 1 a --fail-on condition held; 2 bad usage or input;
    3 one of the two environments, or the workload in it, failed; 130 interrupted.
    """
    request = searching.request_from(ctx, given)
    from orchestrator.cli.terminal import show_result, shown_progress
    from orchestrator.experiments.blame import blame

    with shown_progress() as progress:
        result = blame(request, progress)
    ctx.exit(show_result(result, given["fail_on"]))
