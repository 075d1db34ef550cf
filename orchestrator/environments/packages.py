"""The packages installed in some folders, read from disk without running anything."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

_TENSORFLOW = re.compile(
    r"(intel-)?tensorflow(-(cpu|gpu|macos|intel|rocm|aarch64|cpu-aws))?|tf-nightly(-(cpu|gpu))?"
)
_NOT_LIBRARIES = {"test", "tests", "doc", "docs", "examples", "benchmarks", "bin", "setup"}


def is_tensorflow(package: str) -> bool:
    return bool(_TENSORFLOW.fullmatch(canonicalize_name(package)))


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def site_folders(prefix: Path) -> list[Path]:
    """Returns the site-packages folders of an environment that verdiff built.

    Linked ones are left out, since conda links `python3.1` to `python3.11`.
    """
    found = [*prefix.glob("lib/python*/site-packages"), *prefix.glob("Lib/site-packages")]
    return [site for site in dict.fromkeys(found) if not site.parent.is_symlink()]


def installed(folders: Iterable[Path | str]) -> dict[str, Distribution]:
    """Returns the installed packages by canonical name. The first folder wins, as on import."""
    found: dict[str, Distribution] = {}
    for distribution in distributions(path=[str(folder) for folder in folders]):
        if name := _header(distribution, "Name"):
            found.setdefault(canonicalize_name(name), distribution)
    return dict(sorted(found.items()))


def versions(found: Mapping[str, Distribution]) -> dict[str, str]:
    return {name: _header(distribution, "Version") for name, distribution in found.items()}


def modules(found: Mapping[str, Distribution]) -> dict[str, list[str]]:
    return {name: top_level(distribution) for name, distribution in found.items()}


def requirements_of(distribution: Distribution, python: str) -> list[Requirement]:
    """Returns what a package requires on a Python, such as "3.7.16", without its extras."""
    minor = ".".join(python.split(".")[:2])
    markers = {"extra": "", "python_version": minor, "python_full_version": python}
    kept = []
    for line in distribution.requires or ():
        with contextlib.suppress(InvalidRequirement, InvalidVersion):
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate(markers):
                kept.append(requirement)
    return kept


def installer_of(distribution: Distribution) -> str:
    with contextlib.suppress(OSError, UnicodeError):
        return (distribution.read_text("INSTALLER") or "").strip()
    return ""


def modules_to_check(package: str, provided: list[str]) -> list[str]:
    """Returns the modules to import in order to check that a package works.

    The package counts as working if any one of them imports.
    """
    if is_tensorflow(package):
        return ["tensorflow"]
    namesakes = [name for name in provided if canonicalize_name(name) == package]
    return namesakes or [
        name for name in provided if not name.startswith("_") and name not in _NOT_LIBRARIES
    ]


def _header(distribution: Distribution, key: str) -> str:
    """Returns a field of a package's metadata, or an empty string.

    This is several times quicker than parsing the whole file, and safe on a damaged one.
    """
    for name in ("METADATA", "PKG-INFO", ""):
        with contextlib.suppress(OSError, UnicodeError):
            if match := re.search(rf"^{key}: *(\S+)", distribution.read_text(name) or "", re.M):
                return match[1]
    return ""


def top_level(distribution: Distribution) -> list[str]:
    names = set()
    with contextlib.suppress(OSError, UnicodeError):
        record = distribution.read_text("RECORD") or ""
        names = set(re.findall(r"^(\w+)(?:/[^,\n]*|\.[^,/\n]*)?\.(?:py|so|pyd),", record, re.M))
        # An editable install's RECORD names only its hook.
        names = {name for name in names if not name.startswith("__")}
        names = names or set((distribution.read_text("top_level.txt") or "").split())
    return sorted(filter(str.isidentifier, names))
