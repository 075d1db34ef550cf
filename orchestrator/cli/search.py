"""`verdiff bisect` and `verdiff blame`."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.experiments.request import ChangeOptions, SearchRequest


def search_options(metric: str, *other_metrics: str) -> Callable[[Any], Any]:
    """Returns a decorator that declares every search's options. `metric` is the default metric."""
    metrics = click.Choice(sorted((metric, *other_metrics), reverse=True), case_sensitive=False)
    # fmt: off
    return options.together(
        click.argument("workload", required=False, type=click.Path(path_type=Path)),
        click.option("--good", metavar="ENV", shell_complete=options.complete_environment,
                     help="The environment in which it runs well.  [required]"),
        click.option("--bad", metavar="ENV", shell_complete=options.complete_environment,
                     help="The environment in which it does not.  [required]"),
        options.against_option,
        click.option("--metric", type=metrics, default=metric,
                     help=f"What got worse (default: {metric})."),
        click.option("--line", metavar="N", type=click.IntRange(min=1),
                     help="Follow only this line of the script, or the statement that holds it."),
        click.option("--cell", metavar="N", type=click.IntRange(min=1),
                     help="Follow only this cell of the notebook."),
        click.option("--keep", is_flag=True,
                     help="Keep the environments that the search builds along the way."),
    )
    # fmt: on


def change_options(commits: bool) -> Callable[[Any], Any]:
    """Returns a decorator that declares how far a search goes on from the first bad release."""
    # fmt: off
    return options.together(
        click.option("--functions/--no-functions", default=True,
                     help="Whether to find the library's guilty functions (default: it does)."),
        click.option("--commits/--no-commits", default=commits,
                     help="Whether to find the commit, which runs the code of the library's "
                     f"repository (default: it does{'' if commits else ' not'})."),
        click.option("--repo", metavar="PATH|URL",
                     help="That repository (default: a clone of the one that the package names)."),
    )
    # fmt: on


def deeper_from(ctx: click.Context, given: dict[str, Any]) -> "ChangeOptions":
    from orchestrator.experiments.request import ChangeOptions

    is_typed = ctx.get_parameter_source("commits") is ParameterSource.COMMANDLINE
    if given["repo"] and is_typed and not given["commits"]:
        ctx.fail("--repo is for finding the commit, so leave --no-commits out.")
    commits = given["commits"] or bool(given["repo"])
    return ChangeOptions(given["functions"], commits, given["repo"], given.get("ticket", True))


_search_options = search_options("time", "memory", "output")


@click.command(
    "bisect", cls=options.MeasuringCommand, short_help="Find the guilty release and commit."
)
@_search_options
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
@change_options(commits=False)
@options.measuring_options
@options.fail_on_option
@click.pass_context
def bisect_command(ctx: click.Context, /, **given: Any) -> None:
    """Search the releases between two environments for the first bad one.

    It goes on to the library's functions whose change did it and, with --commits, to the commit.
    A script's own arguments follow --.

    \b
    Examples:
      verdiff bisect train.py --good tensorflow-cpu==2.8.0 --bad tensorflow-cpu==2.15.1
      verdiff bisect train.py --good old-venv --bad new-venv --metric memory --line 40
      verdiff bisect clip.py --fixed --bad numpy==1.21.6 --good numpy==2.0.0
      verdiff bisect train.py --good old-venv --bad new-venv --commits --repo ~/src/keras
      verdiff bisect --resume

    \b
    Exit codes: 0 done; 1 a --fail-on condition held; 2 bad usage or input;
    3 one of the two environments, or the workload in it, failed; 130 interrupted.
    """
    request = request_from(ctx, given)
    from orchestrator.experiments.bisect import bisect
    from orchestrator.experiments.request import BisectOptions

    own = BisectOptions(**{field.name: given[field.name] for field in fields(BisectOptions)})
    options.run_and_exit(partial(bisect, request, own, deeper_from(ctx, given)), given["fail_on"])


@click.command(
    "blame",
    cls=options.MeasuringCommand,
    short_help="Find which difference between two environments is the cause.",
)
@_search_options
@options.measuring_options
@options.fail_on_option
@click.pass_context
def blame_command(ctx: click.Context, /, **given: Any) -> None:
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
    request = request_from(ctx, given)
    from orchestrator.experiments.blame import blame

    options.run_and_exit(partial(blame, request), given["fail_on"])


def request_from(
    ctx: click.Context, given: dict[str, Any], shares_budget: bool = False
) -> "SearchRequest":
    """Builds a search's request from the command's values.

    After a bare `--resume`, `given` is first filled in from the stored command.
    """
    options.require_posix()
    if given["against"] is not None:
        if given["good"] or given["bad"]:
            ctx.fail("--against names both sides, so leave --good and --bad out.")
        given["good"], given["bad"] = options.revisions(given["against"])
    needed = {"WORKLOAD": "workload", "--good": "good", "--bad": "bad"}
    if given["resume"] and all(given[name] is None for name in needed.values()):
        from orchestrator.cli.resuming import restate

        restate(ctx, given)
    if given["workload"] and ctx.get_parameter_source("run") is ParameterSource.DEFAULT_MAP:
        given["run"] = None  # what is typed takes the place of what is configured
    # -k alone is a case of the built-in suite.
    if given["module"] or given["run"] is not None or given["filter"]:
        del needed["WORKLOAD"]
    if missing := [shown for shown, name in needed.items() if given[name] is None]:
        ctx.fail(f"Missing {' and '.join(missing)}.")
    if given["line"] and given["cell"]:
        ctx.fail("Give --line or --cell, not both.")
    from orchestrator.experiments.request import SearchRequest

    workloads = (given["workload"],) if given["workload"] else ()
    comparison = options.request_from(workloads, (given["good"], given["bad"]), given)
    own = {name: given[name] for name in ("metric", "line", "cell", "keep")}
    return SearchRequest(comparison, **own, shares_budget=shares_budget)
