"""Scores verdiff on real upgrades whose truth is known. See benchmarks/corpus/README.md."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from benchmarks.running import ROOT, Bench, print_rows
from benchmarks.scoreboard import table
from benchmarks.scoreboard.attempts import (
    BUDGET_SECONDS,
    Attempt,
    Mode,
    attempt,
    case_folder,
    stored_attempt,
)
from benchmarks.scoreboard.truth import UNOPENED, Truth, load_corpus


def main(words: Sequence[str]) -> int:
    """Returns the exit code, which is 1 if a target was missed or a case could not be built."""
    parser = _parser()
    options = parser.parse_args(words)
    if not (options.source / "orchestrator").is_dir():
        parser.error(f"--source {options.source} is no checkout of verdiff")
    if options.stored and not (options.keep and options.keep.is_dir()):
        parser.error("--stored needs --keep with the folder of an earlier run")
    truths = [each for each in load_corpus() if _is_chosen(each, options)]
    if not truths:
        parser.error("no case is left to run; loosen -k, --skip or --part")
    return _build(truths, options) if options.mode == "build" else _score(truths, options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nox -s benchmark -- corpus", description=__doc__)
    add = parser.add_argument
    modes = (
        f"`compare` with its defaults; with --budget {BUDGET_SECONDS} beside the hog; "
        "`fix`, on the cases that have a known one; `reduce`, on the regressions; "
        "or only build the environments"
    )
    add("--mode", choices=[*get_args(Mode), "build"], default="default", help=modes)
    matching = "cases whose name, aspect or environments match"
    add("-k", type=_pattern, metavar="REGEX", help=f"only the open {matching}")
    add("--skip", type=_pattern, metavar="REGEX", help=f"leave out the open {matching}")
    add("--part", choices=["open", UNOPENED], help="only this part of the corpus")
    add("--reveal", action="store_true", help="show each unopened case, and not only the totals")
    add("--keep", type=Path, metavar="DIR", help="store the results here, or go on from them")
    add("--stored", action="store_true", help="run nothing, and score what --keep holds")
    add("--source", type=Path, default=ROOT, metavar="DIR", help="score this checkout's verdiff")
    limit = "interrupt verdiff after so long on one case (default: %(default)s)"
    add("--limit", type=float, default=900, metavar="SECONDS", help=limit)
    return parser


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _is_chosen(truth: Truth, options: argparse.Namespace) -> bool:
    if options.part and truth.is_unopened != (options.part == UNOPENED):
        return False
    if options.mode == "fix" and not truth.fixes:
        return False
    if options.mode == "reduce" and not truth.is_regression:
        return False
    if _is_hidden(truth, options):  # to match a pattern would tell what it is
        return options.k is None
    described = "\n".join([truth.name, truth.aspect or "", truth.old, truth.new])
    is_skipped = options.skip and options.skip.search(described)
    return not is_skipped and (options.k is None or bool(options.k.search(described)))


def _is_hidden(truth: Truth, options: argparse.Namespace) -> bool:
    return truth.is_unopened and not options.reveal


def _build(truths: list[Truth], options: argparse.Namespace) -> int:
    built = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.source.absolute())
        for truth in truths:
            try:
                bench.build_all([truth.old, truth.new])
                built += 1
            except subprocess.CalledProcessError as error:
                _tell_unbuilt(truth, error, options)
    print(f"The environments of {built} of {len(truths)} cases are built.")
    return int(built < len(truths))


def _tell_unbuilt(
    truth: Truth, error: subprocess.CalledProcessError, options: argparse.Namespace
) -> None:
    if _is_hidden(truth, options):
        print("An unopened case could not be built. --reveal shows why.", file=sys.stderr)
    else:
        print(f"{truth.name} could not be built:\n{error.stderr}", file=sys.stderr)


def _score(truths: list[Truth], options: argparse.Namespace) -> int:
    results = (options.keep or ROOT / "reports" / time.strftime("corpus-%Y%m%d-%H%M%S")).absolute()
    print(f"To go on after an interruption, add --keep {results}", file=sys.stderr)
    print(table.heading(options.mode), flush=True)
    done: list[tuple[Truth, Attempt]] = []
    try:
        for truth in truths:
            if found := _attempt(truth, results, options):
                done.append((truth, found))
                if not _is_hidden(truth, options):
                    print(table.case_row(truth, found, options.mode), flush=True)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
    print(f"\n{len(done)} of {len(truths)} cases were scored.\n")
    parts = {
        label: [(truth, found) for truth, found in done if truth.is_unopened == is_unopened]
        for label, is_unopened in (("Open", False), ("Unopened", True))
    }
    missed = print_rows(
        row
        for label, part in parts.items()
        if part
        for row in table.totals(label, part, options.mode)
    )
    return int(missed or len(done) < len(truths))


def _attempt(truth: Truth, results: Path, options: argparse.Namespace) -> Attempt | None:
    """Returns the stored attempt at a case, or else a new one, or None if there can be neither."""
    folder = case_folder(results, options.mode, truth)
    if (stored := stored_attempt(folder)) or options.stored:
        return stored
    try:
        return attempt(truth, options.mode, folder, options.source.absolute(), options.limit)
    except subprocess.CalledProcessError as error:
        _tell_unbuilt(truth, error, options)
        return None
