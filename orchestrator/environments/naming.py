"""Names for the sides: short, unique, and safe to publish."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from orchestrator.environments.packages import is_tensorflow
from orchestrator.environments.pythons import CONDA_FORGE, interpreter_of, is_path
from orchestrator.environments.requirements import SideRequest
from orchestrator.environments.spec import today
from orchestrator.environments.variables import is_environment
from orchestrator.redaction.secrets import is_secret

_MAX_LENGTH = 60
_PLAIN_VALUE = re.compile(r"\d{0,4}|true|false|on|off|cpp|upb|python|jax|torch|tensorflow", re.I)
_SAYS_NOTHING = ("venv", "env", "virtualenv", "usr", "local", "")


def names_for(sides: Sequence[SideRequest]) -> list[str]:
    """Returns a unique name for each side.

    If sides would share a name, what differs between them is added to it, such as a Python version.
    If nothing differs, a number such as `#2` is added.
    """
    names = [safe_name(_first_name(side, sides)) for side in sides]
    details: tuple[Callable[[SideRequest, list[SideRequest]], str], ...] = (
        _folder,
        _packages,
        _variables,
        _python,
        _date,
    )
    for detail in details:
        groups = [[s for s, n in zip(sides, names, strict=True) if n == name] for name in names]
        for position, (side, group) in enumerate(zip(sides, groups, strict=True)):
            if len({detail(each, group) for each in group}) > 1 and (mine := detail(side, group)):
                names[position] = safe_name(f"{names[position]}+{mine}")
    taken: list[str] = []
    for name in names:
        options = [name, *(f"{name}#{count}" for count in range(2, len(names) + 2))]
        taken.append(next(each for each in options if each.lower() not in map(str.lower, taken)))
    return taken


def safe_name(text: str) -> str:
    """Returns the text as a short name that is safe in a file name and in a table's cell."""
    text = unicodedata.normalize("NFC", text)
    return re.sub(r"[^\w.+=#-]+", "-", text).strip("-.")[:_MAX_LENGTH] or "environment"


def in_version_order(sides: Sequence[SideRequest]) -> list[SideRequest]:
    """Returns the sides with the baseline first and the rest in version order.

    If one of the rest has no version, all stay in the order given.
    """
    asked = dict.fromkeys(each.name for side in sides for each in side.requirements)
    shared = [name for name in asked if all(name in side.versions for side in sides)]
    try:
        versions = [
            [Version(side.versions.get(name, "")) for name in (_subject(side, sides), *shared)]
            for side in sides[1:]
        ]
    except InvalidVersion:
        return list(sides)
    order = sorted(range(len(versions)), key=versions.__getitem__)
    return [sides[0], *(sides[1 + position] for position in order)]


def _subject(side: SideRequest, sides: Sequence[SideRequest]) -> str:
    """Returns the name of the package that is being compared.

    That is TensorFlow if the side has it, or else the first package whose version differs by side.
    """
    asked = [each.name for other in (side, *sides) for each in other.requirements]
    mine = [
        name for name in dict.fromkeys([*asked, "numpy", *side.versions]) if name in side.versions
    ]
    mine.sort(key=lambda name: not is_tensorflow(name))
    varying = (
        name
        for name in mine
        if is_tensorflow(name)
        or len({other.versions[name] for other in sides if name in other.versions}) > 1
    )
    return next(varying, next(iter(mine or asked), ""))


def _first_name(side: SideRequest, sides: Sequence[SideRequest]) -> str:
    if side.existing and side.path and side.name == side.path.name:
        if side.name.lstrip(".").lower() in _SAYS_NOTHING and is_environment(side.path):
            return _public(side.path.parent) or side.name
        return _public(side.path) if is_environment(side.path) else f"python{side.minor}"
    if side.name:
        return side.name
    if not side.requirements:
        exact = side.minor if is_path(side.python) else side.python.removeprefix(CONDA_FORGE)
        return f"python{exact}"
    subject = _subject(side, sides)
    version = side.versions.get(subject, "")
    if is_tensorflow(subject):
        return f"tf{version}"
    return f"{subject}-{version}"


def _public(folder: Path) -> str:
    """Returns a folder's name, or an empty string for a home folder, which has its user's name."""
    is_home = folder.name == Path.home().name or folder.parent.name in ("home", "Users")
    return "" if is_home else folder.name


def _folder(side: SideRequest, group: list[SideRequest]) -> str:
    path = side.path
    if not path or side.checkout:  # a checkout's folder is a temporary one
        return ""
    others = [each.path for each in group if each.path not in (None, path)]
    for depth, part in enumerate([path, *path.parents][: len(path.parts) - 1], start=1):
        if any(other and other.parts[-depth:][0] != part.name for other in others):
            return _public(part)
    return ""


def _packages(side: SideRequest, group: list[SideRequest]) -> str:
    def asked(each: SideRequest) -> dict[str, str]:
        return {
            r.name: "local" if r.url else each.versions.get(r.name, "")
            for r in (*each.requirements, *each.additions)
        }

    own = [
        f"{name}-{version}".strip("-")
        for name, version in asked(side).items()
        if any(asked(other).get(name) != version for other in group)
    ]
    return "+".join(own[:2])


def _variables(side: SideRequest, group: list[SideRequest]) -> str:
    """Returns the part of a side's name that shows how its variables differ from the group's.

    A long value might be a path or a secret, so such values are only numbered.
    """
    parts = []
    for name, value in side.variables.items():
        values = list(dict.fromkeys(other.variables.get(name) for other in group))
        if len(values) == 1:
            continue
        if _PLAIN_VALUE.fullmatch(value) and not is_secret(name, value):
            parts.append(f"{name}={value}")
        else:
            only_one = len(set(values) - {None}) == 1
            parts.append(name if only_one else f"{name}.{values.index(value) + 1}")
    return "+".join(parts)


def _python(side: SideRequest, group: list[SideRequest]) -> str:
    if len({each.minor for each in group}) > 1:
        return f"py{side.minor}"
    if is_path(side.python):
        interpreter = interpreter_of(Path(side.python))
        return f"py{interpreter.version}-{interpreter.build.split(',')[0].split(' ')[0]}"
    version = side.python.removeprefix(CONDA_FORGE)
    return f"py{version}" if version == side.python else f"py{version}-conda-forge"


def _date(side: SideRequest, group: list[SideRequest]) -> str:
    return "today" if side.as_of == today() else str(side.as_of or "")
