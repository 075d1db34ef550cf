"""Decides whether two environments gave the same result, ignoring what varies between rounds.

A script's result is what it prints and the files that it writes. Any other case's is what it
returns.
"""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import ValidationError

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.keras_bars import ALIKE, Averages
from orchestrator.analysis.new_warnings import most_telling, new_warnings
from orchestrator.analysis.printed import compare_printed
from orchestrator.analysis.printed_lines import LEFT_OUT
from orchestrator.analysis.returned import compare_returned
from orchestrator.analysis.substance import Substance
from orchestrator.analysis.unseen import unseen_in
from orchestrator.analysis.written import compare_file, compare_files
from orchestrator.model.output import Output
from orchestrator.model.returned import Returned
from orchestrator.model.sample import Sample
from orchestrator.model.written import Effects

_WEIGHTIEST_FIRST = ("differs", "equal", "unchecked")
# These findings leave it to others whether the results are equal.
_SILENT = ("all_varies", "no_substance", "nothing_printed", "nothing_returned", "not_run")


def output_of(contrast: Contrast) -> Output:
    """Compares what the two sides of a contrast printed, wrote, returned and warned of.

    A bundle holds the stored result of comparing the outputs. If there are both stored results and
    rounds with outputs, the strongest verdict is returned: `differs`, then `equal`, then
    `unchecked`.
    """
    samples = contrast.run.samples(*contrast.other)
    found = [
        each.output for s in samples for each in s.outputs if each.against == contrast.baseline
    ]
    is_bundled = bool(samples) and all(sample.evidence_only for sample in samples)
    found.append(Output(basis="not_stored") if is_bundled else _of_rounds(contrast))
    return min(found, key=lambda output: _WEIGHTIEST_FIRST.index(output.verdict))


def _of_rounds(contrast: Contrast) -> Output:
    """Compares each group of executions that did the same work, and returns what they come to.

    A difference counts wherever it shows. Otherwise the executions that got furthest decide.
    """
    run = contrast.run
    groups: dict[object, list[tuple[Sample, Sample]]] = defaultdict(list)
    for old, new in contrast.all_rounds:
        if old.extent == new.extent and not (old.evidence_only or new.evidence_only):
            groups[old.extent].append((old, new))
    substance = Substance(run.sources.values() if contrast.case.is_program else ())
    envs = contrast.baseline[1], contrast.other[1]
    records = (record for record in run.manifest.environments if record.name in envs)
    averages = Averages.between(*(record.imported.get("keras") for record in records))
    found, warnings = [], []
    known = [each.warnings for each in _effects([old for old, _ in contrast.all_rounds])]
    for group in sorted(groups.values(), key=lambda group: _reach(group[0][0]), reverse=True):
        baseline, env = [old for old, _ in group], [new for _, new in group]
        found.append(compare_outputs(baseline, env, substance, averages))
        if _effects(baseline):
            warnings += new_warnings(known, [each.warnings for each in _effects(env)])
    seen = [each for each in found if each.basis not in ("nothing_returned", "not_run")] or found
    output = next((each for each in seen if each.verdict == "differs"), None)
    output = output or next(iter(seen), Output(basis="not_run"))
    if output.verdict == "equal" and output.partial and contrast.case.is_program:
        output = Output(basis="unseen" if unseen_in(contrast) else "cut")
    return output.model_copy(update={"new_warnings": most_telling(warnings)})


def _reach(sample: Sample) -> tuple[bool, bool, int]:
    """Returns a key by which executions that got further sort later."""
    return (
        sample.window is None,
        not sample.was_stopped,
        sum(steps for _, steps, _ in sample.extent),
    )


def compare_outputs(
    baseline: Sequence[Sample],
    env: Sequence[Sample],
    substance: Substance | None = None,
    averages: Averages = ALIKE,
) -> Output:
    """Compares the results of executions that did the same work, on two sides."""
    if not baseline or not env:
        return Output(basis="not_run")
    if all(texts := (_printed(baseline), _printed(env))):
        cut = any(sample.was_stopped for sample in (*baseline, *env))
        printed = compare_printed(*texts, cut, substance, averages)
        is_long = any(LEFT_OUT in text for side in texts for text in side)
        output = _of_program(printed, is_long, _effects(baseline), _effects(env), cut)
        return output.model_copy(update={"partial": any(sample.window for sample in env)})
    if all(sample.result is None for sample in (*baseline, *env)):
        return Output(basis="nothing_returned")
    try:
        return _compare_results(baseline, env)
    except ValidationError:
        return Output(basis="unreadable")


def _of_program(
    printed: Output, is_long: bool, baseline: Sequence[Effects], env: Sequence[Effects], cut: bool
) -> Output:
    """Joins the finding on a script's printed text with those on its files.

    `is_long` says that only the two ends of the text were compared. The results are equal if
    something of substance is, and nothing is in doubt.
    """
    texts = [printed, _of_long_output(baseline, env, cut)] if is_long else [printed]
    files = []
    if baseline and env:
        files = compare_files([each.files for each in baseline], [each.files for each in env], cut)
    found = [*texts, *files]
    if differing := [each for each in found if each.verdict == "differs"]:
        changed = [each for each in differing if each.file]
        output = differing[0].model_copy(update={"files": len(changed)})
        if changed:
            output.file, output.change = changed[0].file, changed[0].change
        return output
    doubts = [each for each in found if each.verdict == "unchecked" and each.basis not in _SILENT]
    if doubts:
        return next((each for each in doubts if each.is_unconfirmed), doubts[0])
    logs = sum(file.form == "log" for each in env[:1] for file in each.files)
    equal = [each for each in found if each.verdict == "equal"]
    if not equal:
        basis = "no_substance" if files and printed.basis == "nothing_printed" else printed.basis
        return printed.model_copy(update={"basis": basis, "logs": logs})
    count = sum(bool(each.file) for each in equal)
    return equal[0].model_copy(update={"file": "", "files": count, "logs": logs})


def _of_long_output(baseline: Sequence[Effects], env: Sequence[Effects], cut: bool) -> Output:
    """Compares all that two sides printed, by its checksums."""
    old, new = ([each.long_output for each in side if each.long_output] for side in (baseline, env))
    if not (old and new):
        return Output(basis="too_large")
    output = compare_file(old, new, cut)
    if output.basis == "written":
        return output.model_copy(update={"basis": "printed"})
    if output.basis == "file_timings":
        return Output(basis="only_noise")
    return output if output.basis == "no_substance" else Output(basis="too_large")


def _effects(samples: Sequence[Sample]) -> list[Effects]:
    return [sample.effects for sample in samples if sample.effects]


def _printed(samples: Sequence[Sample]) -> list[str]:
    """Returns the text that each sample printed, with the rounds that were not sliced first.

    Unsliced rounds are better to show, because a sliced script is paused for the other side's
    turns, and its own timers count those pauses.
    """
    plain = [sample.printed for sample in samples if sample.printed is not None]
    sliced = [s.result for s in samples if s.printed is None and isinstance(s.result, str)]
    return plain + sliced


def _distinct_results(samples: Sequence[Sample]) -> list[Returned]:
    distinct = []
    for sample in samples:
        if sample.result not in distinct:
            distinct.append(sample.result)
    nothing = {"leaves": [{"path": "", "kind": "exact", "text": "None"}]}
    return [Returned.model_validate(nothing if found is None else found) for found in distinct]


def _compare_results(baseline: Sequence[Sample], env: Sequence[Sample]) -> Output:
    """Compares the values that a case returned on two sides, over all rounds.

    The verdict is `differs` only if each side returned a consistent value in at least two rounds.
    """
    before, after = _distinct_results(baseline), _distinct_results(env)
    for (first, *others), samples in ((before, baseline), (after, env)):
        if any(compare_returned(first, other).verdict == "differs" for other in others):
            return Output(basis="unstable", subject=samples[0].env)
    output = compare_returned(before[0], after[0])
    if output.verdict != "differs":
        return output
    if min(len(baseline), len(env)) < 2:  # one round cannot show whether it varies by itself
        return Output(basis="returned", change=output.change)
    # Rounds that each wobble within the tolerance can be further apart than it by chance.
    across = (compare_returned(old, new) for old in before for new in after)
    return next((other for other in across if other.verdict != "differs"), output)
