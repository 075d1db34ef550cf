"""Prepares printed lines for comparison.

Version numbers are replaced by a placeholder, and a progress bar is reduced to its metrics.
"""

import re
from collections.abc import Sequence

# Each line as a terminal shows it, and as it is compared.
Shown = tuple[tuple[str, str], ...]

VERSION = "<version>"

_LEFT_OUT = "\n[...]\n"  # the middle of a long output
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")

_PART = r"(?:0|[1-9]\d{0,2})"  # not as in a date: no year, and no leading zero
_SUFFIX = r"(?:[-+.]?[a-z][a-z0-9]*(?:[-+.][a-z0-9]+)*)?"
_VERSIONS = re.compile(
    rf"(?<![\w.])v?{_PART}\.{_PART}\.{_PART}{_SUFFIX}(?!\.?\d)"
    r"(?: (?:\|[^|]*\| )?\((?:default|main|tags/)[^)]*\)\s*\[[^]]*\])?"  # `sys.version`
    rf"|(?<![a-z])version_*[ :=]*v?\d+(?:\.\d+)+{_SUFFIX}"
    r"|sys\.version_info\([^)]*\)",
    re.IGNORECASE,
)

_TIME = r"\d+[mun]?s(?:/\w+)?"
_KERAS_BAR = re.compile(
    rf"\s*(?:(?P<done>\d+)/(?P<total>\d+|Unknown)(?: \[[=>.]+\]| ━+)?)?"
    rf"(?: -)? (?:(?P<eta>ETA: [\d:s]+)|{_TIME})(?: {_TIME})?"
    rf"(?: - (?:{_TIME}|[\w/.]+: \S+))*\s*"
)
_METRIC = re.compile(r" - (?!ETA)([\w/.]+): (\S+)")
_BEFORE_A_BAR = re.compile(r"Train (?:on|for) \d+ (?:samples|steps)(?:, validate .*)?")
_TQDM_BAR = re.compile(r"\d+%\|[^|]*\| *\S+/\S+ \[[\d:]+<[\d:?]+, [^,\]]*")


def comparable_lines(runs: Sequence[str], cut: bool) -> list[Shown]:
    """Returns the printed lines of each execution in `runs`, trimmed to the parts that all have.

    A long output is stored without its middle. `cut` says that the executions were stopped before
    their end.
    """
    halves = [[_visible(half) for half in _halves(run, cut)] for run in runs]
    # Versions rename metrics, and add some.
    named = [{name for half in run for line in half for name in _metrics(line)} for run in halves]
    shared = set.intersection(*filter(None, named)) if any(named) else set()
    found = [[_shown(half, shared) for half in run] for run in halves]
    if not cut and all(len(run) == 1 for run in found):
        return [run[0] for run in found]
    head = min(len(run[0]) for run in found)
    tail = 0 if cut else min(len(run[-1]) for run in found)
    return [run[0][:head] + run[-1][len(run[-1]) - tail :] for run in found]


def without_versions(text: str) -> str:
    """Returns `text` with every version number replaced by the placeholder `VERSION`."""
    return _VERSIONS.sub(VERSION, text)


def _halves(run: str, cut: bool) -> list[str]:
    """Splits one execution's output at the place where its middle was left out.

    If the execution was stopped early (`cut`), only the first part is returned, without its
    unfinished last line.
    """
    halves = run.split(_LEFT_OUT, 1)
    return [halves[0].rpartition("\n")[0]] if cut else halves


def _visible(text: str) -> list[str]:
    """Returns the lines of `text` as a terminal would leave them on the screen."""
    # Before Python 3.10, `sys.version` has two lines.
    text = re.sub(r"\) ?\n(?=\[(?:GCC|Clang) )", ") ", _TERMINAL_CODE.sub("", text))
    # A progress bar redraws itself after a carriage return; its last state is what stays.
    return [line.rstrip().rpartition("\r")[2] for line in text.split("\n")]


def _metrics(line: str) -> dict[str, str]:
    return dict(_METRIC.findall(line)) if _KERAS_BAR.fullmatch(line) else {}


def _shown(lines: Sequence[str], metrics: set[str]) -> Shown:
    return tuple((line, plain) for line in lines if (plain := _plain(line, metrics)))


def _plain(line: str, metrics: set[str]) -> str:
    """Returns the part of a printed line that is compared, or "" if nothing in it is a result."""
    if bar := _KERAS_BAR.fullmatch(line):
        done, total = bar["done"], bar["total"] or ""
        if bar["eta"] or (total.isdigit() and int(done) < int(total)):
            return ""
        figures = _metrics(line)
        return " - ".join(f"{name}: {figures[name]}" for name in sorted(metrics & figures.keys()))
    return "" if _BEFORE_A_BAR.fullmatch(line) else without_versions(_TQDM_BAR.sub("<bar>", line))
