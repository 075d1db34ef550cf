"""The sentences about what lies below Python: TensorFlow's ops, and native symbols."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from orchestrator.analysis.findings import NativeChange
from orchestrator.analysis.makers import functions_that_made
from orchestrator.model.diagnosis import Maker
from orchestrator.phrases import join_words
from orchestrator.report.formatting import format_file, format_megabytes, format_seconds, shortened
from orchestrator.report.marks import as_code, as_place

_LONGEST_SYMBOL = 90
_NEW_PAGES = "It also takes more memory, and new pages cost such time."


def slower_ops(ops: Sequence[NativeChange]) -> str:
    """Returns what each op takes, and which Python made it."""
    return _of_ops(ops, _takes) + " Times are summed over threads."


def larger_ops(ops: Sequence[NativeChange]) -> str:
    def raises(op: NativeChange) -> str:
        was = format_megabytes(op.baseline_peak_mb)
        instead = f" instead of {was}" if op.baseline_peak_mb >= 1 else ""
        return f"raises the peak by {format_megabytes(op.peak_mb)}{instead}"

    return _of_ops(ops, raises)


def piling_ops(ops: Sequence[NativeChange]) -> str:
    names, more = join_words(f"`{op.name}`" for op in ops), sum(op.peak_mb for op in ops)
    return (
        f"{format_megabytes(more)} builds up over many runs of {names}, so something keeps their "
        "outputs longer than it did."
    )


def slower_symbols(symbols: Sequence[NativeChange]) -> str:
    each = (f"`{shortened(s.name, _LONGEST_SYMBOL)}` {_takes(s)}" for s in symbols)
    return f"In native code, {join_words(each)}, summed over threads."


def slower_kernel(symbols: Sequence[NativeChange], has_more_memory: bool) -> str:
    more = format_seconds(sum(each.lost for each in symbols))
    name = symbols[0].name.removeprefix("[kernel]").strip()
    most = f", most of all in `{name}`" if name else ""
    also = f" {_NEW_PAGES}" if has_more_memory else ""
    return f"The operating system's kernel takes {more} more{most}.{also}"


def slower_with_memory(seconds: float) -> str:
    return f"TensorFlow's ops take {format_seconds(seconds)} more in all. {_NEW_PAGES}"


def _takes(change: NativeChange) -> str:
    now, was = format_seconds(change.seconds), format_seconds(change.baseline_seconds)
    if change.is_new:
        return f"takes {now}"
    return f"takes {now} instead of {was if change.baseline_seconds else 'next to none'}"


def _of_ops(ops: Sequence[NativeChange], does: Callable[[NativeChange], str]) -> str:
    sentences = []
    for _, group in groupby(ops, _origin):
        own = list(group)
        made = _made(own[0].maker) if own[0].maker else ""
        each = (f"`{op.name}` {'is new and ' if op.is_new else ''}{does(op)}" for op in own)
        sentences.append(f"The op {', and '.join(each)}.")
        if made:
            sentences.append(f"{'They are' if own[1:] else 'It is'} {made}.")
    return " ".join(sentences)


def _origin(op: NativeChange) -> object:
    """Returns a key that is equal for ops which the same functions made for the same line."""
    if op.maker is None:
        return None
    functions = [each.function for each in functions_that_made(op.maker)]
    return functions, op.maker.stack[:1], op.maker.is_gradient


def _made(maker: Maker) -> str:
    """Returns words such as "made for line 41 of train.py by `multi_hot`, under `Lookup.call`"."""
    words = "part of the gradient of an op that is made" if maker.is_gradient else "made"
    users = next((frame for frame in maker.stack if frame.is_users), None)
    functions = functions_that_made(maker)
    if users:
        words += f" for line {users.line} of {as_code(format_file(users.file))}"
    if functions:
        first, *callers = functions
        words += f" by {as_code(_title(first.function))} {as_place(first.file, first.line)}"
        words += "".join(f", under {as_code(_title(each.function))}" for each in callers[-1:])
    return words if users or functions else ""


def _title(function: str) -> str:
    return re.sub(r"\.<locals>", "", function)
