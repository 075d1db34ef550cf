"""Converts runs that earlier releases of verdiff stored to the current format.

Only `run.json` is converted according to the format number in it. Samples and diagnoses are read in
any format, so a run still opens if rewriting its folder was interrupted.
"""

import json
import re
from contextlib import suppress
from itertools import chain
from typing import Any

from orchestrator.model.diagnosis import RECORD_TYPES
from orchestrator.model.profile import STATEMENT, Profile, Tally
from orchestrator.model.run import Manifest
from orchestrator.redaction.package_names import from_own_index, marked

_CASE_KINDS: dict[str, dict[str, object]] = {
    "time": {"unit": "seconds"},
    "script": {"unit": "seconds"},
    "timeraw": {"unit": "seconds", "probeable": False},
    "peakmem": {"metric": "memory", "probeable": False},
    "track": {"metric": "value", "probeable": False},
    "reported": {"metric": "value", "self_timed": True},
}
_OF_WORK_LEFT_UNDONE = re.compile(
    r"Shards? |No shard |The budget left no time|The \S+ s budget ran out"
)
_QUOTING_SOURCE = re.compile(r", cell \d+: left out `")
_OF_AN_ESTIMATE = ("ratio", "low", "high", "delta_mb", "reason")


def migrate(manifest: dict[str, Any]) -> None:
    if manifest.get("format", 1) == 1:
        _from_format_1(manifest)
    if manifest["format"] == 2:
        _from_format_2(manifest)


def migrated_visit(line: bytes) -> bytes:
    """Returns a line of `samples.jsonl` in the present format, or unchanged if it is damaged.

    Format 1 called a sample's regions `statements`.
    """
    if b'"statements"' in line:
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            visit = json.loads(line)
            for sample in visit["samples"]:
                sample.setdefault("regions", sample.pop("statements", []))
            return json.dumps(visit).encode()
    return line


def migrated_diagnosis(data: bytes) -> bytes:
    """Returns a file of `diagnoses/` in the present format, or unchanged if it is damaged.

    A script's profile in which no section has `watched` counts some time twice.
    """
    if STATEMENT.encode() in data:
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            diagnosis = json.loads(data)
            profiles = (diagnosis.get(name) for name, t in RECORD_TYPES.items() if t is Profile)
            if older := list(filter(_predates_watched, profiles)):
                for profile in older:
                    _count_once(profile)
                return json.dumps(diagnosis, separators=(",", ":")).encode()
    return data


def _predates_watched(stored: dict[str, Any] | None) -> bool:
    sections = stored.get("sections", []) if stored else []
    return bool(sections) and all(section.get("watched") is None for section in sections)


def _count_once(stored: dict[str, Any]) -> None:
    """Takes the time of its callees out of the self time of a script's last statement.

    Each section of the main thread gets the sum of its self times as `watched`, so that the profile
    is not corrected again once it has been stored.
    """
    profile = Profile.model_validate(stored)
    doubled = _doubled_statements(profile)
    for section, written in zip(profile.sections, stored["sections"], strict=True):
        tallies = [_once(each) if each.function in doubled else each for each in section.tallies]
        written["tallies"] = tallies
        if not section.other_threads:
            written["watched"] = section.left_out + sum(each.own for each in tallies)


def _doubled_statements(profile: Profile) -> set[int]:
    """Returns the last statement, and the wait for threads at exit, which is stored as one more."""
    functions = profile.functions
    statements = {i for i, function in enumerate(functions) if function.name == STATEMENT}
    exits = statements & {
        edge.caller
        for section in profile.sections
        for edge in section.edges
        if functions[edge.callee].name == "_shutdown"
        and profile.files[functions[edge.callee].file].path == "threading.py"
    }
    in_order = sorted(statements - exits, key=lambda index: functions[index].line)
    return exits.union(in_order[-1:])


def _once(statement: Tally) -> Tally:
    """Returns a statement's profile row, without the callees' time that was counted twice in it."""
    called = statement.total - statement.own
    if statement.own < called:  # too short to hold its calls, so it was not the last to run
        return statement
    return statement._replace(own=statement.own - called, total=statement.own)


def _from_format_2(manifest: dict[str, Any]) -> None:
    """Converts a manifest from format 2 to 3.

    It marks the case names whose parameter values have not yet been checked for private data.
    """
    manifest["format"] = 3
    for case in manifest.get("cases", []):
        case["raw_parameters"] = "[" in case["name"]


def _from_format_1(manifest: dict[str, Any]) -> None:
    manifest["format"] = 2
    for case in manifest.get("cases", []):
        case.update({"unit": case.get("unit")} | _CASE_KINDS[case["kind"]])
        case["regions"] = case.pop("statements", [])
        for last in case["regions"][-1:]:
            last["is_exit"] = True
        if case.get("self_timed"):
            case["selector"] = case["name"].partition("[")[0]
    for notice in manifest.get("notices", []):
        notice["until_resumed"] = bool(_OF_WORK_LEFT_UNDONE.match(notice["message"]))
        notice["quotes_source"] = bool(_QUOTING_SOURCE.search(notice["message"]))
    for search in filter(None, map(manifest.get, ("bisect", "blame"))):
        search["case"] = search.get("subject", "")  # with the place, if a statement was followed
        lists = (search.get(key, []) for key in ("steps", "changes", "shares"))
        for part in filter(None, chain(*lists, [search.get("latest")])):
            part["estimate"] = {key: part.get(key) for key in _OF_AN_ESTIMATE}


def with_private_marked(manifest: Manifest) -> Manifest:
    """Marks the packages that may be private, in a run that was stored without such marks.

    Those packages are removed from the lock files. Each fix's `pip install` command is changed so
    that it does not ask the public index for them.
    """
    manifest.environments = [
        each if "private" in each.model_fields_set else marked(each)
        for each in manifest.environments
    ]
    for fix in manifest.fix.fixes if manifest.fix else ():
        fix.apply = from_own_index(fix.apply, manifest.environments)
    return manifest
