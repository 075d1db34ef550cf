"""The options that `compare`, `bisect` and `blame` share, and the request that they make."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from orchestrator.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from orchestrator.experiments.request import Request

F = TypeVar("F", bound=Callable[..., Any])

_CONDITIONS = ("slower", "imports", "memory", "output", "inconclusive")
SCRIPT_ARGS = "verdiff.script_args"


class MeasuringCommand(click.Command):
    """Takes its defaults from `[tool.verdiff]`, and keeps what follows `--` for the script."""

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
        if name not in _CONDITIONS:
            hint = did_you_mean(name, _CONDITIONS) or f"Choose from {', '.join(_CONDITIONS)}."
            raise click.BadParameter(f"{name!r} is not a condition. {hint}")
    return names


def complete_environment(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from glob import escape, glob

    from orchestrator.environments.named import names

    return [name for name in names() if name.startswith(start)] + glob(escape(start) + "*")


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


out_option = click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The run's folder. By default a new one under reports/.",
)
fail_on_option = click.option(
    "--fail-on",
    metavar="CONDITION,...",
    multiple=True,
    callback=_conditions,
    help=f"Exit with 1 on any of: {', '.join(_CONDITIONS)}.",
)

# fmt: off
_MEASURING_OPTIONS = [
    click.option("-k", "filter", metavar="REGEX", callback=_pattern,
                 help="Only the cases whose name matches."),
    out_option,
    click.option("--resume", is_flag=True, help="Finish the run in --out, or the latest one."),
    click.option("--quick/--no-quick", help="Fewer, shorter rounds, spent on what looks slowest."),
    click.option("--budget", metavar="SECONDS", type=_Positive(),
                 help="Time for measuring. Every case gets at least one round."),
    click.option("--threshold", metavar="PERCENT", type=_Positive(), default=5.0,
                 help="The smallest change that matters (default: 5)."),
    click.option("--cpus", metavar="N", type=click.IntRange(min=1),
                 help="CPUs for every side (default: all)."),
    click.option("--lanes", metavar="N", type=click.IntRange(min=1),
                 help="asv cases to measure at once, each on CPUs of its own "
                      "(default: up to 4 of those that set verdiff_cpus)."),
    click.option("--device", type=_choice("cpu", "gpu"), default="cpu",
                 help="GPUs are hidden unless this is gpu."),
    click.option("--compat-v1/--no-compat-v1",
                 help="Run TensorFlow 1 code on 2.x, through tensorflow.compat.v1."),
    click.option("--kind", type=_choice("script", "notebook", "asv", "tf-benchmark"),
                 help="What the files are, if the guess is wrong."),
    click.option("--python", metavar="X.Y", help="The Python for every side: a version or a path."),
    click.option("--as-of", metavar="DATE|today",
                 help="Resolve dependencies as of this date (default: 30 days after the release)."),
    click.option("--with", "with_packages", metavar="PACKAGE", multiple=True,
                 help="Add a package to every side."),
    click.option("--backend", type=_choice("uv", "virtualenv"), default="uv",
                 help="What builds the environments."),
    click.option("--timeout", metavar="SECONDS", type=_Positive(),
                 help="Fail a case whose setup, batch or script takes longer."),
    click.option("--memory-limit", metavar="MB", type=click.IntRange(min=1),
                 help="Fail a case that uses more (default: 80% of what is free)."),
    click.option("--fork/--no-fork", default=True,
                 help="Whether cases share a round's imports (default: they do)."),
    click.option("--slice/--no-slice", default=True,
                 help="Whether CPU-bound scripts take 10 ms turns (default: they do)."),
    click.option("--profile/--no-profile", default=True, help="Whether to look for causes."),
    click.option("--source/--no-source", default=True,
                 help="Whether your source goes into the report and the bundle."),
    click.option("--allow-open-port", is_flag=True,
                 help="Run cases whose server listens on every interface, even if no private "
                      "network can be made."),
    click.option("--allow-writes", is_flag=True,
                 help="Let writes outside a script's own folder reach the real files "
                      "(default: they are thrown away or refused)."),
]
# fmt: on


def measuring_options(function: F) -> F:
    for option in reversed(_MEASURING_OPTIONS):
        function = option(function)
    return function


def require_posix() -> None:
    if os.name != "posix":
        raise InputError("verdiff measures with fork and signals, which Windows lacks.", "Use WSL.")


def request_from(
    workloads: tuple[Path, ...], environments: tuple[str, ...], given: dict[str, Any]
) -> "Request":
    """`given` holds the values of `measuring_options`."""
    require_posix()
    from orchestrator.experiments.request import Request
    from orchestrator.model.environment import EnvironmentOptions
    from orchestrator.model.run import Settings

    same_name = ("quick", "budget", "timeout", "cpus", "device", "compat_v1", "filter", "kind")
    settings = Settings(
        **{name: given[name] for name in same_name},
        lanes=given["lanes"],
        threshold=given["threshold"] / 100,
        memory_limit_mb=given["memory_limit"],
        script_args=click.get_current_context().meta[SCRIPT_ARGS],
        fresh_processes=not given["fork"],
        slicing=given["slice"],
        diagnose=given["profile"],
        include_source=given["source"],
        allow_open_port=given["allow_open_port"],
        allow_writes=given["allow_writes"],
    )
    options = EnvironmentOptions(
        given["python"], given["as_of"], given["with_packages"], given["backend"]
    )
    return Request(workloads, environments, settings, options, given["out"], given["resume"])
