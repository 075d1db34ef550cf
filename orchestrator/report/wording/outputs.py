"""The sentences on the largest difference between two outputs, or why they were not compared."""

from orchestrator.model.output import Output, ResultChange
from orchestrator.model.returned import Leaf
from orchestrator.report.wording import sentence

_UNCHECKED = {
    "none": "",
    "not_run": "The case did not run in both environments.",
    "nothing_returned": "The case returns nothing to compare.",
    "unreadable": "The stored result is in a form that this version cannot read.",
    "unstable": "The result differs between two rounds of {}, so it was not compared. "
    "Seed its random numbers to have it checked.",
    "opaque": "The result holds a {}, which cannot be compared.",
    "nothing_printed": "The script prints nothing to compare.",
    "all_varies": "All that the script prints varies from run to run, or is a timing or a version.",
    "only_noise": "The printed lines differ only in what look like timings, memory or noise.",
}
_CHANGES = {
    "count": "The result's structure changed: {was:,} parts became {now:,}.",
    "rest": "The results differ somewhere after result{path}.",
    "text": "The text of result{path} differs after {now}",
    "non_finite": "The result{path} had {was[0]} NaN, {was[1]} +inf and {was[2]} -inf, "
    "and has {now[0]} NaN, {now[1]} +inf and {now[2]} -inf.",
    "block": "The result{path} differs between {between[0]} and {between[1]}: "
    "the checksum of those elements moved by {size:.3g}.",
    "unsampled": "The result{path} differs in elements that were not sampled.",
}


@sentence.register
def _output(output: Output) -> str:
    if output.basis == "returned":
        return _returned(output)
    if output.basis == "printed":
        return _printed(output)
    return _UNCHECKED[output.basis].format(output.subject)


def _returned(output: Output) -> str:
    change = _change(output.change) if output.change else ""
    if output.verdict == "differs":
        return change
    if output.verdict == "unchecked":
        change = change or "The results differ."
        return f"{change} One round cannot show whether that happens by itself."
    equal = (
        f"The results are equal within the tolerance. {change}"
        if change
        else "The results are equal."
    )
    return f"{equal} Some parts of them could not be compared." if output.partial else equal


def _printed(output: Output) -> str:
    if output.verdict == "equal":
        reach = " as far as it ran" if output.partial else ""
        apart = ", apart from rounding, versions and what varies by itself" if output.varies else ""
        return f"The script prints the same{reach}{apart}."
    count = output.changed_lines
    lines = "One printed line differs" if count == 1 else f"{count:,} printed lines differ"
    if output.verdict == "differs":
        return f"{lines}."
    return f"{lines}, but one run cannot show whether that happens by itself."


def _change(change: ResultChange) -> str:
    if change.what in _CHANGES:
        return _CHANGES[change.what].format_map(dict(change))
    if change.what == "paths":
        fates = ((change.was, "gone"), (change.now, "new"))
        what = " and ".join(f"result{path} is {fate}" for path, fate in fates if path)
        return f"The result's structure changed: {what}."
    values = f"result{change.path} was {_value(change.was)} and is {_value(change.now)}."
    if change.what != "element":
        return f"The {values}"
    among = " among the sampled elements" if change.sampled else ""
    return f"The largest difference{among} is {change.size:.3g}: {values}"


def _value(value: object) -> str:
    if isinstance(value, Leaf):
        numbers = f"an array of shape {tuple(value.shape)}" if value.shape else "a number"
        return value.text if value.kind == "exact" else numbers
    if isinstance(value, str):
        return "an integer of more than 64 bits" if value.startswith("#") else value
    return f"{value:.9g}" if isinstance(value, float) else str(value)
