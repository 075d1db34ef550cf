"""From requirements and a date to exact versions: by uv, or by pip where uv rejects metadata."""

import contextlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.environments import index, packages
from orchestrator.environments.failures import InstallError
from orchestrator.environments.installing import (
    Build,
    create_with_virtualenv,
    cutoff,
    pip_install,
    write_project,
)
from orchestrator.environments.locks import Pin, pins_of, read_lock, write_lock
from orchestrator.environments.requirements import archive_at
from orchestrator.environments.spec import IndexOptions, today
from orchestrator.model.records import Notice, Record
from orchestrator.redaction.credentials import without_credentials

_MAX_ATTEMPTS = 8


@dataclass(frozen=True)
class Problem:
    requirements: Sequence[str]
    as_of: date | None
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()
    preferences: Sequence[Pin] = ()
    options: IndexOptions = field(default_factory=IndexOptions)
    newest_build_tools: bool = False  # those of the date may be too old for uv or this Python

    @property
    def limit(self) -> date | None:
        return self.as_of if self.as_of and self.as_of < today() else None


class Resolution(Record):
    lock: str
    as_of: date | None = None
    needs_pip: bool = False
    notices: list[Notice] = []

    @property
    def pins(self) -> list[Pin]:
        return read_lock(self.lock, allow_urls=True)


def resolve(job: Build, problem: Problem) -> Resolution:
    with tempfile.TemporaryDirectory(prefix="verdiff-") as name:
        folder = Path(name)
        try:
            resolution = _resolve_with_uv(job, problem, folder)
            if ruled_out := _past_the_date_by_a_link(job, problem, resolution):
                stricter = replace(problem, constraints=[*problem.constraints, *ruled_out])
                with contextlib.suppress(InstallError):  # then it is needed
                    resolution = _resolve_with_uv(job, stricter, folder)
            return resolution
        except InstallError as error:
            if error.kind != "metadata":
                raise
            if not job.settings.is_pooled:
                raise InstallError(
                    f"{error.cause} pip might accept it, but cannot keep to uv's rules on indexes.",
                    "Try another version of that package, or compare existing environments.",
                    error.kind,
                ) from error
        job.on_progress("uv rejects a package's metadata; resolving with pip")
        return _resolve_with_pip(job, problem, folder)


def _resolve_with_uv(job: Build, problem: Problem, folder: Path) -> Resolution:
    undated: set[str] = set()
    for _ in range(_MAX_ATTEMPTS):
        try:
            lock = _compile_with_sources(job, problem, folder, undated)
            break
        except InstallError as error:
            if error.is_the_machines:
                raise
            if more := _undated_in(error.output, problem) - undated:
                undated |= more
            elif error.kind == "source" and problem.limit and not problem.newest_build_tools:
                problem = replace(problem, newest_build_tools=True)
            elif "--prerelease" in error.output and not problem.options.prereleases:
                problem = replace(problem, options=replace(problem.options, prereleases=True))
            else:
                raise
    else:
        raise InstallError(
            "The index gives no upload dates for many of its packages.", "Use --as-of today."
        )
    notices = []
    if undated:
        notices.append(
            Notice(
                message=f"The index gives no upload dates for {', '.join(sorted(undated))}, so "
                f"the date {problem.as_of} does not limit them.",
                remedy="Pin their versions.",
            )
        )
    return Resolution(lock=lock, as_of=problem.as_of, notices=notices)


def _compile_with_sources(job: Build, problem: Problem, folder: Path, undated: set[str]) -> str:
    """uv ties only a direct requirement to its index, so one that is needed indirectly is made so.

    Until then an empty project stands in for it, and no other index is asked for its name.
    """
    tied = job.settings.sources.keys()
    wanted = [Requirement(line) for line in problem.requirements]
    by_url = {canonicalize_name(each.name) for each in wanted if each.url}
    direct = tied & {canonicalize_name(each.name) for each in wanted} - by_url
    while True:
        absent = tied - direct - by_url
        stand_ins = [
            f"{name} @ {write_project(folder / 'stand-ins' / name, name).parent.as_uri()}"
            for name in absent
        ]
        attempt = replace(
            problem,
            constraints=_without(problem.constraints, absent),
            overrides=[*_without(problem.overrides, direct | absent), *stand_ins],
        )
        pins = _compile(job, attempt, folder, undated, job.project_with_sources(direct, folder))
        if not (needed := absent & {pin.name for pin in pins}):
            return _storable(pins)
        direct |= needed


def _without(lines: Sequence[str], packages: set[str]) -> list[str]:
    return [line for line in lines if canonicalize_name(Requirement(line).name) not in packages]


def _compile(
    job: Build, problem: Problem, folder: Path, undated: set[str], sources: Sequence[str | Path]
) -> list[Pin]:
    exempt = undated | ({"setuptools", "wheel"} if problem.newest_build_tools else set())
    result = _write(folder / "lock.txt", [str(pin) for pin in problem.preferences])
    job.uv_pip(
        "compile",
        job.interpreter.executable,
        _write(folder / "requirements.in", problem.requirements),
        *(sources or ["--no-sources"]),
        # As URLs, because uv splits these two at spaces.
        f"--constraints={_write(folder / 'constraints.txt', problem.constraints).as_uri()}",
        f"--overrides={_write(folder / 'overrides.txt', problem.overrides).as_uri()}",
        f"--output-file={result}",
        "--generate-hashes",
        "--no-header",
        "--no-annotate",
        "--quiet",
        *cutoff(problem.limit),
        *(f"--exclude-newer-package={package}=false" for package in sorted(exempt)),
        *(["--prerelease=allow"] if problem.options.prereleases else []),
    )
    return read_lock(result.read_text(encoding="utf-8"), allow_urls=True)


def _storable(pins: list[Pin]) -> str:
    return write_lock(replace(pin, url=without_credentials(pin.url)) for pin in pins)


def _undated_in(output: str, problem: Problem) -> set[str]:
    """Those that uv misses because the date hides all of their files that lack one."""
    if not problem.limit:
        return set()
    missed = re.findall(
        r"(?:versions? of |only (?=\S+[<>=]))([\w.-]+)|([\w.-]+)==\S+ (?:has no publish|was pub)",
        output,
    )
    found = set()
    for package in {canonicalize_name(first or second) for first, second in missed}:
        if any(not release.uploaded for release in index.releases(package, problem.options)):
            found.add(str(package))
    return found


def _past_the_date_by_a_link(job: Build, problem: Problem, resolution: Resolution) -> list[str]:
    """uv does not apply the date to find-links, so a wheelhouse would bring in new versions."""
    if not (problem.limit and job.settings.find_links and job.settings.indexes):
        return []

    from orchestrator.environments.listings import list_files  # httpx is slow to import

    files = list_files("", replace(job.settings, indexes=()), patience=30)
    linked = {archive[0] for file in files if (archive := archive_at(file.name))}
    ruled_out = []
    for name in sorted(linked & {pin.name for pin in resolution.pins}):
        known = index.releases(name, problem.options)
        late = [each.version for each in known if (each.uploaded or date.max) > problem.limit]
        if 0 < len(late) < len(known):
            ruled_out.append(name + ",".join(f"!={version}" for version in late))
    return ruled_out


def _resolve_with_pip(job: Build, problem: Problem, folder: Path) -> Resolution:
    """pip knows no dates, so what it takes that is too new is ruled out, and it runs again."""
    wanted = [Requirement(line) for line in problem.requirements]
    urls = {str(canonicalize_name(each.name)): each.url for each in wanted if each.url}
    prefix = folder / "environment"
    ruled_out: list[str] = []
    for _ in range(_MAX_ATTEMPTS):
        create_with_virtualenv(job, prefix)
        pip_install(
            job,
            prefix,
            *("-r", _write(folder / "requirements.in", problem.requirements)),
            *("-c", _write(folder / "constraints.txt", [*problem.constraints, *ruled_out])),
            *(["--pre"] if problem.options.prereleases else []),
            *(["--no-deps"] if problem.overrides else []),
        )
        versions = packages.versions(packages.installed(packages.site_folders(prefix)))
        versions.pop("pip", None)
        pins = [replace(pin, url=urls.get(pin.name, "")) for pin in pins_of(versions)]
        more = [line for pin in pins if not pin.url and (line := _too_new(pin, problem))]
        if not more:
            return Resolution(lock=_storable(pins), as_of=problem.as_of, needs_pip=True)
        ruled_out += more
    raise InstallError(
        f"pip finds no set of versions as of {problem.as_of}.", "Try another date with --as-of."
    )


def _too_new(pin: Pin, problem: Problem) -> str | None:
    if not problem.limit:
        return None
    known = index.releases(pin.name, problem.options)
    late = [each.version for each in known if each.uploaded and each.uploaded > problem.limit]
    if Version(pin.version) not in map(Version, late):
        return None
    return pin.name + ",".join(f"!={version}" for version in late)


def _write(path: Path, lines: Sequence[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path
