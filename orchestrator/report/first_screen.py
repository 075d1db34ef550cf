"""Builds the opening summary of a report: a title and labelled paragraphs, such as "Why".

The HTML page, the Markdown and the terminal output all begin with it.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.findings import Comparison, Findings, RegionComparison
from orchestrator.analysis.headline import SEARCHES, Topic, worst_regressions
from orchestrator.analysis.lines.findings import LineComparison, Location
from orchestrator.analysis.suites import newly_failing
from orchestrator.model.case import Region
from orchestrator.model.fix import Fix, FixResult
from orchestrator.model.origin import Origin
from orchestrator.model.run import Manifest, Run
from orchestrator.report.formatting import format_seconds
from orchestrator.report.marks import as_code, plain
from orchestrator.report.next_command import investigate_command, resume_command
from orchestrator.report.overview import worth_a_row
from orchestrator.report.wording import fixes, sentence
from orchestrator.report.wording.caveats import probe_warnings
from orchestrator.report.wording.change import marked_change, shortlist_lines
from orchestrator.report.wording.devices import describe_devices
from orchestrator.report.wording.halts import stack_lines
from orchestrator.report.wording.headline import worded_claims
from orchestrator.report.wording.lines import marked_place, place_of_memory
from orchestrator.report.wording.origin import origin_place
from orchestrator.report.wording.outputs import new_warning_lines
from orchestrator.report.wording.places import Place, place_of, worst_place
from orchestrator.report.wording.reproducer import marked_kept, marked_reproducer
from orchestrator.report.wording.search import fault
from orchestrator.report.wording.suites import failure_lines
from orchestrator.report.wording.ticket import marked_advice
from orchestrator.report.wording.why import (
    NOT_FOUND,
    Why,
    hidden_by_gains,
    second_line,
    why,
    why_imports,
    why_slower,
)

_MOST_FINDINGS = 4
_MOST_LINES = 6
_MOST_DIFF_LINES = 30


@dataclass(frozen=True)
class Part:
    """One labelled paragraph, with the code that it quotes."""

    label: str
    marked: str  # the words, with their code marked
    code: str = ""
    language: str = "python"
    line: int | None = None  # the number of the first line of `code`
    note: str = ""  # after the code

    @property
    def text(self) -> str:
        return plain(self.marked)


@dataclass(frozen=True)
class Explained:
    """A comparison that got worse, with the paragraphs that say where and why."""

    comparison: Comparison
    why: Why
    parts: list[Part]
    alike: list[Comparison] = field(default_factory=list)  # other cases with the same cause

    @property
    def untold_warnings(self) -> list[str]:
        """Returns the warnings about failed probes that are still to be shown.

        If there is no explanation, the list is empty: the "Why" paragraph then shows the warnings.
        """
        return probe_warnings(self.comparison) if self.why.marked else []


@dataclass(frozen=True)
class FirstScreen:
    title: str
    opening: list[Part]  # the tests that newly fail, and all else that the title leaves out
    findings: list[Explained]
    closing: list[Part]

    @property
    def parts(self) -> list[Part]:
        """Returns all the paragraphs in one list, which suits a run with one finding or none."""
        own = [part for finding in self.findings for part in finding.parts]
        return [*self.opening, *own, *self.closing]


def first_screen(run: Run, findings: Findings, folder: str = "") -> FirstScreen:
    """Builds the opening summary of a report: its title and its labelled paragraphs.

    `folder` is the run's own, for commands that go on from it. What is published names none.
    """
    manifest = run.manifest
    (opening, title), *claims = worded_claims(manifest, findings)
    worst = worst_regressions(findings)
    followed = manifest.fix and [each for each in worst if each.case.name == manifest.fix.case]
    failing = newly_failing(findings.comparisons)
    listed = set(map(id, failing if len(failing) > 1 else ()))
    shown = _grouped(followed or [c for c in worst if id(c) not in listed], run)[:_MOST_FINDINGS]
    unseen = [Part("Unseen", text) for claim, text in claims if claim.topic == "unseen"]
    closing = [
        *_suspect(findings),
        *unseen,
        *_fix(manifest, folder),
        *_searches(manifest, opening.topic),
        *_for_a_maintainer(manifest, folder),
    ]
    if warned := new_warning_lines(findings.comparisons):
        closing.insert(0, Part("Warns", *warned, "text"))
    if device := describe_devices(manifest, findings):
        closing.append(Part("Device", device))
    if worst and manifest.command[1:2] == ["compare"]:
        command = shlex.join(["verdiff", "fix", folder])
        command = command if folder else investigate_command(manifest, worst[0])
        closing.append(Part("Next", "Look for a fix, and measure it:", command, "sh"))
    what = " ".join(text for claim, text in claims if claim.topic not in (*SEARCHES, "unseen"))
    fails = Part("Fails", "", failure_lines(failing), "text") if listed else None
    opening_parts = [each for each in (fails, Part("What", what) if what else None) if each]
    return FirstScreen(title, opening_parts, shown, closing)


def _suspect(findings: Findings) -> Iterator[Part]:
    """Yields the line that lost the most in a run whose slowdown is likely, and not proved."""
    if any(conclusion_of(each).is_slowdown for each in findings.comparisons):
        return
    lines = filter(None, (each.lines.unproved for each in worth_a_row(findings)))
    if line := max(lines, key=lambda each: each.time.lost, default=None):
        place = place_of(line)
        text = _with_times(place)
        if len(findings.comparisons) > 1:
            found = next(each for each in findings.comparisons if each.lines.unproved is line)
            text = f"{as_code(found.case.name)} on {as_code(found.env)}: {text}"
        yield Part("Suspect", text, _first_lines(place.source), line=place.line)


def _grouped(worst: list[Comparison], run: Run) -> list[Explained]:
    """Groups the comparisons that got worse by their cause, and returns one entry per group."""
    by_cause: dict[object, Explained] = {}
    for comparison in worst:
        reason = why(comparison)
        shared = (comparison.env, reason.key) if reason.key else comparison.case.name
        if shared in by_cause:
            by_cause[shared].alike.append(comparison)
        else:
            parts = [*_where(comparison, run), *_why(comparison, reason, run.manifest.fix)]
            by_cause[shared] = Explained(comparison, reason, parts)
    return list(by_cause.values())


def _where(comparison: Comparison, run: Run) -> Iterator[Part]:
    located = conclusion_of(comparison).located
    match located.place if located else None:
        case Origin() as at:
            source = "".join(run.sources.get(at.file, "").split("\n")[at.line - 1 : at.line])
            yield Part("Where", f"{_capital(origin_place(at))}.", source.strip(), line=at.line)
        case Location() as at if located and located.aspect == "memory":
            words = _capital(place_of_memory(at, comparison.lines))
            yield Part("Where", f"{words}.", at.source, line=at.line)
        case Location() as at:
            yield Part("Where", f"{_capital(marked_place(at))}.", at.source, line=at.line)
            if comparison.halt and (stack := stack_lines(comparison.halt)):
                yield Part("Stack", "", "\n".join(stack[-_MOST_LINES:]), "text")
        case LineComparison() | RegionComparison() as compared:
            place = place_of(compared)
            text = f"{_with_times(place)} {hidden_by_gains(comparison)}".strip()
            yield Part("Where", text, _first_lines(place.source), line=place.line)
        case Region(is_command=False) as region:
            text = f"Memory grows most in the statement at line {region.line}."
            yield Part("Where", text, _first_lines(region.source), line=region.line)


def _with_times(place: Place) -> str:
    """Returns a sentence such as "Line 8: 66.7 ms → 483 ms."."""
    where, time = _capital(place.marked), place.time
    if time.seconds is None:
        return f"{where}."
    before, after = format_seconds(time.baseline_seconds), format_seconds(time.seconds)
    if place.is_new:
        return f"{where}, which is new: {after}."
    return f"{where}: {'less than ' if place.bounded else ''}{before} → {after}."


def _why(comparison: Comparison, reason: Why, result: FixResult | None) -> Iterator[Part]:
    """Yields the paragraphs that follow "Where" in the opening summary.

    They show a changed output, the reasons for the regression, and a second slower line.
    """
    output = conclusion_of(comparison).regressions.get("output")
    if output and (comparison.output.file or not output.place):
        rows = (comparison.output.diff or "").split("\n")
        first = (next((row for row in rows if row.startswith(sign)), "") for sign in "-+")
        text = sentence(comparison.output)
        if comparison.case.is_program and not output.place:
            text += " The line at which that begins was not found."
        yield Part("Output", text, "\n".join(filter(None, first)), "diff")
    imports = comparison.of_imports
    slower = reason if reason.about == "time" else why_slower(comparison)
    if said := _weighed(reason, result) or " ".join(probe_warnings(comparison)):
        is_slower = bool(slower.marked) or conclusion_of(comparison).suspicion_leads
        yield Part(_label_of(reason, is_slower, bool(output)), said, _hunk(reason), "diff")
    if reason.about == "imports" and (place := worst_place(comparison)):
        yield _also(place, _weighed(slower, result))
    elif slower is not reason and slower.marked:
        yield Part("Why slower", _weighed(slower, result), _hunk(slower), "diff")
    if reason.about != "imports" and imports and comparison.worst_import:
        its_own = _weighed(why_imports(comparison), result)
        yield _also(place_of(comparison.worst_import), its_own)
    if line := second_line(comparison):
        found = why_slower(comparison, line)
        is_told = found.key == slower.key
        yield _also(place_of(line), "" if is_told else found.marked, _proof(found, result))


def _label_of(reason: Why, is_slower: bool, has_other_output: bool) -> str:
    """Returns "Why", unless a reader would take the reason for that of another finding."""
    if reason.about == "memory" and (is_slower or has_other_output):
        return "Memory"
    return "Why slower" if reason.about == "time" and is_slower and has_other_output else "Why"


def _weighed(reason: Why, result: FixResult | None) -> str:
    """Returns a reason's words, with the fix that proves it."""
    proof = _proof(reason, result)
    known = reason.marked.removeprefix(f"{NOT_FOUND} What is known: ") if proof else reason.marked
    return f"{known} {proof}".strip()


def _hunk(reason: Why) -> str:
    """Returns the start of the guilty change. The section on the search has all of it."""
    rows = reason.diff.splitlines()
    more = [f"@@ {len(rows) - _MOST_DIFF_LINES} more lines in report.html @@"]
    return "\n".join(rows[:_MOST_DIFF_LINES] + more if rows[_MOST_DIFF_LINES + 1 :] else rows)


def _also(place: Place, *said: str) -> Part:
    text = " ".join(filter(None, [_with_times(place), *said]))
    return Part("Also", text, _first_lines(place.source), line=place.line)


def _proof(reason: Why, result: FixResult | None) -> str:
    """Returns a sentence on the fix that confirms the cause in `reason`, or "" if there is none."""
    proved = result.confirming(reason.cause.function) if result and reason.cause else None
    return fixes.proof(proved) if proved else ""


def _fix(manifest: Manifest, folder: str) -> Iterator[Part]:
    """Yields the best fix, the best candidate that is yet to be confirmed, and the way back."""
    result = manifest.fix
    if not (result and result.whole and result.whole.worse):
        return
    best, lead, patched = result.best, result.lead, result.patched
    if best:
        note = best.side_effects
        if patched:
            other = f"another: {patched.title[0].lower()}{patched.title[1:]}"
            note = f"{note} fix.patch holds {'it' if patched is best else other}.".strip()
        yield _to_paste("Fix", fixes.describe(best, result), best, note)
    elif not lead:
        yield Part("Fix", sentence(result))
    if lead:
        yield _to_paste("Maybe", fixes.describe_lead(lead), lead, lead.side_effects)
        yield Part("Next", "Confirm it:", resume_command(manifest, folder), "sh")
    if (back := result.fallback) and not (best and best.cures):
        yield _to_paste("Undo", fixes.describe_fallback(back, result), back, back.side_effects)


def _to_paste(label: str, text: str, fix: Fix, note: str) -> Part:
    if fix.apply:
        where = fix.where or ("in the bad side's environment" if fix.kind == "package" else "")
        text = f"{text} {_capital(where)}:" if where else text
    is_shell = fix.kind in ("variable", "package") or "\nexport " in fix.apply
    return Part(label, text, fix.apply, "sh" if is_shell else "python", note=note)


def _searches(manifest: Manifest, in_title: Topic) -> Iterator[Part]:
    searches = (
        ("Fault", "blame", fault(manifest.blame)),
        ("Since", "bisect", sentence(manifest.bisect)),
    )
    for label, topic, text in searches:
        if topic != in_title and text:
            yield Part(label, text)
    if manifest.change and (text := marked_change(manifest.change)):
        yield Part("Change", text, shortlist_lines(manifest.change), "text")


def _for_a_maintainer(manifest: Manifest, folder: str) -> Iterator[Part]:
    """Yields the reproducer and what to do with the ticket. The page has the code further down."""
    if result := manifest.reproducer:
        note = marked_kept(result) if result.source else ""
        code = (result.source or "\n".join(result.seen)) if folder else ""
        yield Part("Repro", marked_reproducer(result), code, note=note)
    if advice := marked_advice(manifest):
        yield Part("Ticket", advice)


def _first_lines(source: str) -> str:
    return "\n".join(source.split("\n")[:_MOST_LINES])


def _capital(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}"
