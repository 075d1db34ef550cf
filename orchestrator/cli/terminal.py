"""Shows progress in the terminal during a run, and the run's result at the end."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.suites import newly_failing
from orchestrator.experiments.result import Result
from orchestrator.experiments.resume import load_invocation
from orchestrator.phrases import plural, printable
from orchestrator.progress import Progress
from orchestrator.report import formatting
from orchestrator.report.first_screen import Part, first_screen
from orchestrator.report.marks import plain
from orchestrator.report.overview import worth_a_row
from orchestrator.report.publishing import describe_bundle
from orchestrator.report.wording import sentence
from orchestrator.report.wording.places import extent_flag, slower_parts
from orchestrator.report.wording.rounds import odd_rounds_flag

_SECONDS_BETWEEN_LINES = 20
_MOST_ENDINGS = 10
_MOST_ROWS = 40
_STYLES = {
    "slower": "bold red",
    "slower in part": "red",
    "failed": "red",
    "faster": "green",
    "inconclusive": "yellow",
}


def _time_left(seconds: float | None) -> str:
    return f"about {formatting.format_duration(seconds)} left" if seconds and seconds >= 1 else ""


def _at_step(label: str, done: int, total: int | None) -> str:
    return f"{label}: step {done:,}" + (f" of {total:,}" if total else "")


class _Lines(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._label = ""
        self._printed = 0.0

    def say(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal must not cost the report
            self._console.print(Text(printable(text)), soft_wrap=True)

    def step(self, label: str, done: int = 0, total: int = 0, left: float | None = None) -> None:
        if label != self._label or time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._label, self._printed = label, time.monotonic()
            count = f"{done + 1} of {total}" if total > 1 else ""
            details = ", ".join(filter(None, [count, _time_left(left)]))
            self.say(f"{label} ({details})" if details else label)

    def steps(self, label: str, done: int, total: int | None) -> None:
        if time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            self.say(_at_step(label, done, total))


class _Bar(_Lines):
    def __init__(self, console: Console, display: bars.Progress) -> None:
        super().__init__(console)
        self._display = display
        self._task = display.add_task("Planning", total=None, left="", steps="")

    def step(self, label: str, done: int = 0, total: int = 0, left: float | None = None) -> None:
        self._display.update(
            self._task,
            description=printable(label),
            completed=done,
            total=total or 1,
            left=_time_left(left),
            steps="",
        )

    def steps(self, label: str, done: int, total: int | None) -> None:
        self._display.update(self._task, steps=printable(_at_step(label, done, total)))


@contextmanager
def shown_progress() -> Iterator[Progress]:
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal or console.is_dumb_terminal:
        yield _Lines(console)
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[left]}"),
        bars.TextColumn("{task.fields[steps]}", markup=False),
    )
    # Drawing takes CPU from the measurement, so it is rare.
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=1) as display:
        yield _Bar(console, display)


def show_result(result: Result, fail_on: Iterable[str] = ()) -> int:
    """Prints a run's table of cases, worst first, and its report's path. Returns the exit code."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 400
    lines = _Lines(console)
    comparisons = worth_a_row(result.findings)
    if comparisons:
        console.print(_table(comparisons[:_MOST_ROWS]))
    if len(comparisons) > _MOST_ROWS:
        lines.say(f"... and {len(comparisons) - _MOST_ROWS:,} more in the report.")
    failing = newly_failing(comparisons)
    grouped = set(map(id, failing if len(failing) > 1 else ()))
    ended = [c for c in comparisons if c.ending and id(c) not in grouped]
    for text in _endings(ended)[:_MOST_ENDINGS]:
        lines.say(text)
    for notice in result.findings.notices[len(result.run.manifest.notices) :]:
        lines.say(f"Warning: {sentence(notice)}")
    for line in describe_bundle(result.run):
        lines.say(line)
    _show_answer(result, lines)
    if held := result.conditions_held(fail_on):
        lines.say(f"--fail-on holds: {', '.join(held)}.")
    lines.say(f"Report: {(result.folder / 'report.html').absolute()}")
    return result.exit_code(fail_on)


def _endings(ended: list[Comparison]) -> list[str]:
    """Returns a line for each reason for which cases were not measured on a side."""
    names: dict[str, list[str]] = {}
    for each in ended:
        assert each.ending
        where = "both sides" if each.ending.is_on_both else each.ending.env
        said = f"on {where} {conclusion_of(each).word}: {sentence(each.ending)}"
        names.setdefault(said, []).append(each.case.name)
    return [
        f"{first} and {len(others):,} more {said}" if others else f"{first} {said}"
        for said, (first, *others) in names.items()
    ]


def _show_answer(result: Result, lines: _Lines) -> None:
    manifest = result.run.manifest
    # `fix RUN_DIR` takes up this run's rounds, which only the machine that measured them can do.
    was_measured_here = bool(load_invocation(manifest.id))
    folder = str(result.folder) if was_measured_here else ""
    screen = first_screen(result.run, result.findings, folder)

    def show(part: Part) -> None:
        rows = [part.text, *(f"  {row}" for row in part.code.split("\n") if row), plain(part.note)]
        lines.say(f"{part.label + ':':<7} " + "\n        ".join(filter(None, rows)))

    lines.say(f"\n{screen.title}")
    for part in screen.opening:
        show(part)
    for finding in screen.findings:
        if len(screen.findings) > 1 or finding.alike:
            more = f", and {plural(len(finding.alike), 'case')} alike" if finding.alike else ""
            lines.say(f"{finding.comparison.case.name} on {finding.comparison.env}{more}")
        for part in finding.parts:
            show(part)
    for part in screen.closing:
        show(part)
    for finding in screen.findings[:1]:
        for warning in finding.untold_warnings:
            lines.say(f"Warning: {warning}")


def _table(comparisons: list[Comparison]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("Case", "Environment", "Verdict", "Ratio (interval)", "Time", "Also"):
        table.add_column(heading, overflow="fold")
    for comparison in comparisons:
        timing, case = conclusion_of(comparison).time, comparison.case
        values = (
            formatting.format_value(v, case) for v in (timing.baseline_seconds, timing.seconds)
        )
        verdict = conclusion_of(comparison).word
        table.add_row(
            Text(printable(case.name)),
            Text(printable(comparison.env)),
            Text(verdict, _STYLES.get(verdict, "")),
            Text(formatting.format_estimate(timing)),
            Text(printable(" → ".join(values)) if timing.seconds is not None else ""),
            Text(printable(", ".join(_remarks(comparison)))),
        )
    return table


def _remarks(comparison: Comparison) -> Iterator[str]:
    for part in slower_parts(comparison):
        yield f"{part.words} {part.ratio}"
    if extent := extent_flag(comparison):
        yield extent
    if odd := odd_rounds_flag(comparison.time):
        yield odd
    if comparison.parting:
        yield "ran other statements"
    if comparison.memory.verdict in ("more", "less"):
        yield "leaks" if comparison.memory.leak else f"{comparison.memory.verdict} memory"
    if conclusion_of(comparison).has("device"):
        yield "lost the GPU"
    if conclusion_of(comparison).has("output"):
        yield "output differs"
    if comparison.different_interpreter and comparison.time.ratio is not None:
        effect = comparison.interpreter
        yield "other Python" + (f" (about {effect.ratio:.2f}×)" if effect and effect.ratio else "")
