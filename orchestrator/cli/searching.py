"""The options that `bisect` and `blame` share, and the request that they make."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options
from orchestrator.cli.options import F

if TYPE_CHECKING:
    from orchestrator.experiments.request import SearchRequest

# fmt: off
_SEARCH_OPTIONS: list[Callable[[Any], Any]] = [
    click.argument("workload", required=False, type=click.Path(path_type=Path)),
    click.option("--good", metavar="ENV", shell_complete=options.complete_environment,
                 help="The environment in which it runs well.  [required]"),
    click.option("--bad", metavar="ENV", shell_complete=options.complete_environment,
                 help="The environment in which it does not.  [required]"),
    click.option("--metric", type=click.Choice(("time", "memory"), case_sensitive=False),
                 default="time", help="What got worse (default: time)."),
    click.option("--line", metavar="N", type=click.IntRange(min=1),
                 help="Follow only the script's statement at this line."),
    click.option("--cell", metavar="N", type=click.IntRange(min=1),
                 help="Follow only this cell of the notebook."),
    click.option("--keep", is_flag=True,
                 help="Keep the environments that the search builds along the way."),
]
# fmt: on


def search_options(function: F) -> F:
    for option in reversed(_SEARCH_OPTIONS):
        function = option(function)
    return function


def request_from(ctx: click.Context, given: dict[str, Any]) -> "SearchRequest":
    """`given` holds the command's values, and gains the stored ones after a bare `--resume`."""
    options.require_posix()
    needed = {"WORKLOAD": "workload", "--good": "good", "--bad": "bad"}
    if given["resume"] and all(given[name] is None for name in needed.values()):
        from orchestrator.cli.resuming import restate

        restate(ctx, given)
    if missing := [shown for shown, name in needed.items() if given[name] is None]:
        ctx.fail(f"Missing {' and '.join(missing)}.")
    if given["line"] and given["cell"]:
        ctx.fail("Give --line or --cell, not both.")
    from orchestrator.experiments.request import SearchRequest

    comparison = options.request_from((given["workload"],), (given["good"], given["bad"]), given)
    return SearchRequest(comparison, given["metric"], given["line"], given["cell"], given["keep"])
