"""`verdiff merge`."""

from functools import partial
from pathlib import Path

import click

from orchestrator.cli import options


@click.command("merge", short_help="Join the shards of a comparison into one run.")
@click.argument(
    "shards",
    metavar="RUN_DIR|BUNDLE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
@options.out_option
@options.fail_on_option
def command(shards: tuple[Path, ...], out: Path | None, fail_on: list[str]) -> None:
    """Join the runs that `verdiff compare --shard I/N` made, and write one report.

    Nothing is installed or measured, and every case keeps the verdict that its shard gave it.

    \b
    Examples:
      verdiff merge shards/* --out merged
      verdiff merge linux-1.zip linux-2.zip --out merged --fail-on slower

    \b
    Exit codes: 0 done; 1 a --fail-on condition held; 2 a shard is repeated or
    does not match; 3 a shard is missing or partial, or a case failed.
    """
    options.require_posix()
    from orchestrator.experiments.merge import merge

    options.run_and_exit(partial(merge, shards, out), fail_on)
