import json
import shutil

import pytest

from orchestrator.errors import InputError
from orchestrator.experiments.merge import merge
from orchestrator.progress import Progress
from tests.driving import Verdiff

SUITE = """
    import os

    WORK = 400 if os.environ["TF_TEST_SIDE"] == "old" else 4000

    def time_changed():
        sum(range(WORK))

    def time_steady():
        sum(range(400))
"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Three cases in four shards: the last has none, and only the third runs the script."""
    verdiff = Verdiff(tmp_path_factory.mktemp("shards"))
    verdiff.write("bench.py", SUITE)
    verdiff.write("helper.py", "SIZE = 100_000\n")
    verdiff.write("script.py", "import helper\nprint(sum(range(helper.SIZE)))\n")
    for index in range(1, 5):
        profile = [] if index == 1 else ["--no-profile"]
        options = ["--quick", *profile, "--shard", f"{index}/4", "--out", f"s{index}"]
        verdiff.compare("bench.py", "script.py", *options)
    return verdiff.folder


@pytest.fixture
def shards(measured, verdiff):
    for index in range(1, 5):
        shutil.copytree(measured / f"s{index}", verdiff.folder / f"s{index}")
    return [verdiff.folder / f"s{index}" for index in range(1, 5)]


def edit(shard, change):
    manifest = json.loads((shard / "run.json").read_text())
    change(manifest)
    (shard / "run.json").write_text(json.dumps(manifest))


def own_comparisons(shards):
    summaries = (json.loads((shard / "summary.json").read_text()) for shard in shards)
    return {each["case"]: each for summary in summaries for each in summary["comparisons"]}


def test_every_case_keeps_the_verdict_and_interval_of_its_shard(verdiff, shards):
    given = ["s3", "s1/bundle.zip", "s4", "s2"]
    merged = verdiff.run("merge", *given, "--out", "all", "--fail-on", "slower")
    assert merged.code == 1, merged.stderr
    assert merged.summary["complete"]
    assert "shard" not in merged.summary
    assert len(merged.cases) == 3
    assert merged.cases == own_comparisons(shards)
    assert merged.cases["bench.time_changed"]["time"]["verdict"] == "slower"
    assert (merged.folder / "sources" / "helper.py").is_file()
    assert list((merged.folder / "profiles").glob("*.prof"))


def test_a_missing_and_a_partial_shard_give_a_partial_report(verdiff, shards):
    edit(shards[2], lambda manifest: manifest.update(complete=False))
    merged = verdiff.run("merge", "s1", "s3", "--out", "all", "--fail-on", "slower")
    assert merged.code == 3
    assert not merged.summary["complete"]
    assert set(merged.cases) == {"bench.time_changed", "script"}
    for text in (merged.stderr, (merged.folder / "report.html").read_text()):
        assert "Shards 2 and 4 of 4 are missing" in text
        assert "Shard 3 of 4 is partial" in text


def test_resume_measures_what_a_merge_lacked(verdiff, shards, measured):
    shutil.copytree(
        measured, verdiff.folder, ignore=shutil.ignore_patterns("s?"), dirs_exist_ok=True
    )
    assert merge([shards[0], shards[2]], verdiff.folder / "all", Progress()).exit_code() == 3
    resumed = verdiff.run("compare", "--resume", "--no-profile", "--out", "all")
    assert resumed.code == 0, resumed.stderr
    assert len(resumed.cases) == 3
    assert not any("missing" in warning for warning in resumed.summary["warnings"])


def test_shards_from_two_hosts_keep_their_machines(verdiff, shards):
    ours = json.loads((shards[1] / "run.json").read_text())["machines"][0]["id"]

    def move(manifest):
        manifest["machines"][0].update(id="f00ba4", cpu="Other CPU", cores=96)
        for environment in manifest["environments"]:
            environment["python_id"] = "another binary"

    edit(shards[1], move)
    samples = shards[1] / "samples.jsonl"
    samples.write_text(samples.read_text().replace(f'"{ours}"', '"f00ba4"'))
    merged = verdiff.run("merge", *shards, "--out", "all")
    assert merged.code == 0, merged.stderr
    assert {case: each["machine"] for case, each in merged.cases.items()} == {
        "bench.time_changed": ours,
        "bench.time_steady": "f00ba4",
        "script": ours,
    }
    assert "96 CPUs, which can change a ratio" in merged.stderr
    page = (merged.folder / "report.html").read_text()
    assert "f00ba4" in page
    assert "Other CPU" in page


def test_an_environment_that_one_host_could_not_build_fails_only_its_cases(verdiff, shards):
    def fail(manifest):
        manifest["environments"][1] = {
            "name": manifest["environments"][1]["name"],
            "failure": "Full.",
        }

    edit(shards[0], fail)
    merged = verdiff.run("merge", *shards, "--out", "all")
    assert merged.code == 3
    assert merged.cases["bench.time_changed"]["time"]["verdict"] == "failed"
    assert merged.cases["script"]["time"] == own_comparisons(shards)["script"]["time"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["shard"].update(index=1), "1 of 4 is repeated"),
        (lambda m: m["shard"].update(count=5), "N of --shard I/N: 4 against 5"),
        (lambda m: m.update(shard=None), "s2 is not a shard"),
        (lambda m: m["settings"].update(threshold=0.1), "--threshold: 5% against 10%"),
        (lambda m: m["settings"].update(filter="x"), "-k: none against x"),
        (lambda m: m["environments"][1].update(python="3.9.1"), "Python of .* against 3.9.1"),
        (lambda m: m["environments"][0]["packages"].update(numpy="0.1"), "numpy .* against 0.1"),
        (lambda m: m["workloads"][0].update(digest="0"), "contents of the workload bench"),
        (lambda m: m["workloads"].pop(), r"workloads: \[bench, script\] against \[bench\]"),
        (lambda m: m.update(job_count=7), "number of cases found: 3 against 7"),
    ],
)
def test_a_shard_of_another_comparison_is_refused(shards, change, message):
    edit(shards[1], change)
    out = shards[0].parent / "all"
    with pytest.raises(InputError, match=message):
        merge(shards, out, Progress())
    assert not out.exists()


def test_a_shard_and_its_own_bundle_are_one_shard_repeated(verdiff, shards):
    merged = verdiff.run("merge", *shards, "s2/bundle.zip", "--out", "all")
    assert merged.code == 2
    assert "Shard 2 of 4 is repeated" in merged.stderr
