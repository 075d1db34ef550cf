"""A public index has packages of the same names as a private one, in higher versions."""

import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from orchestrator.environments.building import build
from orchestrator.environments.index import releases
from orchestrator.environments.planning import plan
from orchestrator.environments.spec import Lock, Spec
from orchestrator.errors import BuildError, InputError
from orchestrator.model.environment import EnvironmentOptions
from tests.environments.conftest import Index

TIED = '[tool.uv.sources]\nCore = {index = "team"}\nunused = {index = "team"}\n'


@pytest.fixture
def private(index, tmp_path, monkeypatch):
    (tmp_path / "private").mkdir()
    private = Index(tmp_path / "private")
    private.add("core", "1.0", "2023-01-01", ["dep"], code="ORIGIN = 'private'")
    private.add("dep", "0.1", "2020-01-01")
    index.add("core", "1.0", "2021-01-01", code="ORIGIN = 'public'")
    index.add("core", "9.0", "2021-01-02", code="ORIGIN = 'public'")
    index.add("app", "1.0", "2023-01-01", ["core>=1"])
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    yield private
    private.stop()


def configure(private, settings="", rest=""):
    table = f'[[tool.uv.index]]\nname = "team"\nurl = "{private.url}"\n{settings}\n'
    Path("pyproject.toml").write_text(table + rest)


def origin(environment):
    command = [environment.executable, "-c", "import core; print(core.ORIGIN)"]
    return subprocess.check_output(command, text=True).strip()


def versions(package):
    return [release.version for release in releases(package)]


@pytest.mark.parametrize("text", ["core", "app==1.0"])
def test_an_explicit_index_supplies_what_is_tied_to_it_and_nothing_else(
    index, private, make, monkeypatch, cache, text
):
    assert origin(make(text, as_of="2023-01-31")) == "public"  # and the cache remembers it
    configure(private, "explicit = true", TIED)
    private.credentials = "me:hunter2"
    monkeypatch.setenv("UV_INDEX_TEAM_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_TEAM_PASSWORD", "hunter2")
    index.requests.clear()
    built = make(text, as_of="2023-01-31")
    assert origin(built) == "private"
    assert built.record.packages.items() - {("app", "1.0")} == {("core", "1.0"), ("dep", "1.5")}
    assert versions("core") == ["1.0"]
    assert plan(["core==1.0"], EnvironmentOptions()).specs[0].as_of == date(2023, 1, 31)
    assert not [path for path in index.requests if "core" in path or "unused" in path]
    files = filter(Path.is_file, cache.rglob("*"))
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_an_explicit_default_index_withdraws_the_public_one(index, private, make):
    private.add("unused", "1.0", "2023-01-01")
    configure(private, "explicit = true\ndefault = true", TIED)
    assert make("unused").record.packages == {"unused": "1.0"}
    with pytest.raises((BuildError, InputError)):
        make("lib")
    assert not index.requests


def test_sources_follow_their_markers_and_hold_below_the_project(private, monkeypatch):
    here, elsewhere = (f"marker = \"sys_platform {op} '{sys.platform}'\"" for op in ("==", "!="))
    entries = f'core = [{{index = "other", {elsewhere}}}, {{index = "team", {here}}}]'
    configure(private, "explicit = true", f"[tool.uv.sources]\n{entries}")
    Path("member").mkdir()
    Path("member/uv.toml").write_text("offline = false")
    monkeypatch.chdir("member")
    assert versions("core") == ["1.0"]


def test_a_source_that_names_no_defined_index_is_refused(private):
    Path("pyproject.toml").write_text(TIED)
    with pytest.raises(InputError, match="'team', which it does not define"):
        releases("core")


@pytest.mark.parametrize(
    ("variable", "strategy", "taken", "listed"),
    [
        ("UV_INDEX", "", "private", ["1.0"]),
        ("UV_INDEX", "unsafe-first-match", "private", ["1.0", "9.0"]),
        ("UV_INDEX", "unsafe-best-match", "public", ["1.0", "9.0"]),
        ("PIP_EXTRA_INDEX_URL", "", "public", ["1.0", "9.0"]),
        ("PIP_EXTRA_INDEX_URL", "first-index", "private", ["1.0"]),
    ],
)
def test_the_strategy_decides(private, make, monkeypatch, variable, strategy, taken, listed):
    monkeypatch.setenv(variable, private.url)
    monkeypatch.setenv("UV_INDEX_STRATEGY", strategy)
    assert (origin(make("app==1.0")), versions("core")) == (taken, listed)


def test_a_first_index_that_wants_a_password_is_not_passed_over(private):
    configure(private)
    private.credentials = "me:hunter2"
    with pytest.raises(BuildError, match="401"):
        releases("core")


@pytest.mark.parametrize("backend", ["uv", "virtualenv"])
@pytest.mark.parametrize(("settings", "rest"), [("", ""), ("explicit = true", TIED)])
def test_a_lock_without_hashes_is_installed_from_the_right_index(
    request, monkeypatch, cache, python, backend, settings, rest
):
    if backend == "virtualenv":  # the tool itself comes from the real index
        build(Spec("empty", python=python), backend)
    index, private = map(request.getfixturevalue, ("index", "private"))
    # A build tag makes pip prefer this file to any other of the same version.
    index.add("core", "1.0", "2021-01-01", tag="7-py3-none-any", code="ORIGIN = 'public'")
    configure(private, settings, rest)
    lock = Lock("app==1.0\ncore==1.0\n", ("app",))
    spec = Spec("locked", requirements=("app",), python=python, lock=lock)
    assert origin(build(spec, backend)) == "private"
