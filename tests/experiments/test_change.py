"""Whole searches for the change in a library, and for its commit."""

import json
import zipfile

import pytest

from tests.changes import histories

SCRIPT = "import lib\nprint(sum(lib.work(n) for n in range(60_000)))\n"
TRACKED = "import lib\ndef track_cost():\n    return lib.work()\n"
QUICK = ["--no-latest", "--no-lines"]


def succeed(verdiff, words):
    outcome = verdiff.run(*words)
    assert outcome.code == 0, outcome.stdout + outcome.stderr
    return outcome


@pytest.fixture
def history(publish, tmp_path):
    found = histories.generate(seed=5)
    histories.write(found, tmp_path / "repository")
    for version, state in (("1.0", found.states[0]), ("2.0", found.states[-1])):
        publish("lib", version, files=state.package())
    return found


def test_counts_of_calls_find_the_planted_commit_and_its_function(
    verdiff, history, search, tmp_path
):
    verdiff.write("script.py", SCRIPT)
    more = ["--repo", tmp_path / "repository", *QUICK]
    outcome = succeed(verdiff, search("bisect", "script.py", "lib==1.0", "lib==2.0", *more))
    change, why = outcome.summary["change"], outcome.only["why"]
    assert (change["package"], change["commit"]) == ("lib", history.ids[history.planted])
    assert change["subject"] == f"Change {history.planted} (#{100 + history.planted})"
    assert (change["pull_request"], change["decided_by"]) == (100 + history.planted, "calls")
    assert change["merge"] in history.ids[history.planted + 1 :]
    assert [each.partition(":")[2] for each in change["functions"]] == ["score"]
    assert change["recovered"] > 0.7
    assert why["evidence"] == "measured"
    assert why["text"].startswith(f"The change to score in commit {change['commit'][:10]} did it.")
    for name in ("report.html", "summary.md"):
        assert "for _ in range(40):" in (outcome.folder / name).read_text()
    succeed(verdiff, ["report", "out/bundle.zip", "--out", "again"])
    assert json.loads((verdiff.folder / "again/summary.json").read_text())["change"] == change


def test_fixed_finds_the_commit_that_mended_it(verdiff, history, search, tmp_path):
    # Here more is worse, so the planted commit is the cure.
    cost = "open(lib.work.__code__.co_filename).read().count('range(1)') - 2.5"
    verdiff.write("bench.py", f"import lib\ndef track_cost():\n    return {cost}\n")
    more = ["--fixed", "--repo", tmp_path / "repository", "--no-functions", *QUICK]
    outcome = succeed(verdiff, search("bisect", "bench.py", "lib==2.0", "lib==1.0", *more))
    change = outcome.summary["change"]
    assert (change["commit"], change["functions"]) == (history.ids[history.planted], [])
    assert change["sentence"].startswith("It was mended with commit")


def test_the_change_is_followed_into_a_dependency_and_its_releases(verdiff, publish, search):
    def dep(cost, other):
        code = f"def cost():\n    return {cost}\ndef work():\n    return cost() + 0 * {other}\n"
        return {"dep/__init__.py": code}

    for version, cost in (("1.0", 1), ("1.1", 1), ("1.2", 4), ("1.3", 4)):
        publish("dep", version, files=dep(cost, version))
    for version, needs in (("1.0", "dep==1.0"), ("2.0", "dep==1.3")):
        publish("lib", version, f"return dep.work() + 0 * {version}", [needs], top="import dep")
    verdiff.write("bench.py", TRACKED)
    words = search("bisect", "bench.py", "lib==1.0", "lib==2.0", "--commits", *QUICK)
    change = succeed(verdiff, words).summary["change"]
    assert (change["package"], change["last_good"], change["first_bad"]) == ("dep", "1.1", "1.2")
    assert (change["functions"], change["commit"]) == (["dep/__init__.py:cost"], None)
    assert change["recovered"] == pytest.approx(1)
    assert "its commits need --repo" in change["sentence"]


def test_bisect_lets_blame_choose_among_packages(verdiff, publish, search):
    for version, cost in (("1.0", 1), ("1.1", 1), ("2.0", 3)):
        publish("lib", version, f"return {cost}")
        publish("other", version)
    verdiff.write("bench.py", f"import other\n{TRACKED}")
    good, bad = (f"lib=={version} other=={version}" for version in ("1.0", "2.0"))
    summary = succeed(verdiff, search("bisect", "bench.py", good, bad, *QUICK)).summary
    assert (summary["blame"]["culprits"], summary["bisect"]["first_bad"]) == (["lib"], "2.0")
    assert summary["change"]["functions"] == ["lib/__init__.py:work"]


def test_a_slower_test_gets_its_function_and_a_private_diff_stays_private(verdiff, publish, search):
    publish("lib", "1.0", "time.sleep(0.02)")
    publish("lib", "2.0", "time.sleep(0.3)  # in_house_words")
    verdiff.variables["PIP_NO_INDEX"] = ""  # for pytest
    verdiff.write(
        "test_it.py", "import lib\ndef test_a():\n    lib.work()\ndef test_b():\n    pass\n"
    )
    words = search("bisect", "test_it.py", "lib==1.0", "lib==2.0", "--no-source", *QUICK)
    outcome = succeed(verdiff, words)
    assert outcome.summary["change"]["functions"] == ["lib/__init__.py:work"]
    assert outcome.summary["change"]["diff"] is None
    with zipfile.ZipFile(outcome.folder / "bundle.zip") as bundle:
        assert b"in_house_words" not in bundle.read("run.json")


def test_a_changed_result_and_an_exception_get_their_function(verdiff, publish, search):
    publish("lib", "1.0", "return 1.25")
    publish("lib", "2.0", "return 2.5 / int(os.environ.get('TF_BY', 1))")
    verdiff.write("script.py", "import lib\nprint('total', lib.work())\n")
    words = search("bisect", "script.py", "lib==1.0", "lib==2.0", "--metric", "output", *QUICK)
    why = succeed(verdiff, words).only["why"]
    assert (why["about"], why["evidence"]) == ("output", "measured")
    assert "Undoing that alone gives the good side's results" in why["text"]

    verdiff.variables["TF_BY"] = "0"
    words = search("bisect", "script.py", "lib==1.0", "lib==2.0", *QUICK, "--out", "out2")
    assert "Undoing that alone lets it end well" in verdiff.run(*words).stdout


def test_an_undoing_that_only_skips_the_work_is_no_cause(verdiff, publish, search):
    old = "def size():\n    return 0\ndef work():\n    return 7\n"
    new = "import time\ndef size():\n    return 7\ndef work():\n    time.sleep(size() / 20)\n"
    publish("lib", "1.0", files={"lib/__init__.py": old})
    publish("lib", "2.0", files={"lib/__init__.py": new + "    return size()\n"})
    verdiff.write("script.py", "import lib, time\ntime.sleep(0.05)\nprint('total', lib.work())\n")
    outcome = succeed(verdiff, search("bisect", "script.py", "lib==1.0", "lib==2.0", *QUICK))
    assert "lib/__init__.py:size" not in outcome.summary["change"]["functions"]


def test_native_code_is_narrowed_by_nightlies(verdiff, publish, search):
    code = (
        "import time\ndef work():\n    time.sleep(float(open(__path__[0] + '/cost.so').read()))\n"
    )
    nights = [("tf_nightly", f"9.1.0.dev2026010{day}", cost) for day, cost in ((1, 0.05), (2, 0.4))]
    for name, version, cost in [
        ("tensorflow", "9.0.0", 0.05),
        *nights,
        ("tensorflow", "9.1.0", 0.4),
    ]:
        files = {"tensorflow/__init__.py": code, "tensorflow/cost.so": str(cost)}
        publish(name, version, files=files)
    verdiff.write("script.py", "import tensorflow\ntensorflow.work()\n")
    ends = "tensorflow==9.0.0", "tensorflow==9.1.0"
    change = succeed(verdiff, search("bisect", "script.py", *ends, "--commits", *QUICK)).summary[
        "change"
    ]
    assert (change["last_good"], change["first_bad"]) == tuple(night[1] for night in nights)
    assert (change["commit"], change["functions"]) == (None, [])
    assert "in native code" in change["sentence"]


def test_a_rewrite_ends_the_search_at_its_first_release(verdiff, publish, search):
    old = {"dep/__init__.py": "from lib_base import OLD\ndef work():\n    return 1\n"}
    new = {"dep/__init__.py": "from dep.a import work", "dep/b.py": ""}
    publish("dep", "2.0", files=old)
    for version in ("3.0", "3.1"):
        publish("dep", version, files=new | {"dep/a.py": f"work = lambda: 4 + 0 * {version}"})
    for version, needs, base in (("1.0", "dep==2.0", "OLD = 1"), ("2.0", "dep==3.1", "")):
        code = {"lib/__init__.py": "from dep import work", "lib_base.py": base}
        publish("lib", version, requires=[needs], files=code)
    verdiff.write("bench.py", TRACKED)
    words = search("bisect", "bench.py", "lib==1.0", "lib==2.0", *QUICK)
    change = succeed(verdiff, words).summary["change"]
    assert (change["package"], change["first_bad"], change["functions"]) == ("dep", "3.0", [])
    assert change["sentence"].startswith("It shows with dep 3.0, which shares too little with 2.0")


def test_a_folder_that_is_no_repository_is_refused_before_any_trial(verdiff, publish, search):
    publish("lib", "1.0")
    publish("lib", "2.0")
    verdiff.write("bench.py", TRACKED)
    outcome = verdiff.run(
        *search("bisect", "bench.py", "lib==1.0", "lib==2.0", "--repo", "nowhere")
    )
    assert (outcome.code, outcome.folder.exists()) == (2, False)
    assert "--repo nowhere is not a git repository" in outcome.stderr
