"""Decides every side's versions, Python, date and name, and says what it decided."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.environments import interpreters, named
from orchestrator.environments.locks import pins_of, read_lock, write_lock
from orchestrator.environments.naming import in_version_order, names_for
from orchestrator.environments.pinning import applies
from orchestrator.environments.pythons import CONDA_FORGE, minor_of, read_python
from orchestrator.environments.reading import read_request
from orchestrator.environments.sharing import share_addition, share_python
from orchestrator.environments.sides import PlannedEnvironment, side_for
from orchestrator.environments.spec import Lock, Spec, this_platform
from orchestrator.environments.variables import checked_variables
from orchestrator.errors import InputError
from orchestrator.model.environment import EnvironmentOptions, EnvironmentRecord
from orchestrator.model.records import Notice


@dataclass(frozen=True)
class Plan:
    specs: list[Spec]  # the baseline first
    notices: list[Notice]


def plan(texts: Sequence[str], options: EnvironmentOptions) -> Plan:
    """No texts means the default environments."""
    notices = [] if texts else _fallback_notices()
    requests = [read_request(text, options) for text in texts]
    if not texts:
        # By path, so that a folder called `tf2.3` does not take a default's place.
        paths = (named.path_of(name) for name in named.default_names())
        requests = [read_request(str(path), options) for path in paths]
        for request in requests:
            request.origin = "named"
    sides = in_version_order([side_for(request) for request in requests])
    share_python(sides)
    names = names_for(sides)
    preferred = []
    for addition in {str(each): each for side in sides for each in side.request.additions}.values():
        takers = [side for side in sides if addition in side.request.additions]
        shared = share_addition(addition, takers)
        if isinstance(shared, Notice):
            notices.append(shared)
        elif shared:
            preferred.append(shared)
    notices += [notice for side in sides for notice in side.request.notices]
    notices += [*_date_notices(sides, names), *_python_notices(sides, names)]
    return Plan(
        [_spec(side, name, preferred) for side, name in zip(sides, names, strict=True)],
        list({str(notice): notice for notice in notices}.values()),
    )


def spec_from_record(record: EnvironmentRecord) -> Spec:
    """The same environment again. The record may be a stranger's, so only versions are taken."""
    if not re.fullmatch(r"3\.\d{1,2}(\.\d{1,3})?", record.python):
        raise InputError(
            f"The run does not say which Python {record.name} had, so it cannot be built again.",
            f"It failed to build for the reporter: {record.failure}" if record.failure else "",
        )
    pins = read_lock(record.lock) or pins_of(record.packages)
    source = CONDA_FORGE if record.python_build.startswith("conda-forge") else ""
    python = read_python(source + record.python, Path.cwd())
    if not interpreters.find(python):
        python = source + minor_of(python)
    asked = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in record.requirements}
    requirements = tuple(str(pin) for pin in pins if pin.name in asked)
    return Spec(
        name=record.name,
        origin="named" if record.origin == "named" else "requirements",
        requirements=requirements,
        python=python,
        as_of=record.as_of,
        variables=checked_variables(record.variables, record.name),
        lock=Lock(write_lock(pins), requirements, record.as_of),
        frozen=record.origin == "existing",
    )


def _spec(side: PlannedEnvironment, name: str, preferred: list[str]) -> Spec:
    request = side.request
    added = {each.name for each in request.additions}
    requirements = _for_this_machine(request.requirements, side.minor)
    lock = request.lock
    if lock and lock.requirements == tuple(map(str, request.requirements)):
        lock = replace(lock, requirements=requirements)
    return Spec(
        name=name,
        origin=request.origin,
        requirements=requirements,
        python=side.python,
        as_of=side.as_of,
        date_is_default=side.date_is_default,
        variables=request.variables,
        constraints=tuple(request.constraints),
        additions=_for_this_machine(request.additions, side.minor),
        preferred=tuple(pin for pin in preferred if pin.partition("==")[0] in added),
        lock=lock,
        frozen=request.frozen,
        index_options=request.index_options,
        existing=request.existing,
    )


def _for_this_machine(requirements: Sequence[Requirement], python: str) -> tuple[str, ...]:
    """Those whose marker holds, without it."""
    kept = [Requirement(str(each)) for each in requirements if applies(each, python)]
    for requirement in kept:
        requirement.marker = None
    return tuple(dict.fromkeys(map(str, kept)))


def _fallback_notices() -> list[Notice]:
    if not (unavailable := named.unavailable_defaults()):
        return []
    return [
        Notice(
            message=f"There are no wheels of {' and '.join(unavailable)} for {this_platform()}, "
            f"so the comparison is of {' and '.join(named.default_names())}.",
            remedy="All the default environments run on x86-64 Linux.",
        )
    ]


def _date_notices(sides: Sequence[PlannedEnvironment], names: Sequence[str]) -> list[Notice]:
    dates = [
        f"{side.as_of} for {name}" + (f" ({side.date_reason})" if side.date_reason else "")
        for side, name in zip(sides, names, strict=True)
        if side.as_of and side.wanted
    ]
    if not dates:
        return []
    return [
        Notice(
            message=f"Dependencies resolve as of {'; '.join(dates)}.",
            remedy="The date can change a verdict; --as-of DATE or --as-of today sets it.",
            warns=False,
        )
    ]


def _python_notices(sides: Sequence[PlannedEnvironment], names: Sequence[str]) -> list[Notice]:
    if len({side.minor for side in sides}) == 1:
        return []
    each = ", ".join(f"{name} on {side.minor}" for side, name in zip(sides, names, strict=True))
    return [
        Notice(
            message=f"The sides run on different Pythons ({each}), so a ratio between two of "
            "them includes the interpreter's share."
        )
    ]
