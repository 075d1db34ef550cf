"""Asks indexes and find-links which files a package has: JSON or HTML, remote or on disk."""

import contextlib
import functools
import json
import netrc
import os
import ssl
from dataclasses import dataclass
from datetime import date
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import httpx

from orchestrator.environments.index_settings import IndexSettings, local_path
from orchestrator.errors import BuildError
from orchestrator.redaction.credentials import without_credentials

# A SOCKS proxy raises ImportError; the last three come from a page that is not an index's.
_UNREACHABLE = (
    httpx.HTTPError,
    httpx.InvalidURL,
    OSError,
    ImportError,
    ValueError,
    KeyError,
    TypeError,
)
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


@dataclass(frozen=True)
class File:
    name: str
    uploaded: date | None = None
    yanked: bool = False
    requires_python: str = ""


class _RefusedError(BuildError):
    """Some indexes answer so for a package that they lack, so it counts only if none has it."""

    def __init__(self, url: str, status: int) -> None:
        super().__init__(
            f"The package index refused {url} (HTTP {status}).",
            "Check the credentials in the index's URL or in ~/.netrc.",
        )
        self.status = status


def list_files(package: str, settings: IndexSettings, patience: float) -> list[File]:
    """May include other packages' files, since find-links are flat."""
    files: list[File] = []
    refusal = None
    for index in settings.indexes:
        try:
            files += _read(f"{index}/{package}/", settings, patience)
        except _RefusedError as error:
            if settings.first_index_only and error.status == 401:
                raise  # it may have the package, which the next index must then not supply
            refusal = error
        if files and settings.first_index_only:
            break
    if refusal and not files:
        raise refusal
    for link in settings.find_links:
        files += _read(link, settings, patience)
    return files


def _read(url: str, settings: IndexSettings, patience: float) -> list[File]:
    if url.startswith("file:"):
        return _read_from_disk(url)
    shown = without_credentials(url)
    if settings.offline:
        raise BuildError(f"{shown} is needed, but uv is set to be offline.", "Unset UV_OFFLINE.")
    try:
        response = _get(url, settings, patience)
        if response.status_code in (404, 410):
            return []
        if response.status_code in (401, 403):
            raise _RefusedError(shown, response.status_code)
        if response.is_error:
            raise OSError(f"HTTP {response.status_code}")
        if "json" in response.headers.get("content-type", ""):
            return _from_json(response.text)
        return _from_html(response.text)
    except _UNREACHABLE as error:
        raise BuildError(
            f"Cannot reach the package index at {shown}: {without_credentials(str(error))}.",
            "Check the network, and pip's or uv's index, proxy and certificate settings. "
            "Environments that are already built work offline.",
        ) from None


def _get(url: str, settings: IndexSettings, patience: float) -> httpx.Response:
    parts = urlsplit(url)
    trusted = {parts.hostname, f"{parts.hostname}:{parts.port}"} & set(settings.trusted_hosts)
    auth = None
    if not parts.username:
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            auth = httpx.NetRCAuth(os.environ.get("NETRC"))
    with httpx.Client(
        verify=False if trusted else _trust(settings.certificates, settings.client_certificate),
        proxy=settings.proxy,
        auth=auth,
        follow_redirects=True,
        timeout=patience,
        headers={"Accept": _ACCEPT},
    ) as client:
        with contextlib.suppress(httpx.NetworkError, httpx.RemoteProtocolError):
            if not (response := client.get(url)).is_server_error:
                return response
        return client.get(url)


@functools.cache
def _trust(certificates: str | None, client_certificate: str | None) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.load_default_certs()
    if certificates and os.path.isdir(certificates):
        context.load_verify_locations(capath=certificates)
    elif certificates:
        context.load_verify_locations(cafile=certificates)
    if client_certificate:
        context.load_cert_chain(client_certificate)
    return context


def _read_from_disk(url: str) -> list[File]:
    path = local_path(url)
    page = path / "index.html" if path.is_dir() else path
    try:
        if page.is_file() and page.suffix in (".html", ".htm"):
            return _from_html(page.read_text(encoding="utf-8", errors="replace"))
        return [File(entry.name) for entry in path.iterdir()]
    except OSError:
        return []


def _from_json(text: str) -> list[File]:
    return [
        File(
            entry["filename"],
            _day(entry.get("upload-time")),
            bool(entry.get("yanked")),
            entry.get("requires-python") or "",
        )
        for entry in json.loads(text)["files"]
    ]


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[File] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "a" and (target := found.get("href")):
            self.files.append(
                File(
                    unquote(urlsplit(target).path.rpartition("/")[2]),
                    _day(found.get("data-upload-time")),
                    "data-yanked" in found,
                    found.get("data-requires-python") or "",
                )
            )


def _from_html(text: str) -> list[File]:
    anchors = _Anchors()
    anchors.feed(text)
    return anchors.files


def _day(timestamp: str | None) -> date | None:
    try:
        return date.fromisoformat((timestamp or "")[:10])
    except ValueError:
        return None
