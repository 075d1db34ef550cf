"""Whole searches. Most follow a value that the library reports, which no busy machine can blur."""

import json
import signal
import subprocess
import sys

import pytest

from tests.driving import side, wait_for

TRACKED = """
    import lib

    def track_steady():
        return 7

    def track_cost():
        return lib.work()
"""


def release(publish, **costs):
    for version, cost in costs.items():
        publish("lib", version[1:].replace("_", "."), f"return {cost}")


def succeed(verdiff, words):
    outcome = verdiff.run(*words)
    assert outcome.code == 0, outcome.stdout + outcome.stderr
    return outcome


def test_bisect_survives_an_interruption_and_a_kill(verdiff, publish, search, cached_environments):
    release(publish, v1_0=1, v1_1=1, v1_2="1 / 0", v1_3=1, v1_4rc1=3, v1_4=3, v1_5=3, v2_0=1)
    verdiff.write("bench.py", TRACKED)
    words = search("bisect", "bench.py", "lib==1.0", "lib==1.5")
    trials = verdiff.folder / "out" / "trials"

    def begun():
        return len(list(trials.glob("*/run.json")))

    process = verdiff.start(*words)
    wait_for(lambda: begun() >= 2)
    process.send_signal(signal.SIGINT)
    partial = verdiff.finish(process)
    assert partial.code == 130
    assert not partial.summary["complete"]
    assert partial.summary["bisect"]["status"] == "range"
    (ends,) = trials.glob("lib-1.0--lib-1.5-*/samples.jsonl")
    measured = ends.read_text()

    process = verdiff.start(*words, "--resume")
    wait_for(lambda: begun() >= 4)
    process.kill()
    process.communicate()

    outcome = succeed(verdiff, ["bisect", "--resume", "--out", "out"])
    summary, found = outcome.summary, outcome.summary["bisect"]
    assert (found["status"], found["last_good"], found["first_bad"]) == ("found", "1.3", "1.4")
    assert found["subject"] == "bench.track_cost"
    assert (found["latest"]["version"], found["latest"]["outcome"]) == ("2.0", "good")
    assert "ZeroDivisionError" in next(s["reason"] for s in found["steps"] if s["version"] == "1.2")
    assert [each["name"] for each in summary["environments"]] == ["lib-1.3", "lib-1.4"]
    assert outcome.only["time"]["ratio"] == pytest.approx(3)
    assert summary["complete"]
    assert summary["command"][:2] == ["verdiff", "bisect"]
    assert "lib 1.4 is the first bad release" in outcome.stdout
    assert ends.read_text() == measured
    assert cached_environments() == 2
    succeed(verdiff, ["report", "out/bundle.zip", "--out", "again"])
    assert json.loads((verdiff.folder / "again/summary.json").read_text())["bisect"] == found

    refused = verdiff.run(*search("bisect", "bench.py", "lib==1.1", "lib==1.5", "--resume"))
    assert refused.code == 2
    assert outcome.summary == summary


def test_bisect_finds_the_fix_of_one_statements_memory(
    verdiff, publish, search, cached_environments
):
    release(publish, v1_0="b'x' * 60_000_000", v1_1="b'x' * 60_000_000", v1_2="b''", v1_3="b''")
    verdiff.write("script.py", "import lib\nother = [0] * 10\nkept = lib.work()\n")
    more = ["--metric", "memory", "--line", "3", "--fixed", "--keep", "--no-profile"]
    outcome = succeed(verdiff, search("bisect", "script.py", "lib==1.3", "lib==1.0", *more))
    found = outcome.summary["bisect"]
    assert (found["status"], found["last_good"], found["first_bad"]) == ("found", "1.2", "1.1")
    assert found["changes"][0]["delta_mb"] == pytest.approx(57, abs=3)
    assert "lib 1.2 fixed it" in outcome.stdout
    assert cached_environments() == 4


def test_bisect_does_not_blame_a_release_for_a_variable(verdiff, publish, search):
    cost = "int(os.environ.get('TF_COST', 1))"
    release(publish, v1_0=cost, v1_1=cost)
    verdiff.write("bench.py", TRACKED)
    words = search("bisect", "bench.py", "lib==1.0", "lib==1.1 env:TF_COST=2", "-k", "cost")
    found = succeed(verdiff, words).summary["bisect"]
    assert (found["status"], found["first_bad"]) == ("no_difference", None)
    assert [change["kind"] for change in found["changes"]] == ["setup"]


def test_bisect_stops_if_the_ends_do_not_differ(verdiff, publish, search):
    release(publish, v1_0=1, v1_1=5, v1_2=1)
    verdiff.write("bench.py", TRACKED)
    outcome = succeed(verdiff, search("bisect", "bench.py", "lib==1.0", "lib==1.2"))
    assert outcome.summary["bisect"]["status"] == "no_difference"
    assert len(list(outcome.folder.glob("trials/*/run.json"))) == 1


def test_bisect_follows_an_exception_and_skips_another(verdiff, publish, search):
    release(
        publish,
        v1_0=1,
        v1_1=1,
        v1_2="{}[1]",
        v1_3="1 / 0",
        v1_4="{}[1]",
        v1_5="{}[1]",
        v1_6="{}[1]",
        v2_0=1,
    )
    verdiff.write("script.py", "import lib\nlib.work()\n")
    outcome = verdiff.run(*search("bisect", "script.py", "lib==1.0", "lib==1.6"))
    found = outcome.summary["bisect"]
    assert (found["status"], found["first_bad"], outcome.code) == ("found", "1.2", 3)
    assert found["halt"] == {"kind": "exception", "error": "KeyError"}
    assert found["latest"]["outcome"] == "good"
    assert [step["version"] for step in found["steps"] if step["outcome"] == "skipped"] == ["1.3"]
    assert not any(step["ratio"] or step["level"] for step in found["steps"])
    assert "lib 1.2 is the first bad release: 1.2 fails and 1.1 does not." in outcome.stdout


def test_blame_follows_a_hang(verdiff):
    verdiff.write("script.py", "import os\nwhile os.environ.get('TF_WAIT'):\n    pass\n")
    ends = ["--good", side(TF_OTHER="0"), "--bad", side(TF_OTHER="1", TF_WAIT="1")]
    outcome = verdiff.run("blame", "script.py", *ends, "--timeout", "2", "--out", "out")
    found = outcome.summary["blame"]
    assert (found["culprits"], found["cleared"]) == (["env:TF_WAIT"], ["env:TF_OTHER"])
    assert "env:TF_WAIT (absent → 1) carries the hang from" in outcome.stdout


def test_an_end_that_cannot_be_built_gives_a_report_and_no_verdict(verdiff, publish, search):
    release(publish, v1_0=1)
    publish("lib", "1.1", top="raise ImportError('broken')")
    verdiff.write("bench.py", TRACKED)
    outcome = verdiff.run(*search("bisect", "bench.py", "lib==1.0", "lib==1.1"))
    assert outcome.code == 3
    assert "bisect" not in outcome.summary
    assert "lib-1.1 could not be built" in outcome.stdout


@pytest.mark.parametrize(
    ("verb", "bad", "more", "complaint"),
    [
        ("bisect", "lib==1.1", ["--line", "9"], "no statement at line 9"),
        ("bisect", "lib==1.1", ["--fixed"], "Swap the two"),
        ("blame", "lib==1.0", [], "the same packages"),
    ],
)
def test_bad_usage_leaves_nothing_behind(verdiff, publish, search, verb, bad, more, complaint):
    release(publish, v1_0=1, v1_1=1)
    verdiff.write("script.py", "import lib\nlib.work()\n")
    outcome = verdiff.run(*search(verb, "script.py", "lib==1.0", bad, *more))
    assert outcome.code == 2
    assert complaint in outcome.stderr
    assert not outcome.folder.exists()


def test_blame_copies_existing_environments_and_names_the_dependency(
    verdiff, publish, cached_environments
):
    for version in ("1.0", "2.0"):
        publish("lib", version, "return dep.work()", ["dep"], top="import dep")
        publish("unused", version)
    publish("dep", "1.0", "return 1")
    publish("dep", "2.0", "return 4", ["helper"], top="import helper")
    publish("helper", "1.0")
    for name, version in (("old", "1.0"), ("new", "2.0")):
        uv = [sys.executable, "-m", "uv", "-q", "--no-cache"]
        subprocess.run(
            [*uv, "venv", "--python", sys.executable, name], cwd=verdiff.folder, check=True
        )
        pins = [f"{each}=={version}" for each in ("lib", "dep", "unused")]
        source = ["--no-index", "--find-links", "../wheels"]
        subprocess.run(
            [*uv, "pip", "install", "--python", name, *source, *pins],
            cwd=verdiff.folder,
            check=True,
        )
    verdiff.write("bench.py", TRACKED)
    before = sorted(verdiff.folder.glob("[on][le][dw]/**/*"))

    words = ["blame", "bench.py", "--good", "old", "--bad", "new", "--out", "out"]
    found = succeed(verdiff, words).summary["blame"]
    assert found["culprits"] == ["dep"]
    assert found["shares"][0]["share"] == pytest.approx(1)
    assert (found["companions"], found["never_imported"]) == (["helper"], ["unused"])
    assert "lib" in found["cleared"]
    assert sorted(verdiff.folder.glob("[on][le][dw]/**/*")) == before
    assert cached_environments() == 0


def test_blame_names_a_variable_and_keeps_its_value_private(verdiff):
    code = "import os\ndef track_cost():\n    return len(os.environ.get('MY_MODE', 'a'))\n"
    verdiff.write("bench.py", code)
    ends = ["--good", side(TF_OTHER="0"), "--bad", side(TF_OTHER="1", MY_MODE="confidential")]
    outcome = succeed(verdiff, ["blame", "bench.py", *ends, "--out", "out"])
    assert outcome.summary["blame"]["culprits"] == ["env:MY_MODE"]
    assert outcome.summary["blame"]["cleared"] == ["env:TF_OTHER"]
    written = [path for path in outcome.folder.rglob("*") if path.is_file()]
    assert not any(b"confidential" in path.read_bytes() for path in written)


def test_releases_in_between_keep_the_extras(verdiff, publish, search):
    publish("turbo", "1")
    publish("boost", "1")
    top = "from importlib.util import find_spec"
    for version, cost in [("1.0", 1), ("1.1", 1), ("1.2", 3)]:
        work = f"return {cost} if find_spec('turbo') and find_spec('boost') else 3"
        publish("lib", version, work, ["turbo; extra == 'fast'"], top)
        publish("helper", version, requires=["boost; extra == 'fast'"])
    verdiff.write("bench.py", TRACKED)
    good, bad = (f"lib[fast]=={version} helper[fast]=={version}" for version in ("1.0", "1.2"))
    words = search("bisect", "bench.py", good, bad, "--package", "lib")
    found = succeed(verdiff, words).summary["bisect"]
    assert (found["status"], found["last_good"], found["first_bad"]) == ("found", "1.1", "1.2")
