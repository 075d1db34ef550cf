"""Builds the copy of a run that may be published, from lists of allowed fields.

A field that can hold text is reset to its default unless this module lists it, either as always
public or under the setting that publishes it. Numbers, booleans and fixed words are always kept,
since verdicts depend on them. The modules `evidence` and `source_quotes` reduce the text of the
listed fields further.
"""

import functools
from datetime import date, datetime
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

from orchestrator.model import change, fix, lines, origin, reproducer, search, steps
from orchestrator.model.case import Case, Region
from orchestrator.model.device import DeviceUse
from orchestrator.model.diagnosis import Diagnosis, Holder, Maker, NativeTimes, Site
from orchestrator.model.environment import EnvironmentRecord, Provenance
from orchestrator.model.estimate import Estimate
from orchestrator.model.output import GivenWarning, Output, ResultChange, StoredOutput
from orchestrator.model.profile import Profile, ProfiledFile, Section, Source
from orchestrator.model.records import Notice, Record
from orchestrator.model.returned import Leaf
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
from orchestrator.redaction.variables import is_tuning
from orchestrator.store.evidence import OutputEvidence
from orchestrator.store.source_quotes import SourceRemover

R = TypeVar("R", bound=Record)

_PUBLIC_TEXT: dict[type, str] = {
    Manifest: "verdiff command reported",
    Settings: "filter kind script_args module run inputs shapes imports",
    Machine: "id os architecture cpu gpus variables",
    InterpreterRatios: "env machine loads",
    WorkloadRecord: "name kind path digest files file_digests data",
    Case: "name workload kind selector unit reference spelling",
    Region: "file",
    Intervention: "kind",
    EnvironmentRecord: "name requirements variables python python_build python_id packages "
    "modules imported lock private failure revision own_files changed_files",
    Provenance: "hashes contents",
    Notice: "message remedy",
    Sample: "case env machine reason detail crashes extras",
    DeviceUse: "gpus reason",
    StoredOutput: "against",
    Output: "subject change diff file",
    GivenWarning: "category message",
    ResultChange: "path was now between",
    Leaf: "path text",
    Diagnosis: "case env problems records",
    Profile: "python functions",
    ProfiledFile: "path",
    Section: "counters",
    Source: "parts",
    Site: "path function code users_path",
    NativeTimes: "seconds peak_mb largest_rise_mb made",
    Holder: "name",
    Maker: "op made_as",
    Estimate: "reason",
    lines.SourceLine: "file function",
    lines.LineSample: "path",
    lines.SampledLines: "frames checksums unmatched",
    origin.Origin: "file",
    origin.ChangedDefault: "file function argument was now",
    steps.Unit: "key file",
    steps.UnseenStatement: "file",
    steps.Frame: "file function",
    steps.Halt: "error",
    search.SearchResult: "case ends sentence",
    fix.Fix: "title apply where side_effects reference confirms reason",
    search.BisectStep: "version against python against_python",
    search.BisectChange: "last_good first_bad versions pythons skipped",
    search.BisectResult: "package last_good first_bad stopped_between also_differing",
    search.BlameShare: "names good bad",
    search.BlameResult: "culprits cleared never_imported companions among failure",
    change.ChangeResult: "package versions commit_diff repository problem",
    change.Commit: "id subject",
    change.Undoing: "functions diff",
    reproducer.ReproducerResult: "source call pins private_packages printed kept obstacles seen",
    reproducer.SharedCause: "name",
    reproducer.NewestResult: "package",
}
_SOURCE_TEXT: dict[type, str] = {
    Manifest: "id",
    WorkloadRecord: "files_read",
    Case: "source description",
    Region: "source",
    Intervention: "arguments",
    origin.Origin: "function",
    origin.Values: "expression path was now",
    fix.Fix: "patch",
}
_OUTPUT_TEXT: dict[type, str] = {Sample: "result printed"}
_WITHOUT_TEXT = (int, float, bool, date, datetime, NoneType, Ellipsis)


def published(run: Run, evidence: OutputEvidence) -> Run:
    """Returns the part of a run that its settings allow to be published, with the same verdicts."""
    settings = run.manifest.settings
    source = None if settings.include_source else SourceRemover(run)
    run = evidence.beside(run) if settings.include_output else evidence.alone(run)

    def reduced(record: R) -> R:
        names = public_fields(type(record), settings.include_source, settings.include_output)
        kept: dict[str, Any] = {key: within(value) for key, value in record if key in names}
        public = cast(R, record.model_construct(**kept))
        if source:
            source.remove_from(public)
        return public

    def within(value: object) -> object:
        if isinstance(value, Record):
            return reduced(value)
        if isinstance(value, dict):
            return {key: within(item) for key, item in value.items()}
        if isinstance(value, list) and value and isinstance(value[0], Record | list | dict):
            return [within(item) for item in value]
        return value

    manifest = reduced(run.manifest)
    for host in manifest.machines:  # other programs have TF_ variables too
        host.variables = {name: value for name, value in host.variables.items() if is_tuning(name)}
    visits = [reduced(visit) for visit in run.visits]
    diagnoses = Diagnoses(map(reduced, run.diagnoses.values()))
    return Run(manifest, visits, diagnoses, source.public_sources if source else run.sources)


@functools.cache
def public_fields(model: type[Record], source: bool, output: bool) -> frozenset[str]:
    """Returns the names of the fields of a stored type that may be published.

    `source` and `output` say whether the user's source code and printed output are published.
    """
    tables = [(_PUBLIC_TEXT, True), (_SOURCE_TEXT, source), (_OUTPUT_TEXT, output)]
    chosen = (table.get(base, "") for table, on in tables if on for base in model.__mro__)
    listed = " ".join(chosen).split()
    fields = model.model_fields.items()
    return frozenset(name for name, field in fields if name in listed or _is_safe(field.annotation))


def _is_safe(annotation: Any) -> bool:
    """Returns whether a field of this type can be published without being listed.

    It may hold text only inside records, which are cut down to their own public fields.
    """
    generic, arguments = get_origin(annotation), get_args(annotation)
    if generic is not None:
        inner = arguments[:1] if generic is Annotated else arguments
        return generic is Literal or all(map(_is_safe, inner))
    if isinstance(annotation, type) and issubclass(annotation, Record):
        required = {name for name, field in annotation.model_fields.items() if field.is_required()}
        return required <= public_fields(annotation, False, False)
    if hasattr(annotation, "_fields"):  # a named tuple
        return all(map(_is_safe, annotation.__annotations__.values()))
    return annotation in _WITHOUT_TEXT
