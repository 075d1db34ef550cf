"""One requirement as people write it: PEP 508, a path or a URL."""

import contextlib
import os
import re
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from orchestrator.environments.index_settings import local_path
from orchestrator.errors import InputError, did_you_mean
from orchestrator.redaction.credentials import without_credentials
from orchestrator.sources.text import read_text

ARCHIVES = (".whl", ".tar.gz", ".zip")
# What a word processor or a web page makes of pasted text.
_TYPOGRAPHY = str.maketrans(
    {"\xa0": " ", "\u202f": " ", "\u200b": "", "\ufeff": "", "“": '"', "”": '"', "‘": "'", "’": "'"}
)


def plain(text: str) -> str:
    """Without what pasting from a ticket or a document adds."""
    return re.sub(r"(?m)^```\w*[ \t]*$", "", text.translate(_TYPOGRAPHY))


def read_requirement(text: str, folder: Path) -> Requirement:
    """A relative path is taken from `folder`."""
    text = text.strip()
    if match := re.fullmatch(r"([\w.-]+(?:\[.*\])?)\s*@\s*(\S.*?)(\s+;.*|;\s.*)?", text):
        name, location, marker = match.groups("")
        return _parse(f"{name} @ {_url(location, folder)} {marker}", text)
    location, extras, marker = _split_location(text)
    if is_location(location):
        url = _url(location, folder)
        return _parse(f"{_name_at(url)}{extras} @ {url} {marker}", text)
    return _parse(text, text)


def is_location(text: str) -> bool:
    head = re.split(r"[;=<>]", text)[0]
    return (
        text.lower().endswith(ARCHIVES)
        or text.startswith((".", "~/"))
        or "/" in head
        or "\\" in head
    )


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py"))


def package_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def exact_version(requirement: Requirement) -> str | None:
    """The one version that it allows, if so."""
    if requirement.url:
        archive = archive_at(requirement.url)
        return str(archive[1]) if archive else None
    for clause in requirement.specifier:
        if clause.operator in ("==", "===") and not clause.version.endswith("*"):
            return clause.version
    return None


def file_name(url: str) -> str:
    return re.split(r"[/\\]", unquote(urlsplit(url).path))[-1]


def archive_at(url: str) -> tuple[str, Version] | None:
    name = file_name(url)
    try:
        return (
            parse_wheel_filename(name)[:2] if name.endswith(".whl") else parse_sdist_filename(name)
        )
    except ValueError:
        return None


def missing(path: Path) -> InputError:
    siblings: list[str] = []
    with contextlib.suppress(OSError):
        siblings = os.listdir(path.parent)
    return InputError(
        f"{path} does not exist.", did_you_mean(path.name, siblings) or "Check the path."
    )


def _split_location(text: str) -> tuple[str, str, str]:
    match = re.fullmatch(r"(.*?)(\[[\w,. -]*\])?(\s*;\s*[a-z_(].*)?", text, re.DOTALL)
    assert match
    location, extras, marker = match.groups("")
    return location, extras, marker.strip()


def _url(location: str, folder: Path) -> str:
    if "://" in location and not location.startswith("file:"):
        return location
    path = folder / local_path(location)
    if not os.path.exists(path):
        path = folder / local_path(location.replace("\\", "/"))
    if not os.path.exists(path):
        raise missing(path)
    return path.resolve().as_uri()


def _name_at(url: str) -> str:
    if egg := re.search(r"[#&]egg=([\w.-]+)", url):
        return egg[1]
    if archive := archive_at(url):
        return archive[0]
    if url.startswith("file:") and (name := _project_name(local_path(url))):
        return name
    shown = without_credentials(str(local_path(url)) if url.startswith("file:") else url)
    raise InputError(
        f"Cannot tell which package {shown} holds.",
        "A wheel must keep the name that it was built with; for others write `NAME @ LOCATION`.",
    )


def _project_name(folder: Path) -> str | None:
    with contextlib.suppress(InputError, tomllib.TOMLDecodeError, KeyError):
        return str(tomllib.loads(read_text(folder / "pyproject.toml"))["project"]["name"])
    for name in ("setup.cfg", "setup.py"):
        with contextlib.suppress(InputError):
            if match := re.search(r"\bname\s*=\s*['\"]?([\w.-]+)", read_text(folder / name)):
                return match[1]
    return None


def _parse(text: str, typed: str) -> Requirement:
    try:
        requirement = Requirement(text.strip())
    except InvalidRequirement:
        pass
    else:
        requirement.name = package_of(requirement)
        return requirement
    remedy = "Write it as pip takes it, such as numpy==1.17.0."
    if near := re.fullmatch(r"([A-Za-z][\w.-]*)\s*(?:=|:|\s)\s*v?(\d[\w.*]*)(=\S+)?", typed):
        remedy = f"Did you mean {near[1]}=={near[2]}?"
        if near[3]:
            remedy = "This is conda's format. Give the conda environment's folder instead."
    raise InputError(f"{without_credentials(typed)[:120]!r} is not a requirement.", remedy)
