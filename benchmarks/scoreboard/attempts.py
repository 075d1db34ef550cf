"""Runs verdiff on one case of the corpus, and stores what it said and how long it took.

An attempt holds no grade. Grades are worked out on each reading, so a mended truth needs no rerun.
"""

import itertools
import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from benchmarks.hog import bursty_hog
from benchmarks.running import Bench, NoReportError
from benchmarks.scoreboard.by_hand import ByHand, run_by_hand
from benchmarks.scoreboard.truth import UNOPENED, Truth

Mode = Literal["default", "budget", "fix", "reduce"]

BUDGET_SECONDS = 60
_PROVISIONAL_LINE = re.compile(r"The largest loss so far.*? line (\d+)")


class Attempt(BaseModel):
    summary: dict[str, Any] | None = None  # None if verdiff wrote none
    seconds: float
    building_seconds: float = 0.0  # of those, for the environments of candidate fixes
    plain_seconds: float | None = None  # of the script, once on each side
    provisional_seconds: float | None = None  # until the terminal first named a line
    provisional_line: int | None = None
    by_hand: ByHand | None = None  # what its reproducer did without verdiff

    @property
    def plain_runs(self) -> float | None:
        measuring = self.seconds - self.building_seconds
        return measuring / self.plain_seconds if self.plain_seconds else None


def case_folder(results: Path, mode: Mode, truth: Truth) -> Path:
    return results / mode / (f"{UNOPENED}/{truth.name}" if truth.is_unopened else truth.name)


def stored_attempt(folder: Path) -> Attempt | None:
    path = folder / "attempt.json"
    return Attempt.model_validate_json(path.read_bytes()) if path.exists() else None


def attempt(truth: Truth, mode: Mode, folder: Path, source: Path, limit: float) -> Attempt:
    """Runs a case in a folder that holds only its script, and stores the attempt there.

    Environments are built first, off the clock. The plain runs meet the same load as verdiff, and
    come after it, so that a cold disk cache cannot flatter it.
    """
    shutil.rmtree(folder, ignore_errors=True)  # what a run that was cut off left
    bench = Bench(folder, source, limit)
    for path in (truth.script, *truth.companions):
        shutil.copy(path, bench.working)
    sides, script = [truth.old, truth.new], truth.script.name
    pythons = bench.build_all(sides)
    with bursty_hog() if mode == "budget" else nullcontext():
        try:
            if mode in ("fix", "reduce"):
                run = bench.search(mode, "run", sides, script)
            else:
                budget = ["--budget", str(BUDGET_SECONDS)] if mode == "budget" else []
                run = bench.compare("run", sides, script, *budget)
            result = Attempt(summary=run.summary, seconds=run.seconds)
            result.building_seconds = building_seconds(run.said)
            for seconds, text in reversed(run.said):
                if named := _PROVISIONAL_LINE.match(text):
                    result.provisional_seconds, result.provisional_line = seconds, int(named[1])
        except NoReportError as error:
            result = Attempt(seconds=error.seconds)
        if mode == "reduce":
            for file in folder.glob("run/repro.py"):
                result.by_hand = run_by_hand(file, pythons)
        elif not truth.is_long:
            result.plain_seconds = _plain_seconds(pythons, script, bench)
    unfinished = folder / "attempt.part"
    unfinished.write_text(result.model_dump_json(), encoding="utf-8")
    unfinished.replace(folder / "attempt.json")
    return result


def building_seconds(said: Sequence[tuple[float, str]]) -> float:
    """Returns the time from each line about a candidate's build to the next line."""
    steps = itertools.pairwise(said)
    return sum(end - start for (start, text), (end, _) in steps if text.startswith("package: "))


def _plain_seconds(pythons: list[Path], script: str, bench: Bench) -> float | None:
    """Returns the time that the script takes once on each side, or None if it fails on one."""
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
    began = time.monotonic()
    with (bench.folder / "plain.log").open("w") as log:
        for python in pythons:
            try:
                subprocess.run(
                    [python, script],
                    cwd=bench.working,
                    env=variables,
                    stdout=log,
                    stderr=log,
                    timeout=bench.limit,
                    check=True,
                )
            except subprocess.SubprocessError:
                return None
    return time.monotonic() - began
