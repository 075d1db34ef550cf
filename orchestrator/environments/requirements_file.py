"""A requirements file or a saved `pip freeze`, in pip's format."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.environments.index_settings import local_path
from orchestrator.environments.locks import MAX_PACKAGES
from orchestrator.environments.request import EnvironmentRequest
from orchestrator.environments.requirements import (
    archive_at,
    exact_version,
    plain,
    read_requirement,
)
from orchestrator.errors import InputError, did_you_mean
from orchestrator.model.records import Notice
from orchestrator.sources.text import read_text

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_WITH_VALUE = (*_SHORT.values(), "--extra-index-url", "--trusted-host")
# These steer how pip works, not which versions it takes.
_PASSED_OVER = ("--prefer-binary", "--require-hashes", "--only-binary", "--use-feature")
_OPTIONS = (*_WITH_VALUE, *_PASSED_OVER, "--no-binary", "--no-index", "--pre")
# pip's own remarks, which end up in the file when both streams are saved.
_CHATTER = re.compile(r"(WARNING|DEPRECATION): |\[notice\]|You (are using|should consider) ")
# Debian's virtualenvs list it, and no index has it.
_PHANTOM = "pkg-resources==0.0.0"
_MIN_FREEZE = 3


def read_requirements_file(path: Path) -> EnvironmentRequest:
    request = EnvironmentRequest(name=path.stem, path=path)
    _read_into(request, path, (), as_constraints=False)
    if not request.requirements:
        raise InputError(f"{path} lists no packages.", "Put one requirement on each line.")
    if len(request.requirements) > MAX_PACKAGES:
        raise InputError(f"{path} lists more than {MAX_PACKAGES} packages, which is the limit.")
    pinned = sum(1 for each in request.requirements if each.url or exact_version(each))
    request.frozen = request.frozen or _MIN_FREEZE <= pinned == len(request.requirements)
    return request


def _read_into(
    request: EnvironmentRequest, path: Path, above: tuple[Path, ...], as_constraints: bool
) -> None:
    if path.resolve() in above:
        raise InputError(
            f"{path} includes itself.", "Remove the -r or -c line that closes the loop."
        )
    above = (*above, path.resolve())
    for number, line in _lines(read_text(path)):
        try:
            if line.startswith("-"):
                _read_option(request, line, path, above, as_constraints)
            elif as_constraints:
                constraint = read_requirement(line, path.parent)
                constraint.extras = set()
                request.constraints.append(str(constraint))
            else:
                _add(request, line, path)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error.cause}", error.remedy) from None


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Joined, without comments or hashes, and with `pip list`'s table read as pins."""
    pending, table = "", False
    for number, raw in enumerate([*plain(text).split("\n"), ""], start=1):
        line = re.sub(r"(^|\s)#.*", "", raw).rstrip()
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        line, pending = (pending + line).strip(), ""
        line = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), line)
        line = re.sub(r"\s--(hash|config-settings|global-option)[= ]\s*\S+", "", line).strip()
        if re.match(r"Package\s+Version\b", line, re.IGNORECASE):
            table = True
        elif line.strip("- ") and not _CHATTER.match(line):
            yield number, "==".join(line.split()[:2]) if table else line


def _read_option(
    request: EnvironmentRequest,
    line: str,
    path: Path,
    above: tuple[Path, ...],
    as_constraints: bool,
) -> None:
    match = re.fullmatch(r"(--[\w-]+|-.)[=\s]*(.*)", line)
    typed, value = (match[1], match[2]) if match else (line, "")
    option = _SHORT.get(typed.lower(), typed.lower())
    if option not in _OPTIONS:
        raise InputError(
            f"{typed} is not an option of a requirements file.", did_you_mean(typed, _OPTIONS)
        )
    value, *rest = re.split(r"(?:^|\s+)(?=--[a-z]|-[if]\s)", value, maxsplit=1)
    value = value.strip("\"'")
    if option in _WITH_VALUE and not value:
        raise InputError(f"{typed} needs a value.", "Put it on the same line.")
    if option in ("--requirement", "--constraint"):
        if "://" in value and not value.startswith("file:"):
            raise InputError(f"{typed} names a URL.", "Download that file and name the copy.")
        included = path.parent / local_path(value.replace("\\", "/"))
        _read_into(request, included, above, as_constraints or option == "--constraint")
    elif option == "--editable":
        _add(request, value, path)
    elif option == "--no-binary":
        message = f"{path.name}: --no-binary is not applied; wheels are used where they exist."
        request.notices.append(Notice(message=message))
    else:
        _set_index_option(request, option, value, path.parent)
    for more in rest:
        _read_option(request, more, path, above, as_constraints)


def _set_index_option(request: EnvironmentRequest, option: str, value: str, folder: Path) -> None:
    options = request.index_options
    location = value if "://" in value else str(folder / local_path(value))
    request.index_options = {
        "--index-url": replace(options, index=location),
        "--extra-index-url": replace(options, extra_indexes=(*options.extra_indexes, location)),
        "--find-links": replace(options, find_links=(*options.find_links, location)),
        "--trusted-host": replace(options, trusted_hosts=(*options.trusted_hosts, value)),
        "--no-index": replace(options, no_index=True),
        "--pre": replace(options, prereleases=True),
    }.get(option, options)


def _add(request: EnvironmentRequest, line: str, path: Path) -> None:
    built_elsewhere = re.fullmatch(r"([\w.-]+) @ (file://\S+)", line)
    if built_elsewhere and not os.path.exists(local_path(built_elsewhere[2])):
        # So `pip freeze` lists what conda installed: by the folder of the machine that built it.
        name, archive = built_elsewhere[1], archive_at(built_elsewhere[2])
        request.requirements.append(Requirement(f"{name}=={archive[1]}" if archive else name))
        request.frozen = True
        request.notices.append(
            Notice(
                message=f"{path.name} has {name} from a file that is not on this machine, so it "
                f"comes from the index{'' if archive else ', in a version that may differ'}.",
                remedy="`pip list --format=freeze` saves versions instead.",
            )
        )
        return
    # pip takes a relative path from the current folder; people often mean the file's.
    try:
        requirement = read_requirement(line, path.parent)
    except InputError as error:
        try:
            requirement = read_requirement(line, Path.cwd())
        except InputError:
            raise error from None
    if str(requirement) != _PHANTOM:
        request.requirements.append(requirement)
