"""The type for one side's requested environment, and parsers for pip's requirements format.

uv could read requirements files itself. But verdiff needs their contents first, to choose the
Python and the date as of which dependencies resolve.
"""

import contextlib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from urllib.parse import quote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from orchestrator.environments.index import archive_at
from orchestrator.environments.settings import local_path
from orchestrator.environments.spec import Conda, EnvironmentOrigin, IndexOptions, Lock, today
from orchestrator.errors import InputError, did_you_mean
from orchestrator.model.records import Notice
from orchestrator.model.variant import Checkout
from orchestrator.redaction.credentials import without_credentials
from orchestrator.redaction.well_known import is_well_known
from orchestrator.sources.text import read_loosely, read_toml

ARCHIVES = (".whl", ".tar.gz", ".zip")
# What a word processor or a web page makes of pasted text.
_TYPOGRAPHY = str.maketrans("\xa0\u202f“”‘’", "  \"\"''", "\u200b\ufeff")
_SHORT = {
    option[1:3]: option
    for option in ("--requirement", "--constraint", "--editable", "--index-url", "--find-links")
}
_WITH_VALUE = (*_SHORT.values(), "--extra-index-url", "--trusted-host")
# These steer how pip works, not which versions it takes.
_PASSED_OVER = ("--prefer-binary", "--require-hashes", "--only-binary", "--use-feature")
_OPTIONS = (*_WITH_VALUE, *_PASSED_OVER, "--no-binary", "--no-index", "--pre")
# pip's remarks in a saved stream, and a package that only Debian's virtualenvs have.
_NOISE = re.compile(
    r"(WARNING|DEPRECATION): |\[notice\]|You (are using|should consider) |pkg.resources==0.0.0$"
)
_MIN_FREEZE = 3
# Where conda-forge and Anaconda build their packages.
_PUBLIC_BUILDER = re.compile(
    r"file:///(home/conda/feedstock_root|croot|tmp/build/80754af9|opt/conda/conda-bld|[A-Z]:/(ci|b)"
    r"\w*|Users/runner/\w+/conda-bld|home/builder/ci\w*|work/ci\w*|.*/abs_\w+/?croot)/"
)


@dataclass
class SideRequest:
    """The user's request for one side's environment, which planning then completes."""

    origin: EnvironmentOrigin = "requirements"
    name: str = ""  # empty when it is to be made from the requirements
    path: Path | None = None  # of the file or the environment, to tell equal names apart
    requirements: list[Requirement] = field(default_factory=list)
    additions: list[Requirement] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    hashes: dict[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)  # by `pin_key`
    locked: bool = False  # the requirements are a project's lock, complete and exact
    moved: set[str] = field(default_factory=set)  # those of them that the ENV asks for otherwise
    allowed: SpecifierSet = field(default_factory=SpecifierSet)  # Pythons
    python: str = ""  # as in a Spec
    as_of: date | None = None
    variables: dict[str, str] = field(default_factory=dict)
    lock: Lock | None = None
    frozen: bool = False
    index_options: IndexOptions = field(default_factory=IndexOptions)
    existing: Path | None = None
    conda: Conda | None = None
    checkout: Checkout | None = None
    committed: date | None = None  # when the newest side's code was; None if some of it is not
    searched: Path | None = None  # the checkout's folder in which its files were found, unasked
    files_read: set[Path] = field(default_factory=set)
    released: date | None = None  # as in `Spec`
    notices: list[Notice] = field(default_factory=list)
    minor: str = ""
    versions: dict[str, str] = field(default_factory=dict)  # as far as they are known yet

    @property
    def current_folder(self) -> Path:
        """Returns the folder that relative paths start from. A revision has its own."""
        own, current = self.checkout, Path.cwd()
        return own.place_of(current.resolve(), own.repository) if own else current

    @property
    def own_packages(self) -> dict[str, Path]:
        """Returns the folders within the side's revision that it asks to have installed."""
        urls = {each.name: each.url or "" for each in (*self.requirements, *self.additions)}
        paths = {name: local_path(url) for name, url in urls.items() if url.startswith("file:")}
        root = self.checkout and self.checkout.root
        return {n: p for n, p in paths.items() if root and p.is_dir() and p.is_relative_to(root)}

    def notify(self, message: str, remedy: str = "") -> None:
        self.notices.append(Notice(message=message, remedy=remedy))

    def add(self, line: str, folder: Path, hashes: Iterable[str] = ()) -> Requirement:
        self.requirements.append(requirement := read_requirement(line, folder))
        if digests := tuple(each for each in hashes if re.match("sha(256|384|512):", each)):
            self.hashes[pin_key(requirement)] = digests
        return requirement


def plain(text: str) -> str:
    """Returns pasted text without code fences, and with plain quotes and spaces."""
    return re.sub(r"(?m)^```\w*[ \t]*$", "", text.translate(_TYPOGRAPHY))


def read_date(text: str) -> date:
    """Parses a date or `today`. A date in the future counts as today.

    The year must come first, since 01/02/2024 could be either of two days.
    """
    text = text.strip()
    if text.lower() in ("today", "now", "latest"):
        return today()
    match = re.fullmatch(r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[T ]\d.*)?", text)
    with contextlib.suppress(ValueError):
        if match:
            return min(date(*(int(part) for part in match.groups() if part)), today())
    raise InputError(f"{text!r} is not a date.", "Write it as 2024-04-05, or `today`.")


def read_requirement(text: str, folder: Path) -> Requirement:
    """Parses a requirement given as PEP 508 text, a URL, or a path relative to `folder`."""
    line = text = text.strip()
    parts = re.fullmatch(r"(.*?)(\[[\w,. -]*\])?\s*(;\s*[a-z_(].*)?", text, re.DOTALL)
    location, extras, marker = parts.groups("") if parts else (text, "", "")
    if match := re.fullmatch(r"([\w.-]+(?:\[.*\])?)\s*@\s*(\S.*?)(\s+;.*|;\s.*)?", text):
        line = f"{match[1]} @ {_url(match[2], folder)} {match[3] or ''}"
    elif is_location(location):
        url = _url(location, folder)
        line = f"{_name_at(url)}{extras} @ {url} {marker}"
    with contextlib.suppress(InvalidRequirement):
        requirement = Requirement(line.strip())
        requirement.name = canonicalize_name(requirement.name)
        return requirement
    remedy = "Write it as pip takes it, such as numpy==1.17.0."
    if near := re.fullmatch(r"([A-Za-z][\w.-]*)\s*(?:=|:|\s)\s*v?(\d[\w.*]*)(=\S+)?", text):
        remedy = f"Did you mean {near[1]}=={near[2]}?"
        if near[3]:
            remedy = "This is conda's format. Give its folder, or what `conda env export` writes."
    raise InputError(f"{without_credentials(text)[:120]!r} is not a requirement.", remedy)


def is_location(text: str) -> bool:
    return text.lower().endswith(ARCHIVES) or bool(re.match(r"\.|[^;=<>]*[/\\]", text))


def exact_version(requirement: Requirement) -> str | None:
    """Returns the version to which a requirement pins its package, or None if there is none."""
    if requirement.url:
        archive = archive_at(requirement.url)
        return str(archive[1]) if archive else None
    equal = (each.version for each in requirement.specifier if each.operator in ("==", "==="))
    return next((version for version in equal if not version.endswith("*")), None)


def pin_key(requirement: Requirement) -> tuple[str, str]:
    return requirement.name, requirement.url or exact_version(requirement) or ""


def missing(path: Path) -> InputError:
    siblings: list[str] = []
    with contextlib.suppress(OSError):
        siblings = os.listdir(path.parent)
    remedy = did_you_mean(path.name, siblings) or "Check the path."
    return InputError(f"{path} does not exist.", remedy)


def _url(location: str, folder: Path) -> str:
    if "://" in location and not location.startswith("file:"):
        return location
    for spelling in (location, location.replace("\\", "/")):
        if os.path.exists(path := folder / local_path(spelling)):
            inner = re.search(r"[#&]subdirectory=([^&]*)", location) if path.is_dir() else None
            return (path / (inner[1] if inner else "")).resolve().as_uri()
    raise missing(path)


def _name_at(url: str) -> str:
    if egg := re.search(r"[#&]egg=([\w.-]+)", url):
        return egg[1]
    if archive := archive_at(url):
        return archive[0]
    if url.startswith("file:"):
        url = str(folder := local_path(url))
        with contextlib.suppress(InputError, tomllib.TOMLDecodeError, KeyError):
            return str(tomllib.loads(read_toml(folder / "pyproject.toml"))["project"]["name"])
        for name in ("setup.cfg", "setup.py", "pyproject.toml"):
            with contextlib.suppress(InputError):
                text = read_loosely(folder / name)
                if match := re.search(r"\bname\s*=\s*['\"]?([\w.-]+)", text):
                    return match[1]
    raise InputError(
        f"Cannot tell which package {without_credentials(url)} holds.",
        "A wheel must keep the name that it was built with; for others write `NAME @ LOCATION`.",
    )


def read_requirements(
    side: SideRequest, text: str, path: Path, above: tuple[Path, ...] = ()
) -> None:
    """Parses a requirements file, `pip freeze` or `pip list`, and adds its contents to `side`."""
    if path.resolve() in above:
        raise InputError(f"{path} includes itself.", "Remove the line that closes the loop.")
    side.files_read.add(Path(os.path.normpath(path)))
    for number, line in _lines(text):
        try:
            if "\ufffd" in line:
                raise InputError("It is not text in UTF-8 or UTF-16.", "Save the file as UTF-8.")
            for part in re.split(r"\s+(?=--[a-z]|-[if]\s)", line) if line[0] == "-" else ():
                _read_option(side, part, path, (*above, path.resolve()))
            if line[0] != "-":
                _read_line(side, line, path)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error.cause}", error.remedy) from None
    exact = all(each.url or exact_version(each) for each in side.requirements)
    side.frozen |= not above and exact and len(side.requirements) >= _MIN_FREEZE


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line of a requirements file with its line number.

    Comments are removed and continued lines are joined. A row of a `pip list` table is converted to
    a requirement such as `name==version`.
    """
    pending, table, has_folders = "", False, False
    for number, raw in enumerate([*plain(text).split("\n"), ""], start=1):
        line = re.sub(r"(^|\s)#.*", "", raw).rstrip()
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        line, pending = (pending + line).strip(), ""
        line = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), line)
        if re.match(r"Package\s+Version\b", line, re.IGNORECASE):
            table, has_folders = True, line.lower().endswith("editable project location")
        elif has_folders and len(words := line.split(maxsplit=2)) > 2 and line.strip("- "):
            yield number, f"{words[0]} @ file://{quote(words[2])}"
        elif line.strip("- ") and not _NOISE.match(line):
            yield number, "==".join(line.split()[:2]) if table else line


def _read_option(side: SideRequest, line: str, path: Path, above: tuple[Path, ...]) -> None:
    match = re.fullmatch(r"(--[\w-]+|-.)[=\s]*(.*)", line)
    typed, value = (match[1], match[2]) if match else (line, "")
    value = re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
    option, options = _SHORT.get(typed.lower(), typed.lower()), side.index_options
    if option not in _OPTIONS:
        remedy = did_you_mean(typed, _OPTIONS)
        raise InputError(f"{typed} is not an option of a requirements file.", remedy)
    if option in _WITH_VALUE and not value:
        raise InputError(f"{typed} needs a value.", "Put it on the same line.")
    location = value if "://" in value else str(path.parent / local_path(value))
    if option in ("--requirement", "--constraint"):
        if "://" in value and not value.startswith("file:"):
            raise InputError(f"{typed} names a URL.", "Download that file and name the copy.")
        included, count = path.parent / local_path(value.replace("\\", "/")), len(side.requirements)
        read_requirements(side, read_loosely(included), included, above)
        while option == "--constraint" and len(side.requirements) > count:
            (constraint := side.requirements.pop(count)).extras = set()
            side.constraints.append(str(constraint))
        return
    if option == "--editable":
        _read_line(side, value, path)
    elif option == "--no-binary":
        side.notify(f"{path.name}: --no-binary is not applied; wheels are used where they exist.")
    side.index_options = {
        "--index-url": replace(options, index=location),
        "--extra-index-url": replace(options, extra_indexes=(*options.extra_indexes, location)),
        "--find-links": replace(options, find_links=(*options.find_links, location)),
        "--trusted-host": replace(options, trusted_hosts=(*options.trusted_hosts, value)),
        "--no-index": replace(options, no_index=True),
        "--pre": replace(options, prereleases=True),
    }.get(option, options)


def _is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def _read_line(side: SideRequest, line: str, path: Path) -> None:
    hashes = re.findall(r"\s--hash[= ]\s*(\S+)", line)
    line = re.sub(r"\s--(hash|config-settings|global-option)[= ]\s*\S+", "", line).strip()
    built_elsewhere = re.fullmatch(r"([\w.-]+) @ (file://\S+)", line)
    if built_elsewhere and not os.path.exists(local_path(built_elsewhere[2])):
        # So `pip freeze` lists what conda installed: by the folder of the machine that built it.
        name, archive = built_elsewhere[1], archive_at(built_elsewhere[2])
        if not (
            is_well_known(canonicalize_name(name)) or _PUBLIC_BUILDER.match(built_elsewhere[2])
        ):
            raise InputError(
                f"{name} came from a file or folder that is not on this machine.",
                f"Correct its path. If the index has that very package, write {name}==VERSION.",
            )
        line, side.frozen = f"{name}=={archive[1]}" if archive else name, True
        side.notify(
            f"{path.name} has {name} from a file that is not on this machine, so it comes from "
            f"the index{'' if archive else ', in a version that may differ'}.",
            "`pip list --format=freeze` saves versions instead.",
        )
    # pip takes a relative path from the current folder; people often mean the file's.
    folders = [path.parent, side.current_folder]
    if side.checkout and not _is_project(path.parent):  # as with `-e .` in requirements/dev.txt
        folders.reverse()
    try:
        side.add(line, folders[0], hashes)
    except InputError as error:
        try:
            side.add(line, folders[1], hashes)
        except InputError:
            raise error from None
