"""Holds one `summary.json` against the truth.

Only that file is read, and keys that an earlier release lacks may be missing, so any release can be
scored. To say nothing is never false: only a statement that contradicts a known fact is.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal

from packaging.utils import canonicalize_name
from packaging.version import Version

from benchmarks.running import Comparison
from benchmarks.scoreboard.truth import Aspect, Subject, Truth

Summary = dict[str, Any]
Grade = Literal["right", "no answer", "other", "false"]  # "other" is not what the truth lists

_HALF = 0.5  # of the loss, which a fix must win back
_PIN = re.compile(r"([\w.-]+)(?:\[[^]]*\])?==(\d+(?:\.\d+)*(?:\.?(?:a|b|rc|post|dev)\d+)*)")
_TIMES: dict[Subject, str] = {"body": "time", "whole": "whole", "imports": "imports"}
# A report has found an aspect if it makes any of these claims.
_FOUND_BY: dict[Aspect, dict[str, str]] = {
    "body": {"body": "slower", "step": "slower", "line": "slower"},
    "imports": {"imports": "slower", "whole": "slower"},
    "step": {"step": "slower"},
    "memory": {"memory": "more"},
    "leak": {"leak": "yes"},
    "result": {"result": "differs"},
    "hang": {"hang": "yes"},
    "nothing": {"body": "not slower"},
}
_NOT_SLOWER = {"not slower", "same", "faster"}


@dataclass(frozen=True)
class Score:
    """How one report fared. A grade is None where the truth has nothing to hold it against."""

    verdict: Grade
    line: Grade | None = None
    named_line: str = ""
    cause: Grade | None = None
    false_statements: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class FixScore:
    grade: Grade
    title: str = ""
    is_checked: bool = False  # its results were compared, and were equal


def score(truth: Truth, summary: Summary | None) -> Score:
    """Grades the verdict, the line and the cause. Without a summary, none of them has an answer."""
    comparison: Comparison = next(iter(summary["comparisons"]), {}) if summary else {}
    claims = _claims(comparison)
    contradictions = list(_contradictions(truth, claims))
    named = _first_line(truth.aspect, comparison)
    explanation = _explanation(truth.aspect, comparison)
    false_causes = _matches(truth.false_causes, explanation)
    false_words = _matches(truth.false_statements, "\n".join(_sentences(summary or {})))
    return Score(
        verdict="false" if contradictions else _verdict(truth, claims),
        line=_line_grade(truth, named),
        named_line=f"{named[0] or truth.script.name}:{named[1]}" if named else "",
        cause="false" if false_causes else _cause_grade(truth, explanation),
        false_statements=[*contradictions, *(f"“{each}”" for each in false_causes + false_words)],
    )


def score_fix(truth: Truth, summary: Summary | None) -> FixScore:
    """Grades the first fix that is recommended, keeps the upgrade, and wins back half or more.

    It is "other" if the truth does not list it, since then only verdiff has measured it.
    """
    if not (summary and summary["fixes"]):
        return FixScore("no answer")
    installed = summary["environments"][-1]["packages"]
    fix = next((each for each in summary["fixes"] if _is_cure(each, installed)), None)
    if fix is None:
        return FixScore("no answer")
    if fix["output"] == "differs":
        return FixScore("false", fix["title"])
    is_known = _matches((each.words for each in truth.fixes), f"{fix['title']}\n{fix['apply']}")
    return FixScore("right" if is_known else "other", fix["title"], fix["output"] == "equal")


def _is_cure(fix: dict[str, Any], installed: dict[str, str]) -> bool:
    """Returns whether a fix is one to keep. `installed` has the versions of the bad side."""
    pins = {canonicalize_name(name): version for name, version in _PIN.findall(fix["apply"])}
    goes_back = any(
        Version(pins[name]) < Version(installed[name]) for name in pins.keys() & installed
    )
    keeps_upgrade = (fix["kind"] != "revert" or bool(fix["apply"])) and not goes_back
    is_enough = fix["recovered"] is None or fix["recovered"] >= _HALF
    return bool(fix["works"] and keeps_upgrade and is_enough)


def _claims(comparison: Comparison) -> dict[str, str]:
    """Returns what a report asserts, as a word for each subject on which it commits itself."""
    claims: dict[str, str | None] = {
        subject: _time_word(comparison.get(key)) for subject, key in _TIMES.items()
    }
    claims["step"] = _time_word((comparison.get("steps") or {}).get("per_step"))
    parts = [*_parts(comparison, "lines"), *_parts(comparison, "statements")]
    if any(each["headlined"] for each in parts):
        claims["line"] = "slower"
    memory = comparison.get("memory") or {}
    if memory.get("verdict") in ("more", "less", "same"):
        claims["memory"] = memory["verdict"]
    if memory.get("leak"):
        claims["leak"] = "yes"
    elif "No leak was found" in (memory.get("sentence") or ""):  # `leak` is false if unchecked too
        claims["leak"] = "no"
    if comparison.get("output") in ("equal", "differs"):
        claims["result"] = comparison["output"]
    halt = comparison.get("halt") or {}
    if halt.get("kind") == "hang" and halt["env"] == comparison["env"]:
        claims["hang"] = "yes"
    return {subject: word for subject, word in claims.items() if word}


def _time_word(time: dict[str, Any] | None) -> str | None:
    if time and time["verdict"] in ("slower", "faster", "same"):
        return str(time["verdict"])
    return "not slower" if time and time.get("not_slower") else None


def _parts(comparison: Comparison, key: str, of_imports: bool = False) -> list[dict[str, Any]]:
    """Returns the `lines` or the `statements` of the body, or else those of the imports."""
    return [
        each for each in comparison.get(key) or [] if each.get("is_import", False) == of_imports
    ]


def _contradictions(truth: Truth, claims: dict[str, str]) -> Iterator[str]:
    facts = truth.facts
    if truth.aspect == "nothing":
        facts |= {"line": "same", "step": "same", "leak": "no"}
    for subject, fact in facts.items():
        if subject in claims and not _agree(claims[subject], fact):
            yield f"{subject}: {claims[subject]}, in truth {fact}"


def _agree(one: str, other: str) -> bool:
    words = {one, other}
    return one == other or ("not slower" in words and words <= _NOT_SLOWER)


def _verdict(truth: Truth, claims: dict[str, str]) -> Grade:
    wanted = _FOUND_BY[truth.aspect] if truth.aspect else truth.facts
    is_found = any(_agree(claims.get(subject, ""), word) for subject, word in wanted.items())
    return "right" if is_found else "no answer"


def _first_line(aspect: Aspect | None, comparison: Comparison) -> tuple[str, int] | None:
    """Returns the file and line that a report gives first for this aspect, or None.

    The file is "" for a statement of the script itself.
    """
    lines, statements = (
        _parts(comparison, key, of_imports=aspect == "imports") for key in ("lines", "statements")
    )
    named = [each for each in lines if each["headlined"] or each.get("unproved")]
    places: list[dict[str, Any] | None]
    match aspect:
        case "hang":
            places = [comparison.get("halt")]
        case "result":
            places = [comparison.get("output_origin")]
        case "memory" | "leak":
            places = _grown(lines, statements)
        case "imports":
            slower = [
                each for each in lines if each in named or each["time"]["verdict"] == "slower"
            ]
            places = [*slower, *_by_loss(statements)]
        case _:
            slower = [each for each in statements if each["headlined"]]
            places = [*named, *_by_loss(slower)]
    first = next((each for each in places if each and each["line"]), None)
    return (first.get("file") or "", first["line"]) if first else None


def _by_loss(statements: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def lost(statement: dict[str, Any]) -> float:
        time = statement["time"]
        return float((time["seconds"] or 0.0) - (time["baseline_seconds"] or 0.0))

    return sorted((each for each in statements if lost(each) > 0), key=lost, reverse=True)


def _grown(
    lines: list[dict[str, Any]], statements: list[dict[str, Any]]
) -> list[dict[str, Any] | None]:
    """Returns the lines and then the statements whose memory grew, the largest growth first."""
    grown = [each for each in lines if (each["memory_delta_mb"] or 0) > 0]
    grown.sort(key=lambda each: each["memory_delta_mb"], reverse=True)
    larger = [each for each in statements if each["memory"]["verdict"] == "more"]
    larger.sort(
        key=lambda each: (each["memory"]["leak"], each["memory"]["peak_delta_mb"] or 0),
        reverse=True,
    )
    return [*grown, *larger]


def _line_grade(truth: Truth, named: tuple[str, int] | None) -> Grade | None:
    if not truth.lines:
        return None
    if named is None:
        return "no answer"
    file, line = named
    is_in_script = PurePath(file).name in ("", truth.script.name)
    return "right" if is_in_script and line in truth.lines else "other"


def _explanation(aspect: Aspect | None, comparison: Comparison) -> str:
    """Returns the report's *Why*, or in a release without that key, what is nearest to it."""
    if "why" in comparison:
        return str((comparison["why"] or {}).get("text") or "")
    key = {"result": "output_origin", "hang": "halt"}.get(aspect or "")
    if key:
        return str((comparison.get(key) or {}).get("sentence") or "")
    return str(comparison.get("explanation") or "")


def _cause_grade(truth: Truth, explanation: str) -> Grade | None:
    if truth.cause is None:
        return None
    if not explanation:
        return "no answer"
    return "right" if _matches(truth.cause.words, explanation) else "other"


def _sentences(value: object, key: str = "") -> Iterator[str]:
    """Yields each sentence of verdiff's own, wherever in the summary it is."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _sentences(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _sentences(inner, key)
    elif isinstance(value, str) and key in ("headline", "sentence", "explanation", "text"):
        yield value


def _matches(patterns: Iterable[re.Pattern[str]], text: str) -> list[str]:
    """Returns the words that each pattern finds in a text, read without its marks for code."""
    plain = text.replace("`", "")
    return [found[0] for pattern in patterns if (found := pattern.search(plain))]
