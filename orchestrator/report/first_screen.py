"""The answer, in a few labelled parts. The page, the Markdown and the terminal all open with it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.model.fix import FixResult
from orchestrator.model.run import Manifest, Run
from orchestrator.report.formatting import format_seconds
from orchestrator.report.overview import worst_regressions
from orchestrator.report.wording import fixes, sentence
from orchestrator.report.wording.caveats import probe_warnings
from orchestrator.report.wording.halts import stack_lines
from orchestrator.report.wording.headline import finding_sentences, headline_sentences
from orchestrator.report.wording.origin import origin_place
from orchestrator.report.wording.places import quoted_place
from orchestrator.report.wording.why import hidden_by_gains, second_line, why, why_slower

_MOST_FINDINGS = 4
_MOST_LINES = 6
_OF_ONE_COMPARISON = ("-k", "--budget")  # options that take a value


@dataclass(frozen=True)
class Part:
    label: str
    text: str
    code: str = ""
    language: str = "python"
    line: int | None = None  # the number of the first line of `code`
    note: str = ""  # after the code


@dataclass(frozen=True)
class Explained:
    comparison: Comparison
    parts: list[Part]
    alike: list[Comparison] = field(default_factory=list)  # other cases with the same cause


@dataclass(frozen=True)
class FirstScreen:
    title: str
    what: Part | None  # all that the title leaves out
    findings: list[Explained]
    closing: list[Part]

    @property
    def parts(self) -> list[Part]:
        """Where there is one finding, or none."""
        own = [part for finding in self.findings for part in finding.parts]
        return [*filter(None, [self.what]), *own, *self.closing]


def first_screen(run: Run, findings: Findings, next_command: str = "") -> FirstScreen:
    manifest = run.manifest
    title = headline_sentences(run, findings)[0]
    worst = worst_regressions(findings, most=len(findings.comparisons))
    followed = manifest.fix and [each for each in worst if each.case.name == manifest.fix.case]
    grouped = _grouped(followed or worst, manifest, run)
    # What has a part of its own is not said twice.
    told = " ".join([title, *(part.text for each in grouped[:1] for part in each.parts)])
    rest = [text for text in finding_sentences(run, findings) if text not in told]
    for part in (part for each in grouped[:1] for part in each.parts if part.label == "Why"):
        rest = [text.removesuffix(f" {part.text}") for text in rest]
    closing = [*_fix(manifest.fix, title), *_searches(manifest, title)]
    if worst and manifest.command[1:2] == ["compare"]:
        command = next_command or _next_command(manifest, worst[0])
        closing.append(Part("Next", "Look for a fix, and measure it:", command, "sh"))
    what = Part("What", " ".join(rest)) if rest else None
    return FirstScreen(title, what, grouped[:_MOST_FINDINGS], closing)


def _grouped(worst: list[Comparison], manifest: Manifest, run: Run) -> list[Explained]:
    by_cause: dict[object, Explained] = {}
    for comparison in worst:
        key = why(comparison).key
        shared = (comparison.env, key) if key else comparison.case.name
        if shared in by_cause:
            by_cause[shared].alike.append(comparison)
        else:
            parts = [*_where(comparison, run), *_why(comparison, manifest.fix)]
            by_cause[shared] = Explained(comparison, parts)
    return list(by_cause.values())


def _where(comparison: Comparison, run: Run) -> Iterator[Part]:
    origin = comparison.output_origin if comparison.output.verdict == "differs" else None
    if origin:
        lines = run.sources.get(origin.file, "").split("\n")[origin.line - 1 : origin.line]
        yield Part("Where", _begun(origin_place(origin)), "".join(lines).strip(), line=origin.line)
    elif place := quoted_place(comparison):
        time, text = place.time, _begun(place.words)
        if not comparison.halt and time.seconds is not None:
            before = "less than " * place.bounded + format_seconds(time.baseline_seconds)
            change = ", which is new:" if place.is_new else f": {before} →"
            text = f"{text[:-1]}{change} {format_seconds(time.seconds)}."
        stack = stack_lines(comparison.halt)[-_MOST_LINES:] if comparison.halt else []
        source = "\n".join(place.source.split("\n")[:_MOST_LINES])
        text = f"{text} {hidden_by_gains(comparison)}".strip()
        yield Part("Where", text, source, line=place.line)
        if stack:
            yield Part("Stack", "", "\n".join(stack), "text")
    elif line := comparison.grown_line:
        at = line.location
        yield Part("Where", _begun(sentence(at)), at.source, line=at.line)
    elif region := comparison.grown_region:
        source = "\n".join(region.source.split("\n")[:_MOST_LINES])
        yield Part("Where", f"The statement at line {region.line}.", source, line=region.line)


def _why(comparison: Comparison, result: FixResult | None) -> Iterator[Part]:
    found, explanation = why(comparison), comparison.explanation
    said = [found.text]
    if found.cause and (proved := result and result.confirming(found.cause.function)):
        said.append(fixes.proof(proved))
    elif found.cause and explanation and explanation.weak:
        said.append("The evidence is weak.")
    if comparison.output.verdict == "differs" and not comparison.output_origin:
        rows = (comparison.output.diff or "").split("\n")
        first = (next((row for row in rows if row.startswith(sign)), "") for sign in "-+")
        yield Part("Output", sentence(comparison.output), "\n".join(filter(None, first)), "diff")
    said += probe_warnings(comparison) if not found.text else []
    if text := " ".join(filter(None, said)):
        yield Part("Why", text)
    slower = why_slower(comparison).text if comparison.is_slowdown else ""
    if slower not in text:
        yield Part("Why slower", slower)
    if line := second_line(comparison):
        found, at = why_slower(comparison, line), line.location
        times = (
            f"{format_seconds(line.time.baseline_seconds)} → {format_seconds(line.time.seconds)}"
        )
        said = [f"{_begun(sentence(at))[:-1]}: {times}.", found.text * (found.text not in text)]
        if found.cause and (proved := result and result.confirming(found.cause.function)):
            said.append(fixes.proof(proved))
        yield Part("Also", " ".join(filter(None, said)), at.source, line=at.line)


def _fix(result: FixResult | None, title: str) -> Iterator[Part]:
    if not (result and result.whole and result.whole.worse):
        return
    best, said = result.best, sentence(result)
    text = "" if said in title else said
    if best is None:
        yield from [Part("Fix", text)] * bool(text)
        return
    if best.apply and (where := best.where or "in the bad side's environment" * (not text)):
        text = f"{text} {_begun(where)[:-1]}:".strip()
    note = best.side_effects
    if patched := result.patched:
        holds = (
            "it" if patched is best else f"another: {patched.title[0].lower()}{patched.title[1:]}"
        )
        note = f"{note} fix.patch holds {holds}.".strip()
    language = "python" if best.kind in ("setting", "edit") else "sh"
    yield Part("Fix", text, best.apply, language, note=note)


def _searches(manifest: Manifest, title: str) -> Iterator[Part]:
    for label, result in (("Fault", manifest.blame), ("Since", manifest.bisect)):
        if result and (text := sentence(result)) not in title:
            yield Part(label, text)


def _next_command(manifest: Manifest, worst: Comparison) -> str:
    """The run's own, for the two sides of its worst case."""
    words = manifest.command[2:]
    first = next((n for n, word in enumerate(words) if word.startswith("-")), len(words))
    workloads, rest = words[:first], words[first:]
    names = [environment.name for environment in manifest.environments]
    texts = []
    while rest[:1] == ["-e"]:
        texts.append(rest[1])
        rest = rest[2:]
    sides = dict(zip(names, texts or names, strict=False))
    for flag in _OF_ONE_COMPARISON:
        if flag in rest[: rest.index("--") if "--" in rest else None]:
            del rest[rest.index(flag) : rest.index(flag) + 2]
    if len(workloads) > 1:
        (path,) = (w.path for w in manifest.workloads if w.name == worst.case.workload)
        holding = (each for each in workloads if path.startswith(each.removesuffix(".py")))
        workloads = [next(holding, path)]
    name = worst.case.selector or worst.case.name
    is_part = any(name in other.name != name for other in manifest.cases) or "[" in name
    only = ["-k", f"^{re.escape(name)}$" if is_part else name] * (not worst.case.is_program)
    ends = ["--good", sides.get(names[0], names[0]), "--bad", sides.get(worst.env, worst.env)]
    return shlex.join(["verdiff", "investigate", *workloads, *ends, *only, *rest])


def _begun(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."
