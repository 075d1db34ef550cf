"""Reads wheels, and makes wheels from installed packages or from text files.

A wheel that is made is cached under a hash of its content, so equal wheels are stored once.
"""

import base64
import csv
import hashlib
import io
import itertools
import os
import re
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from email.parser import HeaderParser
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.environments import cache, packages
from orchestrator.environments.settings import local_path
from orchestrator.errors import InputError
from orchestrator.files import encoded, replacing

_ANYWHERE = "py3-none-any"
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")


class _Member(NamedTuple):
    name: str
    content: bytes
    mode: int = 0o644


def requirements_in(wheel: Path) -> list[Requirement]:
    """Returns the requirements that a wheel declares.

    A damaged wheel gives an empty list, and the installer will explain the damage.
    """
    found = []
    with suppress(OSError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(wheel) as archive:
        text = archive.read(next(filter(_METADATA.fullmatch, archive.namelist())))
        headers = HeaderParser().parsestr(text.decode(errors="replace"))
        for line in headers.get_all("Requires-Dist", []):
            with suppress(InvalidRequirement):
                found.append(Requirement(line))
    return found


def kept(wheel: Path) -> Path:
    """Copies a wheel into the cache and returns the copy.

    Local paths are taken out of its requirements, so that no installer builds in those folders.
    """

    def members() -> Iterator[_Member]:
        with zipfile.ZipFile(wheel) as archive:
            for each in archive.infolist():
                content = archive.read(each)
                if _METADATA.fullmatch(each.filename):
                    content = _without_urls(content, "file:")
                if not (each.is_dir() or each.filename.endswith(".dist-info/RECORD")):
                    mode = stat.S_IMODE(each.external_attr >> 16) or 0o644
                    yield _Member(each.filename, content, mode)

    return _stored(wheel.name, members)


def is_whole(wheel: Path) -> bool:
    return zipfile.is_zipfile(wheel)


def is_installed(url: str) -> bool:
    """Returns whether a URL is that of an installed package's metadata."""
    return url.startswith("file:") and url.endswith((".dist-info", ".egg-info"))


def url_of(installed: Distribution) -> str:
    return Path(str(installed._path)).absolute().as_uri()  # type: ignore[attr-defined]


def repacked(url: str, whole: bool = True) -> str:
    """Packs an installed package into a wheel, and returns the wheel's URL.

    `url` points to the package's metadata. Any other URL is returned unchanged. If `whole` is
    false, the wheel holds only the metadata.
    """
    if not is_installed(url):
        return url
    installed = PathDistribution(place := local_path(url))
    text = next(filter(None, map(installed.read_text, ("METADATA", "PKG-INFO", ""))), None)
    if not text:
        raise InputError(f"Cannot read {place}.", "Install that package again.")
    about = {name: installed.read_text(name) for name in ("entry_points.txt", "top_level.txt")}
    about["METADATA"] = _without_urls(text.encode(), "").decode()

    def files() -> Iterator[_Member]:
        for name, path in _files_of(installed) if whole else ():
            yield _Member(name, path.read_bytes(), stat.S_IMODE(path.stat().st_mode))

    return _made(about, tag_of(url) if whole else _ANYWHERE, files).as_uri()


def tag_of(url: str) -> str:
    """Returns the tag, such as `py3-none-any`, of the wheel that a package was installed from."""
    text = PathDistribution(local_path(url)).read_text("WHEEL") or ""
    tags = re.findall(r"^Tag: *([\w.]+)-([\w.]+)-([\w.]+)", text, re.MULTILINE)
    return "-".join(".".join(sorted(set(part))) for part in zip(*tags, strict=True)) or _ANYWHERE


def of_files(name: str, version: str, files: Mapping[str, str]) -> Path:
    """Makes a wheel from texts that are keyed by their installed paths, and returns its path."""
    about = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
    return _made(about, _ANYWHERE, lambda: (_Member(n, encoded(t)) for n, t in files.items()))


def digest_of(installed: Distribution) -> str:
    """Returns a digest of an installed package's files.

    It reads only the files whose hash the installer did not record.
    """
    noted = {row[0]: row[1] for row in _record_of(installed) if row[1:]}
    files = _files_of(installed)
    return cache.key_of([(n, noted.get(n) or _hash(path.read_bytes())) for n, path in files])


def _record_of(installed: Distribution) -> list[list[str]]:
    return [*filter(None, csv.reader((installed.read_text("RECORD") or "").splitlines()))]


def _files_of(installed: Distribution) -> list[tuple[str, Path]]:
    """Returns the name and path of an installed package's files, except bytecode and metadata."""
    site = Path(str(installed.locate_file("")))
    names = [row[0] for row in _record_of(installed)]
    for module in () if names else packages.top_level(installed):
        found = (*site.glob(f"{module}.*"), *site.glob(f"{module}/**/*"))
        names += [path.relative_to(site).as_posix() for path in found]
    own = (name for name in names if not re.search(r"^\.\.|^/|\.pyc$|^[^/]*-info/", name))
    return [(name, site / name) for name in sorted(set(own)) if os.path.isfile(site / name)]


def _made(
    about: Mapping[str, str | None], tag: str, files: Callable[[], Iterable[_Member]]
) -> Path:
    """Makes a wheel and returns its path. `about` maps `.dist-info` file names to texts."""
    headers = HeaderParser().parsestr(about["METADATA"] or "")
    stem = f"{packages.name_in(headers['Name']).replace('-', '_')}-{headers['Version']}"
    texts = {**about, "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"}
    own = [_Member(f"{stem}.dist-info/{n}", encoded(text)) for n, text in texts.items() if text]
    return _stored(f"{stem}-{tag}.whl", lambda: itertools.chain(files(), own))


def _without_urls(metadata: bytes, scheme: str) -> bytes:
    pattern = rf"(?m)^(Requires-Dist:[^@;\n]*)@ *{scheme}[^\n]*?( ;[^\n]*)?$"
    return re.sub(pattern.encode(), rb"\1\2", metadata)


def _stored(name: str, members: Callable[[], Iterable[_Member]]) -> Path:
    rows = sorted((each.name, _hash(each.content), len(each.content)) for each in members())
    path = cache.wheels_folder() / cache.key_of(name, rows) / name
    if is_whole(path):
        return path
    record = next(row[0] for row in rows if _METADATA.fullmatch(row[0])).removesuffix("METADATA")
    listing = io.StringIO()
    csv.writer(listing, lineterminator="\n").writerows([*rows, (f"{record}RECORD", "", "")])
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for each in members():
            entry = zipfile.ZipInfo(each.name)
            entry.external_attr = (stat.S_IFREG | each.mode) << 16
            archive.writestr(entry, each.content)
        archive.writestr(f"{record}RECORD", listing.getvalue())
    return path


def _hash(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.decode().rstrip('=')}"
