"""Words the corpus's scores as rows of Markdown: one for each case, and the totals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any

from benchmarks.running import Row
from benchmarks.scoreboard.attempts import Attempt, Mode
from benchmarks.scoreboard.scoring import Grade, score, score_fix
from benchmarks.scoreboard.truth import Truth

_LINES_WANTED = 0.9
_CAUSES_WANTED = 0.8
_FIXES_WANTED = 0.8
_REPRODUCERS_WANTED = 0.8
_MOST_LINES = 30
_LARGE = 2.0
_OF_TIME = ("body", "imports", "step")
_GRADES: tuple[Grade, ...] = ("right", "no answer", "other", "false")


def heading(mode: Mode) -> str:
    own = {"fix": ["Fix"], "reduce": ["Reproducer", "Lines", "By hand", "Shared cause"]}
    graded = own.get(mode, ["Verdict", "Line", "Cause"])
    columns = ["Case", *graded, "False statements", "Seconds", "Plain runs"]
    return f"{_cells(columns)}\n{'|---' * len(columns)}|"


def case_row(truth: Truth, attempt: Attempt, mode: Mode) -> str:
    found = score(truth, attempt.summary)
    if mode == "fix":
        fix = score_fix(truth, attempt.summary)
        graded = [f"{fix.grade}: {fix.title}" if fix.title else fix.grade]
    elif mode == "reduce":
        made = _reproducer(attempt)
        cause = " ".join(map(str, [*(made.get("cause") or {}).values()][:2]))
        seen = attempt.by_hand.seen if attempt.by_hand else ""
        graded = [_reproducer_grade(attempt), str(made.get("lines") or ""), seen, cause]
    else:
        line = f"other: {found.named_line}" if found.line == "other" else found.line
        graded = [found.verdict if attempt.summary else "no report", line or "", found.cause or ""]
    plain_runs = f"{attempt.plain_runs:.1f}" if attempt.plain_runs else ""
    falsehoods = "; ".join(found.false_statements)
    return _cells([truth.name, *graded, falsehoods, f"{attempt.seconds:.0f}", plain_runs])


def totals(label: str, attempts: Sequence[tuple[Truth, Attempt]], mode: Mode) -> Iterator[Row]:
    """Yields the totals of some cases. No row says anything of a single case."""
    scores = [score(truth, attempt.summary) for truth, attempt in attempts]
    if mode == "fix":
        fixes = [score_fix(truth, attempt.summary) for truth, attempt in attempts]
        yield _tally(f"{label}: fix", (each.grade for each in fixes), _FIXES_WANTED)
        cures = [each for each in fixes if each.title]
        checked = sum(each.is_checked for each in cures)
        yield Row(f"{label}: fixes with results checked", f"{checked} of {len(cures)}")
    elif mode == "reduce":
        grades = (_reproducer_grade(attempt) for _, attempt in attempts)
        yield _tally(f"{label}: reproducer", grades, _REPRODUCERS_WANTED)
        causes = [c["kind"] for _, each in attempts if (c := _reproducer(each).get("cause"))]
        measured = f"{len(causes) - causes.count('call')} of {len(causes)}"
        yield Row(f"{label}: reproducers whose cause was measured", measured)
    else:
        yield _tally(f"{label}: verdict", (each.verdict for each in scores))
        yield _tally(f"{label}: line", (each.line for each in scores), _LINES_WANTED)
        yield _tally(f"{label}: cause", (each.cause for each in scores), _CAUSES_WANTED)
    falsehoods = sum(len(each.false_statements) for each in scores)
    yield Row(f"{label}: false statements", str(falsehoods), "none", not falsehoods)
    for kind, is_regression in (("regressions", True), ("other upgrades", False)):
        if timed := [each for truth, each in attempts if truth.is_regression == is_regression]:
            yield Row(f"{label}: time for {kind}", _times(timed))
    if mode == "default":
        yield from _speeds(label, [pair for pair in attempts if pair[1].plain_seconds])


def _reproducer(attempt: Attempt) -> dict[str, Any]:
    return (attempt.summary or {}).get("reproducer") or {}


def _reproducer_grade(attempt: Attempt) -> Grade:
    """Returns "right" for a short reproducer that holds by hand, and "other" for a long one."""
    if not attempt.by_hand:
        return "no answer"
    if not attempt.by_hand.is_worse:
        return "false"
    return "right" if _reproducer(attempt)["lines"] <= _MOST_LINES else "other"


def _speeds(label: str, attempts: Sequence[tuple[Truth, Attempt]]) -> Iterator[Row]:
    """Yields how many cases were answered right, and within so many plain runs."""

    def is_within(attempt: Attempt, seconds: float | None, runs: float, more: float) -> bool:
        return seconds is not None and seconds <= runs * (attempt.plain_seconds or 0.0) + more

    def row(what: str, met: Sequence[bool], limit: str, wanted: float) -> Iterator[Row]:
        if met:
            counted, target = f"{sum(met)} of {len(met)}", f"{wanted:.0%} within {limit}"
            yield Row(f"{label}: {what}", counted, target, sum(met) >= wanted * len(met))

    def is_right(truth: Truth, attempt: Attempt) -> bool:
        return score(truth, attempt.summary).verdict == "right"

    large = [(t, a) for t, a in attempts if t.aspect in _OF_TIME and (t.ratio or 0) >= _LARGE]
    early = [
        a.provisional_line in t.lines and is_within(a, a.provisional_seconds, 1.5, 3)
        for t, a in large
    ]
    yield from row("2× or more, provisional line", early, "1.5 plain runs + 3 s", 1)
    final = [is_right(t, a) and is_within(a, a.seconds, 4, 5) for t, a in large]
    yield from row("2× or more, final", final, "4 plain runs + 5 s", 0.9)
    unchanged = [(t, a) for t, a in attempts if t.aspect == "nothing"]
    cleared = [is_right(t, a) and is_within(a, a.seconds, 8, 5) for t, a in unchanged]
    yield from row("no change", cleared, "8 plain runs + 5 s", 5 / 6)


def _tally(what: str, grades: Iterable[Grade | None], wanted: float = 0.0) -> Row:
    counts = Counter(grade for grade in grades if grade)
    if not counts:
        return Row(what, "none to score")
    each = ", ".join(f"{counts[grade]} {grade}" for grade in _GRADES if counts[grade])
    target = f"{wanted:.0%} right, none false" if wanted else "none false"
    met = not counts["false"] and counts["right"] / counts.total() >= wanted
    return Row(what, f"of {counts.total()}: {each}", target, met)


def _times(attempts: Sequence[Attempt]) -> str:
    seconds = [each.seconds for each in attempts]
    text = f"{sum(seconds):.0f} s for {len(seconds)}, median {median(seconds):.0f} s"
    if plain_runs := [each.plain_runs for each in attempts if each.plain_runs]:
        text += f"; in plain runs, median {median(plain_runs):.1f} and most {max(plain_runs):.1f}"
    return text


def _cells(texts: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(text.split()).replace("|", r"\|") for text in texts) + " |"
