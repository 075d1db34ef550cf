"""The probe that traces the values in the user's code, to find where a changed result begins."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.analysis.contrasts import Contrast, sides_of
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.lines.compare import locate
from orchestrator.analysis.origin import LeftOut, OriginSearch
from orchestrator.analysis.outputs import output_of
from orchestrator.analysis.traces import Trace
from orchestrator.model.case import Side
from orchestrator.model.lines import SourceLine
from orchestrator.model.origin import ChangedDefault, Traced
from orchestrator.probes import Probe, RunSides, side_seconds, visit_seconds
from orchestrator.worker.protocol import GivenArgument

# A coin falls one way so often on one side, and the other way on the other, once in 128 times.
_MOST_EXECUTIONS = 4
_MOST_SECONDS_TO_REPEAT = 10.0  # for all sides
_MOST_ARGUMENTS_TRIED = 4  # each takes an execution
# An argument that is to give a side the other's behaviour cannot make it far slower than both.
_MOST_SLOWDOWN_OF_A_TRIAL = 2.0
_LEAST_SECONDS_FOR_A_TRIAL = 5.0


class ValuesProbe(Probe[Traced]):
    name = "values"
    label = "Following values"
    record_type = Traced
    order = 5  # a changed result is the headline, whatever else got worse
    executions = 1.5  # a second one shows what varies by itself
    untimed = True
    slows_libraries = False
    is_urgent = True
    needs_first_side = True

    def applies(self, contrast: Contrast) -> bool:
        if not contrast.case.is_program:
            return False
        output = output_of(contrast)
        return output.verdict == "differs" and output.basis in ("printed", "written")

    def observe(self, watch: RunSides, found: Sequence[Contrast]) -> Mapping[Side, Any]:
        """Traces the sides, and returns where their values first differ.

        A value that varies by itself, such as a time, does so on any side. So if executions are
        dear, only the quickest side is repeated. The traces hold the user's data, so they are
        discarded and only the place is kept.
        """
        traces: dict[Side, list[Trace]] = defaultdict(list)
        is_cheap, sides = visit_seconds(found) < _MOST_SECONDS_TO_REPEAT, sides_of(found)
        seconds = dict(zip(sides, side_seconds(found), strict=True))
        quickest = {min(each.baseline, each.other, key=seconds.__getitem__) for each in found}
        searches: list[OriginSearch] = []
        longest = _LEAST_SECONDS_FOR_A_TRIAL
        for done in range(_MOST_EXECUTIONS):
            began = time.monotonic()
            results = watch([each for each in sides if is_cheap or not done or each in quickest])
            longest = max(longest, _MOST_SLOWDOWN_OF_A_TRIAL * (time.monotonic() - began))
            if ended := {s: each for s, each in results.items() if isinstance(each, Exception)}:
                return ended
            for side, result in results.items():
                traces[side].append(Trace.model_validate(result))
            if done:
                searches = [_search(contrast, traces) for contrast in found]
                if not (is_cheap and any(search.may_be_chance for search in searches)):
                    break
        records = {found[0].baseline: Traced()}
        for contrast, search in zip(found, searches, strict=True):
            if origin := search.origin():
                place = SourceLine(file=origin.file, line=origin.line, function=origin.function)
                origin.cell = locate(place, contrast).cell
                origin.guilty_defaults = _guilty(search, contrast, traces, watch, longest)
                origin.defaults_were_tried = True
            records[contrast.other] = Traced(origin=origin)
        return records

    def compare(self, baseline: Traced, env: Traced, comparison: Comparison) -> object:
        return env.origin if comparison.output.verdict == "differs" else None


PROBE = ValuesProbe()


def _guilty(
    search: OriginSearch,
    contrast: Contrast,
    traces: Mapping[Side, list[Trace]],
    watch: RunSides,
    seconds: float,
) -> list[ChangedDefault]:
    """Returns the left-out arguments that make the two sides agree when they are passed.

    A trial is given up after `seconds`.
    """

    def agree_with(arguments: Sequence[LeftOut]) -> bool:
        has_gone = not arguments[0].default.now
        side, other = (contrast.other, contrast.baseline)[:: -1 if has_gone else 1]
        given = [
            GivenArgument(site=site, callee=callee, name=each.argument, value=_to_pass(each))
            for site, callee, each in arguments
        ]
        changed: list[Trace] = []
        # It takes two executions of some side to tell what varies by itself.
        while not changed or len(changed) + len(traces[other]) < 3:
            result = watch([side], {"arguments": given, "most_seconds": seconds})[side]
            if isinstance(result, Exception):
                return False
            changed.append(Trace.model_validate(result))
        return search.is_cured_in(_search(contrast, {**traces, side: changed}))

    passable = [each for each in search.left_out_arguments() if _to_pass(each.default)]
    # `None` leaves the choice to the function, so a change to or from it seldom means anything.
    passable.sort(key=lambda each: "None" in (each.default.was, each.default.now))
    tried = passable[:_MOST_ARGUMENTS_TRIED]
    together = [each for each in tried if each.default.was and each.default.now]
    for arguments in [*([each] for each in tried), *([together] if together[1:] else [])]:
        if agree_with(arguments):
            return [each.default for each in arguments]
    return []


def _to_pass(default: ChangedDefault) -> str:
    """Returns the literal that may give a side the other's behaviour, or "" if there is none.

    That is the old default. For a switch that only one side has, it is the opposite of its default.
    """
    if default.was and default.now:
        return "" if default.was.startswith("<") else default.was
    return {"True": "False", "False": "True"}.get(default.was or default.now, "")


def _search(contrast: Contrast, traces: Mapping[Side, Sequence[Trace]]) -> OriginSearch:
    workload = next(w for w in contrast.run.manifest.workloads if w.name == contrast.case.workload)

    def stored_as(file: str) -> str:
        return (workload.file_ending_in(file) or file) if file else workload.path

    cut = any(sample.window for pair in contrast.rounds for sample in pair)
    in_files = output_of(contrast).basis == "written"
    sides = (traces[contrast.baseline], traces[contrast.other])
    before, after = (each if len(each) > 1 else [*each, *each] for each in sides)
    return OriginSearch(before, after, cut, stored_as, in_files)
