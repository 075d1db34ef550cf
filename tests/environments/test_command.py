"""`verdiff envs`."""

import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from orchestrator.cli.envs import command
from orchestrator.environments import cache as store
from orchestrator.environments.building import remove
from orchestrator.errors import BuildError, InputError

pytestmark = pytest.mark.usefixtures("index")


def envs(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def test_build_goes_on_after_a_failure_and_list_gives_sizes(python):
    with pytest.raises(BuildError, match="Cannot build"):
        envs("build", "lib==1.1.1 dep==2.0", "lib==1.0.0", "--python", python)
    (row,) = (line for line in envs("list").splitlines() if line.startswith("lib-"))
    assert row.startswith("lib-1.0.0")
    assert " MB " in row


def test_prune_goes_by_age_and_spares_what_is_in_use(make, cache):
    old, recent, used = (make(f"dep=={version}") for version in ("1.0", "1.5", "2.0"))
    names = ("downloads", "environments", "interpreters", "index")
    not_ours = [cache / name / "mine" / "notes.json" for name in names]
    for path in not_ours:
        path.parent.mkdir(parents=True)
        path.touch()
    store.release(old.folder)
    store.release(recent.folder)
    os.utime(old.folder, (0, 0))
    assert "Removed dep-1.0" in envs("prune")
    assert [each.folder.exists() for each in (old, recent, used)] == [False, True, True]
    with pytest.raises(InputError, match=r"Did you mean dep-1\.5"):
        envs("prune", "dep1.5")
    assert "Kept dep-2.0, which is in use" in envs("prune", "--all")
    assert [each.folder.exists() for each in (recent, used)] == [False, True]
    store.release(used.folder)
    envs("prune", "--all")
    assert store.total_size() == 0
    assert all(path.exists() for path in not_ours)


def test_remove_frees_the_download_too(make, cache):
    remove([make("lib==1.0.0").folder])
    assert not list(cache.rglob("lazy.py"))
    assert make("lib==1.0.0").record.packages["lib"] == "1.0.0"


def test_a_lock_holds_until_its_toml_changes(index, make, python):
    toml = Path("prod.toml")
    toml.write_text(f'python = "{python}"\nrequirements = ["lib==1.0.*"]\n')
    envs("lock", "prod.toml")
    assert "127.0.0.1" not in Path("prod.lock").read_text()
    index.add("lib", "1.0.3", "2023-02-02", ["dep"])
    index.add("dep", "1.6", "2023-02-02")
    assert make("prod.toml").record.packages == {"dep": "1.5", "lib": "1.0.1"}
    toml.write_text(f'python = "{python}"\nrequirements = ["lib==1.0.0"]\n')
    assert "changed since it was locked" in envs("build", "prod.toml")


def test_a_lock_from_another_platform_keeps_its_versions(index, make, python):
    Path("prod.toml").write_text(f'python = "{python}"\nrequirements = ["lib==1.0.0"]\n')
    envs("lock", "prod.toml")
    header = Path("prod.lock").read_text().splitlines()[1].replace("platform=", "platform=not-")
    Path("prod.lock").write_text(f"{header}\ndep==1.0\nlib==1.0.0\nonly-there==1.0\n")
    assert make("prod.toml").record.packages == {"dep": "1.0", "lib": "1.0.0"}
