"""A run without the user's source, built from the fields that may be published.

A field that can hold text is left at its default unless it is listed here. Numbers, switches and
fixed words are no source, and verdicts rest on them, so they always stay.
"""

import functools
import hashlib
import re
from datetime import date, datetime
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

from orchestrator.model import fix, lines, origin, search, steps
from orchestrator.model.case import Case, Region
from orchestrator.model.diagnosis import RECORD_TYPES, Diagnosis, NativeTimes, Site
from orchestrator.model.environment import EnvironmentRecord, Provenance
from orchestrator.model.estimate import Estimate
from orchestrator.model.profile import Profile, ProfiledFile, Section, Source
from orchestrator.model.records import Notice, Record
from orchestrator.model.run import (
    Diagnoses,
    InterpreterRatios,
    Machine,
    Manifest,
    Run,
    Settings,
    WorkloadRecord,
)
from orchestrator.model.sample import Sample
from orchestrator.model.variant import Intervention

R = TypeVar("R", bound=Record)

_PUBLIC_TEXT: dict[type, str] = {
    Manifest: "verdiff command reported",
    Settings: "filter kind script_args module inputs shapes",
    Machine: "id os architecture cpu gpus variables",
    InterpreterRatios: "env machine loads",
    WorkloadRecord: "name kind path digest files file_digests data",
    Case: "name workload kind selector unit reference spelling",
    Region: "file",
    Intervention: "kind",
    EnvironmentRecord: "name requirements variables python python_build python_id packages "
    "modules imported lock private failure revision own_files",
    Provenance: "hashes contents",
    Notice: "message remedy",
    Sample: "case env machine reason detail crashes extras result printed",
    Diagnosis: "case env problems records",
    Profile: "python functions",
    ProfiledFile: "path",
    Section: "counters",
    Source: "parts",
    Site: "path code",
    NativeTimes: "seconds",
    Estimate: "reason",
    lines.SourceLine: "file function",
    lines.LineSample: "path",
    lines.SampledLines: "frames checksums unmatched",
    origin.Origin: "file",
    origin.ChangedDefault: "file function argument was now",
    steps.Unit: "key file",
    steps.Frame: "file function",
    steps.Halt: "error",
    search.SearchResult: "case ends sentence",
    fix.Fix: "title apply where side_effects reference confirms reason",
    search.BisectStep: "version against python against_python",
    search.BisectChange: "last_good first_bad versions pythons skipped",
    search.BisectResult: "package last_good first_bad stopped_between also_differing",
    search.BlameShare: "names good bad",
    search.BlameResult: "culprits cleared never_imported companions among failure",
}
_WITHOUT_TEXT = (int, float, bool, date, datetime, NoneType, Ellipsis)

_FRAME = r'[ |]*File "[^\n]*", line \d+[^\n]*'
# A traceback or a warning indents the code that it quotes below the place that it names.
_QUOTED_CODE = re.compile(
    rf"^(?P<place>(?=(?P<indent>[ |]*))(?:{_FRAME}|\S+:\d+: \w*Warning: [^\n]*))"
    rf"(?P<code>(?:\n(?!{_FRAME})(?P=indent) +\S[^\n]*)+)",
    re.MULTILINE,
)
_IN_BACKTICKS = re.compile(r"`.*`", re.DOTALL)
_SHORTEST_LINE = 12  # a shorter one, such as `else:`, could be anybody's


def without_source(run: Run) -> Run:
    """Its analysis gives the same verdicts, and has no source to quote."""
    return _SourceRemover(run).run()


@functools.cache
def public_fields(model: type[Record]) -> frozenset[str]:
    listed = " ".join(_PUBLIC_TEXT.get(base, "") for base in model.__mro__).split()
    fields = model.model_fields.items()
    return frozenset(name for name, field in fields if name in listed or _is_safe(field.annotation))


def _is_safe(annotation: Any) -> bool:
    """Whether it holds no text but in records, which can be built from their public fields."""
    generic, arguments = get_origin(annotation), get_args(annotation)
    if generic is not None:
        inner = arguments[:1] if generic is Annotated else arguments
        return generic is Literal or all(map(_is_safe, inner))
    if isinstance(annotation, type) and issubclass(annotation, Record):
        required = {name for name, field in annotation.model_fields.items() if field.is_required()}
        return required <= public_fields(annotation)
    if hasattr(annotation, "_fields"):  # a named tuple
        return all(map(_is_safe, annotation.__annotations__.values()))
    return annotation in _WITHOUT_TEXT


class _SourceRemover:
    def __init__(self, run: Run) -> None:
        self._run = run
        workloads = run.manifest.workloads
        self._built_in = {workload.name for workload in workloads if workload.built_in}
        own = {path for w in workloads if not w.built_in for path in (w.path, *w.files)}
        self._public = {path for w in workloads if w.built_in for path in w.files} - own
        self._lines = {
            line.strip()
            for path, text in run.sources.items()
            if path not in self._public
            for line in text.split("\n")
            if len(line.strip()) >= _SHORTEST_LINE
        }

    def run(self) -> Run:
        run = self._run
        public = self._reduced(run.manifest)
        for case, whole in zip(public.cases, run.manifest.cases, strict=True):
            if case.workload in self._built_in:
                case.source, case.description = whole.source, whole.description
        sources = {path: text for path, text in run.sources.items() if path in self._public}
        visits = [self._reduced(visit) for visit in run.visits]
        return Run(public, visits, Diagnoses(map(self._diagnosis, run.diagnoses.values())), sources)

    def _diagnosis(self, diagnosis: Diagnosis) -> Diagnosis:
        """The record of a probe that this version does not know may hold anything, so it goes."""
        known = {name: each for name, each in diagnosis.records.items() if name in RECORD_TYPES}
        public = self._reduced(diagnosis.model_copy(update={"records": known}))
        public.problems = {probe: self._text(why) for probe, why in public.problems.items()}
        for name, record in list(public.records.items()):
            if isinstance(record, Profile):
                profile = public.records[name] = record.without_user_source()
                profile.sources = [
                    s for s in profile.sources if self._is_public(s, profile, public.env)
                ]
        return public

    def _is_public(self, source: Source, profile: Profile, env: str) -> bool:
        if source.public is not None:
            return source.public
        # An older run only says which modules came from site-packages.
        file = profile.files[profile.functions[source.function].file]
        module = re.split(r"[/.]", file.path)[0]
        records = (record for record in self._run.manifest.environments if record.name == env)
        return file.origin == "stdlib" or any(module in record.imported for record in records)

    def _reduced(self, record: R) -> R:
        names = public_fields(type(record))
        kept: dict[str, Any] = {key: self._value(value) for key, value in record if key in names}
        reduced = cast(R, record.model_construct(**kept))
        if isinstance(reduced, Notice):
            if reduced.quotes_source:
                reduced.message = _IN_BACKTICKS.sub("its shell and magic lines", reduced.message)
            reduced.message = self._text(reduced.message)
        elif isinstance(reduced, Sample):
            self._remove_quotes(reduced)
        elif isinstance(reduced, origin.Origin):
            reduced.values = None
        elif isinstance(reduced, fix.Fix):
            reduced.apply = "" if reduced.kind == "edit" else reduced.apply
            reduced.reason = self._text(reduced.reason)
        return reduced

    def _value(self, value: object) -> object:
        if isinstance(value, Record):
            return self._reduced(value)
        if isinstance(value, dict):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, list) and value and isinstance(value[0], Record | list | dict):
            return [self._value(item) for item in value]
        return value

    def _remove_quotes(self, sample: Sample) -> None:
        sample.reason = sample.reason and self._text(sample.reason)
        sample.detail = sample.detail and self._text(_frames_and_messages(sample.detail))
        sample.printed = sample.printed and self._text(sample.printed)
        if isinstance(sample.result, str):  # what a script printed while it took turns
            sample.result = self._text(sample.result)

    def _text(self, text: str) -> str:
        """Warnings and TensorFlow's own messages quote lines too, outside any traceback."""
        text = _QUOTED_CODE.sub(lambda m: f"{m['place']}\n{_stand_in(m['code'])}", text)
        return "\n".join(
            _stand_in(line) if line.strip().removesuffix("*").strip() in self._lines else line
            for line in text.split("\n")
        )


def _frames_and_messages(detail: str) -> str:
    """Quoted code is indented, and a cut may have taken the frame above it."""
    kept = (line for line in detail.split("\n") if not line[:1].isspace() or re.match(_FRAME, line))
    return "\n".join(kept)


def _stand_in(code: str) -> str:
    """Output is compared, so different lines must stay different."""
    return f"[source left out: line_{hashlib.sha256(code.encode()).hexdigest()[:4]}]"
