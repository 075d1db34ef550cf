"""The sentences that say where a changed result begins, and which default arguments changed."""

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


@sentence.register
def describe_origin(origin: Origin) -> str:
    """Returns the sentences on where the results first differ."""
    parts = [_where(origin)]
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


def why_results_differ(origin: Origin) -> str:
    """Returns the sentences on the arguments that were measured to be the cause, or ""."""
    if not (guilty := origin.guilty_defaults):
        return ""
    said = " ".join(_changed(each, origin) for each in guilty)
    if guilty[0].was and guilty[0].now:
        which = "those old values" if guilty[1:] else "the old value"
        return f"{said} Passing {which} gave the old results."
    argument, switch = guilty[0].argument, guilty[0].was or guilty[0].now
    passed = f"`{argument}={switch != 'True'}`"
    if guilty[0].now:
        return f"{said} Passing {passed} gave the old results."
    return f"{said} Passing {passed} to the old version gave the new results."


def _changed(default: ChangedDefault, origin: Origin) -> str:
    place = f"at line {default.line}" + (
        "" if default.file == origin.file else f" of {default.file}"
    )
    call, name = f"`{default.function}`, called {place},", default.argument
    if default.was and default.now:
        return f"{call} changed the default of `{name}` from `{default.was}` to `{default.now}`."
    if default.now:
        return f"{call} has a new parameter, `{name}={default.now}`."
    return f"{call} no longer has the parameter `{name}={default.was}`."
