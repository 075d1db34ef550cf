"""Finds the exact package versions for a spec, from its lock or by resolving with uv.

A resolved result is cached.
"""

import contextlib
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.environments import cache, index, packages, wheels
from orchestrator.environments.cache import Answer
from orchestrator.environments.failures import InstallError
from orchestrator.environments.packages import name_in
from orchestrator.environments.pythons import Interpreter
from orchestrator.environments.settings import local_path
from orchestrator.environments.spec import (
    Lock,
    Pin,
    Spec,
    limiting,
    pins_of,
    read_lock,
    this_platform,
    today,
    urls_in,
    write_lock,
)
from orchestrator.environments.tools import Tools, cutoff, scratch, write_lines, write_project
from orchestrator.environments.versions import releases_for
from orchestrator.model.records import Notice
from orchestrator.redaction.credentials import without_credentials

_BUILD_TOOLS = {"setuptools", "wheel"}
_UNDATED = re.compile(
    r"(?:versions? of |only (?=\S+[<>=]))([\w.-]+)|([\w.-]+)==\S+ (?:has no publish|was pub)"
)


def pins_in(answer: Answer) -> list[Pin]:
    return read_lock(answer.text, allow_urls=True)


def local_stamps(requirements: Iterable[str]) -> list[str]:
    """Returns a hash of the path, size and mtime of each local file that the requirements name."""
    urls = (Requirement(line).url or "" for line in requirements if "file:" in line)
    paths = [local_path(url) for url in urls if url.startswith("file:")]
    statuses = ((path, path.stat()) for path in paths if path.exists())
    return [cache.key_of([(path, each.st_size, each.st_mtime_ns)]) for path, each in statuses]


@dataclass(frozen=True)
class Resolver:
    tools: Tools
    interpreter: Interpreter

    def lock(self, spec: Spec) -> Answer:
        """Returns exact versions for a spec's own packages, without its `--with` additions.

        The spec's lock is used if it still fits. Otherwise the requirements are resolved.
        """
        lock = spec.lock
        if lock and (lock.requirements, lock.as_of) == (spec.requirements, spec.as_of):
            here = (None, self.interpreter.minor, this_platform())
            if lock.python in here and lock.platform in here:
                return self._installable(spec, lock.text) if spec.frozen else Answer(text=lock.text)
        kept = read_lock(lock.text, allow_urls=True) if lock and lock.as_of == spec.as_of else []
        return self.remembered(spec, kept) if spec.requirements else Answer(text="")

    def add(self, spec: Spec, base: Answer) -> Answer:
        """Resolves the `--with` packages and adds them to the lock `base`, changing no version."""
        own = {pin.name: pin for pin in pins_in(base)}
        held = [str(pin) for pin in own.values() if not pin.url]
        held += [line for line in spec.preferred if name_in(line) not in own]
        located = {name: pin.url for name, pin in own.items() if pin.url}
        located |= urls_in((*spec.located, *spec.requirements))
        wanted = replace(spec, requirements=spec.additions, constraints=tuple(held), frozen=False)
        wanted = replace(wanted, located=tuple(f"{name} @ {url}" for name, url in located.items()))
        try:
            try:
                added = self.remembered(wanted)
            except InstallError as error:
                if error.is_the_machines or not spec.as_of:
                    raise
                added = self.remembered(replace(wanted, as_of=None))  # it did not exist by then
        except InstallError as error:
            if error.is_the_machines:
                raise
            raise InstallError(
                f"{' '.join(spec.additions)} cannot be added to its packages: {error.cause}",
                "Give --with a version that suits them, or put it among each side's requirements.",
                error.kind,
            ) from error
        return Answer(
            text=write_lock(({pin.name: pin for pin in pins_in(added)} | own).values()),
            notices=[*base.notices, *added.notices],
            needs_pip=base.needs_pip or added.needs_pip,
        )

    def held_back(self, spec: Spec, day: date) -> Lock | None:
        """Returns a lock that keeps a spec's dependencies at their releases of an earlier day.

        The packages that the spec asks for stay as they are, and so does a dependency of which they
        need a later release. Returns None if that changes no version.
        """
        asked, pins = {*map(name_in, spec.requirements)}, pins_in(self.lock(spec))

        def earlier(pin: Pin) -> Pin:
            if pin.url or pin.name in asked:
                return pin
            usable = [
                release.version
                for release in index.releases(pin.name, spec.index_options)
                if (release.uploaded or date.max) <= day
                and Version(release.version) <= Version(pin.version)
                and release.installs_on(self.interpreter.minor)
                and not (release.yanked or release.prerelease)
            ]
            return Pin(pin.name, usable[-1]) if usable else pin

        with ThreadPoolExecutor(8) as pool:
            preferred = Lock(write_lock(pool.map(earlier, pins)), (), spec.as_of)
        resolved = pins_in(self.lock(replace(spec, lock=preferred)))
        return preferred if {*map(str, resolved)} != {*map(str, pins)} else None

    def resolve(self, spec: Spec, kept: Sequence[Pin] = ()) -> Answer:
        """Resolves a spec's requirements with uv, or with pip if uv rejects a package's metadata.

        The pins in `kept` keep their versions and hashes, as far as the requirements allow.
        """
        limit = limiting(spec.as_of)
        spec, notices = replace(spec, as_of=limit), list[Notice]()
        given = urls_in((*spec.requirements, *spec.overrides))
        located = {name: url for name, url in urls_in(spec.located).items() if name not in given}
        # A URL among the constraints keeps pip and uv from asking an index for that name.
        limits = [f"{name} @ {wheels.repacked(url, whole=False)}" for name, url in located.items()]
        spec = replace(spec, constraints=(*_without(spec.constraints, {*located}), *limits))
        try:
            pins, by_pip = self._with_uv(spec, kept, notices), False
        except InstallError as error:
            # pip takes metadata that uv rejects, but cannot keep to uv's rules on indexes.
            if error.kind != "metadata" or not self.tools.settings.is_pooled:
                raise
            self.tools.on_progress("uv rejects a package's metadata; resolving with pip")
            pins, by_pip = self._with_pip(spec), True
        installed = {name: url for name, url in located.items() if wheels.is_installed(url)}
        pins = [Pin(p.name, url=installed[p.name]) if p.name in installed else p for p in pins]
        known = {str(pin): pin.hashes for pin in kept}
        pins = [
            Pin(p.name, p.version, known.get(str(p)) or p.hashes, without_credentials(p.url))
            for p in pins
        ]
        day = None if limit else today()
        return Answer(text=write_lock(pins), notices=notices, needs_pip=by_pip, day=day)

    def remembered(self, spec: Spec, kept: Sequence[Pin] = ()) -> Answer:
        """Resolves as `resolve` does, unless the answer is in the cache."""

        def ask() -> Answer:
            self.tools.on_progress(f"resolving as of {spec.as_of or 'today'}")
            return self.resolve(spec, kept)

        settings = self.tools.settings
        key = cache.key_of(
            (sorted(spec.requirements), local_stamps(spec.requirements), kept, spec.frozen),
            (spec.constraints, spec.overrides, spec.index_options.prereleases),
            (
                (spec.as_of != today() and spec.as_of) or None,
                self.interpreter.minor,
                this_platform(),
            ),
            ([settings.uv[k] for k in ("index", "find-links", "index-strategy")], settings.sources),
            *spec.located,
            *local_stamps(spec.located),
        )
        return cache.answer(key, ask)

    def _installable(self, spec: Spec, text: str) -> Answer:
        """Returns a lock copied from a real environment, without the packages that the index lacks.

        A user's own environment also holds things such as their project and conda's tools.
        """

        def is_there(pin: Pin) -> bool:
            wanted = Requirement(str(pin))
            return (
                bool(pin.url)
                or packages.is_tensorflow(pin.name)
                or any(
                    each.installs_on(self.interpreter.minor)
                    for each in releases_for(wanted, spec.index_options)
                    if wanted.specifier.contains(each.version, prereleases=True)
                )
            )

        def ask() -> Answer:
            with ThreadPoolExecutor(8) as pool:
                there = dict(zip(pins, pool.map(is_there, pins), strict=True))
            lacking = ", ".join(str(pin) for pin in pins if not there[pin])
            notice = Notice(message=f"Left out, since the index lacks them: {lacking}.")
            return Answer(
                text=write_lock(filter(there.get, pins)), notices=[notice] if lacking else []
            )

        pins = read_lock(text, allow_urls=True)
        return cache.answer(cache.key_of(pins, self.interpreter.minor, this_platform()), ask)

    def _with_uv(self, spec: Spec, kept: Sequence[Pin], notices: list[Notice]) -> list[Pin]:
        """Resolves a spec's requirements with uv, and returns the pinned packages.

        After some kinds of failure, it relaxes one restriction, such as the date, and tries again.
        """
        exempt: set[str] = set()  # from the date
        while True:
            try:
                pins = self._compile(spec, kept, exempt)
                break
            except InstallError as error:
                options = spec.index_options
                if error.is_the_machines:
                    raise
                if more := self._undated(spec, error.output) - exempt:
                    exempt |= more
                elif error.kind == "source" and spec.as_of and not exempt >= _BUILD_TOOLS:
                    exempt |= _BUILD_TOOLS  # those of the date may be too old for this Python
                elif "--prerelease" in error.output and not options.prereleases:
                    spec = replace(spec, index_options=replace(options, prereleases=True))
                elif error.kind == "conflict" and spec.frozen and not spec.overrides:
                    spec = replace(spec, overrides=spec.requirements)  # real environments have them
                    message = "The pinned versions conflict, and are installed as listed."
                    notices.append(Notice(message=f"{message} {error.cause}"))
                else:
                    raise
        pinned = {name_in(line) for line in spec.requirements if "==" in line}
        if undated := ", ".join(sorted(exempt - _BUILD_TOOLS - pinned)):
            message = f"The index gives no upload dates for {undated}, so the date {spec.as_of} "
            notices.append(Notice(message=f"{message}does not limit them.", remedy="Pin them."))
        # uv does not apply the date to find-links, so a wheelhouse would bring in new versions.
        linked = index.linked(self.tools.settings) if spec.as_of else set()
        if late := self._late(spec, [pin for pin in pins if pin.name in linked], date.max):
            with contextlib.suppress(InstallError):  # then it is needed
                pins = self._compile(
                    replace(spec, constraints=(*spec.constraints, *late)), kept, exempt
                )
        return pins

    def _compile(self, spec: Spec, kept: Sequence[Pin], exempt: set[str]) -> list[Pin]:
        """Runs `uv pip compile` on a spec, and returns the pinned packages.

        Some packages must come from one particular index, but uv honours that only for a direct
        requirement. So each such package is first replaced by an empty project. If the package
        proves to be needed, it is made a direct requirement and uv runs again. In this way, no
        other index is asked for the package's name.
        """
        by_url = urls_in((*spec.requirements, *spec.constraints)).keys()
        tied = self.tools.settings.sources.keys() - by_url
        direct = tied & {*map(name_in, spec.requirements)}
        options = ["--generate-hashes", "--no-header", "--no-annotate", "--quiet"]
        options += [*cutoff(spec.as_of), *(f"--exclude-newer-package={n}=false" for n in exempt)]
        if spec.index_options.prereleases:
            options.append("--prerelease=allow")
        options += ["--constraints=c.txt", "--overrides=o.txt", "--output-file=lock.txt"]
        with scratch() as folder:
            write_lines(folder / "r.txt", spec.requirements)
            while True:
                absent = {n: write_project(folder / "s" / n, n).parent for n in tied - direct}
                stand_ins = [f"{name} @ {path.as_uri()}" for name, path in absent.items()]
                write_lines(folder / "o.txt", [*_without(spec.overrides, tied), *stand_ins])
                write_lines(folder / "c.txt", _without(spec.constraints, tied - direct))
                write_lines(folder / "lock.txt", (pin for pin in kept if not pin.url))
                inputs = [folder / "r.txt", *self.tools.tied(direct, folder)]
                python = f"--python={self.interpreter.executable}"
                self.tools.uv("pip", "compile", python, *inputs, *options, folder=folder)
                pins = read_lock((folder / "lock.txt").read_text("utf-8"), allow_urls=True)
                if not (needed := absent.keys() & {pin.name for pin in pins}):
                    return pins
                direct |= needed

    def _with_pip(self, spec: Spec) -> list[Pin]:
        """Resolves a spec's requirements by installing them with pip into a temporary virtualenv.

        pip cannot resolve as of a date. So if it installs versions that are too new, those are
        excluded and pip runs again.
        """
        urls = urls_in((*spec.constraints, *spec.requirements))
        options = ["--pre"] if spec.index_options.prereleases else []
        if spec.frozen:
            options.append("--no-deps")
        constraints = list(spec.constraints)
        with scratch() as folder:
            prefix, wanted = folder / "venv", write_lines(folder / "r.txt", spec.requirements)
            while True:
                self.tools.virtualenv(self.interpreter.executable, self.interpreter.minor, prefix)
                limits = write_lines(folder / "c.txt", constraints)
                self.tools.pip(prefix, "-r", wanted, "-c", limits, *options)
                found = packages.versions(packages.installed(packages.site_folders(prefix)))
                pins = [
                    replace(p, url=urls.get(p.name, "")) for p in pins_of(found) if p.name != "pip"
                ]
                if not (late := {*self._late(spec, pins, date.min)} - {*constraints}):
                    return pins
                constraints += late

    def _undated(self, spec: Spec, output: str) -> set[str]:
        """Returns the packages that uv cannot find because their files have no upload dates.

        `output` is what the failed uv command printed.
        """
        missed = {name_in(first or second) for first, second in _UNDATED.findall(output)}
        # One that is missed suggests more, and each would cost an attempt.
        direct = {name_in(line) for line in spec.requirements if "==" in line} if missed else set()
        by_url = urls_in((*spec.requirements, *spec.constraints)).keys()
        return {
            name
            for name in ((missed | direct) - by_url if spec.as_of else ())
            if (dates := [each.uploaded for each in index.releases(name, spec.index_options)])
            if not (all(dates) if name in missed else any(dates))
        }

    def _late(self, spec: Spec, pins: list[Pin], undated: date) -> list[str]:
        """Returns a constraint for each pinned package whose version is newer than the spec's date.

        The constraint excludes all of that package's releases after the date.
        """
        found = []
        for pin in (pin for pin in pins if spec.as_of and not pin.url):
            known = index.releases(pin.name, spec.index_options)
            late = [r.version for r in known if (r.uploaded or undated) > (spec.as_of or date.max)]
            if Version(pin.version) in map(Version, late) and len(late) < len(known):
                found.append(pin.name + ",".join(f"!={version}" for version in late))
        return found


def _without(lines: Iterable[str], names: set[str]) -> list[str]:
    return [line for line in lines if name_in(line) not in names]
