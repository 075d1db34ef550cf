"""`fix` and `investigate` on a planted library that no file of switches knows."""

import itertools

import pytest

from orchestrator.environments.building import build
from orchestrator.environments.planning import plan
from orchestrator.model.environment import EnvironmentOptions
from orchestrator.store.folder import load_run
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


@pytest.mark.parametrize(("result", "expected"), [(2, "works"), (1, "wrong")])
def test_a_new_variable_is_found_and_judged_by_its_result(publish, fix, result, expected):
    release(publish, "1.0", f"{QUICK}; return 2")
    quick = f"if os.getenv('TOOL_AUDIT', 'on') != 'on': {QUICK}; return {result}"
    release(publish, "2.0", f"{quick}\n    {SLOW}; return 2")
    outcome = fix()
    found = {each["apply"]: each["outcome"] for each in outcome.summary["fixes"]}
    assert found["export TOOL_AUDIT=off"] == expected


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
    outcome = fix("--no-ticket", verb="investigate")
    summary = outcome.summary
    assert (summary["fixes"][0]["apply"], summary["fixes"][0]["works"]) == (
        "pip install --no-index --find-links YOUR_WHEELS tool==2.2",
        True,
    )
    assert (summary["bisect"]["first_bad"], summary["blame"]["culprits"]) == ("1.2", ["tool"])
    assert summary["bisect"]["steps"][0]["ratio"] == pytest.approx(outcome.only["time"]["ratio"])
    assert "Fault:** tool (1.0 → 2.0)." in (outcome.folder / "summary.md").read_text()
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
    for version, body in {"1.0": "2", "1.1": "2", "2.0": "{}[0]"}.items():
        top = f"import turbo\nTABLE = []\nTABLE.append(lambda: {body})"  # no patch can undo that
        needs = ["turbo; extra == 'fast'"]
        release(publish, version, "return TABLE[0]()", top=top, requires=needs)
    publish("turbo", "1")
    outcome = fix(ends=("tool[fast]==1.0", "tool[fast]==2.0"))
    assert "first bad release" in (outcome.folder / "summary.md").read_text()
    best = working(outcome)[-1]
    assert best["apply"] == "pip install --no-index --find-links YOUR_WHEELS 'tool[fast]==1.1'"
    assert (best["works"], best["undoes"], best["time"]) == (True, True, None)


def test_a_later_release_is_tried_before_any_switch_and_moves_only_what_it_must(publish, fix):
    for name, version in itertools.product(("dep", "other"), ("1.0", "2.0", "3.0")):
        publish(name, version)
    release(publish, "1.0", f"{QUICK}; return 2", requires=["dep==1.0", "other==1.0"])
    release(publish, "2.0", f"{SLOW}; return 2", requires=["dep==1.0", "other==1.0"])
    release(publish, "2.1", f"{QUICK}; return 2", requires=["dep==2.0", "other"])
    (only,) = fix().summary["fixes"]
    assert only["apply"].endswith("tool==2.1 dep==2.0")
    assert (only["works"], only["checked"]) == (True, ["printed", "values"])


def test_each_of_two_switches_that_only_add_a_package_is_tried(verdiff, publish, fix):
    release(publish, "1.0", f"{QUICK}; return 2")
    finds = "import importlib.util\nFAST = importlib.util.find_spec('turbo')"
    release(publish, "2.0", "time.sleep(0.004 if FAST else 0.04); return 2", top=finds)
    names = ("idle", "turbo")
    for name in names:
        publish(name, "1")
    verdiff.write(
        "own.toml", "".join(f'[[switch]]\ntitle="{n}"\npackages=["{n}"]\n' for n in names)
    )
    found = {e["title"]: e["outcome"] for e in fix("--switches", "own.toml").summary["fixes"]}
    assert found == {"turbo": "works", "idle": "no_gain"}


def test_a_slow_loop_is_screened_by_a_few_of_its_steps(publish, fix):
    for version, cost in {"1.0": QUICK, "2.0": SLOW, "2.1": QUICK}.items():
        release(publish, version, f"{cost}; return 2")
    script = "import tool\ntotal = 0\nfor _ in range(170):\n    total += tool.work()\nprint(total)"
    outcome = fix("--try", "TF_IDLE=1", script=script)
    assert [each["outcome"] for each in outcome.summary["fixes"]] == ["works", "no_gain"]
    (screening,) = outcome.folder.glob("trials/*--*variable*")
    assert all(sample.window for visit in load_run(screening).visits for sample in visit.samples)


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


def test_every_stage_of_an_investigation_gets_a_share_of_the_budget(publish, fix):
    for version, cost in {"1.0": QUICK, "1.1": SLOW, "2.0": SLOW}.items():
        release(publish, version, f"{cost}; return 2")
    guesses = [word for n in range(300) for word in ("--try", f"TF_IDLE={n}")]
    summary = fix("--budget", "30", "--no-functions", *guesses, verb="investigate").summary
    assert 0 < len(summary["fixes"]) < 300
    assert (summary["blame"]["culprits"], summary["bisect"]["first_bad"]) == (["tool"], "1.1")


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


@pytest.mark.parametrize(("megabytes", "title"), [(6, "Pass the old default"), (90, "TF_LEAN")])
def test_a_changed_result_comes_before_a_little_more_memory(publish, fix, megabytes, title):
    held = f"KEPT.append(b'x' * (0 if 'TF_LEAN' in os.environ else {megabytes} * 2**20))"
    release(publish, "1.0", "time.sleep(0.1); return scale", "scale=1.25")
    release(publish, "2.0", f"{held}; time.sleep(0.1); return scale", "scale=2.75", "KEPT = []")
    script = "import tool\nprint(tool.compute())\n"
    outcome = fix("--try", "TF_LEAN=1", script=script)
    assert title in working(outcome)[0]["title"]
    still = "they still differ from the good side's" in outcome.stdout
    assert still == (title == "TF_LEAN")
