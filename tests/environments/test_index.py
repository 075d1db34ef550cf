import os
import shutil
from datetime import date
from pathlib import Path

import pytest

from orchestrator.environments.index import releases
from orchestrator.environments.planning import plan
from orchestrator.environments.settings import settings_for
from orchestrator.errors import BuildError
from orchestrator.model.environment import EnvironmentOptions


def test_releases_are_in_version_order_with_what_fits_this_platform(index):
    index.add_for("native", "1.10", "2021-01-01", "3.10 3.9")
    index.add("native", "1.9", "2022-01-01", tag="cp39-cp39-no_such_platform", yanked=True)
    assert [(r.version, r.uploaded, r.yanked, r.pythons) for r in releases("Native")] == [
        ("1.9", date(2022, 1, 1), True, []),
        ("1.10", date(2021, 1, 1), False, ["3.9", "3.10"]),
    ]
    assert releases("unknown") == []


def test_a_release_that_is_newer_than_the_stored_answer_is_found(index):
    releases("lib")
    index.add("lib", "4.0.0", "2024-05-01")
    assert plan(["lib==4.0.0"], EnvironmentOptions()).specs[0].as_of == date(2024, 5, 31)


def test_settings_come_from_pips_and_uvs_files(index, monkeypatch):
    Path("pip.conf").write_text("[install]\nindex_url = https://pip.invalid/simple/\n")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.path.abspath("pip.conf"))
    assert settings_for().tables[0]["url"] == "https://pip.invalid/simple"
    Path("uv.toml").write_text('[[index]]\nname = "my-team"\nurl = "https://uv.invalid/simple"\n')
    monkeypatch.setenv("UV_CONFIG_FILE", os.path.abspath("uv.toml"))
    monkeypatch.setenv("UV_INDEX_MY_TEAM_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_TEAM_PASSWORD", "p@ss")
    settings = settings_for()
    assert tuple(table["url"] for table in settings.tables) == (
        "https://me:p%40ss@uv.invalid/simple",
        "https://pip.invalid/simple",
    )
    assert settings.uv["index-strategy"] == "first-index"


def test_an_index_without_dates_degrades_with_a_notice(index, make):
    index.as_html = True
    assert "no upload dates" in plan(["lib==1.0.0"], EnvironmentOptions()).notices[0].message
    record = make("lib==1.0.0").record
    assert (record.as_of, record.packages["dep"]) == (None, "2.0")


@pytest.mark.parametrize("setting", ["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"])
def test_a_local_index_adds_its_packages_and_does_not_lift_the_date(
    index, make, monkeypatch, setting
):
    index.add("app", "1.0", "2023-01-01", ["private", "dep"])
    local = Path("local").absolute()
    for name, version in (("private", "0.1"), ("dep", "9.0")):
        wheel = index.add(name, version)
        index.files[name].pop()
        folder = local / name if setting == "PIP_EXTRA_INDEX_URL" else local
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, folder)
        if folder != local:
            (folder / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    del index.files["private"]
    monkeypatch.setenv(setting, local.as_uri())
    assert make("app==1.0").record.packages == {"app": "1.0", "dep": "1.5", "private": "0.1"}


def test_credentials_are_used_and_never_kept_or_shown(index, make, monkeypatch, cache):
    index.credentials = "me:hunter2"
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@{index.address}/simple")
    wheel = index.add("direct", "1.0")
    built = make(f"lib==1.0.0 http://me:hunter2@{index.address}/files/{wheel.name}")
    assert built.record.packages == {"dep": "1.5", "direct": "1.0", "lib": "1.0.0"}
    assert "hunter2" not in built.record.model_dump_json()
    index.credentials = "me:another"
    for text in ("lib==2.0.0", "unknown==1.0"):
        with pytest.raises(BuildError, match="credentials") as raised:
            make(text)
        assert "hunter2" not in str(raised.value)
    assert not [
        path for path in cache.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]
