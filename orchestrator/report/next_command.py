"""Writes the command that follows a comparison's worst case further."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.analysis.findings import Comparison
from orchestrator.model.case import Case
from orchestrator.model.run import Manifest, WorkloadRecord
from orchestrator.workloads import kind_named, kind_names

_OF_ONE_COMPARISON = ("-k", "--budget")  # options that take a value


def investigate_command(manifest: Manifest, worst: Comparison) -> str:
    """Returns an `investigate` command line for the case and environments of `worst`.

    The command keeps the run's options, except `-k` and `--budget`.
    """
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
    case = worst.case
    if len(workloads) > 1 and (record := _record_of(manifest, case)):
        workloads = [_argument_of(record, workloads)]
    only = [] if case.is_program else ["-k", _plainest_pattern(manifest, case)]
    good, bad = (sides.get(name, name) for name in (manifest.baseline.name, worst.env))
    ends = ["--good", good, "--bad", bad]
    return shlex.join(["verdiff", "investigate", *workloads, *ends, *only, *rest])


def resume_command(manifest: Manifest, folder: str) -> str:
    """Returns the command with which a search goes on, in twice its budget if it had one."""
    budget = manifest.settings.budget
    more = ["--budget", f"{2 * budget:g}"] if budget else []
    return shlex.join([*manifest.command[:2], "--resume", "--out", folder or "RUN_DIR", *more])


def pattern_of(manifest: Manifest, case: Case) -> str:
    """Returns a value of `-k` that selects a case, given only the argument that held its workload.

    A workload's name has its folder or its suffix only while that tells it from another. So the
    case may have a shorter name once the other arguments are left out.
    """
    name = case.selector or case.name
    own = _record_of(manifest, case)
    if own and f"{name}.".startswith(f"{own.name}."):
        others = (each for each in manifest.workloads if each is not own)
        rivals = [each for each in others if _stem(each) == _stem(own)]
        if rivals and all(each.argument != own.argument for each in rivals):
            name = _stem(own) + name.removeprefix(own.name)
    return f"^{re.escape(name)}$"


def _plainest_pattern(manifest: Manifest, case: Case) -> str:
    name, pattern = case.selector or case.name, pattern_of(manifest, case)
    is_part = any(name in other.name != name for other in manifest.cases)
    is_plain = re.fullmatch(r"[\w./:-]+", name) and re.search(pattern, name)
    return name if is_plain and not is_part else pattern


def _record_of(manifest: Manifest, case: Case) -> WorkloadRecord | None:
    return next((each for each in manifest.workloads if each.name == case.workload), None)


def _argument_of(record: WorkloadRecord, arguments: Sequence[str]) -> str:
    if record.argument is not None and record.argument < len(arguments):
        return arguments[record.argument]
    path = _named_path(record)  # an earlier release stored the run
    return next((each for each in arguments if path.is_relative_to(each)), str(path))


def _named_path(record: WorkloadRecord) -> Path:
    """Returns the file or folder that a stored workload stands for, from the project's folder."""
    if record.kind not in kind_names():
        return Path(record.path)
    return kind_named(record.kind).restore(record, "", (), Path(), []).named_path


def _stem(record: WorkloadRecord) -> str:
    path = _named_path(record)
    return path.parent.name if path.stem == "__init__" else path.stem
