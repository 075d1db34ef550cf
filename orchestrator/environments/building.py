"""Carries a spec out. This is the one builder, under Nox's sessions and the command alike."""

import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.environments import cache, pruning, store
from orchestrator.environments.assembly import Assembly
from orchestrator.environments.existing import bytecode_notices, inspect
from orchestrator.environments.failures import InstallError, explain_os_error
from orchestrator.environments.fetching import obtain
from orchestrator.environments.index_settings import index_settings
from orchestrator.environments.installing import Build
from orchestrator.environments.interpreters import interpreter_of
from orchestrator.environments.locking import lock_for, with_additions
from orchestrator.environments.locks import Pin, pins_of, write_lock
from orchestrator.environments.resolving import Resolution
from orchestrator.environments.spec import GRACE, Spec, today
from orchestrator.errors import BuildError, InputError
from orchestrator.locations import cache_folder
from orchestrator.model.environment import Backend, Environment
from orchestrator.model.records import Notice


def build(
    spec: Spec, backend: Backend = "uv", on_progress: Callable[[str], None] = lambda step: None
) -> Environment:
    """The environment, from the cache if it is there. It stays in use until this process ends."""
    log = log_for(spec)
    try:
        with pruning.downloading():
            existing = inspect(spec.existing) if spec.existing else None
            interpreter = (
                existing.interpreter if existing else obtain(spec.python, log, on_progress)
            )
            job = Build(interpreter, index_settings(spec.index_options), log, on_progress)
            return _on_a_date_that_works(Assembly(spec, backend, job, existing))
    except (BuildError, InputError, OSError) as error:
        failure = explain_os_error(error) if isinstance(error, OSError) else error
        where = f"\nLog: {log}" if log.exists() else ""
        raise BuildError(
            f"Cannot build {spec.name}: {failure.cause}", f"{failure.remedy}{where}".strip()
        ) from error


def bare(environment: Environment) -> Environment:
    """The very interpreter of an environment, in a virtualenv with no packages."""
    interpreter = interpreter_of(environment.executable)
    return build(Spec(f"python{interpreter.version}", python=str(interpreter.executable)))


def remove(folders: Iterable[Path]) -> None:
    """Frees the disk space of built environments, except those that another process is using."""
    with contextlib.suppress(OSError):
        for folder in folders:
            store.release(folder)
            store.discard(folder)
        pruning.forget_unused_downloads()


def log_for(spec: Spec) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", spec.name)[:60]
    key = cache.key_of(spec.requirements, spec.additions, spec.python, spec.as_of, spec.existing)
    log = cache_folder() / "logs" / f"{stem}-{key[:8]}.build.log"
    with contextlib.suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
    return log


def _on_a_date_that_works(assembly: Assembly) -> Environment:
    """Within its 30 days, a release is sometimes broken by a dependency's next one."""
    spec = assembly.spec
    if not (spec.date_is_default and spec.as_of and spec.as_of < today()):
        return _with_additions(assembly)
    day_after = spec.as_of - GRACE + timedelta(days=1)
    earlier = replace(assembly, spec=replace(spec, as_of=day_after))
    return _or_else(
        lambda: _with_additions(assembly),
        lambda: _with_additions(earlier),
        cache.key_of(spec.requirements, spec.additions, spec.as_of, assembly.job.interpreter.id),
        f"{spec.name} resolves as of {day_after}, the day after its release, because it does not "
        f"work as of {spec.as_of}:",
    )


def _with_additions(assembly: Assembly) -> Environment:
    spec, job, existing = assembly.spec, assembly.job, assembly.existing
    if existing:
        base = Resolution(
            lock=write_lock(pins_of(existing.versions)),
            notices=bytecode_notices(spec.name, existing),
        )
    else:
        base = lock_for(spec, job)
    if all(_satisfied(line, base.pins) for line in spec.additions):
        return assembly.provide(base)

    def add(prefer: bool) -> Environment:
        return assembly.provide(with_additions(spec, base, job, prefer))

    if not spec.preferred:
        return add(prefer=False)
    return _or_else(
        lambda: add(prefer=True),
        lambda: add(prefer=False),
        assembly.key(base, spec.preferred),
        f"{spec.name} cannot use {' '.join(spec.preferred)}, which was chosen for all sides, "
        "and gets its own version:",
    )


def _or_else(
    first: Callable[[], Environment], second: Callable[[], Environment], key: str, message: str
) -> Environment:
    """A second choice that worked is remembered, or every run would fail at the first again."""
    path = cache_folder() / "locks" / f"second-choice-{key}.json"
    if reason := cache.load(path, Notice):
        environment = second()
    else:
        try:
            return first()
        except InstallError as error:
            if error.is_the_machines:
                raise
            try:
                environment = second()
            except InstallError:
                raise error from None
            reason = Notice(message=error.cause)
            cache.remember(path, reason)
    notice = Notice(message=f"{message} {reason.message}")
    return replace(environment, notices=(*environment.notices, notice))


def _satisfied(line: str, pins: list[Pin]) -> bool:
    wanted = Requirement(line)
    return not (wanted.extras or wanted.url) and any(
        pin.name == canonicalize_name(wanted.name)
        and (not wanted.specifier or wanted.specifier.contains(pin.version or "0", True))
        for pin in pins
    )
