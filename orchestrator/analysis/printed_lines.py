"""Prepares printed lines for comparison.

Version numbers are replaced by a placeholder, a progress bar is reduced to its metrics, and a table
loses its borders.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.analysis import keras_bars
from orchestrator.analysis.keras_bars import ALIKE, Averages, Bar, Drawing

# Each line as a terminal shows it, and as it is compared.
Shown = tuple[tuple[str, str], ...]

VERSION = "<version>"
LEFT_OUT = "\n[...]\n"  # the middle of a long output
EARLY = "early in its bar"  # marks metrics that say little of how far the executions got

TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08+")

_PART = r"(?:0|[1-9]\d{0,2})"  # not as in a date: no year, and no leading zero
_SUFFIX = r"(?:[-+.]?[a-z][a-z0-9]*(?:[-+.][a-z0-9]+)*)?"
_VERSIONS = re.compile(
    rf"(?<![\w.])v?{_PART}\.{_PART}\.{_PART}{_SUFFIX}(?!\.?\d)"
    r"(?: (?:\|[^|]*\| )?\((?:default|main|tags/)[^)]*\)\s*\[[^]]*\])?"  # `sys.version`
    rf"|(?<![a-z])version_*[ :=]*v?\d+(?:\.\d+)+{_SUFFIX}"
    r"|sys\.version_info\([^)]*\)",
    re.IGNORECASE,
)
_MAY_HOLD_A_VERSION = re.compile(r"\.\d+\.\d|ersion|ERSION")  # far quicker to search for

_BEFORE_A_BAR = re.compile(r"Train (?:on|for) \d+ (?:samples|steps)(?:, validate .*)?")
_TQDM_BAR = re.compile(r"\d+%\|[^|]*\| *\S+/\S+ \[[\d:]+<[\d:?]+, [^,\]]*")
_RULE = re.compile(r"[-=_+|:~\s\u2500-\u257f]{3,}")
_BORDER = re.compile(r"[|\u2500-\u257f]+|[-=_~]{3,}")
_SUMMARY_TITLE = re.compile(r'Model: ".*"')
_SUMMARY_HEADER = re.compile(r"\W*Layer \(type\)")
_PARAMETERS = re.compile(r"\s*(Total|Trainable|Non-trainable|Optimizer) params: ([\d,]+)")


class Line(NamedTuple):
    """A line as a terminal leaves it. It has either a Keras bar, or the text that is compared."""

    text: str
    plain: str
    bar: Bar
    is_settled: bool = False  # its bar is unfinished, and ends at a step that all executions drew


def comparable_lines(
    baseline: Sequence[str], env: Sequence[str], cut: bool, averages: Averages = ALIKE
) -> list[Shown]:
    """Returns the printed lines of each execution, trimmed to the parts that all have.

    A long output is stored without its middle. `cut` says that the executions were stopped before
    their end.
    """
    halves = [_halves(run, cut) for run in (*baseline, *env)]
    _settle_bars([run[0] for run in halves], len(baseline))
    # Versions rename metrics, and add some.
    named = [
        {name for half in run for line in half for each in line.bar for name in each.metrics}
        for run in halves
    ]
    shared = set.intersection(*filter(None, named)) if any(named) else set()
    firsts = {sum(_has_first_step(line.bar) for line in run[0]) for run in halves}
    with_first = any(averages) and len(firsts) == 1
    found = [
        [tuple(_shown(half, shared, averages, with_first and half is run[0])) for half in run]
        for run in halves
    ]
    if not cut and all(len(run) == 1 for run in found):
        return [run[0] for run in found]
    head = min(len(run[0]) for run in found)
    tail = 0 if cut else min(len(run[-1]) for run in found)
    return [run[0][:head] + run[-1][len(run[-1]) - tail :] for run in found]


def without_versions(text: str) -> str:
    """Returns `text` with every version number replaced by the placeholder `VERSION`."""
    return _VERSIONS.sub(VERSION, text) if _MAY_HOLD_A_VERSION.search(text) else text


def read_lines(text: str) -> list[Line]:
    """Returns the lines of some output, each with what is compared of it."""
    # Before Python 3.10, `sys.version` has two lines.
    text = re.sub(r"\) ?\n(?=\[(?:GCC|Clang) )", ") ", TERMINAL_CODE.sub("", text))
    has_summary = "Layer (type)" in text and "Total params" in text
    lines = []
    in_summary = False
    for drawn in text.split("\n"):
        # A progress bar redraws itself after a carriage return; its last state is what stays.
        line = drawn.rstrip().rpartition("\r")[2]
        # Keras 2 and 3 name, wrap and count the layers of one model differently.
        if has_summary and (count := _PARAMETERS.match(line)):
            in_summary = False
            is_kept = count[1].lower().endswith("trainable")
            plain = f"{count[1]} params: {count[2].replace(',', '')}" if is_kept else ""
            lines.append(Line(line, plain, []))
        elif in_summary or (has_summary and _SUMMARY_HEADER.match(line)):
            in_summary = True
        elif bar := keras_bars.read_bar(drawn.rstrip()):
            lines.append(Line(line, "", bar))
        elif not (has_summary and _SUMMARY_TITLE.fullmatch(line)):
            lines.append(Line(line, _plain(line), []))
    return lines


def _plain(line: str) -> str:
    """Returns the part of a printed line that is compared, or "" if nothing in it is a result."""
    if _BEFORE_A_BAR.fullmatch(line) or _RULE.fullmatch(line):
        return ""
    if "%|" in line:
        line = _TQDM_BAR.sub("<bar>", line)
    return _BORDER.sub(" ", without_versions(line)).strip()


def _halves(run: str, cut: bool) -> list[list[Line]]:
    """Returns the lines of one execution's output, before and after its missing middle.

    If the execution was stopped early (`cut`), only the first part is returned. Its unfinished last
    line is left out, unless that is a bar.
    """
    halves = [read_lines(half) for half in run.split(LEFT_OUT, 1)]
    if not cut:
        return halves
    *lines, last = halves[0] or [Line("", "", [])]
    if last.bar:
        lines.append(last._replace(bar=[each._replace(is_last=False) for each in last.bar]))
    return [lines]


def _settle_bars(runs: Sequence[list[Line]], baseline_count: int) -> None:
    """Ends each bar that no execution finished at a step that they all drew, in place."""
    places = [
        [n for n, line in enumerate(run) if line.bar and line.bar[-1].metrics] for run in runs
    ]
    if len(set(map(len, places))) > 1:
        return
    for numbers in zip(*places, strict=True):
        bars = [run[n].bar for run, n in zip(runs, numbers, strict=True)]
        if any(bar[-1].is_last for bar in bars):
            continue
        chosen = keras_bars.at_one_step([bars[:baseline_count], bars[baseline_count:]])
        for index, (run, n) in enumerate(zip(runs, numbers, strict=True)):
            if chosen is None:
                run[n] = Line(run[n].text, "", [])
            else:
                drawing = chosen[index]
                note = EARLY if 2 * drawing.step < max(bar[-1].step for bar in bars) else ""
                run[n] = Line(drawing.text, note, [run[n].bar[0], drawing], is_settled=True)


def _has_first_step(bar: Bar) -> bool:
    return bool(bar) and bar[0].step == 1 < bar[-1].step and bool(bar[0].metrics)


def _shown(
    lines: Sequence[Line], metrics: set[str], averages: Averages, with_first: bool
) -> Iterator[tuple[str, str]]:
    """Yields the lines that hold something to compare.

    `with_first` adds each bar's first step, on which all ways of averaging agree.
    """

    def figures(drawing: Drawing) -> str:
        def label(name: str) -> str:
            return keras_bars.AVERAGED + name if averages.differ_in(drawing, name) else name

        names = sorted(metrics & drawing.metrics.keys())
        return " - ".join(f"{label(name)}: {drawing.metrics[name]}" for name in names)

    for line in lines:
        if not line.bar:
            if line.plain:
                yield line.text, line.plain
            continue
        first, last = line.bar[0], line.bar[-1]
        if with_first and _has_first_step(line.bar) and figures(first):
            yield first.text, figures(first)
        # A bar of unknown length has no other sign of its end than the end of its line.
        if (last.is_last or line.is_settled or last.total == "Unknown") and figures(last):
            yield line.text, f"{figures(last)} {line.plain}".strip()
