"""The `verdiff` command, which parses arguments, calls the code that works, and prints.

Modules that are slow to import are loaded only when a command runs.
"""

import gc
import signal
import sys
from typing import Any

import click

from orchestrator.cli import advise, compare, envs, fix, merge, report, rerun, search
from orchestrator.errors import INTERRUPTED, VerdiffError, did_you_mean
from orchestrator.version import __version__


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # not sorted: the commonest lead

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not args[0].startswith("-") and not ctx.resilient_parsing:
            hint = did_you_mean(args[0], names) or f"The commands are {', '.join(names)}."
            ctx.fail(f"There is no command {args[0]!r}. {hint}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except VerdiffError as error:
            from orchestrator.environments.revisions import as_named

            click.echo(f"Error: {as_named(str(error))}", err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # click knows what to do
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            click.echo(f"Error: {error.strerror or error}{place}.", err=True)
            click.echo("Check the disk's free space and the permissions, and try again.", err=True)
            ctx.exit(VerdiffError.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="verdiff", message="%(prog)s %(version)s")
def verdiff() -> None:
    """Find out whether an upgrade made your code slower, where, why, and what cures it.

    \b
    Examples:
      verdiff compare                      the built-in suite, TensorFlow 1.15 against 2.x
      verdiff compare train.py -e old-venv -e new-venv
      verdiff compare train.py -e tensorflow-cpu==2.12.1 -e tensorflow-cpu==2.13.0
      verdiff investigate train.py --good tensorflow-cpu==2.8 --bad tensorflow-cpu==2.15
    """


verdiff.add_command(compare.command)
verdiff.add_command(fix.investigate_command)
verdiff.add_command(fix.fix_command)
verdiff.add_command(fix.reduce_command)
verdiff.add_command(report.command)
verdiff.add_command(rerun.command)
verdiff.add_command(search.bisect_command)
verdiff.add_command(search.blame_command)
verdiff.add_command(advise.command)
verdiff.add_command(merge.command)
verdiff.add_command(envs.command)


def main() -> None:
    # Being asked to stop is treated like Ctrl-C, so that the partial report is still written.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    # A profile is millions of small objects, and the usual 700 spends a quarter of a report's time.
    # What outlives one collection is mostly samples, and a pause to go through those ruins a turn.
    gc.set_threshold(50_000, 100)
    verdiff(prog_name="verdiff")
