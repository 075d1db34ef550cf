"""Reduces what a program printed, returned or raised to the parts that support a run's findings."""

import re
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass

from pydantic import JsonValue

from orchestrator.model.case import Side
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.output import GivenWarning, Output, StoredOutput
from orchestrator.model.returned import Leaf
from orchestrator.model.run import Diagnoses, Run
from orchestrator.model.sample import Sample
from orchestrator.redaction.vocabulary import Vocabulary

MOST_DIFF_LINES = 20

_LEFT_OUT = "[left out]"
_PERSONAL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+|(?<![\w.])\d{9,}")  # an address, or an account
_LONGEST_SUFFIX = 7  # of a file's name, as `parquet`
_TYPE_IN_REASON = re.compile(r"(?:^|\. )(\w+)(?:: |\. |$)")
_TRACEBACK = re.compile(r"[ +]*(?:Exception Group )?Traceback \(most recent call last\):")
_FRAME = re.compile(r'[ |]*File "[^\n]*", line \d+(?P<quotes>, in )?')
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?:: |$)")
# The start of a traceback that is not chained to the one before it.
_FIRST_OF_A_CHAIN = re.compile(
    r"(?m)(?<!exception occurred:\n\n)(?<!exception:\n\n)^Traceback \(most"
)
# What Python, a native library or argparse says as it ends the process.
_LAST_WORDS = re.compile(
    r"Fatal Python error: |(?:Current thread|Thread) 0x[0-9a-f]+ |Stack \(most recent call first"
    r"|SystemExit\b|\S+(?: \w+)?: error: |(?:[\d:. -]+: )?F\d* [\d:. ]*\S+:\d+\] "
    r"|terminate called | *what\(\): |\S+: .*Assertion .* failed"
    r"|\w+\(\): (?:invalid|corrupt|double)"
)


@dataclass(frozen=True)
class OutputEvidence:
    """The findings about a program's output and crashes, published in place of the text."""

    outputs: Mapping[Side, list[StoredOutput]]  # by the side that was compared with another
    crashes: Set[str]  # of threads and processes, on one side only

    def alone(self, run: Run) -> Run:
        """Returns a copy of a run with only the findings about output, not the output itself."""
        written = Vocabulary(run.sources.values())
        visits = []
        for visit in run.visits:
            samples = [self._sample(sample, visit.samples, written) for sample in visit.samples]
            visits.append(visit.model_copy(update={"samples": samples}))
        first = run.manifest.environments[0].name
        diagnoses = Diagnoses(self._diagnosis(each, first) for each in run.diagnoses.values())
        reduced = Run(run.manifest, visits, diagnoses, run.sources)
        return self._stored_in(reduced, lambda output: _cut(output, written))

    def beside(self, run: Run) -> Run:
        """Returns a copy of a run that has the findings about output as well as the output.

        The descriptions of written files are never published, so the findings cannot be worked out
        again.
        """
        return self._stored_in(run, lambda output: output)

    def _stored_in(self, run: Run, reduced: Callable[[Output], Output]) -> Run:
        waiting = dict(self.outputs)
        visits = []
        for visit in run.visits:
            stored = {"evidence_only": True, "effects": None}
            samples = [each.model_copy(update=stored) for each in visit.samples]
            for sample in samples:
                found = waiting.pop((sample.case, sample.env), [])
                sample.outputs = [e.model_copy(update={"output": reduced(e.output)}) for e in found]
            visits.append(visit.model_copy(update={"samples": samples}))
        return Run(run.manifest, visits, run.diagnoses, run.sources)

    def _sample(self, whole: Sample, beside: list[Sample], written: Vocabulary) -> Sample:
        sample = whole.model_copy()
        sample.crashes = [c if c in self.crashes else c.partition(":")[0] for c in whole.crashes]
        if not whole.evidence_only:
            sample.detail = whole.detail and _failure(whole.detail, whole.reason or "")
            sample.extras = {
                key: _extra(value, written) if _is_shared(whole, key, beside) else value
                for key, value in whole.extras.items()
            }
        return sample

    def _diagnosis(self, diagnosis: Diagnosis, first: str) -> Diagnosis:
        """Removes the line blamed for a changed result from a diagnosis, if nothing changed.

        The line was found against the side `first`. Later rounds may show that the result did not
        really change.
        """
        stored = self.outputs.get((diagnosis.case, diagnosis.env), [])
        found = [each for each in stored if each.against[1] == first]
        traced = diagnosis.records.get("values")
        if traced and all(each.output.verdict != "differs" for each in found):
            traced.origin = None
        return diagnosis


def _cut(output: Output, written: Vocabulary) -> Output:
    """Reduces a comparison of two sides' output to a summary of the change and the changed lines.

    If the difference may be due to chance, none of the output is kept. A file is then named only
    if the source spells its name.
    """
    change = output.change if output.verdict != "unchecked" else None
    if change and isinstance(change.was, Leaf) and isinstance(change.now, Leaf):
        change = change.model_copy(
            update={"was": _outline(change.was), "now": _outline(change.now)}
        )
    diff = output.diff if output.verdict == "differs" else None
    file = output.file
    if output.verdict != "differs" and not written.spells(file):
        suffix = file.rpartition(".")[2]
        file = f"*.{suffix}" if suffix.isalnum() and len(suffix) <= _LONGEST_SUFFIX else "*"
    warnings = [
        GivenWarning(category=each.category, message=_PERSONAL.sub(_LEFT_OUT, each.message))
        for each in output.new_warnings
    ]
    kept = {"change": change, "diff": diff and _changed_lines(diff)}
    return output.model_copy(update=kept | {"file": file, "new_warnings": warnings})


def _outline(leaf: Leaf) -> Leaf:
    return Leaf(path=leaf.path, kind=leaf.kind, text=leaf.text, shape=leaf.shape)


def _changed_lines(diff: str) -> str:
    """Returns the first changed lines of a diff, without the unchanged lines around them."""
    rows: list[str] = []
    count = 0
    for row in diff.split("\n"):
        if count == MOST_DIFF_LINES and row.startswith(("-", "+")):
            return "\n".join([*rows, "@@ more lines differ @@"])
        count += row.startswith(("-", "+"))
        if not row.startswith(" "):
            rows.append(row)
    return "\n".join(rows)


def _is_shared(sample: Sample, key: str, beside: list[Sample]) -> bool:
    others = (each for each in beside if each.case == sample.case and key in each.extras)
    return all(each.extras[key] == sample.extras[key] for each in others)


def _extra(value: JsonValue, written: Vocabulary) -> JsonValue:
    is_number = value is None or isinstance(value, int | float)
    return value if is_number or written.spells(str(value)) else _LEFT_OUT


def _failure(detail: str, reason: str) -> str | None:
    """Returns the part of a failure's detail text that may be published.

    An exception's own traceback is kept whole. From a log, only stack traces and fatal error
    messages are kept.
    """
    follows_a_log = re.search(r"^SystemExit\b", detail, re.MULTILINE)
    if not follows_a_log and (named := _TYPE_IN_REASON.search(reason)):
        raised = re.compile(rf"^[ |]*(?:[\w.<>]+\.)?{named[1]}(?::|$)", re.MULTILINE)
        opens_with_it = _TRACEBACK.match(detail) or _FRAME.match(detail) or raised.match(detail)
        if opens_with_it and raised.search(detail):
            return detail
    # An exception that was only logged is no evidence, and its message may quote the user's data.
    starts = [match.start() for match in _FIRST_OF_A_CHAIN.finditer(detail)]
    own = starts[-1] if starts and follows_a_log else len(detail)
    logged = _stacks_and_last_words(detail[:own], with_messages=False)
    return "\n".join([*logged, *_stacks_and_last_words(detail[own:], with_messages=True)]) or None


def _stacks_and_last_words(log: str, with_messages: bool) -> Iterator[str]:
    quoting = False
    for line in log.split("\n"):
        frame, ends_a_stack = _FRAME.match(line), quoting and _EXCEPTION.match(line)
        quoting = bool(frame["quotes"]) if frame else quoting and line.startswith("    ")
        if frame or quoting or _TRACEBACK.match(line) or _LAST_WORDS.match(line):
            yield line
        elif ends_a_stack:
            yield line if with_messages else line.partition(":")[0]
