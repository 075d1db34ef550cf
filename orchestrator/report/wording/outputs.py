"""The sentences on the largest difference between two outputs, or why they were not compared."""

from collections.abc import Sequence

from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.new_warnings import most_telling
from orchestrator.model.output import Output, ResultChange
from orchestrator.model.returned import Leaf
from orchestrator.phrases import join_words, plural, printable
from orchestrator.report.marks import as_code
from orchestrator.report.wording import sentence

_UNCHECKED = {
    "none": "",
    "not_run": "The case did not run in both environments.",
    "not_stored": "The bundle holds no comparison of these two sides' results.",
    "nothing_returned": "The case returns nothing to compare.",
    "unreadable": "The stored result is in a form that this version cannot read.",
    "unstable": "The result differs between two rounds of {subject}, so it was not compared. "
    "Seed its random numbers to have it checked.",
    "opaque": "The result holds a value of type {subject}, which could not be compared.",
    "nothing_printed": "The script prints and writes nothing to compare.",
    "all_varies": "All that the script prints varies from run to run, or is a timing or a version.",
    "only_noise": "The printed lines differ only in what look like timings, memory or noise.",
    "unseen": "The results agree as far as the script ran, but some of it never did.",
    "cut": "The results agree over the steps that ran. Those of the whole job were not seen.",
    "no_substance": "The script gives only status lines, which say nothing of its results.",
    "too_large": "{file} is too large to be compared in full. No difference was found in the rest.",
    "averaged": "The figures in Keras's progress bars differ, but these versions average them "
    "differently. Fit with `verbose=2` to have them checked.",
    "file_unmatched": "{file} was not compared: the sides do not write the same files or parts.",
    "file_unreadable": "{file} was not compared: its bytes differ, and its values cannot be read.",
    "file_varies": "{file} differs from run to run, so it was not compared. "
    "Seed the random numbers to have it checked.",
    "file_timings": "{file} differs only in what look like timings or memory.",
}
_MOST_WARNINGS_SHOWN = 3
_BY_CHANCE = "One run cannot show whether that happens by itself."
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
    if output.basis in ("printed", "written", "file_missing"):
        said = _equal(output) if output.verdict == "equal" else _different(output)
    else:
        file = f"The file `{output.file}`" if output.file else "The output"
        said = _UNCHECKED[output.basis].format(subject=output.subject, file=file)
    return f"{said} Its logs were not compared." if output.logs else said


def what_differs(output: Output) -> str:
    """Returns the name of the part of a script's results that differs, for a headline."""
    is_file = output.file and output.basis != "printed"
    return f"written file {output.file}" if is_file else "printed output"


def new_warning_lines(comparisons: Sequence[Comparison]) -> tuple[str, str] | None:
    """Returns a sentence and the most telling warnings that the baseline does not give, or None."""
    warned = [each for each in comparisons if each.output.new_warnings]
    warnings = most_telling(warning for each in warned for warning in each.output.new_warnings)
    if not warnings:
        return None
    shown = warnings[:_MOST_WARNINGS_SHOWN]
    lines = [printable(f"{each.category}: {each.message}") for each in shown]
    envs = join_words(dict.fromkeys(each.env for each in warned))
    more = f" summary.json has {len(warnings) - len(shown)} more." if warnings != shown else ""
    cases = list(
        dict.fromkeys(each.case.name for each in warned if shown[0] in each.output.new_warnings)
    )
    source = ""
    if cases and len({each.case.name for each in comparisons}) > 1:
        others = f" and {plural(len(cases) - 1, 'other case')}" if cases[1:] else ""
        source = f" {'The first' if shown[1:] else 'It'} comes from {as_code(cases[0])}{others}."
    return f"On {envs}, and not on the baseline.{source}{more}", "\n".join(lines)


def _returned(output: Output) -> str:
    change = _change(output.change) if output.change else ""
    if output.verdict == "differs":
        return change
    if output.verdict == "unchecked":
        change = change or "The results differ."
        return f"{change} {_BY_CHANCE}"
    equal = "The results are equal"
    equal += f" within the tolerance. {change}" if change else "."
    # Only the bundle of an earlier release says `equal` of a part.
    return f"{equal} Some parts of them could not be compared." if output.partial else equal


def _equal(output: Output) -> str:
    said = ["prints the same"] if output.basis == "printed" else []
    if output.files:
        said.append(f"writes the same in {plural(output.files, 'file')}")
    reach = " as far as it ran" if output.partial else ""
    apart = ", apart from rounding, versions and what varies by itself" if output.varies else ""
    return f"The script {join_words(said)}{reach}{apart}."


def _different(output: Output) -> str:
    said = []
    if count := output.changed_lines:
        said.append(
            "One printed line differs." if count == 1 else f"{count:,} printed lines differ."
        )
    elif output.basis == "printed":
        where = _within(output.change) if output.change and not output.file else ""
        said.append(f"The middle of the printed output differs{where}.")
    if output.basis == "file_missing":
        said.append(f"The file `{output.file}` is written only by the baseline.")
    elif output.file:
        where = _within(output.change) if output.change else ""
        said.append(f"The file `{output.file}` differs{where}.")
    if output.files > 1:
        said.append(
            f"So {'does' if output.files == 2 else 'do'} {plural(output.files - 1, 'more file')}."
        )
    if output.verdict != "differs":
        said.append(_BY_CHANCE)
    return " ".join(said)


def _within(change: ResultChange) -> str:
    """Returns the words that follow "differs", on the largest difference in a file or a text."""
    place = f"`{change.path}`" if change.path else "its value"
    was, now = change.was, change.now
    match change.what:
        case "element" | "special":
            return f": {place} was {_value(was)} and is {_value(now)}"
        case "paths":
            return f": `{was}` is gone" if was else f": `{now}` is new"
        case "leaf" if isinstance(was, Leaf) and isinstance(now, Leaf) and was.shape != now.shape:
            return f": the shape of {place} was {tuple(was.shape)} and is {tuple(now.shape)}"
        case "block" if change.between:
            first, last = change.between
            return f" between `{change.path}{first}` and `{change.path}{last}`"
        case "non_finite":
            return f" in how much of {place} is NaN or infinite"
    return f" in {place}"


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
