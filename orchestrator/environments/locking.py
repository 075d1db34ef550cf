"""The exact versions for a spec: its own lock, or a resolution that is kept for next time."""

import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.environments import cache
from orchestrator.environments.failures import InstallError
from orchestrator.environments.index_settings import local_path
from orchestrator.environments.installing import Build
from orchestrator.environments.locks import Pin, read_lock, write_lock
from orchestrator.environments.packages import is_tensorflow
from orchestrator.environments.pinning import releases_for
from orchestrator.environments.resolving import Problem, Resolution, resolve
from orchestrator.environments.spec import IndexOptions, Spec, this_platform, today
from orchestrator.errors import InputError
from orchestrator.locations import cache_folder
from orchestrator.model.records import Notice
from orchestrator.redaction.credentials import without_credentials

_BUILD_PRODUCTS = ("build", "dist", "__pycache__", "reports")


def lock_for(spec: Spec, job: Build) -> Resolution:
    """The spec's own packages, without its additions."""
    problem = Problem(spec.requirements, spec.as_of, spec.constraints, options=spec.index_options)
    lock = spec.lock
    if lock and (lock.requirements, lock.as_of) == (spec.requirements, spec.as_of):
        if lock.python in (None, job.interpreter.minor) and lock.platform in (
            None,
            this_platform(),
        ):
            if spec.frozen:
                return _installable_part(read_lock(lock.text), job.interpreter.minor)
            return Resolution(lock=lock.text, as_of=spec.as_of)
        # Dependencies vary with platform and Python; those that remain keep their versions.
        problem = replace(problem, preferences=read_lock(lock.text))
    if not spec.requirements:
        return Resolution(lock="", as_of=spec.as_of)
    return _remembered(job, problem, spec.frozen)


def with_additions(spec: Spec, base: Resolution, job: Build, prefer: bool) -> Resolution:
    """Adds the `--with` packages and keeps every version of `base`."""
    failure = None
    own = {pin.name: pin for pin in base.pins}
    for problem in _ways_to_add(spec, list(own.values()), prefer):
        try:
            added = _remembered(job, problem, frozen=False)
        except InstallError as error:
            if error.is_the_machines:
                raise
            failure = failure or error
            continue
        return Resolution(
            lock=write_lock(({pin.name: pin for pin in added.pins} | own).values()),
            as_of=base.as_of,
            needs_pip=base.needs_pip or added.needs_pip,
            notices=[*base.notices, *added.notices],
        )
    assert failure
    raise InstallError(
        f"{' '.join(spec.additions)} cannot be added to its packages: {failure.cause}",
        "Give --with a version that suits them, or put the package among each side's requirements.",
        failure.kind,
    )


def local_stamps(requirements: Sequence[str]) -> list[object]:
    """Changes whenever a local wheel or project does."""
    urls = (Requirement(line).url or "" for line in requirements if "file:" in line)
    return [_stamp(local_path(url)) for url in urls if url.startswith("file:")]


def _installable_part(pins: list[Pin], python: str) -> Resolution:
    """Someone's own environment also holds their project, conda's tools and the like."""
    path = cache_folder() / "locks" / f"{cache.key_of(pins, python, this_platform())}.json"
    if stored := _load(path):
        return stored

    def is_missing(pin: Pin) -> bool:
        wanted = Requirement(str(pin))
        return not is_tensorflow(pin.name) and not any(
            python in (*release.wheels, *release.source_pythons)
            for release in releases_for(wanted, IndexOptions())
            if wanted.specifier.contains(release.version, prereleases=True)
        )

    with ThreadPoolExecutor(8) as pool:
        missing = list(itertools.compress(pins, pool.map(is_missing, pins)))
    resolution = Resolution(lock=write_lock(pin for pin in pins if pin not in missing))
    if missing:
        message = f"Left out, since the index lacks them: {', '.join(map(str, missing))}."
        resolution.notices.append(Notice(message=message))
    cache.remember(path, resolution)
    return resolution


def _ways_to_add(spec: Spec, own: list[Pin], prefer: bool) -> Iterator[Problem]:
    """The side's date first; today's only for what did not exist by then."""
    held = [str(pin) for pin in own if not pin.url]
    present = {pin.name for pin in own}
    preferred = [line for line in spec.preferred if _name(line) not in present] if prefer else []
    for as_of in dict.fromkeys([spec.as_of, None]):
        yield Problem(spec.additions, as_of, [*held, *preferred], options=spec.index_options)


def _remembered(job: Build, problem: Problem, frozen: bool) -> Resolution:
    key = cache.key_of(
        sorted(problem.requirements),
        local_stamps(problem.requirements),
        problem.constraints,
        problem.preferences,
        astuple(problem.options),
        frozen,
        job.interpreter.minor,
        this_platform(),
        *_index_rules(job),
    )
    folder = cache_folder() / "locks" / key
    path = folder / f"{problem.as_of or today()}.json"
    if stored := _load(path):
        return stored
    job.on_progress(f"resolving as of {problem.as_of or 'today'}")
    try:
        resolution = _resolve_frozen(job, problem) if frozen else resolve(job, problem)
    except InstallError as error:
        earlier = sorted(folder.glob("*.json"))[-1:] if not problem.limit else []
        if error.is_the_machines and earlier and (stored := _load(earlier[0])):
            message = f"Cannot resolve again ({error.cause}) Using versions of {earlier[0].stem}."
            stored.notices.append(Notice(message=message))
            return stored
        raise
    cache.remember(path, resolution)
    return resolution


def _index_rules(job: Build) -> list[object]:
    """A resolution from pooled indexes may hold the very package that a rule keeps out."""
    settings = job.settings
    if settings.is_pooled:
        return []
    urls = [without_credentials(url) for url in (*settings.indexes, *settings.sources.values())]
    return [settings.strategy, list(settings.sources), urls]


def _resolve_frozen(job: Build, problem: Problem) -> Resolution:
    """Real environments often break a declared requirement, and work all the same."""
    try:
        return resolve(job, problem)
    except InstallError as error:
        if error.kind != "conflict":
            raise
        resolution = resolve(job, replace(problem, overrides=problem.requirements))
        message = f"The pinned versions conflict, and are installed as listed. {error.cause}"
        resolution.notices.append(Notice(message=message))
        return resolution


def _load(path: Path) -> Resolution | None:
    stored = cache.load(path, Resolution)
    try:
        return stored if stored and stored.pins else None
    except InputError:
        return None


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _stamp(path: Path) -> object:
    files = [path]
    if path.is_dir():
        files = []
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if _is_source(Path(folder, name))]
            files += [Path(folder, name) for name in names]
    statuses = ((file, file.stat()) for file in sorted(files) if file.exists())
    return cache.key_of([(file, status.st_size, status.st_mtime_ns) for file, status in statuses])


def _is_source(folder: Path) -> bool:
    return not (
        folder.name.startswith(".")
        or folder.name in _BUILD_PRODUCTS
        or folder.suffix == ".egg-info"
        or (folder / "pyvenv.cfg").exists()
    )
