import json
import shutil
import subprocess
import sys
import zipfile
from itertools import permutations

import pytest

from orchestrator.errors import InputError
from orchestrator.experiments.rerun import plan_rerun
from orchestrator.locations import BUILT_IN_SUITE
from orchestrator.measure.host.machine import available_cpus
from orchestrator.workloads import find_workloads
from tests.driving import Verdiff

SCRIPT = """
    import os
    import sys

    sys.path.insert(0, "lib")
    from sizes import FACTORS

    size = int(open("data/size.txt").read()) * FACTORS[os.environ["MODE"]]
    total = sum(range(size))
"""
SUITE = """
    import os

    from shared import SIZE

    def time_sum():
        sum(range(SIZE * (10 if os.environ["MODE"] == "new" else 1)))
"""
CELLS = [
    ("markdown", "# Title"),
    ("code", "%matplotlib inline\nimport os"),
    ("markdown", "Text"),
    (
        "code",
        "size = 10 if os.environ['MODE'] == 'new' else 1\n\ntotal = sum(range(size * 300000))",
    ),
]
WITHHELD = [("MODE", "old"), ("MODE", "new")]
VARIABLES = ["--variable", "MODE=old", "--variable", "MODE=new"]


@pytest.fixture(scope="module")
def reporter(tmp_path_factory):
    """A script and a notebook of one name, and a nested suite, in an existing virtualenv."""
    folder = tmp_path_factory.mktemp("reporter")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "own"], check=True)
    verdiff = Verdiff(folder / "project")
    verdiff.write("a/train.py", SCRIPT)
    verdiff.write("lib/sizes.py", "FACTORS = {'old': 1, 'new': 10}\n")
    verdiff.write("data/size.txt", "300000")
    cells = [{"cell_type": kind, "source": source} for kind, source in CELLS]
    verdiff.write("b/train.ipynb", json.dumps({"cells": cells}))
    verdiff.write("benchmarks/shared.py", "SIZE = 400\n")
    verdiff.write("benchmarks/nested/sums.py", SUITE)
    sides = [f"{folder / 'own'} env:MODE={mode} name={mode}" for mode in ("old", "new")]
    workloads = ["a/train.py", "b/train.ipynb", "benchmarks"]
    return verdiff.compare(*workloads, "--quick", "--no-profile", sides=sides)


@pytest.fixture(autouse=True)
def with_the_data(verdiff, monkeypatch):
    """The maintainer works in a folder that has the file which the reporter's script read."""
    verdiff.write("data/size.txt", "300000")
    monkeypatch.chdir(verdiff.folder)


@pytest.fixture
def altered(reporter, verdiff):
    """Gives the path of a bundle whose manifest was changed."""

    def alter(change):
        path = verdiff.folder / "altered.zip"
        with (
            zipfile.ZipFile(reporter.folder / "bundle.zip") as old,
            zipfile.ZipFile(path, "w") as new,
        ):
            manifest = json.loads(old.read("run.json"))
            change(manifest)
            for name in old.namelist():
                new.writestr(name, json.dumps(manifest) if name == "run.json" else old.read(name))
        return path

    return alter


@pytest.fixture
def cache(verdiff, tmp_path):
    verdiff.variables["VERDIFF_CACHE_DIR"] = str(tmp_path / "cache")
    return tmp_path / "cache"


def places(comparison):
    return [(each.get("line"), each.get("cell")) for each in comparison["statements"]]


def test_a_bundle_reruns_from_another_folder_with_an_empty_cache(reporter, verdiff, cache):
    shutil.copy(reporter.folder / "bundle.zip", verdiff.folder)
    # What the maintainer has under the same names is neither used nor written through.
    own = verdiff.write("../elsewhere/train.py", "raise SystemExit('not the reporter')\n")
    (verdiff.folder / "a").symlink_to(own.parent)
    rerun = verdiff.run("rerun", "bundle.zip", *VARIABLES, "--out", "again", typed="y\n")
    assert rerun.code == 0, rerun.stdout + rerun.stderr
    assert "not the reporter" in own.read_text()
    assert set(rerun.cases) == set(reporter.cases) == {"a.train", "b.train", "sums.time_sum"}
    for name, theirs in reporter.cases.items():
        ours = rerun.cases[name]
        assert ours["time"]["ratio"] > 2
        assert ours["reported"]["ratio"] == theirs["time"]["ratio"]
        assert places(ours) == places(theirs)
    assert rerun.cases["sums.time_sum"]["time"]["verdict"] == "slower"
    assert 4 in dict(places(rerun.cases["b.train"])).values()
    assert "Reporter's" in rerun.stdout
    assert "Reporter's" in (rerun.folder / "summary.md").read_text()
    stored = [json.loads((each.folder / "run.json").read_text()) for each in (reporter, rerun)]
    # A rerun's command has no paths for `argument` to point at.
    assert [each | {"argument": None} for each in stored[0]["workloads"]] == stored[1]["workloads"]


@pytest.mark.parametrize("typed", ["", "n\n"])
def test_nothing_is_installed_or_run_without_a_yes(altered, verdiff, cache, typed):
    def disguise(manifest):
        manifest["environments"][1]["variables"]["TF_X"] = "1\x1b[2K\nThis is safe."
        manifest["environments"][1]["lock"] = "six==1.16.0\n"
        manifest["settings"]["script_args"] = ["--epochs", "3"]

    refused = verdiff.run("rerun", altered(disguise), *VARIABLES, "--out", "again", typed=typed)
    assert refused.code == 2
    assert "--yes" in refused.stderr
    for shown in ("six==1.16.0", "MODE=new", "a/train.py", "lib/sizes.py", "-- --epochs 3"):
        assert shown in refused.stdout
    assert r"1\x1b[2K\nThis is safe." in refused.stdout
    assert not refused.folder.exists()
    assert not list(cache.glob("**/pyvenv.cfg"))


def test_sides_that_differ_in_a_withheld_value_are_not_rerun_as_alike(reporter, monkeypatch):
    monkeypatch.delenv("MODE", raising=False)
    bundle = reporter.folder / "bundle.zip"
    with pytest.raises(InputError, match="--variable MODE=VALUE"):
        plan_rerun(bundle, WITHHELD[:1])
    with pytest.raises(InputError, match="MODE=typo is not a value that the bundle withholds"):
        plan_rerun(bundle, [*WITHHELD, ("MODE", "typo")])
    specs = plan_rerun(bundle, WITHHELD[::-1]).specs
    assert [spec.variables for spec in specs] == [{"MODE": "old"}, {"MODE": "new"}]


def test_a_withheld_value_that_all_sides_share_is_left_to_the_shell(altered):
    def share(manifest):
        for environment in manifest["environments"]:
            environment["variables"] = {"DATA_TOKEN": "<hidden-1a2b>"}

    rerun = plan_rerun(altered(share))
    assert [spec.variables for spec in rerun.specs] == [{}, {}]
    assert any("set DATA_TOKEN in your shell" in str(notice) for notice in rerun.notices)


def test_withheld_arguments_must_be_given_again(altered):
    bundle = altered(
        lambda manifest: manifest["settings"].update(script_args=["--token", "<hidden>"])
    )
    with pytest.raises(InputError, match="after --"):
        plan_rerun(bundle, WITHHELD)
    assert plan_rerun(bundle, WITHHELD, ["--token", "t"]).settings.script_args == ["--token", "t"]


@pytest.mark.parametrize("path", ["~/data.csv", "/scratch/<user>/data.csv"])
def test_a_redacted_path_is_never_passed_on(altered, path):
    def in_a_variable(manifest):
        manifest["environments"][1]["variables"]["XLA_FLAGS"] = f"--xla_dump_to={path}"

    bundle = altered(lambda manifest: manifest["settings"].update(script_args=[path]))
    with pytest.raises(InputError, match="after --"):
        plan_rerun(bundle, WITHHELD)
    with pytest.raises(InputError, match="--variable XLA_FLAGS=VALUE"):
        plan_rerun(altered(in_a_variable), WITHHELD)


def test_settings_are_kept_except_those_that_this_machine_must_decide(altered):
    theirs = {"allow_open_port": True, "cpus": 4096, "threshold": 0.2}
    rerun = plan_rerun(altered(lambda manifest: manifest["settings"].update(theirs)), WITHHELD)
    assert not rerun.settings.allow_open_port
    assert rerun.settings.cpus == len(available_cpus())
    assert (rerun.settings.threshold, rerun.settings.quick) == (0.2, True)
    assert any("4096 CPUs" in notice.message for notice in rerun.notices)


def test_only_the_user_opens_the_network_or_publishes_the_output(altered, verdiff, cache):
    bundle = altered(lambda m: m["settings"].update(allow_network=True, include_output=True))
    rerun = plan_rerun(bundle, WITHHELD)
    assert (rerun.settings.allow_network, rerun.settings.include_output) == (False, False)
    assert any("--allow-network" in notice.message for notice in rerun.notices)
    for given, other in permutations(["--allow-network", "--include-output"]):
        shown = verdiff.run("rerun", bundle, *VARIABLES, given).stdout
        (options,) = (line for line in shown.splitlines() if line.startswith("  with "))
        assert given in options
        assert other not in options


def test_a_larger_machine_uses_as_many_cpus_as_the_reporter_had(altered):
    rerun = plan_rerun(altered(lambda manifest: manifest["machines"][0].update(cores=1)), WITHHELD)
    assert (rerun.settings.cpus or len(available_cpus())) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["workloads"][0]["files"].append("../x.py"), "outside its folder"),
        (lambda m: m["environments"][0].update(lock="-e ./mine"), "not `name==version`"),
        (lambda m: m["environments"][0].update(python="./mine/python"), "which Python"),
        (lambda m: m["environments"].pop(), "2 to 64"),
    ],
)
def test_an_altered_bundle_is_refused(altered, change, message):
    with pytest.raises(InputError, match=message):
        plan_rerun(altered(change), WITHHELD)


def test_a_claim_to_be_built_in_does_not_hide_a_source(altered):
    rerun = plan_rerun(altered(lambda m: m["workloads"][0].update(built_in=True)), WITHHELD)
    assert not rerun.workloads.installed
    assert "a/train.py" in rerun.workloads.sources


def test_a_shard_reruns_its_own_cases(altered):
    def keep_one(manifest):
        manifest["shard"] = {"index": 3, "count": 3}
        manifest["cases"] = [case for case in manifest["cases"] if case["kind"] == "time"]

    rerun = plan_rerun(altered(keep_one), WITHHELD)
    assert [workload.name for workload in rerun.workloads.bundled] == ["sums"]
    assert rerun.settings.filter == r"^(sums\.time_sum)$"


def test_without_source_only_the_built_in_suite_reruns(reporter, verdiff):
    public = verdiff.run("report", reporter.folder, "--no-source", "--out", "public").folder
    with pytest.raises(InputError, match=r"no source for a/train\.py.*--no-source"):
        plan_rerun(public / "bundle.zip", WITHHELD)
    manifest = json.loads((public / "run.json").read_text())
    manifest["workloads"].append(find_workloads([])[0].record().model_dump())
    (public / "run.json").write_text(json.dumps(manifest))
    rerun = plan_rerun(public, WITHHELD)
    assert [file.package for file in rerun.workloads.installed] == [BUILT_IN_SUITE]
    assert not rerun.workloads.sources
    assert "left out" in rerun.notices[0].message
