"""The sentences that say where a changed result begins, and which default arguments changed."""

from itertools import groupby

from pydantic import JsonValue

from orchestrator.model.origin import ChangedDefault, Origin, Values
from orchestrator.report.wording import as_json, sentence

_WHAT = {
    "numbers": "its numbers differ",
    "dtype": "its dtype differs",
    "shape": "its shape differs",
    "text": "its text differs",
    "structure": "its structure differs",
    "rounding": "its numbers differ by rounding",
}
_MOST_CALLS = 3


@sentence.register
def describe_origin(origin: Origin, defaults_told: int = 0) -> str:
    """Returns the sentences on where the results first differ, and on changed default arguments.

    The first `defaults_told` sentences about defaults are skipped, since the caller has shown them
    already.
    """
    parts = [_where(origin), *changed_defaults(origin)[defaults_told:_MOST_CALLS]]
    if not origin.exact:
        parts.append("Long loops were only sampled, so it may have begun earlier in one.")
    return " ".join(parts)


@as_json.register
def _origin_json(origin: Origin) -> dict[str, JsonValue]:
    data = origin.model_dump() | {"function": origin.function or None}
    return data | {"sentence": sentence(origin)}


def origin_place(origin: Origin) -> str:
    inside = f", in `{origin.function}`" if origin.function else ""
    cell = "" if origin.cell is None else f" (cell {origin.cell})"
    return f"line {origin.line} of {origin.file}{cell}{inside}"


def _where(origin: Origin) -> str:
    place = origin_place(origin)
    if origin.what == "printing":
        values = origin.values
        numbers = f", which printed `{values.was}` and prints `{values.now}`" if values else ""
        return f"The output first differs at {place}{numbers}. No value before it was seen to."
    when = f", on pass {origin.execution:,}" if origin.execution > 1 else ""
    when += " or later" if origin.summed else ""
    return f"The results first differ at {place}{when}: {_difference(origin.what, origin.values)}."


def _difference(what: str, values: Values | None) -> str:
    if not values:
        return _WHAT[what]
    subject = f"`{values.expression}{values.path}`"
    if not (values.was and values.now):
        return f"{_WHAT[what].replace('its', 'the')} in {subject}"
    if what in ("dtype", "shape"):
        subject = f"the {what} of {subject}"
    rounding = ", a difference of rounding" if what == "rounding" else ""
    return f"{subject} was `{values.was}` and is `{values.now}`{rounding}"


def changed_defaults(origin: Origin) -> list[str]:
    """Returns a sentence for each call whose defaults changed from one value to another.

    `None` leaves the choice to the function, so a change to or from it says nothing of the result.
    """

    def call(default: ChangedDefault) -> tuple[str, int, str]:
        return default.file, default.line, default.function

    plain = (each for each in origin.defaults if "None" not in (each.was, each.now))
    sentences = []
    for (file, line, function), changed in groupby(plain, call):
        place = f"at line {line}" + ("" if file == origin.file else f" of {file}")
        place = "there" if (file, line) == (origin.file, origin.line) else place
        each = [f"`{d.argument}` from `{d.was}` to `{d.now}`" for d in changed]
        listed = ", and of ".join(each)
        sentences.append(f"`{function}`, called {place}, changed the default of {listed}.")
    return sentences
