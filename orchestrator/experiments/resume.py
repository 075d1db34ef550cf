"""Samples may be added to a run only if they measure the same thing."""

import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.measure.workload import Workload, digest
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Manifest, WorkloadRecord
from orchestrator.options import must_agree
from orchestrator.redaction.redactor import is_hidden
from orchestrator.sources.text import read_text

# What redaction leaves for a private name or folder, such as <user>, and for the home folder.
_PLACEHOLDER = re.compile(r"<\w+>|~(?!\w|=\s*\d)")
_CURRENT_FOLDER = re.compile(r"((?<![\w.~>-])|(?<=\\n))\.(?![\w-]|\.)")


def has_placeholder(stored: str) -> bool:
    return is_hidden(stored) or _PLACEHOLDER.search(stored) is not None


def may_be_redacted(stored: str) -> bool:
    """A `.` may stand for the absolute path of the folder in which it was typed."""
    return has_placeholder(stored) or _CURRENT_FOLDER.search(stored) is not None


def refusal(what: str) -> InputError:
    return InputError(
        f"This run cannot be resumed: {what}.",
        "Put that back, or start a new run without --resume.",
    )


def continue_with(stored: Manifest, wanted: Manifest, files: Sequence[Workload]) -> None:
    """Checks the request against the stored run, and takes over its other settings."""
    # An earlier release may have stored in the open what is hidden now.
    exact, redacted = next((file.args for file in files), []), wanted.settings.script_args
    if len(exact) == len(redacted) == len(stored.settings.script_args):
        words = zip(stored.settings.script_args, exact, redacted, strict=True)
        stored.settings.script_args = [new if old == typed else old for old, typed, new in words]
    for field, option in must_agree("resume"):
        if getattr(stored.settings, field) != getattr(wanted.settings, field):
            raise refusal(f"{option} is not as it was")
    if stored.shard != wanted.shard:
        raise refusal("--shard is not as it was")
    names = [environment.name for environment in stored.environments]
    if names != [environment.name for environment in wanted.environments]:
        raise refusal(f"its environments were {', '.join(names)}")
    _check_workloads(stored, files)
    before, now = stored.machines[-1], wanted.machines[0]
    if (before.cpu, before.cores) != (now.cpu, now.cores):
        raise refusal(f"it was measured on another machine ({before.cpu}, {before.cores} CPUs)")
    if now.id not in [machine.id for machine in stored.machines]:
        stored.machines.append(now)
    stored.settings, stored.command = wanted.settings, wanted.command
    stored.id = stored.id or wanted.id
    known = {workload.name for workload in stored.workloads}
    stored.workloads += [workload for workload in wanted.workloads if workload.name not in known]
    stored.notices = [notice for notice in stored.notices if not notice.until_resumed]


def _check_workloads(stored: Manifest, files: Sequence[Workload]) -> None:
    by_name = {file.name: file for file in files}
    for workload in stored.workloads:
        if workload.name not in by_name:
            raise refusal(f"it measured {workload.path}, which is not among the workloads")
        if changed := _changed_file(workload, by_name[workload.name]):
            raise refusal(f"{changed} has changed")
    added = by_name.keys() - {workload.name for workload in stored.workloads}
    if added and stored.settings.filter is None:
        raise refusal(f"it did not measure {min(added)}")


def _changed_file(workload: WorkloadRecord, file: Workload) -> str | None:
    if workload.digest != digest(file.source):
        return workload.path
    for stored, expected in workload.file_digests.items():
        path = file.home / Path(stored).relative_to(file.prefix)
        if stored != workload.path and not (path.is_file() and digest(read_text(path)) == expected):
            return stored
    return None


def same_environment(stored: EnvironmentRecord, built: EnvironmentRecord) -> EnvironmentRecord:
    """Returns the record to keep. One that was never built has no samples to contradict."""
    if not stored.python:
        return built
    if built.failure:
        raise refusal(f"{stored.name} cannot be built now. {built.failure.rstrip('.')}")
    differing = sorted(dict(stored.packages.items() ^ built.packages.items()))
    differing += ["Python"] * (stored.python_id != built.python_id)
    differing += ["its variables"] * (stored.variables != built.variables)
    if differing:
        raise refusal(f"{stored.name} has changed ({', '.join(differing[:5])})")
    return stored
