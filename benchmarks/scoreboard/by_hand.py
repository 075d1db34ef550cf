"""Runs a reproducer as a maintainer would, without verdiff and in an empty folder."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from pydantic import BaseModel

_RUNS = 2  # of each side, of which the better counts
_LIMIT = 120.0  # seconds
_CLEAR_RATIO, _CLEAR_MB = 1.15, 8.0
_FIGURE = re.compile(r"^([\d.]+) (s|MB more memory)$", re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.])-?\d+\.\d+(?:e[-+]?\d+)?")


class ByHand(BaseModel):
    is_worse: bool  # clearly, on the bad side
    seen: str


def run_by_hand(file: Path, pythons: Sequence[Path]) -> ByHand:
    good, bad = zip(
        *([_printed(file, each) for each in pythons] for _ in range(_RUNS)), strict=True
    )
    if None in good:
        return ByHand(is_worse=False, seen="fails on the good side")
    if None in bad:
        return ByHand(is_worse=set(bad) == {None}, seen="fails on the bad side")
    figures = [[_FIGURE.search(text or "") for text in side] for side in (good, bad)]
    if not (first := figures[0][0]):
        was, now = ([f"{float(n):.3g}" for n in _numbers(side[0] or "")] for side in (good, bad))
        is_steady = _numbers(good[0] or "") == _numbers(good[-1] or "")
        changes = (f"{a} → {b}" for a, b in zip_longest(was, now) if a != b)
        return ByHand(is_worse=was != now and is_steady, seen=next(changes, "the same numbers"))
    before, after = (min(float(each[1]) for each in side if each) for side in figures)
    is_worse = after > _CLEAR_RATIO * before if first[2] == "s" else after > before + _CLEAR_MB
    return ByHand(is_worse=is_worse, seen=f"{before:g} → {after:g} {first[2].split()[0]}")


def _numbers(printed: str) -> list[str]:
    """Returns the decimals that were printed, but for progress bars and versions."""
    lines = (line for line in printed.splitlines() if not re.search(r"Python \d|/step|ETA", line))
    return _NUMBER.findall("\n".join(lines))


def _printed(file: Path, python: Path) -> str | None:
    """Returns what the file prints, or None if it does not end well."""
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(file, folder)
        try:
            return subprocess.check_output(
                [python, file.name],
                cwd=folder,
                env=variables | {"TMPDIR": folder},
                stderr=subprocess.DEVNULL,
                text=True,
                timeout=_LIMIT,
            )
        except subprocess.SubprocessError:
            return None
