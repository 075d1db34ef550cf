"""The options that `compare`, `bisect` and `blame` share.

This module also turns the options into a request, runs the request and shows the result.
"""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from orchestrator.errors import InputError, did_you_mean
from orchestrator.experiments.fail_on import CONDITIONS
from orchestrator.options import OPTIONS, Option
from orchestrator.phrases import allowing

if TYPE_CHECKING:
    from orchestrator.experiments.request import Request
    from orchestrator.experiments.result import Result
    from orchestrator.progress import Progress

F = TypeVar("F", bound=Callable[..., Any])

SCRIPT_ARGS = "verdiff.script_args"


class MeasuringCommand(click.Command):
    """A command with defaults from `[tool.verdiff]`. It passes what follows `--` to the script."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[SCRIPT_ARGS] = args[cut + 1 :]
        if not ctx.resilient_parsing and not {"-h", "--help"} & set(args[:cut]):
            from orchestrator.cli.configuration import configured_defaults

            ctx.default_map = configured_defaults(Path.cwd())
        return super().parse_args(ctx, args[:cut])


class _Positive(click.ParamType[float]):
    name = "number"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            number = float(str(value).removesuffix("%").removesuffix("s"))
        except ValueError:
            number = math.nan
        if not 0 < number < math.inf:
            self.fail(f"{value!r} is not a positive number.", param, ctx)
        return number


def _pattern(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    try:
        re.compile(value or "")
    except re.error as error:
        message = f"{value!r} is not a regular expression ({error}). Escape brackets, as in \\[."
        raise click.BadParameter(message) from error
    return value


def _conditions(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = [name.strip().lower() for value in values for name in value.split(",") if name.strip()]
    for name in names:
        if name not in CONDITIONS:
            hint = did_you_mean(name, CONDITIONS) or f"Choose from {', '.join(CONDITIONS)}."
            raise click.BadParameter(f"{name!r} is not a condition. {hint}")
    return names


def complete_environment(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from glob import escape, glob

    from orchestrator.environments.named import names

    return [name for name in names() if name.startswith(start)] + glob(escape(start) + "*")


out_option = click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The run's folder. By default a new one under reports/.",
)
against_option = click.option(
    "--against",
    metavar="REV",
    help="Compare the working tree with this git revision, each on its own dependency file.",
)
fail_on_option = click.option(
    "--fail-on",
    metavar="CONDITION,...",
    multiple=True,
    callback=_conditions,
    help=f"Exit with 1 on any of: {', '.join(CONDITIONS)}.",
)

_resume_option = click.option(
    "--resume", is_flag=True, help="Finish the run in --out, or the latest one."
)
_CHECKS: dict[str | None, dict[str, Any]] = {
    "N": {"type": click.IntRange(min=1)},
    "MB": {"type": click.IntRange(min=1)},
    "SECONDS": {"type": _Positive()},
    "PERCENT": {"type": _Positive()},
    "REGEX": {"callback": _pattern},
}


def _declared(option: Option) -> Callable[[Any], Any]:
    """Returns the click decorator that declares an option.

    An option that the user leaves out has the value None, so that its field keeps its default.
    """
    flags, details = option.flag, _CHECKS.get(option.metavar, {})
    if option.choices:
        details = {"type": click.Choice(option.choices, case_sensitive=False)}
    elif option.is_switch:
        flags = f"--{option.key}/--no-{option.key}" if option.negatable else option.flag
        details = {"is_flag": True, "default": None}
    return click.option(
        flags,
        option.field,
        metavar=option.metavar,
        multiple=option.multiple,
        help=option.help,
        **details,
    )


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Returns one decorator that declares these options, in this order."""
    return lambda function: reduce(lambda inner, each: each(inner), reversed(decorators), function)


_first, *_others = map(_declared, OPTIONS)
measuring_options = together(_first, out_option, _resume_option, *_others)


def revisions(against: str) -> tuple[str, str]:
    """Returns the two environments that `--against REV` stands for: REV and the working tree.

    If a dependency file or settings follow REV in the text, both environments get them.
    """
    revision = re.match(r"(?:git:)?((?:[^\s:{]|\{[^}]*\})*)", against.strip())
    assert revision
    rest = against.strip()[revision.end() :]
    return f"git:{revision[1]}{rest}", f"git:WORKTREE{rest}"


def require_posix() -> None:
    if os.name != "posix":
        raise InputError("verdiff measures with fork and signals, which Windows lacks.", "Use WSL.")


def request_from(
    workloads: tuple[Path, ...], environments: tuple[str, ...], given: dict[str, Any]
) -> "Request":
    """Builds a comparison's request. `given` holds the values of `measuring_options`."""
    from orchestrator.experiments.request import Request

    values = given | {"script_args": click.get_current_context().meta[SCRIPT_ARGS]}
    defaults = Request().values()
    for option in OPTIONS:
        if option.is_switch and (is_on := given[option.field]) is not None:
            # Not simply `is_on`: --no-fork sets `fresh_processes`.
            is_reversed = is_on != option.flag.startswith("--no-")
            values[option.field] = defaults[option.field] != is_reversed
    return Request.of(workloads, environments, values)


def run_and_exit(experiment: Callable[["Progress"], "Result"], fail_on: list[str]) -> None:
    from orchestrator.cli.terminal import shown_progress

    with shown_progress() as progress:
        result = experiment(progress)
    show_and_exit(result, fail_on)


def show_and_exit(result: "Result", fail_on: list[str]) -> None:
    from orchestrator.cli.terminal import show_result

    ctx = click.get_current_context()
    code = show_result(result, fail_on)
    if needs := _permissions_given(ctx, result):
        from orchestrator.files import delete

        # The folder was empty, and the new run takes the place of the one that failed.
        for path in list(result.folder.iterdir()):
            delete(path)
        ctx.params["out"] = result.folder
        for need in needs:
            ctx.params[f"allow_{need}"] = True
            ctx.set_parameter_source(f"allow_{need}", click.core.ParameterSource.COMMANDLINE)
        assert ctx.command.callback
        ctx.invoke(ctx.command.callback, **ctx.params)
    ctx.exit(code)


def _permissions_given(ctx: click.Context, result: "Result") -> set[str]:
    """Asks whether to run again with what the workload was refused, and returns what is allowed.

    It asks only if a new run failed for want of a permission and somebody is at the terminal.
    """
    is_new = ctx.params.get("resume") is False and not result.interrupted
    endings = (each.ending for each in result.findings.comparisons if each.ending)
    needs: set[str] = {need for ending in endings for need in ending.needs}
    if not (is_new and needs and os.isatty(0) and os.isatty(1) and not os.environ.get("CI")):
        return set()
    effects = " and ".join({"network": "requests", "writes": "writes"}[n] for n in sorted(needs))
    with suppress(click.Abort):
        if click.confirm(f"Run it again with {allowing(needs)}, and let its {effects} repeat?"):
            return needs
    return set()
