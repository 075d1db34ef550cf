import pytest

from orchestrator.measure.protection import mirror


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "user" / "project"
    (root / "data").mkdir(parents=True)
    (root / "data" / "input.txt").write_text("input")
    (root / "weights.bin").write_text("weights")
    (root.parent / "beside.txt").write_text("beside")
    return root


def mirrored(project, tmp_path, named=""):
    layout = mirror.survey([project], named, 2**30, [])
    copy = mirror.Mirror(layout, tmp_path / "scratch")
    copy.reset()
    return layout, copy, copy.place_of(project)


def test_whatever_a_script_does_is_undone_and_never_reaches_the_user(project, tmp_path):
    _, copy, place = mirrored(project, tmp_path)
    (place / "weights.bin").write_text("trained")
    (place / "data" / "input.txt").unlink()
    (place / "data" / "cache").mkdir()
    (place / "data" / "cache" / "file").write_text("left behind")
    (place / "data").chmod(0o500)
    copy.reset()
    for folder in (place, project):
        contents = {p.name: p.read_text() for p in folder.rglob("*") if p.is_file()}
        assert contents == {"input.txt": "input", "weights.bin": "weights"}


def test_untouched_inputs_are_not_copied_again(project, tmp_path):
    _, copy, place = mirrored(project, tmp_path)
    before = (place / "weights.bin").stat()
    copy.reset()
    after = (place / "weights.bin").stat()
    assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_paths_above_the_folder_resolve(project, tmp_path):
    _, _, place = mirrored(project, tmp_path)
    assert (place / ".." / "beside.txt").read_text() == "beside"


def test_past_the_limit_only_files_that_the_script_names_are_copied(project, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "MAX_COPIED_BYTES", 1)
    layout, _, place = mirrored(project, tmp_path, named="'weights.bin'")
    assert not (place / "weights.bin").is_symlink()
    assert (place / "data" / "input.txt").is_symlink()
    assert layout.too_large == [project / "data" / "input.txt"]


def test_a_crowd_of_files_does_not_push_out_a_folder_that_the_script_names(
    project, tmp_path, monkeypatch
):
    monkeypatch.setattr(mirror, "MAX_ENTRIES", 5)
    for number in range(6):
        (project / f"{number}.jpg").touch()
    _, _, place = mirrored(project, tmp_path, named="data/input.txt")
    (place / "data" / "input.txt").write_text("overwritten")
    assert (project / "data" / "input.txt").read_text() == "input"
