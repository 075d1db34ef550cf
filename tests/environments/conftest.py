"""A real package index on loopback, with small wheels made here."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import tomli_w

from orchestrator.environments.variables import clean_variables

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Index:
    def __init__(self, folder, tls=None):
        self.folder = folder
        self.files = {}
        self.requests = []
        self.credentials = None
        self.as_html = False
        self.busy = 0  # how many requests it answers with 429
        self.tunnel = None  # the TLS context in which it answers for the far end of a CONNECT
        self.downloading = threading.Event()
        self.may_download = threading.Event()
        self.may_download.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.index = self
        self._server.handle_error = lambda *_: None  # tests kill clients midway
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, version, day=None, requires=(), tag="py3-none-any", code="", yanked=False):
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
        contents = {
            f"{module}/__init__.py": f"__version__ = {version!r}\n{code}\n",
            f"{module}/lazy.py": "VALUE = 1\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        }
        contents[f"{info}/RECORD"] = "".join(f"{n},,\n" for n in [*contents, f"{info}/RECORD"])
        path = self.folder / f"{module}-{version}-{tag}.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for member, text in contents.items():
                wheel.writestr(member, text)
        self.files.setdefault(name, []).append(
            {
                "filename": path.name,
                "url": f"/files/{path.name}",
                "hashes": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()},
                "yanked": yanked,
                **({"upload-time": f"{day}T12:00:00Z"} if day else {}),
            }
        )
        return path

    def add_for(self, name, version, day, pythons):
        for python in pythons.split():
            self.add(name, version, day, tag=f"cp{python.replace('.', '')}-none-any")

    def stop(self):
        self.may_download.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server.index
        index.requests.append(self.path)
        _, kind, name, *_ = urlsplit(self.path).path.split("/")
        expected = base64.b64encode((index.credentials or "").encode()).decode()
        if index.credentials and self.headers["Authorization"] != f"Basic {expected}":
            self._send(401, "text/plain", b"")
        elif index.busy:
            index.busy -= 1
            self._send(429, "text/plain", b"")
        elif kind == "files":
            index.downloading.set()
            index.may_download.wait()
            self._send(200, "application/zip", (index.folder / name).read_bytes())
        elif name not in index.files:
            self._send(404, "text/plain", b"")
        elif index.as_html:
            links = (f'<a href="{f["url"]}">{f["filename"]}</a>' for f in index.files[name])
            self._send(200, "text/html", "".join(links).encode())
        else:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": index.files[name]}
            self._send(200, "application/vnd.pypi.simple.v1+json", json.dumps(page).encode())

    do_HEAD = do_GET  # noqa: N815

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.index.tunnel.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)

    def _send(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def python():
    """A version that is sure to be on this machine."""
    return PYTHON


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, with a space and an accent in its path, and an empty current folder."""
    folder = tmp_path / "my caché"
    monkeypatch.setenv("VERDIFF_CACHE_DIR", str(folder))
    (tmp_path / "my wörk").mkdir()
    monkeypatch.chdir(tmp_path / "my wörk")
    return folder


@pytest.fixture
def unconfigured_index(tmp_path, cache):
    """`lib` needs `dep`, whose 2.0 came long after lib 1.x."""
    (tmp_path / "wheels").mkdir()
    index = Index(tmp_path / "wheels")
    index.add("dep", "1.0", "2022-12-01")
    index.add("dep", "1.5", "2023-01-20")
    index.add("dep", "2.0", "2024-01-01")
    index.add("lib", "1.0.0", "2023-01-01", ["dep"])
    index.add("lib", "1.0.1", "2023-02-01", ["dep"])
    index.add("lib", "1.0.2", "2023-03-01", ["dep"], yanked=True)
    index.add("lib", "1.1.1", "2023-06-01", ["dep<2"])
    index.add("lib", "2.0.0", "2024-02-01", ["dep>=2"])
    index.add("lib", "3.0.0rc1", "2024-03-01", ["dep>=2"])
    yield index
    index.stop()


@pytest.fixture
def index(unconfigured_index, monkeypatch):
    """The only index that pip's and uv's settings name. It stands for the public one."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("PIP_INDEX_URL", unconfigured_index.url)
    monkeypatch.setenv("VERDIFF_PYPI_MIRROR", unconfigured_index.url)
    return unconfigured_index


@pytest.fixture
def make(python):
    """Plans and builds one ENV."""
    from orchestrator.environments.building import build
    from orchestrator.environments.planning import plan
    from orchestrator.model.environment import EnvironmentOptions

    def make(text, backend="uv", **options):
        (spec,) = plan([text], EnvironmentOptions(python=python, **options)).specs
        return build(spec, backend)

    return make


def toy_project(folder, code="", rest="", **toy):
    """Writes a project that `backend.py` builds. It is named as its folder is."""
    folder = Path(folder).absolute()
    source = folder / toy.get("source", folder.name)
    folder.mkdir(parents=True, exist_ok=True)
    source.mkdir(parents=True, exist_ok=True)
    (source / "__init__.py").write_text(f"{code}\n")
    shutil.copy(Path(__file__).with_name("backend.py"), folder)
    table = {
        "build-system": {"requires": [], "build-backend": "backend", "backend-path": ["."]},
        "project": {"name": folder.name, "dynamic": ["version", "dependencies"]},
        "tool": {"toy": toy},
    }
    (folder / "pyproject.toml").write_text(tomli_w.dumps(table) + rest)
    return folder


def evaluate(environment, code):
    command = [environment.executable, "-c", code]
    return subprocess.check_output(command, env=clean_variables(environment), text=True).strip()


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}
