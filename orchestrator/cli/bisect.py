"""`verdiff bisect`."""

from typing import Any

import click

from orchestrator.cli import options, searching


@click.command("bisect", cls=options.MeasuringCommand, short_help="Find the first bad release.")
@searching.search_options
@click.option("--package", metavar="NAME", help="Whose releases to search, if several differ.")
@click.option("--fixed", is_flag=True, help="Find the release that fixed it: --bad is the older.")
@click.option("--pre", is_flag=True, help="Try pre-releases too.")
@click.option("--yanked", is_flag=True, help="Try yanked releases too.")
@click.option("--nightly", is_flag=True, help="Try nightly builds too, where the index has them.")
@click.option(
    "--latest/--no-latest",
    default=True,
    help="Whether to try the latest release as well (default: it is tried).",
)
@options.measuring_options
@options.fail_on_option
@click.pass_context
def command(ctx: click.Context, /, **given: Any) -> None:
    """Search the releases between two environments for the first bad one.

    The report has time against version, and the last good release against the first bad one. A
    script's own arguments follow --.

    \b
    Examples:
      verdiff bisect train.py --good tensorflow-cpu==2.8.0 --bad tensorflow-cpu==2.15.1
      verdiff bisect train.py --good old-venv --bad new-venv --metric memory --line 40
      verdiff bisect clip.py --fixed --bad numpy==1.21.6 --good numpy==2.0.0
      verdiff bisect --resume

    \b
    Exit codes: 0 done; 1 a --fail-on condition held; 2 bad usage or input;
    3 one of the two environments, or the workload in it, failed; 130 interrupted.
    """
    request = searching.request_from(ctx, given)
    from orchestrator.cli.terminal import show_result, shown_progress
    from orchestrator.experiments.bisect import bisect
    from orchestrator.experiments.request import BisectOptions

    names = ("package", "fixed", "pre", "yanked", "nightly", "latest")
    with shown_progress() as progress:
        result = bisect(request, BisectOptions(**{name: given[name] for name in names}), progress)
    ctx.exit(show_result(result, given["fail_on"]))
