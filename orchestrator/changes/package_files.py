"""Reads those files of a package that work without a build: its Python and its plain data."""

import csv
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path, PurePosixPath

from orchestrator.environments import packages, pythons
from orchestrator.environments.settings import settings_for
from orchestrator.environments.spec import IndexOptions
from orchestrator.environments.tools import Tools, scratch
from orchestrator.model.environment import Environment

Files = Mapping[str, bytes]  # by their paths within site-packages

_PORTABLE = {".py", ".json", ".toml", ".yaml", ".yml", ".cfg", ".ini", ".txt", ".csv", ".xml"}
_PORTABLE |= {".html", ".j2", ".jinja", ".mako", ".tpl", ".lark", ".sql"}
_METADATA = (".dist-info", ".egg-info", "__pycache__")


@dataclass(frozen=True)
class InstalledPackage:
    name: str
    version: str
    site: Path
    tops: frozenset[str]  # its entries in that folder, such as `scipy` and `scipy.libs`
    files: Files
    urls: list[str]  # that its metadata names


def is_portable(path: str) -> bool:
    return PurePosixPath(path).suffix in _PORTABLE


def installed_packages(environment: Environment) -> dict[str, Distribution]:
    return packages.installed(pythons.describe(environment.executable).path)


def read_package(name: str, distribution: Distribution) -> InstalledPackage:
    """Reads an installed package. An editable one has no files."""
    site, paths = Path(str(distribution.locate_file(""))), list(_listed(distribution))
    files = {}
    for path in filter(is_portable, paths):
        with suppress(OSError):
            files[path] = (site / path).read_bytes()
    metadata = distribution.metadata
    links = [*metadata.get_all("Project-URL", []), *metadata.get_all("Home-page", [])]
    urls = [link.rpartition(",")[2].strip() for link in links]
    tops = frozenset(path.partition("/")[0] for path in paths)
    return InstalledPackage(name, distribution.version, site, tops, files, urls)


def dropped_dependencies(
    name: str, good: Mapping[str, Distribution], bad: Mapping[str, Distribution]
) -> Files:
    """Returns the files of what a package requires in the `good` environment, and `bad` lacks.

    Its older files would not run without them.
    """
    names, files = [name], dict[str, bytes]()
    for each in names:
        required = (
            line for line in good[each].requires or () if "extra" not in line.partition(";")[2]
        )
        for needed in map(packages.name_in, required):
            if needed in good and needed not in bad and needed not in names:
                names.append(needed)
                package = read_package(needed, good[needed])
                is_pure = not any(path.endswith(".so") for path in _listed(good[needed]))
                files |= package.files if is_pure else {}
    return files


def release_files(requirement: str, environment: Environment, indexes: IndexOptions) -> Files:
    """Downloads one release's wheel for an environment's Python, and returns its files.

    It raises `InstallError` if there is no such wheel.
    """
    with scratch() as folder:
        options = ["--no-deps", "--no-build", "--link-mode=copy", f"--target={folder}"]
        tools = Tools(settings_for(indexes))
        tools.uv("pip", "install", f"--python={environment.executable}", *options, requirement)
        ((name, distribution),) = packages.installed([folder]).items()
        return read_package(name, distribution).files


def _listed(distribution: Distribution) -> Iterator[str]:
    for row in filter(None, csv.reader((distribution.read_text("RECORD") or "").splitlines())):
        top = row[0].partition("/")[0]
        if top not in ("", "..", "bin") and not top.endswith((*_METADATA, ".pth")):
            yield row[0]
