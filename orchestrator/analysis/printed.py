"""Compares what a script prints, leaving out what changes from run to run by itself.

In this module a run is one execution of the script. Comparing one side's runs with each other shows
which words and numbers vary. Only the remaining ones can count as a difference between the sides.
Version numbers and the look of progress bars depend on the library, so they do not count as results
either.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from orchestrator.analysis.keras_bars import ALIKE, AVERAGED, Averages
from orchestrator.analysis.new_warnings import warning_in
from orchestrator.analysis.printed_lines import VERSION, Shown, comparable_lines
from orchestrator.analysis.substance import Substance
from orchestrator.analysis.tolerance import are_close
from orchestrator.model.output import Output

_MOST_DIFF_LINES = 200
_LONGEST_DIFF_LINE = 400  # characters
_MOST_ALIGNED_LINES = 1000  # aligning is quadratic, so longer stretches are paired in order

NUMBER = r"(?:[-+]?(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?|-?\b(?:nan|inf)\b)"
_TOKEN = re.compile(rf"0x[0-9a-f]{{6,}}|({NUMBER})|\w+|\S")
_CLOCK_LABEL = re.compile(
    r"(?:(?:elapsed|took|time|duration|seconds)(?:_s| \(\w+\))?\W{0,3}|\d:)$", re.IGNORECASE
)
_CLOCK_UNIT = re.compile(r" ?(?:[mnuµ]?s|sec(?:ond)?s?|\w*/s(?:ec)?)\b|:\d\d")
_MEMORY_LABEL = re.compile(r"(?i)(?<![a-z])(rss|mem|memory|ram|heap)(?![a-z])[\w ()]{0,20}\W{0,3}$")
_AVERAGED_LABEL = re.compile(rf"{AVERAGED}[^\s:]+: $")
_DIGITS_NO_TIMER_REPEATS = 4  # a number that repeats to this many digits is a result


@dataclass
class _Line:
    """A printed line, split into words and numbers, with what varies between one side's runs."""

    text: str
    plain: str  # what is compared of it
    words: tuple[str, ...]  # with "#" for each number
    numbers: list[str]
    varying: set[int] = field(default_factory=set)  # indices into `numbers`
    words_vary: bool = False
    comes_and_goes: bool = False

    @property
    def steady(self) -> bool:
        """Returns whether the line has a result that is the same in every execution of its side.

        A version number does not count as a result.
        """
        if self.words_vary or self.comes_and_goes:
            return False
        return len(self.varying) < len(self.numbers) if self.numbers else VERSION not in self.plain


class _Printout:
    """The lines that one side's first execution printed, marked where its others differed."""

    def __init__(self, runs: Sequence[Shown]) -> None:
        self.repeated = len(runs) > 1
        self.lines = _lines(runs[0])
        self.occasional: set[tuple[str, ...]] = set()
        for text in set(runs[1:]) - {runs[0]}:
            for line, other in _paired(self.lines, _lines(text)):
                self._learn(line, other)
        counts = Counter(line.words for line in self.lines)
        varied = Counter((line.words, index) for line in self.lines for index in line.varying)
        # In a column that mostly varies, the few values that repeated did so by chance.
        self.noisy_columns = {
            column for column, count in varied.items() if count >= max(3, counts[column[0]] / 3)
        }

    def _learn(self, line: _Line | None, other: _Line | None) -> None:
        if other is not None and (line is None or line.words != other.words):
            self.occasional.add(other.words)
        if line is None:
            return
        if other is None:
            line.comes_and_goes = True
        elif line.words != other.words:
            line.words_vary = True
        else:
            line.varying.update(_changed_numbers(line, other))


def compare_printed(
    baseline: Sequence[str],
    env: Sequence[str],
    cut: bool = False,
    substance: Substance | None = None,
    averages: Averages = ALIKE,
) -> Output:
    """Compares the text that two sides printed, and returns a verdict with a diff.

    Each side has one text per execution, and the diff is between the first of each. The verdict is
    `differs` only if both sides have several executions. `cut` says that the executions were
    stopped early, so only the part that all of them printed is compared. The verdict is `equal`
    only if a line of `substance` agrees.
    """
    before, after = _printouts(baseline, env, cut, averages)
    if not before.lines and not after.lines:
        return Output(basis="nothing_printed")
    pairs = list(_paired(before.lines, after.lines))
    judged = [_judge(old, new, before, after) for old, new in pairs]
    if changed := judged.count("changed"):
        diff = _diff(pairs, [judgement == "changed" for judgement in judged])
        output = Output(basis="printed", changed_lines=changed, diff=diff)
        if before.repeated and after.repeated:  # one run cannot show what varies by itself
            output.verdict = "differs"
        return output
    diff = _diff(pairs, [not old or not new or old.text != new.text for old, new in pairs])
    doubts = [old for (old, _), j in zip(pairs, judged, strict=True) if old and j == "doubtful"]
    if doubts:
        is_averaged = any(averages) and any(AVERAGED in line.plain for line in doubts)
        return Output(basis="averaged" if is_averaged else "only_noise", diff=diff)
    same = (old.plain for (old, _), j in zip(pairs, judged, strict=True) if old and j == "same")
    if not any(map((substance or Substance()).is_in, same)):
        return Output(basis="all_varies" if "varies" in judged else "no_substance", diff=diff)
    return Output(verdict="equal", basis="printed", diff=diff, varies=bool(diff), partial=cut)


def first_changed_number(
    baseline: Sequence[str], env: Sequence[str], cut: bool
) -> tuple[str, str] | None:
    """Returns the first printed number that changed, as each side printed it, or None.

    Only lines whose words stayed the same are looked at. Numbers that look like noise, timings or
    memory readings are ignored.
    """
    before, after = _printouts(baseline, env, cut)
    for old, new in _paired(before.lines, after.lines):
        if old and new and old.words == new.words and _judge(old, new, before, after) == "changed":
            index = min(_changed_results(old, new, before, after))
            return old.numbers[index], new.numbers[index]
    return None


def _printouts(
    baseline: Sequence[str], env: Sequence[str], cut: bool, averages: Averages = ALIKE
) -> tuple[_Printout, _Printout]:
    runs = comparable_lines(baseline, env, cut, averages)
    return _Printout(runs[: len(baseline)]), _Printout(runs[len(baseline) :])


def _judge(old: _Line | None, new: _Line | None, before: _Printout, after: _Printout) -> str:
    """Classifies a pair of aligned lines as `same`, `changed`, `doubtful` or `varies`.

    A line `varies` if it differs between one side's own runs, or is a warning that one side alone
    gives. It is `doubtful` if the only numbers that changed look like noise, timings or readings of
    memory.
    """
    present = [line for line in (old, new) if line is not None]
    if any(line.words_vary or line.comes_and_goes for line in present):
        return "varies"
    if old is None or new is None or old.words != new.words:
        seen = (old and old.words in after.occasional) or (new and new.words in before.occasional)
        return "varies" if seen or all(warning_in(line.text) for line in present) else "changed"
    if not _changed_numbers(old, new) - old.varying - new.varying:
        return "same" if old.steady and new.steady else "varies"
    return "changed" if _changed_results(old, new, before, after) else "doubtful"


def _changed_results(old: _Line, new: _Line, before: _Printout, after: _Printout) -> list[int]:
    """Returns the indices of the numbers in a printed line that changed between the sides.

    Numbers that look like noise, timings or memory readings are left out.
    """
    noisy = before.noisy_columns | after.noisy_columns
    repeated = before.repeated and after.repeated
    return [
        index
        for index in _changed_numbers(old, new) - old.varying - new.varying
        if (old.words, index) not in noisy
        and not _may_be_a_timing(old, new, index, repeated)
        and not _MEMORY_LABEL.search(old.plain[: _span(old, index)[0]])
        and not _is_another_mean(old, new, index)
    ]


def is_reading(before: str, after: str) -> bool:
    """Returns whether a number between these texts is labelled as a time or as memory."""
    return bool(
        _CLOCK_LABEL.search(before) or _CLOCK_UNIT.match(after) or _MEMORY_LABEL.search(before)
    )


def _is_another_mean(old: _Line, new: _Line, index: int) -> bool:
    """Returns whether two figures in Keras's bars may differ only in how they were averaged."""
    are_finite = all(line.numbers[index][-1].isdigit() for line in (old, new))
    return are_finite and bool(_AVERAGED_LABEL.search(old.plain[: _span(old, index)[0]]))


def _may_be_a_timing(old: _Line, new: _Line, index: int, repeated: bool) -> bool:
    """Returns whether a printed number looks like a timing, by the label or unit next to it.

    A rounded timing such as `took 0.5 s` is often the same in two executions, but is still not a
    result.
    """
    digits = max(len(re.sub(r"\D", "", line.numbers[index]).lstrip("0")) for line in (old, new))
    if repeated and digits >= _DIGITS_NO_TIMER_REPEATS:
        return False
    start, end = _span(old, index)
    return bool(_CLOCK_LABEL.search(old.plain[:start]) or _CLOCK_UNIT.match(old.plain[end:]))


def _span(line: _Line, index: int) -> tuple[int, int]:
    return [token.span() for token in _TOKEN.finditer(line.plain) if token[1]][index]


def _changed_numbers(old: _Line, new: _Line) -> set[int]:
    return {
        index
        for index, (was, now) in enumerate(zip(old.numbers, new.numbers, strict=True))
        if was != now and not are_close(was, now)
    }


def _lines(shown: Shown) -> list[_Line]:
    lines = []
    for text, plain in shown:
        tokens = list(_TOKEN.finditer(plain))
        words = tuple("#" if t[1] else "0x" if t[0].startswith("0x") else t[0] for t in tokens)
        lines.append(_Line(text, plain, words, [token[1] for token in tokens if token[1]]))
    return lines


def _paired(old: list[_Line], new: list[_Line]) -> Iterator[tuple[_Line | None, _Line | None]]:
    """Yields pairs of matching lines from two outputs, aligned by their words and not numbers.

    A line that has no match is paired with None.
    """
    before, after = [line.words for line in old], [line.words for line in new]
    shortest = min(len(old), len(new))
    head = next((i for i in range(shortest) if before[i] != after[i]), shortest)
    tail = next((i for i in range(shortest - head) if before[~i] != after[~i]), shortest - head)
    yield from zip(old[:head], new[:head], strict=True)
    old_end, new_end = len(old) - tail, len(new) - tail
    if max(old_end, new_end) - head > _MOST_ALIGNED_LINES:
        yield from zip_longest(old[head:old_end], new[head:new_end])
    else:
        matcher = difflib.SequenceMatcher(None, before[head:old_end], after[head:new_end])
        for _, i, i_end, j, j_end in matcher.get_opcodes():
            yield from zip_longest(old[head + i : head + i_end], new[head + j : head + j_end])
    yield from zip(old[old_end:], new[new_end:], strict=True)


def _diff(pairs: Sequence[tuple[_Line | None, _Line | None]], marked: Sequence[bool]) -> str | None:
    """Returns a unified diff of the marked pairs of lines, or None if no pair is marked.

    Each change has two lines of context.
    """
    shown = {i + step for i, mark in enumerate(marked) if mark for step in range(-2, 3)}
    rows = []
    old_number = new_number = 1
    for index, (old, new) in enumerate(pairs):
        if index in shown:
            if index == 0 or index - 1 not in shown:
                rows.append(f"@@ -{old_number} +{new_number} @@")
            signs = (("-", old), ("+", new)) if marked[index] else ((" ", new or old),)
            rows += [sign + line.text[:_LONGEST_DIFF_LINE] for sign, line in signs if line]
        old_number += old is not None
        new_number += new is not None
    if len(rows) > _MOST_DIFF_LINES:
        rows[_MOST_DIFF_LINES:] = [f"@@ {len(rows) - _MOST_DIFF_LINES:,} more lines @@"]
    return "\n".join(rows) or None
