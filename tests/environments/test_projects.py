"""The files that projects have."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from orchestrator.environments.building import build
from orchestrator.environments.planning import plan
from orchestrator.environments.projects import POETRY
from orchestrator.environments.tools import Tools
from orchestrator.errors import BuildError, InputError
from orchestrator.model.environment import EnvironmentOptions

PROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.9,<3.13"
dependencies = ["lib==1.0.0", "old; python_version < '3.10'"]
optional-dependencies = {plots = ["plot"], all = ["app[plots]"]}
[dependency-groups]
dev = ["check"]
bench = ["timer", {include-group = "dev"}]
"""


def planned(text, **options):
    return plan([text], EnvironmentOptions(**options)).specs[0]


def names(text, python="3.11"):
    return {re.split("[ <=>@]", line)[0] for line in planned(text, python=python).requirements}


def uv(*words):
    subprocess.run([find_uv_bin(), "--quiet", "--no-cache", *words], check=True)


def spoil_hashes(path):
    path.write_text(re.sub("[0-9a-f]{64}", "0" * 64, path.read_text()))


@pytest.fixture
def project(unconfigured_index):
    for name in ("old", "plot", "check", "timer"):
        unconfigured_index.add(name, "1.0", "2022-01-01")
    Path("pyproject.toml").write_text(PROJECT)


@pytest.fixture
def uv_lock(index, project):
    """It holds dep 2.0, which neither the default date nor today's would give."""
    uv("lock", "--default-index", index.url)
    index.add("dep", "3.0", "2024-06-01")
    return Path("uv.lock")


def test_a_uv_lock_is_installed_as_locked_from_its_own_index(index, uv_lock, make, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/nothing")
    before = sorted(os.listdir())
    assert make("uv.lock").record.packages == {"check": "1.0", "dep": "2.0", "lib": "1.0.0"}
    assert sorted(os.listdir()) == before
    spoil_hashes(uv_lock)
    with pytest.raises(BuildError, match="Hash mismatch"):
        make("uv.lock")


def test_a_uv_lock_under_another_name_is_reused_offline(index, uv_lock, make):
    built = make("uv.lock")
    index.stop()
    Path("before.lock").write_text(uv_lock.read_text(), "utf-16")  # as PowerShell's `>` saves it
    with pytest.raises(InputError, match=r"before\.lock is saved as UTF-16"):
        make("before.lock")
    Path("before.lock").write_text(uv_lock.read_text(), "utf-8-sig", newline="\r\n")
    assert make("before.lock").folder == built.folder


def test_a_lock_of_an_earlier_uv_is_read_without_its_project(uv_lock):
    Path("before.lock").write_text(re.sub(r"\nrevision = .*", "  # old", uv_lock.read_text()))
    assert names("before.lock") == {"lib", "dep", "check"}
    assert names("before.lock groups= extras=plots") == {"lib", "dep", "plot"}


@pytest.mark.parametrize("name", ["uv.lock", "pyproject.toml"])
def test_groups_extras_and_pythons(uv_lock, name):
    assert names(name) - {"dep"} == {"lib", "check"}
    assert names(f"{name} groups= extras=All", "3.9") - {"dep"} == {"lib", "old", "plot"}
    assert names(f"{name} groups=bench") - {"dep"} == {"lib", "check", "timer"}
    assert planned(name).python in ("3.9", "3.10", "3.11", "3.12")
    with pytest.raises(InputError, match=r"Choose one of 3\.9, 3\.10, 3\.11, 3\.12\."):
        planned(name, python="3.13")
    with pytest.raises(InputError, match="gpu"):
        planned(f"{name} extras=gpu")


def test_a_requirement_after_a_lock_moves_only_itself(uv_lock, make):
    moved = make("uv.lock groups= lib==1.0.1").record.packages
    assert moved == {"dep": "2.0", "lib": "1.0.1"}
    assert make("uv.lock groups= lib==1.1.1").record.packages["dep"] == "1.5"


def test_a_pylock_without_an_index_is_installed_from_its_urls(index, uv_lock, make):
    uv("export", "--frozen", "--no-emit-project", "--no-dev", "-o", "pylock.toml")
    lock = Path("pylock.toml")
    lock.write_text(re.sub("(?m)^index = .*", "", lock.read_text()))
    index.files.clear()
    assert make("pylock.toml").record.packages == {"dep": "2.0", "lib": "1.0.0"}
    spoil_hashes(lock)
    with pytest.raises(BuildError, match="Hash mismatch"):
        make("pylock.toml")


def test_a_pyproject_with_uvs_sources_and_overrides(index, make):
    shutil.copy(index.add("mine", "0.1"), ".")
    Path("pyproject.toml").write_text(
        '[project]\nname = "app"\ndependencies = ["lib==1.1.1", "mine"]\n[tool.uv]\n'
        'override-dependencies = ["dep==2.0"]\nexclude-newer = "2024-02-01"\n'
        'sources.mine.path = "mine-0.1-py3-none-any.whl"\n'
    )
    del index.files["mine"]
    assert make("pyproject.toml").record.packages == {"dep": "2.0", "lib": "1.1.1", "mine": "0.1"}


def test_a_project_for_one_patch_of_python_gets_it(index):
    Path("pyproject.toml").write_text(
        '[project]\nname = "app"\nrequires-python = ">=3.9,<3.9.7"\ndependencies = ["lib"]'
    )
    assert planned("pyproject.toml").python == "3.9.6"


def test_a_pipfile_lock(index, make, python):
    def entry(name, position, version, **more):
        digest = index.files[name][position]["hashes"]["sha256"]
        return {"version": f"=={version}", "hashes": [f"sha256:{digest}"], **more}

    lock = {
        "_meta": {"requires": {"python_version": python}, "sources": [{"url": index.url}]},
        "default": {
            "lib": entry("lib", 0, "1.0.0"),
            "app": {"path": ".", "editable": True},
            "elsewhere": {"version": "==1", "markers": "os_name == 'java'"},
        },
        "develop": {"dep": entry("dep", 0, "1.0")},
    }
    Path("Pipfile.lock").write_text(json.dumps(lock))
    spec = planned("Pipfile.lock")
    assert (spec.python, spec.requirements) == (python, ("lib==1.0.0",))
    assert make("Pipfile.lock groups=dev").record.packages == {"dep": "1.0", "lib": "1.0.0"}
    spoil_hashes(Path("Pipfile.lock"))
    with pytest.raises(BuildError, match="Hash mismatch"):
        make("Pipfile.lock")


def test_a_poetry_project(unconfigured_index, project, make):
    """Downloads Poetry from the machine's own index."""
    Path("pyproject.toml").write_text(
        f"""
        [tool.poetry]
        package-mode = false
        source = [{{name = "team", url = "{unconfigured_index.url}"}}]
        extras.plots = ["plot"]
        group.dev.dependencies.check = "*"
        group.bench = {{optional = true, dependencies.timer = "*"}}
        [tool.poetry.dependencies]
        python = "^3.10"
        lib = {{version = "~1.0", source = "team"}}
        plot = {{version = "*", optional = true}}
        """
    )
    variables = {"POETRY_VIRTUALENVS_CREATE": "false", "POETRY_CACHE_DIR": os.path.abspath(".c")}
    Tools().tool(POETRY, "poetry", "lock", **variables)
    unconfigured_index.add("dep", "3.0", "2024-06-01")
    assert make("poetry.lock").record.packages == {"check": "1.0", "dep": "2.0", "lib": "1.0.1"}
    for name in ("poetry.lock", "pyproject.toml"):
        assert names(f"{name} groups=bench extras=plots") - {"dep"} == {"lib", "plot", "timer"}
        with pytest.raises(InputError, match=r"not for Python 3\.9"):
            planned(name, python="3.9")


def test_a_conda_environment_with_a_pip_section(index):
    """Downloads from conda-forge."""
    index.add("needs-six", "1.0", "2023-01-01", ["six"], code="import six")
    Path("environment.yml").write_text(
        "channels: [conda-forge]\nvariables: {FAST: 0}\n"
        "dependencies:\n- python=3.7\n- six=1.16\n- pip:\n  - needs-six\n  - lib==1.0.0\n"
    )
    spec, other = plan(["environment.yml", "lib==2.0.0"], EnvironmentOptions()).specs
    record = build(spec).record
    assert (record.python[:4], other.python, record.variables) == ("3.7.", "3.7", {"FAST": "0"})
    assert record.packages.items() >= {("six", "1.16.0"), ("dep", "1.5"), ("needs-six", "1.0")}
    index.stop()
    assert build(planned("environment.yml")).cached


@pytest.mark.parametrize(
    ("name", "content", "hint"),
    [
        ("uv.lock", "version = 1\n<<<<<<< HEAD\n", "line 2"),
        ("Pipfile.lock", "{}", "'_meta' is missing"),
        ("Pipfile", "[packages]", "Pipfile.lock"),
        ("pylock.toml", 'lock-version = "9"\ncreated-by = "x"\npackages = []', "version 9"),
        ("old.lock", '[metadata]\ncontent-hash = ""', "beside the pyproject.toml"),
        ("r.txt groups=dev", "lib", "apply only to a project"),
    ],
)
def test_a_bad_file_names_its_cause(index, name, content, hint):
    Path(name.split()[0]).write_text(content)
    with pytest.raises(InputError, match=hint):
        planned(name)


def test_a_damaged_uv_lock_is_not_blamed_on_a_package(index):
    Path("uv.lock").write_text("")
    with pytest.raises(InputError) as raised:
        planned("uv.lock")
    assert "merge conflict" in raised.value.remedy
