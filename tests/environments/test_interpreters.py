import os
import sys

import pytest

from orchestrator.environments.pythons import find, obtain
from orchestrator.environments.tools import Tools
from orchestrator.errors import BuildError


@pytest.fixture
def no_pythons(cache, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "uv"))
    return tmp_path


def test_a_shim_that_fails_is_passed_over(no_pythons, python):
    shim = no_pythons / "bin" / f"python{python}"
    shim.write_text("#!/bin/sh\necho 'command not found' >&2\nexit 127\n")
    shim.chmod(0o755)
    assert find(python).executable.samefile(os.path.realpath(sys.executable))


def test_a_name_is_not_taken_for_the_version(no_pythons):
    (no_pythons / "bin" / "python3.7").symlink_to(sys.executable)
    assert find("3.7") is None


def test_a_fetch_that_fails_says_what_to_do(no_pythons, index, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", index.url)
    monkeypatch.setenv("VERDIFF_CONDA_CHANNEL", index.url)
    with pytest.raises(BuildError, match=r"(?s)Python 3\.8 is not on this machine.*--python PATH"):
        obtain("3.8", Tools())
    assert any("cpython-3.8" in path or "repodata" in path for path in index.requests)


def test_python_37_is_fetched_once(no_pythons):
    steps = []
    fetched = obtain("3.7", Tools(on_progress=steps.append))
    assert fetched.version.startswith("3.7.")
    assert obtain("3.7", Tools(on_progress=steps.append)) == fetched
    assert steps == ["fetching Python 3.7"]
