"""`verdiff fix`, `verdiff reduce` and `verdiff investigate`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options, search
from orchestrator.errors import InputError

if TYPE_CHECKING:
    from orchestrator.experiments.request import FixOptions
    from orchestrator.model.run import Run

# fmt: off
_fix_options = options.together(
    search.search_options("any", "memory", "output", "time"),
    click.option("--try", "guesses", metavar="SETTINGS", multiple=True,
                 help="A guess of your own: variables, requirements, or a line of Python."),
    click.option("--switches", metavar="FILE", multiple=True, type=click.Path(path_type=Path),
                 help="A file of further switches to try."),
    options.measuring_options,
    options.fail_on_option,
    click.option("--nox-session", hidden=True),
    click.pass_context,
)
# fmt: on


@click.command("fix", cls=options.MeasuringCommand, short_help="Find what wins the time back.")
@_fix_options
def fix_command(ctx: click.Context, /, **given: Any) -> None:
    """Try switches, edits, reverts and other releases on the bad side, and measure each.

    WORKLOAD may be the folder of a finished comparison, whose worst regression is then taken.
    --budget is for the whole search. Your files and environments are never changed.

    \b
    Examples:
      verdiff fix train.py --good old-venv --bad new-venv
      verdiff fix reports/2026-03-01-101500
      verdiff fix train.py --good tf2.3 --bad tf2.22 --try TF_ENABLE_ONEDNN_OPTS=0
      verdiff fix -k RunLoop.time_sin --good tf1.15 --bad tf2.3

    \b
    Exit codes: 0 done, whether or not something works; 1 a --fail-on condition held;
    2 bad usage or input; 3 one of the two environments failed; 130 interrupted.
    """
    earlier = _from_comparison(ctx, given)
    request = search.request_from(ctx, given, shares_budget=True)
    from orchestrator.experiments.fix import fix

    options.run_and_exit(partial(fix, request, _own(given), earlier=earlier), given["fail_on"])


@click.command("reduce", cls=options.MeasuringCommand, short_help="Write a short reproducer.")
@search.search_options("any", "memory", "output", "time")
@options.measuring_options
@options.fail_on_option
@click.pass_context
def reduce_command(ctx: click.Context, /, **given: Any) -> None:
    """Write repro.py: a few lines on seeded data that are worse on the bad side for the same cause.

    It needs only the library, and has none of your data. Any word of yours that had to stay is
    listed. WORKLOAD may be the folder of a finished comparison. --budget is for the whole search.

    \b
    Examples:
      verdiff reduce train.py --good old-venv --bad new-venv
      verdiff reduce reports/2026-03-01-101500
      verdiff reduce --resume

    \b
    Exit codes: 0 done, whether or not it found one; 1 a --fail-on condition held;
    2 bad usage or input; 3 one of the two environments failed; 130 interrupted.
    """
    earlier = _from_comparison(ctx, given)
    request = search.request_from(ctx, given, shares_budget=True)
    from orchestrator.experiments.reduce import reduce

    options.run_and_exit(partial(reduce, request, earlier=earlier), given["fail_on"])


@click.command(
    "investigate",
    cls=options.MeasuringCommand,
    short_help="Compare, fix, blame, bisect and reduce, and write a ticket.",
)
@search.change_options(commits=True)
@click.option(
    "--ticket/--no-ticket",
    default=True,
    help="Whether to write a reproducer, try the newest release and write a ticket (default: yes).",
)
@_fix_options
def investigate_command(ctx: click.Context, /, **given: Any) -> None:
    """Is it real, which line, why, what fixes it, whose fault is it, and since when?

    The stages share environments, rounds and --budget, and stop if nothing got worse. The report
    is written anew after each, and ticket.md at the end. A script's own arguments follow --.

    \b
    Examples:
      verdiff investigate train.py --good old-venv --bad new-venv
      verdiff investigate train.py --good tensorflow==2.0.0 --bad tensorflow-cpu==2.4.0
      verdiff investigate --resume

    \b
    Exit codes: 0 done, whether or not something works; 1 a --fail-on condition held;
    2 bad usage or input; 3 one of the two environments failed; 130 interrupted.
    """
    request = search.request_from(ctx, given, shares_budget=True)
    if given["nox_session"]:
        from orchestrator.cli.envs import serve_nox

        serve_nox(request.comparison, given["nox_session"])
        return
    from orchestrator.experiments.investigate import investigate

    deeper = search.deeper_from(ctx, given)
    options.run_and_exit(partial(investigate, request, _own(given), deeper), given["fail_on"])


def _own(given: dict[str, Any]) -> "FixOptions":
    from orchestrator.experiments.request import FixOptions
    from orchestrator.fixes.guesses import read_guess

    return FixOptions(tuple(str(read_guess(each)) for each in given["guesses"]), given["switches"])


def _from_comparison(ctx: click.Context, given: dict[str, Any]) -> "Run | None":
    """Loads and returns the stored run if the WORKLOAD argument is a run's folder, or else None.

    It also updates the option values in `given` from the command that made the run.
    """
    from orchestrator.store.folder import MANIFEST, load_run

    folder = given["workload"]
    if folder is None or not (folder / MANIFEST).is_file():
        return None
    from orchestrator.cli import compare
    from orchestrator.cli.resuming import adopt
    from orchestrator.experiments.earlier import worst_of
    from orchestrator.experiments.resume import load_invocation
    from orchestrator.report.next_command import pattern_of

    run = load_run(folder)
    if given["good"] or given["bad"] or given["against"]:
        ctx.fail("A run's folder names its own environments, so leave --good and --bad out.")
    invocation = load_invocation(run.manifest.id)
    if not invocation or invocation.command[1] != "compare":
        # Its command could name anything, and running that needs the consent that `rerun` asks for.
        raise InputError(
            f"{folder} was not made by `verdiff compare` on this machine.",
            "Give the workload, with --good and --bad.",
        )
    if not (worst := worst_of(run)):
        raise InputError(
            f"{folder} shows no regression, so there is nothing to {ctx.command.name}."
        )
    stored = adopt(ctx, given, compare.command, invocation, run.manifest)
    names = [environment.name for environment in run.manifest.environments]
    texts = dict(zip(names, stored["environments"] or names, strict=True))
    given["good"], given["bad"] = texts[names[0]], texts[worst.env]
    given["workload"] = _workload_of(run, worst.case.workload, stored["workloads"])
    if len(run.manifest.cases) > 1:
        if ctx.get_parameter_source("filter") is click.core.ParameterSource.COMMANDLINE:
            ctx.fail("A run's worst case is followed. For another, give the workload with -k.")
        given["filter"] = pattern_of(run.manifest, worst.case)
    if ctx.get_parameter_source("budget") is not click.core.ParameterSource.COMMANDLINE:
        given["budget"] = None  # it was for one comparison
    return run


def _workload_of(run: "Run", name: str, paths: tuple[Path, ...]) -> Path | None:
    """Returns the path among `paths` that holds the workload called `name`, or else the first."""
    from orchestrator.workloads import find_workloads

    settings = run.manifest.settings
    files = {w.name: w.named_path for w in find_workloads(paths, settings.kind)} if paths else {}
    holding = (
        path for path in paths if name in files and files[name].is_relative_to(path.resolve())
    )
    return next(holding, paths[0] if paths else None)
