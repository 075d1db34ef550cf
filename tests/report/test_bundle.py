import json
import stat
import zipfile

import pytest
from click.testing import CliRunner

from orchestrator.cli.report import command
from orchestrator.errors import InputError
from orchestrator.store import bundle
from orchestrator.store.folder import load_run, save_run


def zip_of(path, entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return path


def report(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def link():
    entry = zipfile.ZipInfo("sources/link")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


def test_a_bundle_holds_the_whole_run(published, example, tmp_path):
    bundle.extract_bundle(published(*example) / "bundle.zip", tmp_path / "unpacked")
    run, stored = example[0], load_run(tmp_path / "unpacked")
    assert (stored.manifest, stored.visits, stored.sources) == (
        run.manifest,
        run.visits,
        run.sources,
    )
    assert "--hash=sha256:00ff" in (tmp_path / "unpacked/locks/new.txt").read_text()


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("../escaped", "outside"),
        ("sources/../../escaped", "outside"),
        ("{tmp}/escaped", "outside"),
        ("..\\escaped", "outside"),
        ("C:/escaped", "outside"),
        ("./run.json", "two files"),
        (link(), "link"),
    ],
)
def test_a_bad_entry_is_refused_before_anything_is_written(tmp_path, name, why):
    name = name.format(tmp=tmp_path) if isinstance(name, str) else name
    archive = zip_of(tmp_path / "b.zip", {"run.json": "{}", name: "x"})
    with pytest.raises(InputError, match=why):
        bundle.extract_bundle(archive, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [archive]


def test_a_link_already_in_the_folder_is_not_followed(tmp_path):
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/sources").symlink_to(tmp_path / "elsewhere")
    archive = zip_of(tmp_path / "b.zip", {"run.json": "{}", "sources/a.py": ""})
    with pytest.raises(InputError, match="outside"):
        bundle.extract_bundle(archive, tmp_path / "out")
    assert not any((tmp_path / "elsewhere").iterdir())


def test_a_bomb_is_refused(tmp_path):
    archive = zip_of(tmp_path / "b.zip", {"run.json": bytes(70 * 2**20)})
    with pytest.raises(InputError, match="unpacks to 70 MB, past the limit of 64 MB"):
        bundle.extract_bundle(archive, tmp_path / "out")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "b.zip").open("wb") as file:
        file.truncate(bundle.MAX_BUNDLE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 512 MB"):
        bundle.extract_bundle(tmp_path / "b.zip", tmp_path / "out")


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "_MAX_DIRECTORY_BYTES"])
def test_too_many_entries_are_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(bundle, limit, 10)
    archive = zip_of(tmp_path / "b.zip", dict.fromkeys(["run.json", *"abcdefghijk"], ""))
    with pytest.raises(InputError, match="more than the limit"):
        bundle.extract_bundle(archive, tmp_path / "out")


def test_other_files_get_a_clear_error(published, example, tmp_path):
    cut = tmp_path / "cut.zip"
    cut.write_bytes((published(*example) / "bundle.zip").read_bytes()[:5000])
    for archive, why in (
        (cut, "damaged"),
        (zip_of(tmp_path / "photos.zip", {"a.jpg": ""}), "not a verdiff bundle"),
        (zip_of(tmp_path / "bz.zip", {"run.json": ""}, zipfile.ZIP_BZIP2), "other than deflate"),
    ):
        with pytest.raises(InputError, match=why):
            bundle.extract_bundle(archive, tmp_path / "out")


def test_a_bundle_zipped_again_inside_a_folder_is_read(tmp_path):
    archive = zip_of(tmp_path / "b.zip", {"top/run.json": "{}", "__MACOSX/top/._run.json": ""})
    bundle.extract_bundle(archive, tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run.json"]


def test_report_renders_a_folder_and_its_bundle_alike(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_run(example[0], tmp_path / "run")
    assert "train.py" in report("run").output
    report("run/bundle.zip")
    (copy,) = (tmp_path / "reports").iterdir()
    for name in ("report.html", "summary.md", "summary.json", "bundle.zip"):
        assert (copy / name).read_bytes() == (tmp_path / "run" / name).read_bytes(), name
    comparisons = json.loads((copy / "summary.json").read_text())["comparisons"]
    assert {c["case"]: c["time"]["verdict"] for c in comparisons}["suite.time_quick"] == "faster"


def test_report_overwrites_nothing_and_can_leave_the_source_out(example, tmp_path):
    save_run(example[0], tmp_path / "run")
    with pytest.raises(InputError, match="not empty"):
        report(tmp_path / "run", "--out", tmp_path)
    report(tmp_path / "run", "--out", tmp_path / "public", "--no-source")
    files = [path for path in (tmp_path / "public").rglob("*") if path.is_file()]
    assert tmp_path / "public/report.html" in files
    assert not [path for path in files if b"secret_recipe" in path.read_bytes()]
    assert (tmp_path / "run/sources/train.py").exists()


def test_report_follows_no_link_out_of_a_run(example, tmp_path):
    save_run(example[0], tmp_path / "run")
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "run/sources/train.py").unlink()
    (tmp_path / "run/sources/train.py").symlink_to(tmp_path / "private.txt")
    with pytest.raises(InputError, match="is a link"):
        report(tmp_path / "run")


def test_impossible_data_gets_a_clear_error(example, tmp_path):
    example[0].manifest.comparison_count = 0
    example[0].manifest.cases[4].threshold = -2.0
    save_run(example[0], tmp_path / "run")
    with pytest.raises(InputError):
        report(tmp_path / "run")
