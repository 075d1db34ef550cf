"""Keeps private packages out of published lock files and `pip install` commands.

Anyone who used such a file or command would ask the public index for the package. A stranger may
have registered that name there.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from packaging.utils import canonicalize_name

from orchestrator.model.environment import EnvironmentRecord, Provenance, ProvenanceKind
from orchestrator.redaction.well_known import is_well_known

_PIN = re.compile(r"^([\w.-]+)==([^\s\\]+)((?:.*\\\n)*.*)", re.MULTILINE)
_FROM: dict[ProvenanceKind, str] = {
    "folder": "from a folder",
    "editable": "from a folder, as an editable install",
    "file": "from a local file",
    "url": "from a URL or a repository",
    "links": "from --find-links",
    "private-index": "from a private index",
    "default-index": "from a default index that may be private",
    "unknown": "of unknown origin",
}


def described(name: str, version: str, provenance: Provenance) -> str:
    return f"{name} {version}, {_FROM[provenance.kind]}"


def without_private(lock: str, private: Mapping[str, Provenance]) -> str:
    """Returns a lock file's text with each private package replaced by a comment, safe for pip."""

    def published(pin: re.Match[str]) -> str:
        mark = private.get(pin[1])
        return f"# Left out: {described(pin[1], pin[2], mark)}." if mark else pin[0]

    return _PIN.sub(published, lock)


def marked(record: EnvironmentRecord) -> EnvironmentRecord:
    """Returns an environment's description with all but well-known packages marked as private.

    This is for stored descriptions that do not say where their packages came from. A hash in the
    lock does not prove that a package is public, since a local wheel or a private index gives a
    hash too.
    """
    options = dict.fromkeys(record.packages, "") | {n: o for n, _, o in _PIN.findall(record.lock)}
    private = {
        name: Provenance(kind="unknown", hashes=re.findall(r"--hash=(\S+)", text))
        for name, text in options.items()
        if not is_well_known(name)
    }
    lock = without_private(record.lock, private)
    return record.model_copy(update={"private": private, "lock": lock})


def public_names(records: Iterable[EnvironmentRecord]) -> set[str]:
    return {name for record in records for name in record.packages if name not in record.private}


def from_own_index(commands: str, records: Sequence[EnvironmentRecord]) -> str:
    """Rewrites each `pip install` of a private package so that it cannot reach the public index."""
    public = public_names(records)
    kinds = {name: mark.kind for each in records for name, mark in each.private.items()}

    def option_for(name: str) -> str:
        if name not in kinds or name in public:
            return ""
        if kinds[name] == "links":
            return "--no-index --find-links YOUR_WHEELS "
        is_safe = is_well_known(name) and kinds[name] != "private-index"
        return "" if is_safe else "--index-url YOUR_INDEX "

    def rewritten(command: re.Match[str]) -> str:
        names = map(canonicalize_name, re.findall(r"(?:^|\s)'?([\w.-]+)", command[1]))
        return f"pip install {next(filter(None, map(option_for, names)), '')}{command[1]}"

    return re.sub(r"(?m)^pip install (?!--no-index|--index-url)(.*)", rewritten, commands)
