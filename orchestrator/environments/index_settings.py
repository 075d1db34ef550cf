"""The user's index settings, from uv's and pip's configuration, in one form for every tool."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import platformdirs
from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from orchestrator.environments.spec import IndexOptions
from orchestrator.errors import InputError
from orchestrator.sources.text import read_text

PYPI = "https://pypi.org/simple"
POOLED = "unsafe-best-match"  # uv's name for what pip does
FIRST_INDEX = "first-index"


@dataclass(frozen=True)
class IndexSettings:
    indexes: tuple[str, ...] = field(repr=False)  # in order of priority
    find_links: tuple[str, ...] = field(default=(), repr=False)
    strategy: str = POOLED  # uv's `index-strategy`
    sources: Mapping[str, str] = field(default_factory=dict, repr=False)  # package -> its index
    trusted_hosts: tuple[str, ...] = ()
    certificates: str | None = None
    client_certificate: str | None = None
    proxy: str | None = field(default=None, repr=False)
    keyring: bool = False
    system_certificates: bool = False
    offline: bool = False

    @property
    def first_index_only(self) -> bool:
        return self.strategy == FIRST_INDEX

    @property
    def is_pooled(self) -> bool:
        """Whether any package may come from any of the indexes, which is all that pip can do."""
        return not self.sources and (self.strategy == POOLED or len(self.indexes) < 2)

    def for_package(self, package: str) -> "IndexSettings":
        if package not in self.sources:
            return self
        return replace(self, indexes=(self.sources[package],), find_links=())


def index_settings(options: IndexOptions | None = None) -> IndexSettings:
    """A requirements file's options win over uv's settings, and those over pip's."""
    options = options or IndexOptions()
    pip, uv = _pip_configuration(), _uv_configuration()
    uv_extras, uv_main = _uv_indexes(uv)
    main = options.index or (pip.get("index-url") or PYPI if uv_main is None else uv_main)
    stated = uv.get("index-strategy")
    strategy = stated or (FIRST_INDEX if uv_extras else POOLED)
    extras = [*options.extra_indexes, *pip.get("extra-index-url", "").split()]
    no_index = options.no_index or _true(pip.get("no-index")) or _true(uv.get("no-index"))
    links = [*options.find_links, *uv.get("find-links", []), *pip.get("find-links", "").split()]
    # Asked for a first match, uv tries every extra index before the main one.
    rest = [*extras, main] if stated and strategy != POOLED else [main, *extras]
    indexes = [] if no_index else [_as_url(index) for index in (*uv_extras, *rest) if index]
    if strategy != POOLED:
        indexes.sort(key=lambda index: index == PYPI and index not in map(_as_url, uv_extras))
    return IndexSettings(
        indexes=tuple(dict.fromkeys(filter(None, indexes))),
        find_links=tuple(dict.fromkeys(filter(None, map(_as_url, links)))),
        strategy=strategy,
        sources={} if no_index or _true(uv.get("no-sources")) else _uv_sources(uv),
        trusted_hosts=(
            *options.trusted_hosts,
            *uv.get("allow-insecure-host", []),
            *pip.get("trusted-host", "").split(),
        ),
        certificates=pip.get("cert")
        or _variable("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
        client_certificate=pip.get("client-cert") or _variable("SSL_CLIENT_CERT"),
        proxy=pip.get("proxy"),
        keyring="subprocess" in (pip.get("keyring-provider"), uv.get("keyring-provider")),
        system_certificates=_true(uv.get("native-tls")) or _true(uv.get("system-certs")),
        offline=_true(uv.get("offline")),
    )


def _pip_configuration() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in filter(os.path.isfile, _pip_files()):
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            # The parser's own message quotes the line, which may hold a password.
            raise InputError(
                f"pip's configuration in {path} cannot be read.",
                "Correct it; `pip config list` shows the fault.",
            ) from None
    settings = {
        key.replace("_", "-"): value
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            settings[name[4:].lower().replace("_", "-")] = value
    return settings


def _pip_files() -> list[Path]:
    """In pip's order: a later one wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    system = platformdirs.site_config_dir("pip", appauthor=False, multipath=True)
    folders = [*map(Path, system.split(os.pathsep)), Path("/etc")]
    if not (chosen and os.path.exists(chosen)):
        folders += [
            Path.home() / ("pip" if os.name == "nt" else ".pip"),
            _configuration_home() / "pip",
            platformdirs.user_config_path("pip", appauthor=False, roaming=True),
        ]
    files = [folder / name for folder in (*folders, Path(sys.prefix))]
    return [*files, Path(chosen)] if chosen else files


def _uv_configuration() -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for path in _uv_files():
        table = _uv_table(path)
        table |= table.get("pip", {})
        indexes = [*table.get("index", []), *settings.get("index", [])]
        settings |= table | {"index": indexes}
    switches = ("native-tls", "system-certs", "offline", "no-sources")
    for key in ("index-strategy", "keyring-provider", *switches):
        if value := _variable("UV_" + key.upper().replace("-", "_")):
            settings[key] = value
    if links := _variable("UV_FIND_LINKS"):
        settings["find-links"] = links.split(",")
    if hosts := _variable("UV_INSECURE_HOST"):
        settings["allow-insecure-host"] = hosts.split()
    return settings


def _uv_files() -> list[Path]:
    if chosen := _variable("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if _true(_variable("UV_NO_CONFIG")):
        return []
    nearby = (
        folder / name
        for folder in (Path.cwd(), *Path.cwd().parents)
        for name in ("uv.toml", "pyproject.toml")
    )
    project = next(filter(_uv_table, nearby), None)
    files = [Path("/etc/uv/uv.toml"), _configuration_home() / "uv" / "uv.toml"]
    return [*files, project] if project else files


def _uv_table(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(read_text(path))
    except (InputError, tomllib.TOMLDecodeError):
        return {}
    return dict(table.get("tool", {}).get("uv", {})) if path.name == "pyproject.toml" else table


def _uv_indexes(settings: dict[str, Any]) -> tuple[list[str], str | None]:
    """The indexes that come first, and the one that stands in for PyPI: "" if none may."""
    tables = [
        table for table in settings.get("index", []) if "url" in table and not table.get("explicit")
    ]
    extras = [
        *map(_named_index, os.environ.get("UV_INDEX", "").split()),
        *os.environ.get("UV_EXTRA_INDEX_URL", "").split(),
        *(_signed_in(t["url"], t.get("name", "")) for t in tables if not t.get("default")),
        *settings.get("extra-index-url", []),
    ]
    defaults = [
        _named_index(_variable("UV_DEFAULT_INDEX", "UV_INDEX_URL") or ""),
        *(_signed_in(t["url"], t.get("name", "")) for t in tables if t.get("default")),
        settings.get("index-url"),
    ]
    withdrawn = any(t.get("default") and t.get("explicit") for t in settings.get("index", []))
    return extras, next(filter(None, defaults), "" if withdrawn else None)


def _uv_sources(settings: dict[str, Any]) -> dict[str, str]:
    """`[tool.uv.sources]` of the project and of the workspace around it. The nearest wins."""
    urls = {table.get("name"): table.get("url") for table in reversed(settings.get("index", []))}
    sources = {}
    for folder in (*reversed(Path.cwd().parents), Path.cwd()):
        project = _uv_table(folder / "pyproject.toml")
        for table in project.get("index", []):
            url = table.get("url", "")
            urls[table.get("name")] = url if "://" in url else (folder / url).as_uri()
        for package, entries in project.get("sources", {}).items():
            if name := _source_index(entries, folder / "pyproject.toml"):
                if not (url := urls.get(name)):
                    raise InputError(
                        f"{folder / 'pyproject.toml'} takes {package} from the index {name!r}, "
                        "which it does not define.",
                        "Add a [[tool.uv.index]] with that name.",
                    )
                sources[str(canonicalize_name(package))] = _signed_in(url, name).rstrip("/")
    return sources


def _source_index(entries: Any, path: Path) -> str | None:
    for entry in entries if isinstance(entries, list) else [entries]:
        try:
            if "marker" not in entry or Marker(entry["marker"]).evaluate():
                return entry.get("index") or None
        except (InvalidMarker, AttributeError, TypeError):
            raise InputError(
                f"[tool.uv.sources] in {path} cannot be read.", "`uv lock` shows the fault."
            ) from None
    return None


def _named_index(text: str) -> str:
    named = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return _signed_in(named[2], named[1]) if named else text


def _signed_in(url: str, name: str) -> str:
    stem = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (os.environ.get(f"{stem}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    if not (user or password) or "@" in url:
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def _as_url(location: str) -> str | None:
    """None for a folder that is not there, which pip passes over and uv refuses."""
    if "://" in location and not location.startswith("file:"):
        return location.rstrip("/")
    path = local_path(location)
    return path.absolute().as_uri() if path.exists() else None


def local_path(location: str) -> Path:
    if not location.startswith("file:"):
        return Path(os.path.expanduser(location))
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    return Path(url2pathname(urlsplit(location).path))


def _configuration_home() -> Path:
    return Path(_variable("XDG_CONFIG_HOME", "APPDATA") or Path.home() / ".config")


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


def without_local_links(settings: IndexSettings) -> IndexSettings:
    """For a lock that is to be shared: nothing that only this machine has."""
    remote = tuple(index for index in settings.indexes if not index.startswith("file:"))
    return replace(settings, indexes=remote or settings.indexes, find_links=())
