"""Checks that a candidate fix leaves a workload's results as they were.

The results are what it prints, writes and returns, and the values in the user's code.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pydantic import TypeAdapter, ValidationError

from orchestrator.analysis.agreement import ValuesVerdict, agreement, is_only_rounded
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.outputs import output_of
from orchestrator.analysis.traces import Trace, WatchedSite
from orchestrator.experiments.trial import Experiment, Observer, OutOfTimeError, Variants
from orchestrator.files import write_atomically
from orchestrator.model.fix import CheckedPart, Fix
from orchestrator.model.output import Output
from orchestrator.probes.values import PROBE as VALUES
from orchestrator.report.wording import fixes as wording

_STORED = TypeAdapter(dict[str, ValuesVerdict])
_WEIGHTIEST_FIRST = ("equal", "differs", "unchecked")
_REPEATS_FOR_A_COIN = 4  # so many executions all fall against the ends' once in 32 times


def output_beside(contrasts: Sequence[Contrast]) -> Output:
    """Compares what a fixed side printed, wrote and returned with the ends. Either may match."""
    return _likest(map(output_of, contrasts))


def _likest(found: Iterable[Output]) -> Output:
    return min(found, key=lambda e: (_WEIGHTIEST_FIRST.index(e.verdict), not e.is_unconfirmed))


@dataclass(frozen=True)
class FixChecks:
    experiment: Experiment
    comparison: Comparison  # of the two ends

    def check(
        self, fix: Fix, sides: Variants, contrasts: Sequence[Contrast], is_other_release: bool
    ) -> None:
        """Stores in `fix` whether its results are equal, and what shows that.

        `contrasts` set the fixed side against each end that ran, in the trial of `sides`.
        """
        outputs = list(map(output_of, contrasts))
        subject, output = self.experiment.subject, _likest(outputs)
        assert subject
        is_settled = subject.is_binary and output.verdict == "equal"
        is_wrong = output.verdict == "differs" and not is_only_rounded(output)
        values = ValuesVerdict()
        if not (is_settled or is_wrong):
            values = self._values(sides, contrasts, is_other_release)
        is_rounded = values.verdict == "equal" and values.rounding is not None
        if values.verdict == "differs" or (output.verdict == "differs" and not is_rounded):
            fix.output, fix.reason = "differs", wording.other_results(output, values.line)
            return
        fix.checked = list(_equal_parts(output, values))
        fix.output = "equal" if fix.checked and values.verdict != "doubtful" else "unchecked"
        if fix.output == "unchecked":
            is_in_doubt = values.verdict == "doubtful"
            fix.reason = wording.doubtful_values(values.line) if is_in_doubt else wording.UNREAD
            fix.is_in_doubt = is_in_doubt
        elif len(contrasts) > 1 and self.comparison.output.verdict == "differs":
            fix.follows_end = "good" if outputs[0].verdict == "equal" else "bad"
        elif values.matched:
            fix.follows_end = "good" if values.matched == contrasts[0].baseline[1] else "bad"
        fix.is_sampled = values.is_sampled
        fix.is_partly_checked = contrasts[0].is_cut
        fix.rounding = values.rounding if is_rounded else None

    def _values(
        self, sides: Variants, contrasts: Sequence[Contrast], is_other_release: bool
    ) -> ValuesVerdict:
        """Returns what the values say, which a resumed search finds on file."""
        experiment, name = self.experiment, contrasts[0].other[1]
        path, known = experiment.folder_of(sides) / "values.json", dict[str, ValuesVerdict]()
        with suppress(OSError, ValidationError):
            known = _STORED.validate_json(path.read_bytes())
        if name not in known:
            if not experiment.budget.affords_trial(1):
                raise OutOfTimeError
            trace = partial(self._traced, contrasts, is_other_release)
            known[name] = experiment.observe(sides, trace) or ValuesVerdict()
            write_atomically(path, _STORED.dump_json(known))
        return known[name]

    def _traced(
        self, contrasts: Sequence[Contrast], is_other_release: bool, watch: Observer
    ) -> ValuesVerdict:
        """Traces the fixed side and an end, and more only for as long as some value differs."""
        samples = [sample for each in contrasts for pair in each.rounds for sample in pair]
        needs_seeds = any(each.is_unseeded or each.has_unseeded_model for each in samples)
        own, ends = contrasts[0].other[1], [each.baseline[1] for each in contrasts]
        if self.comparison.output.verdict == "differs" or needs_seeds:
            ends.reverse()  # the good end is the quicker, but the bad one is likelier to match
        traces: dict[str, list[Trace]] = {name: [] for name in (own, *ends)}
        found = ValuesVerdict()
        for step, name in enumerate(
            [ends[0], own, own, *ends[1:], *[own] * (_REPEATS_FOR_A_COIN - 2)]
        ):
            if step > len(ends) + 1 and not found.may_be_chance:
                break
            try:
                traces[name].append(
                    Trace.model_validate(watch(VALUES, name, {"seeds": needs_seeds}))
                )
            except ValidationError:  # it failed when it was watched, or cannot be watched
                return ValuesVerdict(
                    verdict="doubtful" if found.verdict == "differs" else "unchecked"
                )
            if traces[own]:
                theirs = [trace for each in ends for trace in traces[each]]
                differed = found.verdict in ("differs", "doubtful") and name != own
                found = agreement(traces[own], theirs, self._is_slow, is_other_release)
                found.matched = name if differed else ""
                if found.verdict == "equal" or (found.verdict == "unchecked" and step > 1):
                    break
        subject = self.experiment.subject
        # Our seeds give other numbers where a fix draws in another order, and so may the upgrade.
        if found.verdict == "differs" and (needs_seeds or (subject and subject.is_binary)):
            found.verdict = "doubtful"
        return found

    def _is_slow(self, site: WatchedSite) -> bool:
        lines, subject = self.comparison.lines, self.experiment.subject
        by_memory = lines.worst_memory if subject and subject.metric == "memory" else None
        is_of_imports = subject and subject.region and subject.region.is_import
        if is_of_imports or not (line := by_memory or lines.worst or lines.unproved):
            return False
        at = line.location
        return site.line == at.line and (
            at.file.endswith(site.file) if site.file else at.in_workload
        )


def _equal_parts(output: Output, values: ValuesVerdict) -> Iterator[CheckedPart]:
    if output.verdict == "equal" and output.basis == "printed" and not values.prints_nothing_of_it:
        yield "printed"
    if output.verdict == "equal" and output.basis == "returned":
        yield "returned"
    if output.verdict == "equal" and output.files:
        yield "written"
    if values.verdict == "equal":
        yield "values"
