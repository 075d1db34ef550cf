"""What installs with pip or uv installs here."""

import os
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
import trustme

from orchestrator.environments.planning import plan
from orchestrator.environments.pythons import obtain
from orchestrator.environments.tools import Tools
from orchestrator.errors import BuildError, InputError
from orchestrator.model.environment import EnvironmentOptions
from tests.environments.conftest import Index

pytestmark = pytest.mark.usefixtures("index")
LIB = {"dep": "1.5", "lib": "1.0.0"}


def planned(text, **options):
    return plan([text], EnvironmentOptions(**options))


@pytest.fixture
def dead(tmp_path):
    """An address at which nothing listens any more."""
    server = Index(tmp_path)
    server.stop()
    return server.address


@pytest.fixture
def uv_toml(monkeypatch):
    monkeypatch.setenv("UV_CONFIG_FILE", os.path.abspath("uv.toml"))
    return Path("uv.toml")


@pytest.fixture
def company_tls(tmp_path, monkeypatch):
    """For a server whose authority is in the system's store, and in no setting of pip's or uv's."""
    authority, store = trustme.CA(), tmp_path / "store"
    store.mkdir()
    authority.cert_pem.write_to_path(store / "company.pem")
    subprocess.run(["openssl", "rehash", store], check=True)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(store))  # where OpenSSL has the system's store
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


def test_a_poetry_export_is_for_the_pythons_that_its_markers_name(make, python):
    marker = f'python_version >= "{python}" and python_full_version <= "{python}.99"'
    Path("r.txt").write_text(f"dep==1.5 ; {marker}\nlib==1.0.0 ; {marker}\n")
    assert planned("r.txt").specs[0].python == python
    assert make("r.txt").record.packages == LIB
    with pytest.raises(InputError, match=rf"not for Python 3\.8 .*\nChoose one of {python}\."):
        planned("r.txt", python="3.8")


def test_the_hashes_of_a_requirements_file_are_checked(make):
    Path("r.txt").write_text(f"lib==1.0.0 --hash=sha256:{'0' * 64}\n")
    with pytest.raises(BuildError, match="Hash mismatch"):
        make("r.txt")


def test_a_netrc_that_others_can_read(index, make, monkeypatch):
    index.credentials = "me:hunter2"
    Path(".netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    Path(".netrc").chmod(0o644)
    monkeypatch.setenv("HOME", os.getcwd())
    monkeypatch.delenv("NETRC", raising=False)
    assert make("lib==1.0.0").record.packages == LIB


def test_a_dead_extra_index_is_passed_over(make, monkeypatch, dead):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://{dead}/simple")
    assert make("lib==1.0.0").record.packages == LIB


@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", "http"), ("ALL_PROXY", "socks5")])
def test_a_host_is_exempt_from_a_proxy(make, monkeypatch, dead, variable, scheme):
    monkeypatch.setenv(variable, f"{scheme}://{dead}")
    monkeypatch.setenv("NO_PROXY", "[::1],fd00::/8,127.0.0.1")
    assert make("lib==1.0.0").record.packages == LIB


def test_a_busy_index_is_asked_again(index):
    index.busy = 2
    assert planned("lib==1.0").specs[0].name == "lib-1.0.0"
    assert index.requests == ["/simple/lib/"] * 3


def test_an_authority_in_the_systems_store(index, make, monkeypatch, company_tls):
    secure = Index(index.folder, company_tls)
    secure.files = index.files
    monkeypatch.setenv("PIP_INDEX_URL", secure.url)
    try:
        assert make("lib==1.0.0").record.packages == LIB
        monkeypatch.delenv("SSL_CERT_DIR")
        with pytest.raises(BuildError, match="certificate"):
            planned("dep")
    finally:
        secure.stop()


def test_uvs_https_proxy(index, make, monkeypatch, uv_toml, company_tls, dead):
    index.tunnel = company_tls
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.setenv("PIP_INDEX_URL", f"https://{dead}/simple")
    uv_toml.write_text(f'https-proxy = "http://{index.address}"')
    assert make("lib==1.0.0").record.packages == LIB


@pytest.mark.parametrize(
    "setting", ['find-links = ["wheels"]', '[[index]]\nurl = "wheels"\nformat = "flat"']
)
def test_a_folder_of_wheels_beside_uvs_settings(index, make, monkeypatch, uv_toml, setting):
    uv_toml.write_text(setting)
    Path("wheels").mkdir()
    shutil.copy(index.add("own", "1.0"), "wheels")
    del index.files["own"]
    monkeypatch.chdir(index.folder)
    assert make("own==1.0 lib==1.0.0").record.packages == LIB | {"own": "1.0"}


def test_uvs_mirror_of_interpreters(index, monkeypatch, uv_toml):
    uv_toml.write_text(f'python-install-mirror = "http://{index.address}/mirror"')
    monkeypatch.setenv("VERDIFF_CONDA_CHANNEL", index.url)
    with pytest.raises(BuildError, match="not on this machine"):
        obtain("3.9.2", Tools())
    assert any(path.startswith("/mirror/") for path in index.requests)


def parts(index, day):
    for number in range(9):
        index.add(f"part{number}", "1.0", day)
    return [f"part{number}==1.0" for number in range(9)]


def test_a_conda_freeze_with_a_version_that_the_index_lacks(index):
    index.add("mkl-random", "1.2.2", "2023-01-01")
    pins = parts(index, "2023-01-01")
    Path("freeze.txt").write_text("\n".join(["gone==1", "mkl-random==1.1.1", *pins[:8]]))
    result = planned("freeze.txt")
    assert result.specs[0].requirements == tuple(pins[:8])
    assert "mkl-random==1.1.1 is not in the package index" in result.notices[1].message


def test_many_pins_from_an_index_without_dates(index, make):
    Path("r.txt").write_text("\n".join(["lib==1.0.0", *parts(index, None)]))
    installed = make("r.txt").record.packages
    assert (len(installed), installed["dep"]) == (11, "1.5")


@pytest.mark.parametrize("more", ["", "tensorflow==2.12.0"])
def test_a_freeze_from_a_mac_keeps_its_tensorflow(index, more):
    index.add("tensorflow-macos", "2.12.0", "2023-03-01", tag="py3-none-no_such_platform")
    index.add("tensorflow", "2.12.0", "2023-03-01")
    Path("mac.txt").write_text(f"dep==1.5\nlib==1.0.0\ntensorflow-macos==2.12.0\n{more}")
    assert planned("mac.txt").specs[0].requirements[2:] == ("tensorflow==2.12.0",)


@pytest.mark.parametrize("package", ["tensorflow", "tensorflow-macos"])
def test_the_remedy_names_the_package_that_has_wheels(index, package):
    for name in ("tensorflow-cpu", "tensorflow"):
        index.add(name, "2.12.0", "2023-03-01", tag="py3-none-no_such_platform")
    index.add(package, "2.12.0", "2023-03-01")
    with pytest.raises(InputError, match=rf"Use {package}==2\.12\.0"):
        planned("tensorflow-cpu==2.12.0")
