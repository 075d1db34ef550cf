"""Lists a package's releases for this platform, from the user's package indexes."""

import functools
import os
import ssl
import time
import warnings
from collections.abc import Callable, Iterable
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from orchestrator.environments import cache
from orchestrator.environments.settings import InstallerSettings, Table, local_path, settings_for
from orchestrator.environments.spec import IndexOptions, known_pythons, this_platform
from orchestrator.errors import BuildError
from orchestrator.locations import cache_folder
from orchestrator.model.records import Record
from orchestrator.redaction.credentials import without_credentials

if TYPE_CHECKING:
    import requests

_FRESH_SECONDS = 3600
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class File(NamedTuple):
    name: str
    uploaded: date | None = None
    yanked: bool = False
    requires_python: str | None = None


class Release(Record):
    version: str
    uploaded: date | None = None  # of its first file; a private index may not say
    yanked: bool = False
    wheels: dict[str, date | None] = {}  # Python ("3.7") -> when its wheel for this platform came
    source_pythons: list[str] = []  # those that may build it from source; none without an sdist

    @property
    def pythons(self) -> list[str]:
        """Returns the Python versions for which this release has a wheel, oldest first.

        Only wheels for this machine's platform count.
        """
        return sorted(self.wheels, key=Version)

    @property
    def prerelease(self) -> bool:
        return Version(self.version).is_prerelease

    def installs_on(self, python: str) -> bool:
        return python in self.wheels or python in self.source_pythons


class _Listing(Record):
    asked: float
    releases: list[Release]


def releases(
    package: str,
    options: IndexOptions | None = None,
    suffices: Callable[[list[Release]], bool] | None = None,
) -> list[Release]:
    """Returns a package's releases in version order, or an empty list for an unknown package.

    The list is cached, and the cached list is used if the index cannot be reached. If `suffices` is
    given, it decides whether the cached list is good enough, however old the list is.
    """
    package, settings = canonicalize_name(package), settings_for(options)
    urls = [table["url"] for table in settings.indexes_for(package)]
    places = (urls, settings.uv["find-links"], settings.uv["index-strategy"])
    key = cache.key_of(places, this_platform(), known_pythons())
    path = cache_folder() / "index" / f"{package}-{key}.json"
    if stored := cache.load(path, _Listing):
        remote = any(not url.startswith("file:") for url in urls)
        fresh = remote and 0 <= time.time() - stored.asked < _FRESH_SECONDS
        if suffices(stored.releases) if suffices else fresh:
            return stored.releases
    try:
        found = releases_in(_all_files(package, settings, patience=4 if stored else 30))
    except BuildError:
        if stored:
            return stored.releases
        raise
    if found:
        cache.remember(path, _Listing(asked=time.time(), releases=found))
    return found


def releases_in(files: Iterable[File]) -> list[Release]:
    """Groups one package's files into releases, in version order.

    A file without an upload date comes from a mirror of the index. Such a file cannot change
    whether a release counts as yanked.
    """
    found: dict[Version, Release] = {}
    for file in sorted(files, key=lambda file: file.uploaded or date.max):
        if not (archive := archive_at(file.name)):
            continue
        if not (release := found.get(archive[1])):
            release = Release(version=str(archive[1]), uploaded=file.uploaded, yanked=file.yanked)
            found[archive[1]] = release
        elif file.uploaded and release.yanked:
            release.yanked = file.yanked
        allowed = _allowed(file.requires_python or "")
        if not file.name.endswith(".whl"):
            release.source_pythons = release.source_pythons or list(allowed)
        for python in allowed:
            if wheel_rank(file.name, python) is not None:
                release.wheels.setdefault(python, file.uploaded)
    return [found[version] for version in sorted(found)]


def wheel_rank(name: str, python: str) -> int | None:
    """Returns how well a wheel suits a Python on this platform: 0 is best, None not at all."""
    return _rank("-".join(name[:-4].split("-")[-3:]), python) if name.endswith(".whl") else None


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path).replace("\\", "/").rpartition("/")[2]


def archive_at(url: str) -> tuple[str, Version] | None:
    """Returns the name and version in a wheel's or sdist's URL, or None for any other file."""
    name = file_name(url)
    try:
        return parse_wheel_filename(name)[:2] if name[-4:] == ".whl" else parse_sdist_filename(name)
    except ValueError:
        return None


def files_in(
    index: Table, package: str, settings: InstallerSettings, patience: float = 30
) -> list[File]:
    url = index["url"] if index.get("format") == "flat" else f"{index['url']}/{package}/"
    files = files_at(url, settings, patience)
    return [file for file in files if (archive_at(file.name) or [""])[0] == package]


def linked(settings: InstallerSettings) -> set[str]:
    """Returns the names of the packages that the `find-links` locations offer.

    If no package index is configured besides those locations, it returns an empty set.
    """
    links = settings.uv["find-links"] if settings.indexes_for("") else []
    files = (file for link in links for file in files_at(link, settings))
    return {archive[0] for file in files if (archive := archive_at(file.name))}


def _all_files(package: str, settings: InstallerSettings, patience: float) -> list[File]:
    files: list[File] = []
    failure = None
    first_only = settings.uv["index-strategy"] == "first-index"
    for index in settings.indexes_for(package):
        try:
            if index["url"] not in settings.down and not (files and first_only):
                files += files_in(index, package, settings, patience)
        except BuildError as error:
            # Some indexes refuse a package that they lack. One that wants a password may have it,
            # and then the next must not supply it.
            refused = "HTTP 403" in error.cause or ("HTTP 401" in error.cause and not first_only)
            if not (refused or settings.pass_over(index["url"])):
                raise
            failure = error
    for link in [] if package in settings.sources else settings.uv["find-links"]:
        files += files_in({"url": link, "format": "flat"}, package, settings, patience)
    if failure and not files:
        raise failure
    return files


def files_at(url: str, settings: InstallerSettings, patience: float = 30) -> list[File]:
    """Returns the package files that an index page or a local folder lists."""
    from unearth import Link, collector  # slow to import

    shown, path = without_credentials(url), local_path(url)
    try:
        if url.startswith("file:"):
            page = path / "index.html" if path.is_dir() else path
            if not (page.is_file() and page.suffix in (".html", ".htm")):
                return [File(entry.name) for entry in (path, *path.glob("*"))]
            content, kind = page.read_bytes(), "text/html"
        else:
            response = _get(url, settings, patience)
            if response.status_code in (401, 403):
                raise BuildError(
                    f"The package index refused {shown} (HTTP {response.status_code}).",
                    "Check the credentials in the index's URL or in ~/.netrc.",
                )
            if response.status_code in (404, 410):
                return []
            response.raise_for_status()
            content, kind = response.content, response.headers.get("content-type", "")
        if "json" in kind:
            links = collector.parse_json_response(collector.IndexPage(Link(url), content, "", kind))
            return [
                File(
                    link.filename,
                    link.upload_time.date() if link.upload_time else None,
                    link.is_yanked,
                    link.requires_python,
                )
                for link in links
            ]
        anchors = collector.IndexHTMLParser()  # unearth's own links drop an HTML page's dates
        anchors.feed(content.decode(errors="replace"))
        return [
            File(
                file_name(anchor.get("href") or ""),
                date.fromisoformat(day[:10]) if (day := anchor.get("data-upload-time")) else None,
                "data-yanked" in anchor,
                anchor.get("data-requires-python"),
            )
            for anchor in anchors.anchors
        ]
    except (OSError, ValueError, AttributeError, TypeError) as error:
        reason = without_credentials(str(error)).rpartition("Caused by ")[2][:200]
        raise BuildError(
            f"Cannot reach the package index at {shown}: {reason}.",
            "Check the network, and pip's or uv's index, proxy and certificate settings. "
            "Environments that are already built work offline.",
        ) from None


def _get(url: str, settings: InstallerSettings, patience: float) -> "requests.Response":
    """Fetches a URL with requests, as pip does, so that proxies and `.netrc` mean the same."""
    import requests
    import urllib3

    if settings.uv["offline"]:
        raise OSError("uv is set to be offline")
    parts, uv = urlsplit(url), settings.uv
    hosts = {host.rpartition("://")[2].rstrip("/") for host in uv["allow-insecure-host"]}
    trusted = hosts & {"*", parts.hostname, f"{parts.hostname}:{parts.port}"}
    exempt = requests.utils.should_bypass_proxies(url, ",".join(uv.get("no-proxy", [])) or None)
    proxy = "" if exempt else uv.get(f"{parts.scheme}-proxy")

    class Adapter(requests.adapters.HTTPAdapter):
        def build_connection_pool_key_attributes(self, *given: Any) -> Any:
            host, pool = super().build_connection_pool_key_attributes(*given)
            return host, pool if trusted else {**pool, "ssl_context": _trust(settings.certificates)}

    busy = (429, 500, 502, 503, 504)
    retry = urllib3.Retry(4, connect=1, read=1, other=0, status_forcelist=busy, backoff_factor=0.3)
    if trusted:
        warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)
    with requests.Session() as session:
        session.mount("http", Adapter(max_retries=retry))
        del session.adapters["http://"], session.adapters["https://"]
        return session.get(
            url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1),
            headers={"Accept": _ACCEPT},
            auth=(unquote(parts.username), unquote(parts.password or ""))
            if parts.username
            else None,
            proxies={} if proxy is None else {parts.scheme: proxy, "all": proxy},
            verify=not trusted,
            cert=settings.client_certificate,
            timeout=patience,
        )


def _trust(certificates: str | None) -> ssl.SSLContext:
    """Returns a TLS context that trusts the system's certificates and the user's own."""
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if certificates and os.path.isdir(certificates):
        context.load_verify_locations(capath=certificates)
    elif certificates:
        context.load_verify_locations(cafile=certificates)
    return context


@functools.cache
def _allowed(requires_python: str) -> tuple[str, ...]:
    try:
        specifier = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return known_pythons()
    return tuple(p for p in known_pythons() if f"{p}.0" in specifier or f"{p}.99" in specifier)


@functools.cache
def _rank(tag: str, python: str) -> int | None:
    accepted = _accepted(python)
    return min((accepted[each] for each in tags.parse_tag(tag) if each in accepted), default=None)


@functools.cache
def _accepted(python: str) -> dict[tags.Tag, int]:
    version, platforms = Version(python).release, list(tags.platform_tags())
    interpreter = f"cp{version[0]}{version[1]}"
    best_first = (
        *tags.cpython_tags(
            version, [f"{interpreter}m" if version < (3, 8) else interpreter], platforms
        ),
        *tags.compatible_tags(version, interpreter, platforms),
    )
    return {tag: rank for rank, tag in enumerate(best_first)}
