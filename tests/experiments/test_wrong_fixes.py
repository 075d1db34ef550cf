"""Candidates that are quicker and wrong are never recommended, whatever the program shows."""

import random

import pytest

# Each value of TF_WAY is quick. Only "right" and "rounded" still do the work.
LIBRARY = """
import math
WAY, CALLS = os.environ.get("TF_WAY"), []

def score(rows):
    time.sleep({seconds} if not WAY else 0.004)
    CALLS.append([math.sin(row) for row in rows])
    found = list(CALLS[-1])
    if WAY == "stale":
        found = CALLS[0]
    elif WAY == "one_call" and len(CALLS) == {call}:
        found = [each + 0.5 for each in found]
    elif WAY == "one_element":
        found[{element}] *= -1
    return {{
        "zeros": [0.0] * len(found),
        "short": found[:-1],
        "reversed": found[::-1],
        "scaled": [each * {scale} for each in found],
        "nan": [math.nan] * len(found),
        "rounded": [each * (1 + 4e-7) for each in found],
    }}.get(WAY, found)
"""
WRONG = ("stale", "one_call", "one_element", "zeros", "short", "reversed", "scaled", "nan")
START = "import random, time, tool\nbegan = time.time()\n"
LOOP = "for n in range(6):\n    scores = tool.score([n + i / 7 for i in range(1, 30)])\n"
PROGRAMS = {
    "silent": LOOP,
    "with a weak result": f"{LOOP}print(n + 1, 'batches in', round(time.time() - began, 1))",
    "unseeded": LOOP.replace("i / 7", "random.random()"),
}


@pytest.fixture
def outcomes(publish, verdiff, search):
    def run(script, ways, seed=0):
        draw = random.Random(seed)
        drawn = {"call": draw.randint(2, 6), "element": draw.randrange(29)}
        drawn["scale"] = 1 + draw.uniform(0.001, 0.1)
        for version, seconds in {"1.0": 0.004, "2.0": 0.05}.items():
            publish("tool", version, top=LIBRARY.format(seconds=seconds, **drawn))
        verdiff.write("job.py", START + script)
        guesses = [word for way in ways for word in ("--try", f"TF_WAY={way}")]
        outcome = verdiff.run(*search("fix", "job.py", "tool==1.0", "tool==2.0", *guesses))
        assert outcome.code == 0, outcome.stdout + outcome.stderr
        return {each["apply"].rpartition("=")[2]: each for each in outcome.summary["fixes"]}

    return run


@pytest.mark.parametrize(("seed", "program"), list(enumerate(PROGRAMS)))
def test_only_the_candidate_that_computes_the_same_is_recommended(outcomes, seed, program):
    found = outcomes(PROGRAMS[program], [*WRONG, "right"], seed)
    assert [way for way, each in found.items() if each["works"]] == ["right"]
    assert (found["right"]["output"], found["right"]["rounding"]) == ("equal", None)
    assert "values" in found["right"]["checked"]
    if program != "unseeded":
        assert {found[way]["outcome"] for way in WRONG} == {"wrong"}


def test_a_change_in_rounding_is_reported_as_that(outcomes):
    found = outcomes(f"{LOOP}print(repr(scores[0]))", ["rounded"])["rounded"]
    assert (found["works"], found["output"]) == (True, "equal")
    assert found["rounding"] == pytest.approx(4e-7, rel=0.1)


def test_a_far_quicker_candidate_must_show_that_it_did_the_work(publish, verdiff, search):
    for version, seconds in {"1.0": 0.1, "2.0": 0.4}.items():
        publish("tool", version, f"time.sleep(0.002 if os.getenv('TF_DRY') else {seconds})")
    verdiff.write("job.py", "import tool\ntool.work()\n")
    words = search("fix", "job.py", "tool==1.0", "tool==2.0", "--try", "TF_DRY=1")
    guess = next(e for e in verdiff.run(*words).summary["fixes"] if "TF_DRY" in e["title"])
    assert (guess["works"], guess["outcome"]) == (False, "unverified")


UNREADABLE = """
class Problem: pass
def problems(count):
    time.sleep({seconds} if not os.getenv("TF_WAY") else 0.02)
    return [Problem() for _ in range(count - (os.getenv("TF_WAY") == "skips"))]
def token(user):
    problems(0)
    return f"signed for {{0 if os.getenv('TF_WAY') == 'skips' else user}}"
def store(value): pass
"""


@pytest.mark.parametrize(
    "line",
    [
        "found = tool.problems(5)",
        "found = tool.problems(500)",
        "tool.store(tool.token(7))",
    ],
)
def test_what_cannot_be_read_is_never_equal_and_may_still_differ(publish, verdiff, search, line):
    for version, seconds in {"1.0": 0.02, "2.0": 0.2}.items():
        publish("tool", version, top=UNREADABLE.format(seconds=seconds))
    verdiff.write("job.py", f"import tool\nrows = 60\n{line}\nprint('checked', rows, 'rows')\n")
    guesses = ("--try", "TF_WAY=skips", "--try", "TF_WAY=right")
    fixes = verdiff.run(*search("fix", "job.py", "tool==1.0", "tool==2.0", *guesses)).summary[
        "fixes"
    ]
    found = {each["apply"].rpartition("=")[2]: each for each in fixes}
    assert found["skips"]["outcome"] == "wrong"
    assert found["right"]["works"]
    assert "printed" not in found["right"]["checked"]
    assert found["right"]["output"] == "unchecked"
