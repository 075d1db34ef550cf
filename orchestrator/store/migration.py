"""Brings what earlier releases stored up to the present format.

Only `run.json` needs it. Samples and diagnoses are read as they are, in either format, so a folder
that was interrupted while it was being rewritten still opens.
"""

from typing import Any

_CASE_KINDS: dict[str, dict[str, object]] = {
    "time": {"unit": "seconds"},
    "script": {"unit": "seconds"},
    "timeraw": {"unit": "seconds", "probeable": False},
    "peakmem": {"metric": "memory", "probeable": False},
    "track": {"metric": "value", "probeable": False},
    "reported": {"metric": "value", "self_timed": True},
}
_OF_WORK_LEFT_UNDONE = ("Shard ", "Shards ", "No shard ", "The budget left no time")


def migrate(manifest: dict[str, Any]) -> None:
    if manifest.get("format", 1) == 1:
        _from_format_1(manifest)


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
        text = notice["message"]
        ran_out = text.endswith("budget ran out with cases open.")
        notice["until_resumed"] = ran_out or text.startswith(_OF_WORK_LEFT_UNDONE)
