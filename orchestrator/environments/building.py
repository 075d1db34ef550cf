"""Builds the environment that a `Spec` describes. Nox's sessions and the command both use this."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.environments import (
    cache,
    conda,
    folders,
    index,
    layers,
    named,
    packages,
    provenance,
    pythons,
    wheels,
)
from orchestrator.environments.cache import Answer, Receipt
from orchestrator.environments.failures import InstallError, explain_import, explain_os_error
from orchestrator.environments.installing import adopt_programs
from orchestrator.environments.packages import name_in
from orchestrator.environments.planning import plan_sides
from orchestrator.environments.pythons import Facts, Interpreter
from orchestrator.environments.reading import read_toml_file, source_of
from orchestrator.environments.resolver import Resolver, local_stamps, pins_in
from orchestrator.environments.settings import POOLED, Table, settings_for
from orchestrator.environments.spec import (
    GRACE,
    Pin,
    Spec,
    limiting,
    pins_of,
    this_platform,
    urls_in,
    write_lock,
)
from orchestrator.environments.tools import INSIDE, Tools, Word, cutoff, run, scratch, write_lines
from orchestrator.environments.variables import (
    clean_variables,
    executable_in,
    is_environment,
    neutral_variables,
    prefix_of,
)
from orchestrator.errors import BuildError, InputError, did_you_mean
from orchestrator.files import delete
from orchestrator.locations import cache_folder
from orchestrator.model.environment import Backend, Environment, EnvironmentRecord, Provenance
from orchestrator.model.records import Notice
from orchestrator.phrases import plural
from orchestrator.redaction.credentials import MASK
from orchestrator.redaction.package_names import without_private

_IMPORT_SECONDS = 600
# Of a longer list, such as a `pip freeze`, the workload needs few, and the rest may be broken.
_MAX_CHECKED_REQUIREMENTS = 5
_MAX_PROCESSES = 8
_NEVER_IMPORTED = ("tests", "include", "__pycache__", "pip")


def build(
    spec: Spec, backend: Backend = "uv", on_progress: Callable[[str], None] = lambda step: None
) -> Environment:
    """Builds the environment for a spec, or takes it from the cache.

    It stays marked as in use until this process ends.
    """
    log = _log_for(spec)
    beneath = build(replace(spec, layer=None), backend, on_progress) if spec.layer else None
    try:
        with cache.downloading():
            if beneath:
                spec = layers.planned(spec, beneath)
            tools = Tools(settings_for(spec.index_options), log, on_progress)
            facts = pythons.describe(spec.existing) if spec.existing else None
            if interpreter := _interpreter_for(spec, backend, tools, facts):
                spec = folders.with_wheels(spec, interpreter, tools)
                tools = replace(tools, settings=settings_for(spec.index_options))
            if spec.conda:
                return _Job(spec, backend, tools).with_conda()
            if beneath:
                return _Job(spec, backend, tools, interpreter, facts).over(beneath)
            return _Job(spec, backend, tools, interpreter, facts).run()
    except (BuildError, InputError, OSError) as error:
        raise _failure(f"Cannot build {spec.name}", error, log) from error


def remove(built: Iterable[Path]) -> None:
    """Frees the disk space of built environments, except those that another process is using."""
    with contextlib.suppress(OSError, InstallError):
        before = _releases_in_cache()
        for folder in built:
            cache.release(folder)
            cache.discard(folder)
        with cache.exclusively(cache.downloads_folder()):
            unused = {name for name, _ in before - _releases_in_cache()}
            if unused and not cache.in_use(cache.downloads_folder()):
                Tools().uv("cache", "clean", *sorted(unused))


def write_lock_file(text: str, on_progress: Callable[[str], None]) -> Path:
    """Resolves an environment's TOML file, writes the lock beside it and returns the lock's path.

    `text` is the file's path, or the name of a shipped environment.
    """
    toml = Path(text) if text.lower().endswith(".toml") else named.path_of(text)
    if not toml:
        raise InputError(
            f"{text} is neither a named environment nor a TOML file, and only those have a lock.",
            did_you_mean(text, named.names()) or "Put the requirements in a TOML file.",
        )
    side = read_toml_file(toml.absolute())
    if any(requirement.url for requirement in side.requirements):
        remedy = "Use it without a lock."
        raise InputError(f"{text} names a file or a URL, which a lock cannot hold.", remedy)
    source, (spec,) = source_of(side), plan_sides([side]).specs
    settings = settings_for()  # another machine has none of this one's files
    links = [url for url in settings.uv["find-links"] if not url.startswith("file:")]
    links = links if settings.indexes_for("") else settings.uv["find-links"]
    log = _log_for(spec)
    tools = Tools(replace(settings, uv=settings.uv | {"find-links": links}), log, on_progress)
    try:
        with cache.downloading():
            lock = Resolver(tools, pythons.obtain(spec.python, tools)).resolve(spec).text
        header = (
            f"python={side.minor} platform={this_platform()} as-of={spec.as_of} source={source}"
        )
        lines = ["# Written by `verdiff envs lock`.", f"# {header}", lock.rstrip()]
        return write_lines(toml.with_suffix(".lock"), lines)
    except OSError as error:
        remedy = "Check the disk and the folder's permissions."
        raise BuildError(f"Cannot write {error.filename}: {error.strerror}.", remedy) from None
    except BuildError as error:
        raise _failure(f"Cannot lock {text}", error, log) from None


def _interpreter_for(
    spec: Spec, backend: Backend, tools: Tools, facts: Facts | None
) -> Interpreter | None:
    """Returns the interpreter that a spec is built with, or None if it is not needed yet.

    A conda environment brings its own, which is needed beforehand only to build a local project.
    """
    if spec.existing:
        return pythons.interpreter_of(spec.existing, facts)
    if not spec.conda:
        return pythons.obtain(spec.python, tools)
    if not folders.names_a_path(spec):
        return None
    bare = Spec(spec.name, python=spec.python, as_of=spec.as_of, conda=spec.conda)
    return pythons.interpreter_of(_Job(bare, backend, tools).with_conda().executable)


def _releases_in_cache() -> set[tuple[str, str]]:
    return {each for e in cache.entries() if e.receipt for each in e.receipt.packages.items()}


def _failure(what: str, error: BuildError | InputError | OSError, log: Path) -> BuildError:
    failure = explain_os_error(error) if isinstance(error, OSError) else error
    where = f"\nLog: {log}" if log.exists() else ""
    return BuildError(f"{what}: {failure.cause}", f"{failure.remedy}{where}".strip())


def _log_for(spec: Spec) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", spec.name)[:60]
    key = cache.key_of(spec.requirements, spec.additions, spec.python, spec.as_of, spec.existing)
    log = cache_folder() / "logs" / f"{stem}-{key[:8]}.build.log"
    with contextlib.suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
    return log


@dataclass(frozen=True)
class _Job:
    spec: Spec
    backend: Backend
    tools: Tools
    interpreter: Interpreter | None = None  # a conda environment brings its own
    existing: Facts | None = None

    def run(self) -> Environment:
        """Builds the environment, with older dependencies if those of the default date fail.

        By that date, a new release of a dependency has sometimes broken the requested package. So
        the second try resolves as of the day after the package's release.
        """
        spec = self.spec
        if not (spec.released and spec.as_of):
            return self._with_additions(spec)
        day = spec.released + timedelta(days=1)
        if day >= spec.as_of:
            return self._as_released(spec)
        earlier = replace(spec, as_of=day, lock=spec.lock and replace(spec.lock, as_of=day))
        message = f"{spec.name} resolves as of {day}, the day after its release, because it does "
        message += f"not work as of {spec.as_of}:"
        return self._either(spec, self._with_additions, lambda: self._as_released(earlier), message)

    def _as_released(self, spec: Spec) -> Environment:
        """Builds a spec whose date is about that of its release, or else holds dependencies back.

        A release is tested for weeks before it comes out, so a dependency from those weeks can
        break it too. No earlier date would have the release itself, or its companion packages.
        """
        assert self.interpreter
        assert spec.released
        if spec.lock:  # the user has chosen the other versions
            return self._with_additions(spec)
        resolver, day = Resolver(self.tools, self.interpreter), spec.released - GRACE

        def held_back() -> Environment | None:
            lock = resolver.held_back(spec, day)
            return self._with_additions(replace(spec, lock=lock)) if lock else None

        message = f"{spec.name} has its dependencies as of {day} where it allows that, because it "
        message += "does not work with those of its release:"
        return self._either(spec, self._with_additions, held_back, message)

    def over(self, beneath: Environment) -> Environment:
        """Builds a thin virtualenv that holds only the packages which the spec's layer moves."""
        assert self.interpreter
        assert self.existing
        installed = packages.installed(self.existing.path)
        answer = layers.resolve(self.spec, installed, Resolver(self.tools, self.interpreter))
        if not pins_in(answer):
            return replace(beneath, cached=True)
        built = self._provide(self.spec, answer, {})
        return replace(built, borrowed=beneath.borrowed, beneath=self.existing.prefix)

    def with_conda(self) -> Environment:
        """Builds a conda environment as conda does: conda packages first, then pip packages."""
        spec, tools = self.spec, self.tools
        limit = limiting(spec.as_of)

        def fill(prefix: Path, afresh: bool) -> None:
            assert spec.conda
            tools.on_progress(f"installing {len(spec.conda.packages)} conda packages")
            conda.install(spec.conda, prefix, tools, afresh)
            python = f"--python={executable_in(prefix)}"
            with scratch() as folder:
                write_lines(folder / "c", [*spec.constraints, *spec.located])
                if spec.requirements:
                    # An export lists all of pip's packages, with whatever conflicts they have.
                    write_lines(folder / "o", spec.requirements if spec.frozen else ())
                    words = ["-r", "r", "-c", "c", "--overrides=o", *cutoff(limit)]
                    write_lines(folder / "r", spec.requirements)
                    if afresh:
                        words.append("--refresh")
                    tools.uv("pip", "install", python, *words, folder=folder)
                if spec.additions:
                    own = packages.versions(packages.installed(packages.site_folders(prefix)))
                    shared = [line for line in spec.preferred if name_in(line) not in own]
                    write_lines(folder / "c", [*pins_of(own), *shared, *spec.located])
                    write_lines(folder / "r", spec.additions)
                    tools.uv("pip", "install", python, "-r", "r", "-c", "c", folder=folder)

        asked = (*spec.requirements, *spec.additions)
        key = cache.key_of(
            *(spec.conda, asked, local_stamps(asked), spec.constraints, spec.preferred, limit),
            *spec.located,
        )
        return self._cached(spec, Answer(text=""), key, fill)

    def _with_additions(self, spec: Spec) -> Environment:
        assert self.interpreter
        resolver = Resolver(self.tools, self.interpreter)
        found = packages.installed(self.existing.path) if self.existing else {}
        present = packages.versions(found)
        if self.existing:
            base = Answer(text=write_lock(pins_of(present)), notices=self._bytecode_notices())
        else:
            base = resolver.lock(spec)
        if all(_satisfied(line, pins_in(base)) for line in spec.additions):
            if self.existing:
                return self._environment(spec, base, None, present, packages.modules(found))
            return self._provide(spec, base, present)
        own = provenance.private_in(found, [], self.tools.settings)
        located = (f"{name} @ {wheels.url_of(found[name])}" for name in own)
        spec = replace(spec, located=(*spec.located, *located))

        def add(spec: Spec) -> Environment:
            return self._provide(spec, resolver.add(spec, base), present)

        if not spec.preferred:
            return add(spec)
        message = f"{spec.name} cannot use {' '.join(spec.preferred)}, which was chosen for all "
        message += "sides, and gets its own version:"
        return self._either(spec, add, lambda: add(replace(spec, preferred=())), message)

    def _either(
        self,
        spec: Spec,
        make: Callable[[Spec], Environment],
        otherwise: Callable[[], Environment | None],
        message: str,
    ) -> Environment:
        """Builds a spec with `make`. If that fails, it calls `otherwise` and adds a notice.

        `otherwise` returns None if it has nothing else to try. If it worked, that is noted in the
        cache. Without the note, every run would try the first way again, and fail again.
        """
        key = cache.key_of(replace(spec, name="", variables={}), make.__name__, self.interpreter)
        path = cache_folder() / "locks" / f"second-choice-{key}.json"
        reason = cache.load(path, Notice)
        if not (reason and (environment := otherwise())):
            try:
                return make(spec)
            except InstallError as error:
                if error.is_the_machines:
                    raise
                try:
                    environment = otherwise()
                except InstallError:
                    raise error from None
                if not environment:
                    raise
                cache.remember(path, reason := Notice(message=error.cause))
        notice = Notice(message=f"{message} {reason.message}")
        return replace(environment, notices=(*environment.notices, notice))

    def _provide(self, spec: Spec, answer: Answer, present: Mapping[str, str]) -> Environment:
        assert self.interpreter
        sites = self.existing.sites if self.existing else None
        if spec.apart:
            shared = (pin for pin in pins_in(answer) if pin.name not in spec.apart)
            answer = answer.model_copy(update={"text": write_lock(shared)})
        urls = urls_in((*spec.located, *spec.requirements, *spec.additions))
        pins = [
            replace(pin, url=urls.get(pin.name) or pin.url) if MASK in pin.url else pin
            for pin in pins_in(answer)
            if pin.name not in present
        ]
        pins = [replace(pin, url=wheels.repacked(pin.url)) for pin in pins]

        def fill(prefix: Path, afresh: bool) -> None:
            if afresh and pins:  # its files are hard links to the downloads, which share the damage
                self.tools.uv("cache", "clean", *(pin.name for pin in pins))
            self.tools.on_progress(f"installing {plural(len(pins), 'package')}")
            if self.backend != "uv" or answer.needs_pip or not self._with_uv(spec, prefix, pins):
                self._with_pip(prefix, pins)
            if sites is not None:
                shown = layers.seen_through(sites, pins, prefix) if spec.layer else sites
                lines = (f"import site; site.addsitedir({site!a})" for site in shown)
                write_lines(packages.site_folders(prefix)[0] / "existing-environment.pth", lines)
            if spec.layer and spec.existing and is_environment(prefix_of(spec.existing)):
                adopt_programs(spec.existing.parent, executable_in(prefix).parent)

        stamps = local_stamps(str(pin) for pin in pins if pin.url)
        python = self.interpreter.executable, self.interpreter.id
        below = ("layer", sites) if spec.layer else sites
        key = cache.key_of(answer.text, stamps, *python, self.backend, below)
        return self._cached(spec, answer, key, fill)

    def _cached(
        self, spec: Spec, answer: Answer, key: str, fill: Callable[[Path, bool], None]
    ) -> Environment:
        """Returns the environment cached under `key`. `fill` builds it if missing or damaged.

        It is built only once, however many processes ask for it at the same time.
        """
        folder, say = cache.environments_folder() / key, self.tools.on_progress
        with contextlib.ExitStack() as stack:
            try:
                waiting = "waiting for another build of it"
                stack.enter_context(cache.exclusively(folder, lambda: say(waiting)))
            except OSError:
                if not cache.intact(folder):  # a read-only cache still serves what it has
                    raise
            if receipt := cache.intact(folder):
                cache.lease(folder)
                return self._environment(spec, answer, folder, receipt.packages, receipt.modules)
            if damaged := os.path.exists(folder / "receipt.json"):
                say("the cached copy is damaged")
            try:
                delete(folder)
                fill(folder, damaged)
                environment = self._finish(spec, answer, folder)
            except BaseException:
                with contextlib.suppress(OSError):
                    delete(folder)
                raise
            cache.lease(folder)
        return replace(environment, cached=False)

    def _with_uv(self, spec: Spec, prefix: Path, pins: list[Pin]) -> bool:
        """Installs the pins into a new virtualenv with uv, and returns whether that worked.

        False means that uv refuses a package which pip may take. Other failures are raised.
        """
        assert self.interpreter
        tools = self.tools
        with scratch() as folder:
            words: list[Word] = ["pip", "install", f"--python={executable_in(prefix)}", "--no-deps"]
            words += ["-r", write_lines(folder / "r.txt", [write_lock(pins)])]
            for project in tools.tied((pin.name for pin in pins if not pin.url), folder):
                words += ["-r", project]
            # uv may take a local file for one that it has seen before.
            words += [f"--reinstall-package={p.name}" for p in pins if p.url.startswith("file:")]
            try:
                tools.uv("venv", "--no-project", f"--python={self.interpreter.executable}", prefix)
                tools.uv(*words)
            except InstallError as error:
                if error.kind in ("metadata", "other"):
                    tools.on_progress("uv refuses a package; trying pip")
                    return False
                if error.kind != "source" or not spec.as_of:
                    raise
                try:  # an old source package may need the build tools of its day
                    tools.uv(*words, *cutoff(spec.as_of))
                except InstallError:
                    raise error from None
        return True

    def _with_pip(self, prefix: Path, pins: list[Pin]) -> None:
        assert self.interpreter
        self.tools.virtualenv(self.interpreter.executable, self.interpreter.minor, prefix)
        groups: dict[str, list[Pin]] = {}
        for pin in pins:  # pip takes hashes for all or for none
            groups.setdefault(json.dumps([self._indexes(pin), bool(pin.hashes)]), []).append(pin)
        with scratch() as folder:
            for key, group in groups.items():
                words = ["-r", str(write_lines(folder / "r.txt", [write_lock(group)]))]
                indexes = json.loads(key)[0]
                self.tools.pip(prefix, "--no-deps", "--force-reinstall", *words, indexes=indexes)

    def _indexes(self, pin: Pin) -> list[Table]:
        """Returns the package indexes that pip should be given for one pinned package.

        pip has no order of priority among its indexes. So where the choice matters, pip gets only
        the index from which uv would take the package.
        """
        settings = self.tools.settings
        own, strategy = settings.indexes_for(pin.name), settings.uv["index-strategy"]
        # A hash or a URL admits no other file, and a source needs its build tools.
        every = own + [table for table in settings.indexes_for("") if table not in own]
        if pin.url:
            return every
        assert self.interpreter
        for table in (
            own if pin.name in settings.sources else own[:-1] if strategy != POOLED else ()
        ):
            names = [file.name for file in index.files_in(table, pin.name, settings)]
            fitting = [name for name in names if f"-{pin.version}" in name]
            if fitting or (names and strategy == "first-index"):
                ranks = {index.wheel_rank(name, self.interpreter.minor) for name in fitting}
                return every if pin.hashes and ranks == {None} else [table]
        return every if pin.hashes and pin.name not in settings.sources else own

    def _finish(self, spec: Spec, answer: Answer, folder: Path) -> Environment:
        self.tools.on_progress("compiling bytecode")
        _compile_bytecode(folder, self.tools.log)
        below = self.existing.path if self.existing else []
        found = packages.installed([*packages.site_folders(folder), *below])
        versions, modules = packages.versions(found), packages.modules(found)
        environment = self._environment(spec, answer, folder, versions, modules)
        few = spec.requirements if len(spec.requirements) <= _MAX_CHECKED_REQUIREMENTS else ()
        checked = {*map(name_in, (*few, *spec.additions))} & modules.keys()
        checked.update(name for name in modules if packages.is_tensorflow(name) and not below)
        checked = set() if spec.layer else checked  # a trial is about to show whether it works
        groups = (",".join(packages.modules_to_check(n, modules[n])) for n in sorted(checked))
        self.tools.on_progress("checking that it imports")
        try:
            run(
                [environment.executable, INSIDE / "check_imports.py", *filter(None, groups)],
                variables=clean_variables(environment) | {"CUDA_VISIBLE_DEVICES": "-1"},
                log=self.tools.log,
                timeout=_IMPORT_SECONDS,
                folder=folder,
            )
        except InstallError as error:
            raise explain_import(error.output) from None
        receipt = Receipt(
            name=spec.name,
            python=environment.record.python,
            interpreter=(self.interpreter or environment).executable,
            location=folder,
            packages=versions,
            modules=modules,
        )
        cache.seal(folder, receipt)
        return environment

    def _environment(
        self,
        spec: Spec,
        answer: Answer,
        folder: Path | None,
        versions: dict[str, str],
        modules: dict[str, list[str]],
    ) -> Environment:
        executable = executable_in(folder) if folder else self.existing and self.existing.executable
        assert executable
        interpreter = self.interpreter or pythons.interpreter_of(executable)
        hashes = {pin.name: pin.hashes for pin in pins_in(answer)}
        pins = [pin for pin in pins_of(versions) if pin.name in hashes or spec.conda]
        # A path or a URL gives way to the version that it held.
        held = {name: f"{name}=={version}" for name, version in versions.items()}
        asked = [(line, name_in(line)) for line in (*spec.requirements, *spec.additions)]
        private = self._private(spec, answer, folder)
        pins = [replace(pin, hashes=hashes.get(pin.name, ())) for pin in pins]
        record = EnvironmentRecord(
            name=spec.name,
            # Like an existing one, a conda environment can be copied from an index only roughly.
            origin="existing" if spec.conda else spec.origin,
            requirements=[held.get(name, name) if "@" in line else line for line, name in asked],
            as_of=spec.as_of,
            variables=dict(spec.variables),
            python=interpreter.version,
            python_build=interpreter.build,
            # conda writes the folder's name into the binary.
            python_id=cache.key_of(conda.python_in(spec.conda)) if spec.conda else interpreter.id,
            packages=versions,
            modules=modules,
            lock=without_private(write_lock(pins), private),
            private=private,
        )
        # A conda environment's standard library is part of it, even when only that is used.
        prefix, log = interpreter.prefix, self.tools.log
        ours = prefix.resolve().is_relative_to(cache_folder().resolve())
        borrowed = prefix if (prefix / "conda-meta").is_dir() and not ours else None
        return Environment(
            record,
            executable,
            log=log if folder and log and log.exists() else None,
            folder=folder,
            cached=True,
            borrowed=self.existing.prefix if self.existing else borrowed,
            notices=tuple(answer.notices),
        )

    def _private(self, spec: Spec, answer: Answer, folder: Path | None) -> dict[str, Provenance]:
        own = packages.installed(packages.site_folders(folder) if folder else [])
        below = packages.installed(self.existing.path) if self.existing else {}
        taken = [pin for pin in pins_in(answer) if pin.name in own]
        if spec.conda:
            by_name = {name: each for name, each in own.items() if _is_by_name(each)}
            taken = pins_of(packages.versions(by_name))
        return provenance.private_in(below | own, taken, self.tools.settings)

    def _bytecode_notices(self) -> list[Notice]:
        """Returns a warning if an existing Python 3.6 or 3.7 environment mostly lacks bytecode.

        Before Python 3.8, bytecode cannot be written to a separate folder instead. The result is a
        list with one notice or none.
        """
        old = self.existing and self.existing.version.startswith(("3.6.", "3.7."))
        sites = map(Path, self.existing.sites if self.existing and old else ())
        found = [package for site in sites for package in site.glob("*/__init__.py")]
        if 2 * sum(package.with_name("__pycache__").is_dir() for package in found) >= len(found):
            return []
        message = f"Most packages in {self.spec.name} have no bytecode, and none is written there, "
        message += "so its imports are slow, including any inside timed code."
        return [
            Notice(message=message, remedy="Run `python -m compileall` on its site-packages once.")
        ]


def _is_by_name(installed: Distribution) -> bool:
    return packages.installer_of(installed) == "uv" and not installed.read_text("direct_url.json")


def _satisfied(line: str, pins: list[Pin]) -> bool:
    wanted = Requirement(line)
    return not (wanted.extras or wanted.url) and any(
        not wanted.specifier or wanted.specifier.contains(pin.version or "0", True)
        for pin in pins
        if pin.name == name_in(line)
    )


def _compile_bytecode(prefix: Path, log: Path | None) -> None:
    """Compiles an environment's modules to bytecode, so that no measurement pays for that.

    uv's own option fails on Python 3.6, and compiles tests too.
    """
    sources = []
    for site in packages.site_folders(prefix):
        for folder, inner, files in os.walk(site):
            inner[:] = [name for name in inner if name not in _NEVER_IMPORTED]
            sources += [os.path.join(folder, name) for name in files if name.endswith(".py")]
    sources = sorted(filter(os.path.isfile, sources), key=os.path.getsize)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(cores or 1, _MAX_PROCESSES, 1 + len(sources) // 100)
    program: list[Word] = [executable_in(prefix), "-I", "-S", "-B", INSIDE / "compile_share.py"]
    with scratch() as shares:
        files = [
            str(write_lines(shares / str(n), [json.dumps(sources[n::count])])) for n in range(count)
        ]
        run(*([*program, file] for file in files), variables=neutral_variables(), log=log)
