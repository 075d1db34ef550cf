"""A run and its findings with the user's source left out. Names and line numbers stay."""

import re
from collections.abc import Iterator, Mapping

from orchestrator.analysis.causes.model import Cause
from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.records import Notice
from orchestrator.results.diagnosis import Diagnosis
from orchestrator.results.manifest import Case, Statement
from orchestrator.results.run import Run
from orchestrator.results.samples import Sample

_LEFT_OUT = "[source left out]"
# The lines that a traceback quotes are indented further than the frame above them.
_QUOTED_CODE = re.compile(
    r'^(( *)File "[^\n]*", line \d+[^\n]*)(?:\n\2 +(?!File ")\S[^\n]*)+', re.M
)
_SHORTEST_LINE = 12  # a shorter one, such as `else:`, could be anybody's


def without_source(run: Run, findings: Findings) -> tuple[Run, Findings]:
    withholder = _Withholder(run)
    return withholder.run(), withholder.findings(findings)


class _Withholder:
    def __init__(self, run: Run) -> None:
        self._run = run
        workloads = run.manifest.workloads
        self._built_in = {workload.name for workload in workloads if workload.built_in}
        self._files = {path for w in workloads if not w.built_in for path in (w.path, *w.files)}
        self._public = {path for w in workloads if w.built_in for path in w.files} - self._files
        self._lines = {
            line.strip()
            for path, text in run.sources.items()
            if path not in self._public
            for line in text.split("\n")
            if len(line.strip()) >= _SHORTEST_LINE
        }

    def run(self) -> Run:
        run = self._run
        manifest = run.manifest.model_copy(
            update={
                "cases": [self._case(case) for case in run.manifest.cases],
                "notices": self._notices(run.manifest.notices),
            }
        )
        visits = [
            visit.model_copy(update={"samples": [self._sample(s) for s in visit.samples]})
            for visit in run.visits
        ]
        sources = {path: text for path, text in run.sources.items() if path in self._public}
        return Run(manifest, visits, _PublicDiagnoses(run.diagnoses), sources)

    def findings(self, findings: Findings) -> Findings:
        remedies = [
            r.model_copy(update={"case": self._case(r.case), "reference": self._case(r.reference)})
            for r in findings.remedies
        ]
        return findings.model_copy(
            update={
                "comparisons": [self._comparison(c) for c in findings.comparisons],
                "remedies": remedies,
                "notices": self._notices(findings.notices),
            }
        )

    def _comparison(self, comparison: Comparison) -> Comparison:
        explanation = comparison.explanation
        if explanation:
            causes = [self._cause(cause, comparison) for cause in explanation.causes]
            explanation = explanation.model_copy(update={"causes": causes})
        statements = [
            compared.model_copy(update={"statement": _bare(compared.statement)})
            for compared in comparison.statements
        ]
        return comparison.model_copy(
            update={
                "case": self._case(comparison.case),
                "statements": statements,
                "explanation": explanation,
                "reason": self._text(comparison.reason),
                "detail": self._text(comparison.detail),
            }
        )

    def _cause(self, cause: Cause, comparison: Comparison) -> Cause:
        """A diff stays only where the profile shows that the file is a library's."""
        if cause.source_diff is None:
            return cause
        diagnosis = self._run.diagnoses.get((comparison.case.name, comparison.env))
        files = diagnosis.profile.files if diagnosis and diagnosis.profile else []
        libraries = {file.path for file in files if file.origin in ("library", "stdlib")}
        libraries -= self._files | {file.path for file in files if file.origin == "user"}
        shown = (name.rpartition(":")[0] for name in (cause.function, cause.caller) if name)
        public = libraries.issuperset(shown)
        return cause if public else cause.model_copy(update={"source_diff": None})

    def _case(self, case: Case) -> Case:
        if case.workload in self._built_in:
            return case
        statements = [_bare(statement) for statement in case.statements]
        return case.model_copy(update={"source": "", "description": "", "statements": statements})

    def _sample(self, sample: Sample) -> Sample:
        texts = {"reason": self._text(sample.reason), "detail": self._text(sample.detail)}
        return sample.model_copy(update=texts)

    def _notices(self, notices: list[Notice]) -> list[Notice]:
        return [n.model_copy(update={"message": self._text(n.message)}) for n in notices]

    def _text(self, text: str | None) -> str | None:
        """Warnings and TensorFlow's own messages quote lines too, outside any traceback."""
        if not text:
            return text
        return "\n".join(
            _LEFT_OUT if line.strip().removesuffix("*").strip() in self._lines else line
            for line in _QUOTED_CODE.sub(r"\1", text).split("\n")
        )


class _PublicDiagnoses(Mapping[tuple[str, str], Diagnosis]):
    def __init__(self, diagnoses: Mapping[tuple[str, str], Diagnosis]) -> None:
        self._diagnoses = diagnoses

    def __getitem__(self, key: tuple[str, str]) -> Diagnosis:
        diagnosis = self._diagnoses[key]
        profile = diagnosis.profile.without_user_source() if diagnosis.profile else None
        problems = {
            probe: _QUOTED_CODE.sub(r"\1", problem) for probe, problem in diagnosis.problems.items()
        }
        return diagnosis.model_copy(update={"profile": profile, "problems": problems})

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._diagnoses)

    def __len__(self) -> int:
        return len(self._diagnoses)


def _bare(statement: Statement) -> Statement:
    return statement.model_copy(update={"source": ""})
