"""Removes quotes of the user's source code from a run that is published with `--no-source`."""

import hashlib
import re

from orchestrator.model.change import ChangeResult
from orchestrator.model.diagnosis import RECORD_TYPES, Diagnosis
from orchestrator.model.fix import Fix
from orchestrator.model.origin import Origin
from orchestrator.model.output import GivenWarning, Output
from orchestrator.model.profile import Profile, Source
from orchestrator.model.records import Notice, Record
from orchestrator.model.reproducer import ReproducerResult
from orchestrator.model.run import Manifest, Run
from orchestrator.model.sample import Sample

_FRAME = r'[ |]*File "[^\n]*", line \d+[^\n]*'
# A traceback or a warning indents the code that it quotes below the place that it names.
_QUOTED_CODE = re.compile(
    rf"^(?P<place>(?=(?P<indent>[ |]*))(?:{_FRAME}|\S+:\d+: \w*Warning: [^\n]*))"
    rf"(?P<code>(?:\n(?!{_FRAME})(?P=indent) +\S[^\n]*)+)",
    re.MULTILINE,
)
# A diff has lost the lines above its own, so any line that is indented like code may be a quote.
_INDENTED_WORD = re.compile(rf"(?!{_FRAME})[ |]+ [^\W\d]")
_IN_BACKTICKS = re.compile(r"`.*`", re.DOTALL)
_SHORTEST_LINE = 12  # a shorter one, such as `else:`, could be anybody's


class SourceRemover:
    def __init__(self, run: Run) -> None:
        self._run = run
        workloads = run.manifest.workloads
        self._built_in = {workload.name for workload in workloads if workload.built_in}
        own = {path for w in workloads if not w.built_in for path in (w.path, *w.files)}
        public = {path for w in workloads if w.built_in for path in w.files} - own
        self.public_sources = {p: text for p, text in run.sources.items() if p in public}
        self._lines = {
            line.strip()
            for path, text in run.sources.items()
            if path not in public
            for line in text.split("\n")
            if len(line.strip()) >= _SHORTEST_LINE
        }

    def remove_from(self, record: Record) -> None:
        """Removes quotes of the user's source code from the fields of one stored object.

        Objects nested in it need a call of their own.
        """
        match record:
            case Manifest():
                self._restore_built_in(record)
            case Diagnosis():
                self._from_diagnosis(record)
            case Notice():
                if record.quotes_source:
                    record.message = _IN_BACKTICKS.sub("its shell and magic lines", record.message)
                record.message = self._text(record.message)
            case Sample():
                self._from_sample(record)
            case Output(diff=str(diff)):
                record.diff = "\n".join(row[:1] + self._row(row[1:]) for row in diff.split("\n"))
            case GivenWarning():
                record.message = self._text(record.message)
            case Origin():
                record.values = None
            case ChangeResult(is_public=False):
                _without_code(record)
            case ReproducerResult(has_own_words=True):
                record.source, record.call, record.kept, record.printed = "", "", [], ("", "")
                record.is_withheld = True
            case Fix():
                record.apply = "" if record.kind in ("edit", "revert") else record.apply
                record.reason = self._text(record.reason)

    def _restore_built_in(self, public: Manifest) -> None:
        for case, whole in zip(public.cases, self._run.manifest.cases, strict=True):
            if case.workload in self._built_in:
                case.source, case.description = whole.source, whole.description

    def _from_diagnosis(self, public: Diagnosis) -> None:
        """Takes the user's source out of a diagnosis.

        The record of a probe that this version does not know may hold anything, so it is dropped.
        """
        public.records = {n: each for n, each in public.records.items() if n in RECORD_TYPES}
        public.problems = {probe: self._text(why) for probe, why in public.problems.items()}
        for name, record in list(public.records.items()):
            if isinstance(record, Profile):
                profile = public.records[name] = record.without_user_source()
                profile.sources = [
                    s for s in profile.sources if self._is_public(s, profile, public.env)
                ]

    def _is_public(self, source: Source, profile: Profile, env: str) -> bool:
        if source.public is not None:
            return source.public
        # An older run only says which modules came from site-packages.
        file = profile.files[profile.functions[source.function].file]
        module = re.split(r"[/.]", file.path)[0]
        records = (record for record in self._run.manifest.environments if record.name == env)
        return file.origin == "stdlib" or any(module in record.imported for record in records)

    def _from_sample(self, sample: Sample) -> None:
        sample.reason = sample.reason and self._text(sample.reason)
        sample.detail = sample.detail and self._text(_frames_and_messages(sample.detail))
        sample.printed = sample.printed and self._text(sample.printed)
        if isinstance(sample.result, str):  # what a script printed while it took turns
            sample.result = self._text(sample.result)

    def _row(self, line: str) -> str:
        return _stand_in(line) if _INDENTED_WORD.match(line) else self._text(line)

    def _text(self, text: str) -> str:
        """Returns a message with each quoted line of the user's source replaced by a stand-in.

        Warnings and TensorFlow's own messages quote lines too, outside any traceback.
        """
        text = _QUOTED_CODE.sub(lambda m: f"{m['place']}\n{_stand_in(m['code'])}", text)
        return "\n".join(
            _stand_in(line) if line.strip().removesuffix("*").strip() in self._lines else line
            for line in text.split("\n")
        )


def _without_code(change: ChangeResult) -> None:
    """Takes the diffs and subjects out of a change in a package that may be the user's own."""
    change.commit_diff = ""
    for commit in filter(None, (change.commit, change.merge, *change.shortlist)):
        commit.subject = ""
    if change.undoing:
        change.undoing.diff = ""


def _frames_and_messages(detail: str) -> str:
    """Returns a traceback without its lines of code: the indented lines that name no file."""
    kept = (line for line in detail.split("\n") if not line[:1].isspace() or re.match(_FRAME, line))
    return "\n".join(kept)


def _stand_in(code: str) -> str:
    """Returns the placeholder for a line of source.

    It holds a short hash, since output is compared and different lines must stay different.
    """
    return f"[source left out: line_{hashlib.sha256(code.encode()).hexdigest()[:4]}]"
