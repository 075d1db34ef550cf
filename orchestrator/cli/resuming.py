"""Handles `--resume` when the user does not repeat the original command.

The command that began the run is restored, and any option typed now overrides it.
"""

import os
import shlex
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from orchestrator.cli.options import SCRIPT_ARGS
from orchestrator.environments.variables import tuning_variables
from orchestrator.errors import InputError
from orchestrator.experiments.resume import Invocation, load_invocation, may_be_redacted
from orchestrator.model.run import Manifest
from orchestrator.phrases import printable
from orchestrator.store.folder import read_manifest, run_to_resume


def restate(ctx: click.Context, given: dict[str, Any]) -> Manifest:
    """Restores the command that began an unfinished run, and returns that run's manifest.

    It puts that command's option values into `given`. It also restores the working folder and the
    tuning environment variables that the run began with.
    """
    folder = given["out"] = run_to_resume(given["out"])
    manifest = read_manifest(folder)
    if manifest.command[1:2] != [ctx.command.name]:
        ctx.fail(f"{folder} was not made by {ctx.command.name}. Resume it with its own command.")
    invocation = load_invocation(manifest.id)
    if not invocation and any(map(may_be_redacted, manifest.command)):
        raise InputError(
            f"The exact command of {folder} is not kept on this machine, and the run has it only "
            f"with private parts taken out: {printable(shlex.join(manifest.command))}",
            f"Give the full command again, with --resume --out {shlex.quote(str(folder))}.",
        )
    adopt(ctx, given, ctx.command, invocation, manifest)
    return manifest


def adopt(
    ctx: click.Context,
    given: dict[str, Any],
    command: click.Command,
    invocation: Invocation | None,
    manifest: Manifest,
) -> dict[str, Any]:
    """Parses an earlier command line, copies its option values into `given`, and returns them.

    An option that the user typed this time keeps its new value in `given`.
    """
    words = (invocation or manifest).command
    cut = words.index("--") if "--" in words else len(words)
    ctx.meta[SCRIPT_ARGS] = ctx.meta[SCRIPT_ARGS] or words[cut + 1 :]
    # As a plain command: the words already hold what [tool.verdiff] gave at the time.
    stored = click.Context(command, parent=ctx.parent)
    click.Command.parse_args(command, stored, words[2:cut])
    stored.params["device"] = manifest.settings.device  # an earlier release had another default
    for name, value in stored.params.items():
        typed = ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if not typed and name not in ("out", "fail_on"):
            given[name] = value
    if invocation:
        for name in tuning_variables():
            del os.environ[name]
        os.environ.update(invocation.shell)
        if invocation.folder != str(Path.cwd()):
            given["out"] = given["out"] and given["out"].absolute()
            _return_to(invocation.folder)
    return stored.params


def _return_to(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:  # the project has moved; its files are checked all the same
        message = f"The run was begun in {folder} ({error.strerror}). Resuming from here."
    else:
        os.environ["PWD"] = folder
        message = f"Resuming from {folder}, where the run was begun."
    click.echo(message, err=True)
