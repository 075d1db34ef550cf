"""The wheel, in a new virtualenv, from a folder outside the checkout."""

import json
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from orchestrator.version import __version__
from tests.driving import ROOT, side


def run(*words, cwd, **variables):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        words, cwd=cwd, env=clean | variables, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The virtualenv's bin folder."""
    folder = tmp_path_factory.mktemp("installed")
    wheel = folder / f"verdiff-{__version__}-py3-none-any.whl"
    for words in (
        ["build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT],
        ["venv", "--python", sys.executable, "venv"],
        ["pip", "install", "--python", "venv", wheel],
    ):
        done = run(find_uv_bin(), *words, cwd=folder)
        assert done.returncode == 0, done.stderr
    return folder / "venv" / "bin"


def test_it_compares_a_users_script(installed, tmp_path):
    (tmp_path / "train.py").write_text("print(sum(range(100_000)))\n")
    words = ["compare", "train.py", "-e", side(), "-e", side(), "--quick", "--out", "out"]
    done = run(installed / "verdiff", *words, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    (comparison,) = json.loads((tmp_path / "out" / "summary.json").read_text())["comparisons"]
    assert (comparison["case"], comparison["output"]) == ("train", "equal")
    assert "<style>" in (tmp_path / "out" / "report.html").read_text()


def test_the_suite_and_the_environments_are_package_data(installed, tmp_path):
    code = "from orchestrator import locations as l; print(l.BUILT_IN_SUITE.parent, end='')"
    data = installed / run(installed / "python", "-c", code, cwd=tmp_path).stdout
    assert data.is_relative_to(installed.parent.resolve())
    for name in ("workloads", "envs"):
        shipped = {path.name for path in (data / name).iterdir() if path.is_file()}
        assert shipped == {path.name for path in (ROOT / name).iterdir() if path.is_file()}
        assert run(installed / "python", "-c", f"import {name}", cwd=tmp_path).returncode != 0


def test_version_and_completion(installed, tmp_path):
    assert (
        run(installed / "verdiff", "--version", cwd=tmp_path).stdout == f"verdiff {__version__}\n"
    )
    typed = {"COMP_WORDS": "verdiff compare -e tf1", "COMP_CWORD": "3"}
    offered = run(installed / "verdiff", cwd=tmp_path, _VERDIFF_COMPLETE="bash_complete", **typed)
    assert "tf1.15" in offered.stdout


def test_without_the_dask_extra_the_error_names_the_command_that_adds_it(installed, tmp_path):
    done = run(installed / "verdiff", "compare", "--scheduler", "unused", cwd=tmp_path)
    assert done.returncode == 2
    assert f"verdiff[dask] @ file://{installed.parents[1]}/verdiff-" in done.stderr
