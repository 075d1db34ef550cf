"""`fix` and `investigate` on a planted library that no file of switches knows."""

from types import SimpleNamespace

import pytest

from orchestrator.environments.building import build
from orchestrator.environments.planning import plan
from orchestrator.fixes.packages import with_packages
from orchestrator.model.environment import EnvironmentOptions
from tests.driving import side
from tests.experiments.conftest import PYTHON

GOOD, BAD = "tool==1.0", "tool==2.0"
SCRIPT = """
    import tool

    def main():
        print("total:", sum(tool.work() for _ in range(5)))

    main()
"""
QUICK, SLOW = "time.sleep(0.004)", "time.sleep(0.04)"


@pytest.fixture
def fix(verdiff, search):
    def run(*more, verb="fix", script=SCRIPT, expect=0, ends=(GOOD, BAD)):
        if script:
            verdiff.write("job.py", script)
        outcome = verdiff.run(*search(verb, "job.py", *ends, *more))
        assert outcome.code == expect, outcome.stdout + outcome.stderr
        return outcome

    return run


def release(publish, version, body, signature="", top="", requires=()):
    """`work` passes on to a function of this signature and body."""
    source = f"{top}\ndef compute({signature}):\n    {body}\n"
    publish("tool", version, "return compute()", requires, source)


def working(outcome):
    return [each for each in outcome.summary["fixes"] if each["works"]]


def test_a_new_variable_is_found_and_one_that_is_faster_and_wrong_is_rejected(publish, fix):
    release(publish, "1.0", f"{QUICK}; return 2")
    body = (
        "if os.environ.get('TOOL_ROUGH') == '1': return 1\n    "
        f"{SLOW} if os.getenv('TOOL_AUDIT', 'on') == 'on' else {QUICK}; return 2"
    )
    release(publish, "2.0", body)
    outcome = fix()
    by_line = {each["apply"]: each for each in outcome.summary["fixes"]}
    assert working(outcome)[0]["apply"] == "export TOOL_AUDIT=off"
    wrong = by_line["export TOOL_ROUGH=1"]
    assert (wrong["works"], wrong["outcome"], wrong["output"]) == (False, "wrong", "differs")
    assert outcome.only["causes"][0]["measured"]  # by the revert
    assert not (outcome.folder / "fix.patch").exists()


def test_a_fix_that_spoils_a_written_file_is_wrong(publish, fix):
    release(publish, "1.0", f"{QUICK}; return 2")
    dry_run = "if os.environ.get('TOOL_DRY_RUN') == '1': return 0"
    release(publish, "2.0", f"{dry_run}\n    {SLOW}; return 2")
    script = """
        import tool
        scores = [tool.work() for _ in range(5)]
        open("scores.csv", "w").write("\\n".join(map(str, scores)))
        print("wrote", len(scores), "scores")
    """
    by_line = {each["apply"]: each for each in fix(script=script).summary["fixes"]}
    wrong = by_line["export TOOL_DRY_RUN=1"]
    assert (wrong["outcome"], wrong["output"]) == ("wrong", "differs")


def test_a_changed_flag_is_set_back(publish, fix):
    body = f"{SLOW} if OPTIONS['mode'] == 'safe' else {QUICK}; return 2"
    release(publish, "1.0", body, top="OPTIONS = {'mode': 'fast'}")
    release(publish, "2.0", body, top="OPTIONS = {'mode': 'safe'}")
    outcome = fix()
    assert working(outcome)[0]["apply"].endswith("tool.OPTIONS['mode'] = 'fast'")
    assert "+tool.OPTIONS['mode'] = 'fast'" in (outcome.folder / "fix.patch").read_text()


def test_investigate_finds_the_nearest_release_that_cures_it_and_the_first_bad(publish, fix):
    costs = {"1.0": QUICK, "1.1": QUICK, "1.2": SLOW, "2.0": SLOW, "2.1": SLOW, "2.2": QUICK}
    for version, cost in (costs | {"3.0": QUICK}).items():
        release(publish, version, f"{cost}; return 2")
    outcome = fix(verb="investigate")
    summary = outcome.summary
    assert (summary["fixes"][0]["apply"], summary["fixes"][0]["works"]) == (
        "pip install --no-index --find-links YOUR_WHEELS tool==2.2",
        True,
    )
    assert (summary["bisect"]["first_bad"], summary["blame"]["culprits"]) == ("1.2", ["tool"])
    assert outcome.only["lines"][0]["line"] == 4
    for text in (outcome.stdout, (outcome.folder / "summary.md").read_text()):
        positions = [text.index(f"{label}:") for label in ("Where", "Why", "Fix", "Since")]
        assert positions == sorted(positions)


def test_a_later_release_gets_the_other_packages_of_existing_environments(publish, fix):
    for version, cost in {"1.0": QUICK, "2.0": SLOW, "2.1": QUICK}.items():
        release(publish, version, f"{cost}; return 2")
    publish("helper", "1")
    specs = plan([f"{GOOD} helper", f"{BAD} helper"], EnvironmentOptions(python=PYTHON)).specs
    ends = [str(build(spec, "uv").executable) for spec in specs]
    best = fix(script=f"\n    import helper{SCRIPT}", ends=ends).summary["fixes"][0]
    assert (best["title"], best["works"]) == ("Upgrade tool to 2.1", True)


def test_an_exception_is_cured_by_going_back_with_the_same_extras(publish, fix):
    for version, body in {"1.0": "return 2", "1.1": "return 2", "2.0": "raise KeyError"}.items():
        release(publish, version, body, top="import turbo", requires=["turbo; extra == 'fast'"])
    publish("turbo", "1")
    best = fix(ends=("tool[fast]==1.0", "tool[fast]==2.0")).summary["fixes"][0]
    assert best["apply"] == "pip install --no-index --find-links YOUR_WHEELS 'tool[fast]==1.1'"
    assert (best["works"], best["time"]) == (True, None)


def test_a_moved_dependency_leaves_the_extras_in_place(publish):
    publish("turbo", "1")
    for version in ("1.0", "2.0"):
        publish("dep", version)
    publish("tool", "2.0", requires=["dep", "turbo; extra == 'fast'"])
    (spec,) = plan(["tool[fast]==2.0"], EnvironmentOptions(python=PYTHON)).specs
    built = build(spec)
    regression = SimpleNamespace(good=built, bad=built)
    candidate = with_packages(regression, spec, ["dep==1.0"], "Go back")
    assert build(candidate.spec).record.packages == {"dep": "1.0", "tool": "2.0", "turbo": "1"}


def test_a_changed_result_is_cured_by_the_old_default(publish, fix):
    release(publish, "1.0", "return scale", "scale=2")
    release(publish, "2.0", "return scale", "scale=3")
    best = fix(script=SCRIPT.replace("work()", "compute()")).summary["fixes"][0]
    assert (best["kind"], best["works"], best["output"]) == ("edit", True, "equal")
    assert "compute(scale=2)" in best["apply"]


WAITING = """
    import os, time
    cost = 0.06 if os.environ["TF_SIDE"] == "new" else 0.02
    cost /= 4 if os.environ.get("TF_TURBO") else 1
    for _ in range(1 if os.environ.get("TF_LAZY") else 10):
        time.sleep(cost)
    print("done")
"""


def test_a_comparison_is_taken_up_with_guesses_and_resumed(verdiff):
    verdiff.write("job.py", WAITING)
    compared = verdiff.compare(
        "job.py", "--out", "first", sides=[side(TF_SIDE="old"), side(TF_SIDE="new")]
    )
    assert "verdiff fix first" in compared.stdout
    guesses = ["--try", "TF_TURBO=1", "--try", "TF_LAZY=1", "--try", "API_TOKEN=hunter2hunter2"]
    outcome = verdiff.run("fix", "first", "--out", "out", *guesses)
    assert outcome.code == 0, outcome.stderr
    assert outcome.only["time"] == compared.only["time"]
    found = {
        each["apply"].removeprefix("export "): each["outcome"] for each in outcome.summary["fixes"]
    }
    assert next(iter(found.items())) == ("TF_SIDE=old", "works")
    assert (found["TF_TURBO=1"], found["TF_LAZY=1"]) == ("general", "skips_work")
    files = [path for path in outcome.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]

    def samples():
        return {path: path.read_text() for path in outcome.folder.glob("trials/*/samples.jsonl")}

    measured = samples()
    assert (
        verdiff.run("fix", "--resume", "--out", "out").summary["fixes"] == outcome.summary["fixes"]
    )
    assert samples() == measured


def test_nothing_is_tried_without_a_regression_and_a_budget_ends_the_search(verdiff):
    verdiff.write("job.py", WAITING)
    old, new = side(TF_SIDE="old"), side(TF_SIDE="new")
    outcome = verdiff.run("fix", "job.py", "--good", new, "--bad", old, "--out", "none")
    assert (outcome.code, outcome.summary["fixes"]) == (0, [])
    guesses = [word for n in range(30) for word in ("--try", f"TF_IDLE={n}")]
    outcome = verdiff.run(
        "fix", "job.py", "--good", old, "--bad", new, "--out", "out", "--budget", "12", *guesses
    )
    assert outcome.code == 0
    assert "untried" in outcome.summary["headline"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--try", "what is this?"], "--try cannot use"),
        (["--switches", "bad.toml"], "bad.toml: switch 1: give either `code`"),
        (["--switches", "none.toml"], "Cannot read none.toml"),
    ],
)
def test_bad_input_is_refused_before_anything_is_measured(verdiff, words, message):
    verdiff.write("job.py", WAITING)
    verdiff.write("bad.toml", '[[switch]]\ntitle = "Nothing"')
    outcome = verdiff.run(
        "fix", "job.py", "--good", side(), "--bad", side(), "--out", "out", *words
    )
    assert (outcome.code, message in outcome.stderr, outcome.folder.exists()) == (2, True, False)
