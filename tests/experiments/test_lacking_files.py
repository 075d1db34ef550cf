"""A run names the files that its workload read, and `rerun` says which of them are missing."""

import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest

from orchestrator.errors import InputError
from orchestrator.experiments.rerun import plan_rerun
from orchestrator.model.files_read import folded
from orchestrator.report.wording.lacking_files import describe_lacking_files
from orchestrator.store.folder import load_run
from tests.driving import Verdiff

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has inotify.")

SCRIPT = """
    import glob, mmap, os, sqlite3, subprocess
    import helper

    if not os.fork():  # it runs to the script's end, as a careless fork does
        open("forked.txt").read()
    else:
        os.wait()
        for epoch in range(7):  # more events than a queue holds
            for path in glob.glob("images/*/*"):
                open(path).read()
        open("conf/" + "qui" + "rky.yml").read()
        open("../shared/labels.csv").read()
        open("linked/rows.csv").read()
        sqlite3.connect("native.db").execute("select * from t").fetchall()
        subprocess.run(["cat", "by_child.txt"], check=True)
        with open("weights.bin", "rb") as file:
            helper.kept = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for name in ("results.csv", "new.csv", "old_frames/7.png", "old_frames/new.png"):
            with open(name, "w") as file:
                file.write("1")
            open(name).read()
        os.listdir("old_frames")
        open(".hidden").read()
        if os.path.exists("optional.yml"):
            open("optional.yml").read()
        total = sum(range(200000))
"""
PLAIN = ["../shared/labels.csv", "by_child.txt", "conf/quirky.yml", "forked.txt", "weights.bin"]
READ = sorted([*PLAIN, "images/", "linked/rows.csv", "native.db"])
QUICK = ("--quick", "--no-profile")


def files_read(outcome):
    return {each.name: each.files_read for each in load_run(outcome.folder).manifest.workloads}


def make_project(folder):
    verdiff = Verdiff(folder / "project")
    verdiff.write("train.py", SCRIPT)
    verdiff.write("helper.py", "")
    images = (f"images/{kind}/{n}.png" for kind in ("cats", "dogs") for n in range(1300))
    frames = (f"old_frames/{n}.png" for n in range(300))
    for name in (*PLAIN, *images, *frames, "../disk/rows.csv", "results.csv", "unused", ".hidden"):
        verdiff.write(name, "1")
    (verdiff.folder / "linked").symlink_to(folder / "disk")
    with closing(sqlite3.connect(verdiff.folder / "native.db")) as database:
        database.execute("create table t (a)")
    return verdiff


@pytest.fixture(scope="module")
def reporter(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("reporter")).compare("train.py", *QUICK)


@pytest.fixture
def bundle(reporter, verdiff, monkeypatch):
    verdiff.folder.mkdir(exist_ok=True)
    monkeypatch.chdir(verdiff.folder)
    return reporter.folder / "bundle.zip"


def test_a_run_names_what_was_read_and_was_not_written_first(reporter):
    assert files_read(reporter) == {"train": READ}
    sentence = describe_lacking_files(load_run(reporter.folder).manifest)
    assert "it lacks ../shared/labels.csv, by_child.txt, conf/quirky.yml" in sentence


def test_the_names_are_the_same_in_a_copy_of_the_folder(tmp_path):
    outcome = make_project(tmp_path).compare("train.py", *QUICK, "--allow-writes")
    assert files_read(outcome) == {"train": READ}


def test_rerun_names_the_missing_files_before_any_question_or_build(bundle, verdiff, tmp_path):
    verdiff.variables["VERDIFF_CACHE_DIR"] = str(tmp_path / "cache")
    verdiff.write("by_child.txt", "2")
    (verdiff.folder / "images").mkdir()
    refused = verdiff.run("rerun", bundle, "--yes", "--out", "again")
    assert (refused.code, refused.stdout) == (2, "")
    assert [name for name in READ if name not in refused.stderr] == ["by_child.txt"]
    assert "cannot be rerun as it is" in refused.stderr
    assert "--without-files" in refused.stderr
    assert not refused.folder.exists()
    assert not list(tmp_path.glob("cache/**/pyvenv.cfg"))


def test_without_source_no_name_is_published(reporter, verdiff):
    def holding(folder):
        with zipfile.ZipFile(folder / "bundle.zip") as bundle:
            return [name for name in bundle.namelist() if b"quirky" in bundle.read(name)]

    public = verdiff.run("report", reporter.folder, "--no-source", "--out", "public").folder
    assert "run.json" in holding(reporter.folder)
    assert not holding(public)
    assert not describe_lacking_files(load_run(public).manifest)


def test_each_kind_of_workload_is_watched_and_a_secret_name_is_hidden(verdiff):
    verdiff.variables["ACME_TOKEN"] = secret = "hunter2hunter2x"
    for name in ("tests/rows.csv", "benchmarks/rows.csv", f"{secret}.json", "pytest.ini"):
        verdiff.write(name, "")
    beside = "import pathlib\nROWS = pathlib.Path(__file__).with_name('rows.csv')\n"
    verdiff.write("tests/test_a.py", beside + "def test_a():\n    ROWS.read_text()\n")
    verdiff.write("benchmarks/b.py", beside + "def time_b():\n    ROWS.read_text()\n")
    verdiff.write("c.py", "import os\nopen(os.environ['ACME_TOKEN'] + '.json').read()\n")
    found = files_read(verdiff.compare("tests", "benchmarks", "c.py", *QUICK))
    assert sorted(found.values()) == [
        ["<hidden>.json"],
        ["benchmarks/rows.csv"],
        ["tests/rows.csv"],
    ]


def test_no_name_starts_above_the_home_folder(verdiff):
    verdiff.variables["HOME"] = str(verdiff.folder / "jane")
    verdiff.write("jane/job/rows.csv", "1")
    verdiff.write("jane/job/a.py", "open(__file__.replace('a.py', 'rows.csv')).read()\n")
    assert files_read(verdiff.compare("jane/job/a.py", *QUICK)) == {"a": ["rows.csv"]}


def test_a_command_names_its_configuration_but_not_the_script_in_the_bundle(verdiff):
    verdiff.write("job.yml", "1")
    verdiff.write("go.sh", "python -c \"open('job.yml').read()\"\n")
    found = files_read(verdiff.compare("--run", "bash go.sh", *QUICK))
    assert list(found.values()) == [["job.yml"]]


def test_a_bundle_reruns_without_a_file_that_was_optional(verdiff, tmp_path):
    verdiff.write("cached.txt", "1")
    verdiff.write(
        "a.py", "import os\nif os.path.exists('cached.txt'):\n    open('cached.txt').read()"
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    sides = [f"{tmp_path / 'own'} env:TF_TEST_SIDE={number}" for number in (1, 2)]
    bundle = verdiff.compare("a.py", *QUICK, sides=sides).folder / "bundle.zip"
    (verdiff.folder / "cached.txt").unlink()
    assert "lacks cached.txt" in verdiff.run("rerun", bundle, "--yes").stderr
    rerun = verdiff.run("rerun", bundle, "--yes", "--without-files", "--out", "again")
    assert rerun.code == 0, rerun.stderr
    assert "read cached.txt, which this folder lacks" in rerun.stdout
    assert rerun.only["time"]["verdict"] != "failed"
    assert "cached.txt" in str(plan_rerun(bundle, script_args=["other.txt"]).notices)


@pytest.mark.parametrize(
    ("entry", "near_miss", "match"),
    [
        ("a[1].csv", "a1.csv", "a[1].csv"),
        ("data/images/", "data/rows.csv", "data/images/mine/1.png"),
        ("*.png", "inner/1.png", "1.png"),
        ("keys/<hidden>.json", "keys/a.txt", "keys/a.json"),
        ("runs/<user>-1/a.csv", "runs/jo-2/a.csv", "runs/jo-1/a.csv"),
    ],
)
def test_what_satisfies_an_entry(bundle, verdiff, entry, near_miss, match):
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(".bundle")
    path = verdiff.folder / ".bundle/run.json"
    manifest = json.loads(path.read_text())
    manifest["workloads"][0]["files_read"] = [entry]
    for environment in manifest["environments"]:
        environment.update(lock="", packages={}, private={}, variables={})
    path.write_text(json.dumps(manifest))
    verdiff.write(near_miss, "")
    with pytest.raises(InputError, match="cannot be rerun as it is"):
        plan_rerun(path)
    verdiff.write(match, "")
    assert plan_rerun(path).workloads.bundled


def test_many_files_are_one_entry_and_stay_one():
    many = [f"{place}{n}.png" for place in ("", "../", "../a/b/", "c/d/") for n in range(9)]
    entries = folded([*many, "x.yml", "conf/y.yml"])
    assert entries == ["*.png", "../*.png", "../a/b/", "c/d/", "conf/y.yml", "x.yml"]
    assert folded([*entries, "z.png", "c/d/e/z.png", "c/z.yml"]) == sorted([*entries, "c/z.yml"])
