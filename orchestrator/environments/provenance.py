"""Finds an environment's private packages, and the places from which they can be installed.

A package counts as private unless it is known to come from the public index. Anyone may register a
private package's name on the public index, so that index is never asked for such a name.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from packaging.version import InvalidVersion, Version

from orchestrator.environments import cache, index, packages, pythons, wheels
from orchestrator.environments.settings import (
    POOLED,
    InstallerSettings,
    Table,
    is_public,
    local_path,
    settings_for,
)
from orchestrator.environments.spec import (
    IndexOptions,
    Pin,
    Spec,
    pins_of,
    read_lock,
    urls_in,
    write_lock,
)
from orchestrator.errors import BuildError
from orchestrator.model.environment import EnvironmentRecord, Provenance, ProvenanceKind
from orchestrator.model.records import Record
from orchestrator.redaction.package_names import public_names
from orchestrator.redaction.well_known import is_well_known


def private_in(
    found: Mapping[str, Distribution], taken: Iterable[Pin], settings: InstallerSettings
) -> dict[str, Provenance]:
    """Returns the origin of each installed package that is not known to be from the public index.

    `taken` are the packages that verdiff installed itself, with `settings`.
    """
    pins = {pin.name: pin for pin in taken if pin.name in found}
    listed = _kinds([pin for pin in pins.values() if not pin.url], settings)
    private = {}
    for name in found:
        pin, installed = pins.get(name), found[name]
        if pin and wheels.is_installed(pin.url):  # a copy is what its original is
            installed = PathDistribution(local_path(pin.url))
        if pin and not pin.url:
            if name in listed:
                private[name] = Provenance(kind=listed[name], hashes=list(pin.hashes))
        elif kind := _stated_kind(installed):
            private[name] = Provenance(kind=kind, contents=wheels.digest_of(installed))
        elif not is_well_known(name):
            private[name] = Provenance(kind="unknown")
    return private


def divided(record: EnvironmentRecord) -> tuple[list[Pin], dict[Pin, Provenance]]:
    """Splits the packages in an environment's stored description into public and private ones.

    Returns a list of the public pins, and a dictionary from each private pin to its origin.
    """
    private = record.private
    held = (pin for pin in pins_of(record.packages) if pin.name in private)
    # Through the lock's reader, since the hashes may be a stranger's.
    text = write_lock(replace(pin, hashes=tuple(private[pin.name].hashes)) for pin in held)
    rest = {pin: private[pin.name] for pin in read_lock(text) if pin.name in private}
    pins = read_lock(record.lock) if record.lock else pins_of(record.packages)
    return [pin for pin in pins if pin.name not in private], rest


@dataclass(frozen=True)
class Whereabouts:
    """The places on this machine from which an environment's private packages can be installed."""

    urls: dict[str, str] = field(default_factory=dict, repr=False)
    indexes: dict[str, str] = field(default_factory=dict, repr=False)
    links: tuple[str, ...] = field(default=(), repr=False)
    trusted_hosts: tuple[str, ...] = ()

    def __or__(self, other: "Whereabouts") -> "Whereabouts":
        """Combines two sets of package locations. For a package in both, `other` wins."""
        own = self.without({*other.urls, *other.indexes})
        return Whereabouts(
            own.urls | other.urls,
            own.indexes | other.indexes,
            self.links + other.links,
            self.trusted_hosts + other.trusted_hosts,
        )

    def without(self, names: Collection[str]) -> "Whereabouts":
        return replace(
            self,
            urls={name: url for name, url in self.urls.items() if name not in names},
            indexes={name: url for name, url in self.indexes.items() if name not in names},
        )

    def options(self, given: IndexOptions) -> IndexOptions:
        """Returns the index options, extended so that each private package uses its own index."""
        options = replace(
            given,
            find_links=tuple(dict.fromkeys(given.find_links + self.links)),
            trusted_hosts=tuple(dict.fromkeys(given.trusted_hosts + self.trusted_hosts)),
        )
        settings = settings_for(options)
        ties = [
            (name, url)
            for name, url in sorted(self.indexes.items())
            if [table["url"] for table in settings.indexes_for(name)] != [url]
        ]
        return replace(options, sources=(*options.sources, *ties))

    def applied_to(self, spec: Spec) -> Spec:
        located = tuple(f"{name} @ {url}" for name, url in sorted(self.urls.items()))
        return replace(spec, located=located, index_options=self.options(spec.index_options))


def whereabouts_of(
    spec: Spec, record: EnvironmentRecord, executable: Path, other: EnvironmentRecord
) -> Whereabouts:
    """Finds where each of an environment's private packages can be installed from.

    That is the package's URL or its index. If neither is known, the installed files are copied. A
    package that the `other` environment got from the public index is known to be public.
    """
    public = public_names([other])
    options, settings = spec.index_options, settings_for(spec.index_options)
    found = Whereabouts(links=options.find_links, trusted_hosts=options.trusted_hosts)
    asked = urls_in((*spec.located, *spec.requirements, *spec.additions))
    installed = packages.installed(pythons.describe(executable).path) if record.private else {}
    for name, provenance in record.private.items():
        holder = None
        if provenance.kind in ("links", "private-index"):
            with suppress(BuildError):
                holder = _holder(Pin(name, record.packages.get(name, "")), settings)
        if provenance.kind == "default-index":
            found.indexes[name] = settings.main
        elif holder:
            found.indexes[name] = holder["url"]
        elif provenance.kind == "unknown" and name in public:
            continue
        elif name in installed:
            found.urls[name] = asked.get(name) or wheels.url_of(installed[name])
    return found


def _stated_kind(installed: Distribution) -> ProvenanceKind | None:
    """Returns the kind of source, such as a folder or a URL, named in a package's metadata.

    It returns None for a package from an index, since no installer records which index it used.
    """
    site = Path(str(installed.locate_file("")))
    if packages.installer_of(installed) == "conda":
        return None  # its direct_url.json is of the machine that built it
    with suppress(ValueError, KeyError, TypeError, AttributeError, OSError):
        direct = json.loads(installed.read_text("direct_url.json") or "")
        if "dir_info" in direct:
            return "editable" if direct["dir_info"].get("editable") else "folder"
        if "vcs_info" in direct or not direct["url"].startswith("file:"):
            return "url"
        is_ours = local_path(direct["url"]).is_relative_to(cache.wheels_folder())
        return "folder" if is_ours else "file"
    if site.suffix == ".egg":
        return "file"
    # `setup.py develop` leaves the metadata in the project, which an egg-link then points at.
    is_egg = wheels.url_of(installed).endswith(".egg-info")
    return "editable" if is_egg and not re.fullmatch(r"(site|dist)-packages", site.name) else None


def _kinds(pins: Sequence[Pin], settings: InstallerSettings) -> dict[str, ProvenanceKind]:
    """Maps each pinned package that did not come from the public index to its kind of source."""
    failed = set()

    def kind_of(pin: Pin) -> ProvenanceKind | None:
        try:
            return _listed_kind(pin, settings)
        except BuildError:
            failed.add(pin)
            return None if is_well_known(pin.name) else "unknown"

    places = [settings.uv[key] for key in ("index", "find-links", "index-strategy")]
    key = cache.key_of(pins, places, settings.sources, settings.main, is_public(settings.main))
    path = cache.answer_path(f"kinds-{key}")
    if stored := cache.load(path, _Kinds):
        return stored.kinds
    with ThreadPoolExecutor(8) as pool:
        answers = zip(pins, pool.map(kind_of, pins), strict=True)
        kinds = {pin.name: kind for pin, kind in answers if kind}
    if not failed and any(_others(pin.name, settings) for pin in pins):
        cache.remember(path, _Kinds(kinds=kinds))
    return kinds


class _Kinds(Record):
    kinds: dict[str, ProvenanceKind]


def _listed_kind(pin: Pin, settings: InstallerSettings) -> ProvenanceKind | None:
    usual = [table for table in settings.indexes_for(pin.name) if settings.is_usual(table)]
    if holder := _holder(pin, settings):
        is_link = holder.get("format") == "flat"
        # It may be a copy. Only an index that the installer has asked anyway is asked about that.
        was_asked = is_link or settings.uv["index-strategy"] == POOLED
        usual = usual if was_asked or is_well_known(pin.name) else []
        files = _files(holder, pin, settings)
        usual = [table for table in usual if files & _files(table, pin, settings)]
        if not usual:
            return "links" if is_link else "private-index"
    if is_well_known(pin.name):
        return None
    if usual and not is_public(settings.main) and len(usual) > 1:
        own = (table for table in usual if not is_public(table["url"]))
        usual = [table for table in own if _files(table, pin, settings)] or usual
    if any(is_public(table["url"]) for table in usual):
        return None
    return "default-index" if usual else "unknown"


def _others(package: str, settings: InstallerSettings) -> list[Table]:
    """Returns the indexes and `find-links` locations that may have a package.

    The public index and the default index are left out.
    """
    links = [] if package in settings.sources else settings.uv["find-links"]
    tables = [*({"url": url, "format": "flat"} for url in links), *settings.indexes_for(package)]
    return [t for t in tables if not settings.is_usual(t) and t["url"] not in settings.down]


def _holder(pin: Pin, settings: InstallerSettings) -> Table | None:
    others = _others(pin.name, settings)
    if pin.name in settings.sources:
        return next(iter(others), None)
    return next((table for table in others if _files(table, pin, settings)), None)


def _files(table: Table, pin: Pin, settings: InstallerSettings) -> set[str]:
    with suppress(InvalidVersion):
        names = (file.name for file in index.files_in(table, pin.name, settings))
        wanted = (pin.name, Version(pin.version))
        return {name for name in names if index.archive_at(name) == wanted}
    return set()
