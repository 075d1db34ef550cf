"""Combines the package index settings of uv, of pip and of a requirements file.

The result has the format of `uv.toml`, and is given to uv as such a file. uv is not allowed to find
its settings itself. If it did, a project's overrides or cut-off date would change every environment
that is built in that project's folder.
"""

import configparser
import os
import re
import sys
import time
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import platformdirs
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from orchestrator.environments.spec import IndexOptions
from orchestrator.errors import InputError
from orchestrator.sources.text import read_loosely, read_toml

Table = dict[str, Any]
PYPI = "https://pypi.org/simple"
PYPI_HOSTS = re.compile(r"https?://(pypi\.(python\.)?org|files\.pythonhosted\.org)(/|$)")
POOLED = "unsafe-best-match"  # uv's name for what pip does
_SWITCHES = ("native-tls", "system-certs", "offline", "no-sources", "no-index")
_PASSED_ON = re.compile(
    r"keyring-provider|offline|(https?|no)-proxy|python-(install-mirror|downloads-json-url)"
    r"|concurrent-\w+|extra-build-\w+|build-constraint-dependencies|config-settings.*"
)
_PASS_OVER_SECONDS = 300
_failed_at: dict[str, float] = {}


@dataclass(frozen=True)
class InstallerSettings:
    uv: Table = field(repr=False)
    sources: Mapping[str, Table] = field(repr=False)  # package -> the index that it is tied to
    optional: list[str] = field(repr=False)  # pip's extra indexes: it goes on if one is down
    certificates: str | None
    client_certificate: str | None
    main: str = field(repr=False)  # the default index's URL

    @property
    def down(self) -> list[str]:
        since = time.time() - _PASS_OVER_SECONDS
        return [url for url in self.optional if _failed_at.get(url, 0) > since]

    @property
    def tables(self) -> list[Table]:
        """Returns the entries for uv's `index` setting, without the indexes known to be down.

        If no index is marked as the default, the last one becomes the default in place of PyPI.
        """
        tables = [table for table in self.uv["index"] if table["url"] not in self.down]
        if any(table.get("default") for table in tables):
            return tables
        last = [table for table in tables if not table.get("explicit")][-1:]
        return [table | {"default": True} if table in last else table for table in tables]

    @property
    def is_pooled(self) -> bool:
        """Returns whether any package may come from any of the indexes, as pip always assumes."""
        alone = len(self.indexes_for("")) < 2
        return not self.sources and (self.uv["index-strategy"] == POOLED or alone)

    def indexes_for(self, package: str) -> list[Table]:
        if package in self.sources:
            return [self.sources[package]]
        return [table for table in self.uv["index"] if not table.get("explicit")]

    def is_usual(self, table: Table) -> bool:
        """Returns whether an index is PyPI, or the user's default index, which may proxy PyPI."""
        return table["url"] == self.main or is_public(table["url"])

    def may_publish(self, package: str) -> bool:
        """Returns whether asking for a package by name could reach the public index."""
        tables = filter(self.is_usual, self.indexes_for(package))
        return any(not table["url"].startswith("file:") for table in tables)

    def pass_over(self, url: str) -> bool:
        """Notes that an index is down. Returns whether to go on without it."""
        _failed_at[url] = time.time()
        return url in self.optional


def is_public(url: str) -> bool:
    """Returns whether an index is PyPI, or the pure mirror of PyPI named in VERDIFF_PYPI_MIRROR."""
    mirror = _without_user(os.environ.get("VERDIFF_PYPI_MIRROR", "")).rstrip("/")
    return bool(PYPI_HOSTS.match(url)) or _without_user(url) == mirror


def settings_for(options: IndexOptions | None = None) -> InstallerSettings:
    """Returns the combined settings for installing packages.

    A requirements file's `options` override uv's settings, and uv's settings override pip's.
    """
    options = options or IndexOptions()
    try:
        return _combine(options, _pip_settings(), uv_settings(options.project or Path.cwd()))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            "uv's settings in uv.toml or pyproject.toml cannot be read.", "`uv lock` says why."
        ) from None


def _combine(options: IndexOptions, pip: dict[str, str], uv: Table) -> InstallerSettings:
    own = [table for table in uv["index"] if not table.get("default")]
    first = [table for table in own if not table.get("explicit")]
    named = [table for table in uv["index"] if table.get("default")][:1]
    main = (
        named[0] if named and not options.index else _index(options.index or pip.get("index-url"))
    )
    extras = [*map(_index, [*options.extra_indexes, *pip.get("extra-index-url", "").split()])]
    stated = uv.get("index-strategy")
    strategy = stated or ("first-index" if first else POOLED)
    # Asked for a first match, uv tries every extra index before the main one.
    extras_first = strategy != POOLED and (stated or main["url"] == PYPI)
    rest = [*extras, main] if extras_first else [main, *extras]
    # A folder that is not there is passed over, as by pip. uv would refuse it.
    tables: list[Table] = [
        t if t.get("explicit") else t | {"default": False} for t in (*own, *rest)
    ]
    tables = [table for table in tables if _is_there(table["url"])]
    no_index = options.no_index or _true(pip.get("no-index")) or uv["no-index"] or not tables
    links = [*options.find_links, *uv["find-links"], *pip.get("find-links", "").split()]
    hosts = [*options.trusted_hosts, *pip.get("trusted-host", "").split()]
    table = {f"{scheme}-proxy": pip["proxy"] for scheme in ("http", "https") if pip.get("proxy")}
    table |= {key: value for key, value in uv.items() if _PASSED_ON.fullmatch(key)}
    if pip.get("keyring-provider") == "subprocess":
        table["keyring-provider"] = "subprocess"
    sources = {} if uv["no-sources"] else dict(_sources(options.project or Path.cwd(), uv))
    flat = [{"url": url, "format": "flat"} for url in map(_url, links)]
    known = {_without_user(table["url"]): table for table in reversed([*tables, *flat])}
    sources |= {name: known.get(_url(url)) or _index(url) for name, url in options.sources}
    return InstallerSettings(
        uv=table
        | {
            "index": [] if no_index else tables,
            "no-index": no_index,
            "index-strategy": strategy,
            "find-links": list(dict.fromkeys(filter(_is_there, map(_url, links)))),
            "allow-insecure-host": [*hosts, *uv.get("allow-insecure-host", [])],
            # pip trusts the system's certificates, and so a company's own.
            "system-certs": uv["native-tls"] or uv["system-certs"] or _system_has_certificates(),
        },
        sources={} if no_index else sources,
        optional=[each["url"] for each in extras if strategy == POOLED and each != main],
        certificates=pip.get("cert")
        or _variable("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
        client_certificate=pip.get("client-cert") or _variable("SSL_CLIENT_CERT"),
        main=main["url"],
    )


def _pip_settings() -> dict[str, str]:
    chosen, name = (
        os.environ.get("PIP_CONFIG_FILE", ""),
        "pip.ini" if os.name == "nt" else "pip.conf",
    )
    system = platformdirs.site_config_dir("pip", appauthor=False, multipath=True)
    user = platformdirs.user_config_path("pip", appauthor=False, roaming=True)
    folders = [*map(Path, system.split(os.pathsep)), Path("/etc")]  # a later one wins
    if not os.path.exists(chosen):
        folders += [Path.home() / ".pip", _configuration_home() / "pip", user]
    files = [*(folder / name for folder in (*folders, Path(sys.prefix))), Path(chosen)]
    parser = configparser.RawConfigParser(strict=False)
    for path in filter(os.path.isfile, [] if chosen == os.devnull else files):
        try:
            parser.read_string(read_loosely(path))
        except configparser.Error:  # its message quotes the line, which may hold a password
            raise InputError(
                f"pip's configuration in {path} cannot be read.", "`pip config list` says why."
            ) from None
    sections = filter(parser.has_section, ("global", "install"))
    items = [item for section in sections for item in parser.items(section)]
    items += [(key[4:], value) for key, value in os.environ.items() if key[:4] == "PIP_" and value]
    return {key.lower().replace("_", "-"): value for key, value in items}


def uv_settings(folder: Path) -> Table:
    """Returns the settings that uv would find in a folder, from its files and variables.

    Every index is given as a table, and every location as a URL.
    """
    nearby = (each / n for each in (folder, *folder.parents) for n in ("uv.toml", "pyproject.toml"))
    files = [Path("/etc/uv/uv.toml"), _configuration_home() / "uv" / "uv.toml"]
    files += [*filter(_uv_table, nearby)][:1]
    if chosen := _variable("UV_CONFIG_FILE"):
        files = [Path(chosen).absolute()]
    elif _true(_variable("UV_NO_CONFIG")):
        files = []
    layers = [(_uv_table(path), path.parent) for path in files]
    settings: Table = {"index": [], "find-links": []}
    for layer, base in [*layers, (_uv_variables(), Path.cwd())]:
        table = layer | layer.get("pip", {})
        indexes = [*table.get("index", []), *({"url": u} for u in table.get("extra-index-url", []))]
        indexes += [{"url": table["index-url"], "default": True}] if "index-url" in table else []
        names = {each.get("name") for each in indexes} - {None}
        indexes = [each | _index(each["url"], each.get("name", ""), base) for each in indexes]
        links = [_url(link, base) for link in table.get("find-links", [])]
        settings |= table | {
            "index": [*indexes, *(e for e in settings["index"] if e.get("name") not in names)],
            "find-links": [*links, *settings["find-links"]],
        }
    return settings | {key: _true(settings.get(key)) for key in _SWITCHES}


def _uv_variables() -> Table:
    keys = ("index-strategy", "keyring-provider", *_SWITCHES)
    table: Table = {key: _variable("UV_" + key.upper().replace("-", "_")) for key in keys}
    table["find-links"] = [*filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))]
    table["allow-insecure-host"] = os.environ.get("UV_INSECURE_HOST", "").split()
    table["index"] = [
        {"url": match[2], "default": "EXTRA" not in name and name != "UV_INDEX"}
        | ({"name": match[1]} if match[1] else {})
        for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
        for match in re.finditer(r"(?:([\w.-]+)=)?(\S+)", os.environ.get(name, ""))
    ]
    return {key: value for key, value in table.items() if value}


def _uv_table(path: Path) -> Table:
    try:
        table = tomllib.loads(read_toml(path))
    except (InputError, tomllib.TOMLDecodeError):
        return {}
    return dict(table.get("tool", {}).get("uv", {})) if path.name == "pyproject.toml" else table


def _sources(folder: Path, uv: Table) -> Iterator[tuple[str, Table]]:
    """Yields each package that `[tool.uv.sources]` assigns to an index, with that index's settings.

    It reads pyproject.toml in `folder` and in every folder above. The nearest is read last.
    """
    known = {table.get("name"): table for table in uv["index"]}
    for base in (*reversed(folder.parents), folder):
        project = _uv_table(base / "pyproject.toml")
        for table in project.get("index", []):
            known[table.get("name")] = table | _index(table["url"], table.get("name", ""), base)
        for package, entries in project.get("sources", {}).items():
            for entry in entries if isinstance(entries, list) else [entries]:
                if "index" not in entry or not holds(entry):
                    continue
                if entry["index"] not in known:
                    raise InputError(
                        f"{base / 'pyproject.toml'} takes {package} from the index "
                        f"{entry['index']!r}, which it does not define.",
                        "Add a [[tool.uv.index]] with that name.",
                    )
                yield canonicalize_name(package), known[entry["index"]]


def holds(source: Table) -> bool:
    return "marker" not in source or Marker(source["marker"]).evaluate()


def signed_in(url: str, name: str, prefix: str = "UV_INDEX") -> str:
    """Returns an index's URL with the credentials from variables like UV_INDEX_<NAME>_PASSWORD."""
    stem = re.sub(r"\W", "_", f"{prefix}_{name}").upper()
    user, password = (os.environ.get(f"{stem}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    if not (user or password) or "@" in url:
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def local_path(location: str) -> Path:
    if not location.startswith("file:"):
        return Path(os.path.expanduser(location))
    return Path(re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(location).path)))


def _index(location: str | None, name: str = "", base: Path | None = None) -> Table:
    return {"url": signed_in(_url(location or PYPI, base), name)}


def _url(location: str, base: Path | None = None) -> str:
    if "://" in location and not location.startswith("file:"):
        return location.rstrip("/")
    return Path(os.path.abspath((base or Path.cwd()) / local_path(location))).as_uri()


def _without_user(url: str) -> str:
    return re.sub(r"://[^/]*@", "://", url)


def _is_there(url: str) -> bool:
    return not url.startswith("file:") or os.path.exists(local_path(url))


def _system_has_certificates() -> bool:
    bundles = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem", "/etc/ssl/cert.pem")
    return sys.platform != "linux" or any(map(os.path.isfile, bundles))


def _configuration_home() -> Path:
    return Path(_variable("XDG_CONFIG_HOME", "APPDATA") or Path.home() / ".config")


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")
