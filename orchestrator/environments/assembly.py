"""From exact versions to a checked environment in the cache, made at most once."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.environments import cache, packages, pruning, store
from orchestrator.environments.bytecode import compile_bytecode
from orchestrator.environments.commands import INSIDE, run
from orchestrator.environments.existing import Existing, layer_on
from orchestrator.environments.failures import explain_import
from orchestrator.environments.installing import Build, executable_in, install
from orchestrator.environments.locking import local_stamps
from orchestrator.environments.locks import Pin, pins_of, write_lock
from orchestrator.environments.requirements import package_of
from orchestrator.environments.resolving import Resolution
from orchestrator.environments.spec import Spec
from orchestrator.environments.variables import clean_variables
from orchestrator.files import delete
from orchestrator.locations import cache_folder
from orchestrator.model.environment import Backend, Environment, EnvironmentRecord
from orchestrator.redaction.credentials import MASK

_IMPORT_SECONDS = 600
# Of a longer list, such as a `pip freeze`, the workload needs few, and the rest may be broken.
_MAX_CHECKED_REQUIREMENTS = 5


@dataclass(frozen=True)
class Assembly:
    spec: Spec
    backend: Backend
    job: Build
    existing: Existing | None

    def key(self, resolution: Resolution, *more: object) -> str:
        return cache.key_of(
            resolution.lock,
            local_stamps([str(pin) for pin in resolution.pins if pin.url]),
            self.job.interpreter.executable,
            self.job.interpreter.id,
            self.backend,
            self.existing.sites if self.existing else None,
            *more,
        )

    def provide(self, resolution: Resolution) -> Environment:
        existing = self.existing
        if existing and not self._to_install(resolution):
            return self._describe(resolution, None, existing.versions, existing.modules)
        folder = store.environments_folder() / self.key(resolution)
        with contextlib.ExitStack() as stack:
            try:
                waiting = "waiting for another process that is building it"
                stack.enter_context(
                    cache.exclusively(folder, lambda: self.job.on_progress(waiting))
                )
            except OSError:
                if not store.intact(folder):  # a read-only cache still serves what it has
                    raise
            if receipt := store.intact(folder):
                environment = self._describe(resolution, folder, receipt.packages, receipt.modules)
            else:
                environment = self._make(resolution, folder)
            store.lease(folder)
        return environment

    def _make(self, resolution: Resolution, folder: Path) -> Environment:
        job, pins = self.job, self._to_install(resolution)
        if store.was_sealed(folder):
            job.on_progress("the cached copy is damaged")
            # Its files are hard links to the downloads, which share the damage.
            pruning.forget_downloads({pin.name: pin.version for pin in pins})
        try:
            job.on_progress(f"installing {len(pins)} package{'s' * (len(pins) != 1)}")
            backend: Backend = "virtualenv" if resolution.needs_pip else self.backend
            install(job, folder, pins, backend, resolution.as_of)
            job.on_progress("compiling bytecode")
            compile_bytecode(folder, job.log)
            sites: list[Path | str] = [*packages.site_folders(folder)]
            if self.existing:
                layer_on(self.existing, folder)
                sites += self.existing.facts.path
            found = packages.installed(sites)
            receipt = store.Receipt(
                name=self.spec.name,
                python=job.interpreter.version,
                interpreter=job.interpreter.executable,
                location=folder,
                packages=packages.versions(found),
                modules=packages.modules(found),
            )
            environment = self._describe(resolution, folder, receipt.packages, receipt.modules)
            self._check_imports(environment)
            store.seal(folder, receipt)
        except BaseException:
            with contextlib.suppress(OSError):
                delete(folder)
            raise
        return replace(environment, cached=False)

    def _to_install(self, resolution: Resolution) -> list[Pin]:
        present = self.existing.versions if self.existing else {}
        asked = map(Requirement, (*self.spec.requirements, *self.spec.additions))
        urls = {package_of(each): each.url for each in asked if each.url}
        return [
            replace(pin, url=urls.get(pin.name, pin.url)) if MASK in pin.url else pin
            for pin in resolution.pins
            if pin.name not in present
        ]

    def _check_imports(self, environment: Environment) -> None:
        spec, provided = self.spec, environment.record.modules
        named = spec.requirements if len(spec.requirements) <= _MAX_CHECKED_REQUIREMENTS else ()
        wanted = [canonicalize_name(Requirement(line).name) for line in (*named, *spec.additions)]
        checked = [
            name
            for name in provided
            if name in wanted or (packages.is_tensorflow(name) and not self.existing)
        ]
        groups = (",".join(packages.modules_to_check(name, provided[name])) for name in checked)
        self.job.on_progress("checking that it imports")
        outcome = run(
            [environment.executable, INSIDE / "check_imports.py", *filter(None, groups)],
            clean_variables(environment) | {"CUDA_VISIBLE_DEVICES": "-1"},
            self.job.log,
            _IMPORT_SECONDS,
            environment.folder,
        )
        if not outcome.succeeded:
            raise explain_import(outcome.output)

    def _describe(
        self,
        resolution: Resolution,
        folder: Path | None,
        versions: dict[str, str],
        modules: dict[str, list[str]],
    ) -> Environment:
        spec, interpreter = self.spec, self.job.interpreter
        hashes = {pin.name: pin.hashes for pin in resolution.pins}
        pins = [pin for pin in pins_of(versions) if pin.name in hashes]
        record = EnvironmentRecord(
            name=spec.name,
            origin=spec.origin,
            requirements=[
                _publishable(line, versions) for line in (*spec.requirements, *spec.additions)
            ],
            as_of=resolution.as_of,
            variables=dict(spec.variables),
            python=interpreter.version,
            python_build=interpreter.build,
            python_id=interpreter.id,
            packages=versions,
            modules=modules,
            lock=write_lock(replace(pin, hashes=hashes[pin.name]) for pin in pins),
        )
        in_place = self.existing.facts.executable if self.existing else interpreter.executable
        return Environment(
            record,
            executable_in(folder) if folder else in_place,
            log=self.job.log if folder and self.job.log.exists() else None,
            folder=folder,
            cached=True,
            borrowed=self._borrowed(),
            notices=tuple(resolution.notices),
        )

    def _borrowed(self) -> Path | None:
        """A conda environment's standard library is part of it, even when only that is used."""
        if self.existing:
            return self.existing.facts.prefix
        prefix = self.job.interpreter.prefix
        ours = prefix.resolve().is_relative_to(cache_folder().resolve())
        return prefix if (prefix / "conda-meta").is_dir() and not ours else None


def _publishable(line: str, versions: dict[str, str]) -> str:
    """A path or a URL gives way to the version that it held."""
    requirement = Requirement(line)
    name = canonicalize_name(requirement.name)
    if not requirement.url:
        return line
    return f"{name}=={versions[name]}" if name in versions else name
