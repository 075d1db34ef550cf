"""Programs that are composed of phases at random, with one change planted in one of them.

verdiff must find the change or name its line as unseen. It must never deny it or invent one.
"""

import random
from dataclasses import dataclass

import pytest

LIBRARY = """
import os, time
PLANT = os.environ["TF_TEST_PLANT"] if os.environ["TF_TEST_SIDE"] == "new" else ""
kept = []

def work(phase, seconds, megabytes):
    time.sleep(seconds * (3 if PLANT == phase + " time" else 1))
    if PLANT == phase + " memory":
        kept.append(b"x" * int(megabytes * 2**20))
    return 2.5 if PLANT == phase + " result" else 1.25
"""
SETTINGS = 'import library\nvalue = library.work("imports", 0.3, 90)\n'
PHASES = {
    "imports": "print('imports', settings.value)",
    "preparation": "rows = [library.work('preparation', 0.01, 2) for _ in range({rows})]\n"
    "print('rows', sum(rows))",
    "warm-up": "print('warm-up', library.work('warm-up', 0.4, 90))",
    "training": "total = 0\nfor step in range({steps}):\n"
    "    total += library.work('training', 0.004, 1)",
    "validation": "    if step % {period} == {period} - 1:\n"
    "        print('validation', library.work('validation', 0.3, 90))",
    "totals": "print('total', total)",
    "pool": "with multiprocessing.get_context('fork').Pool(2) as pool:\n"
    "    print('pool', pool.starmap(library.work, [('pool', 0.1, 30)] * 4))",
    "export": "score = library.work('export', 0.4, 90)\n"
    "open('scores.csv', 'w').write('score\\n' + str(score))",
}
PLANTED = [name for name in PHASES if name != "totals"]


@dataclass
class Drawn:
    source: str
    phase: str
    change: str | None
    options: list

    @property
    def line(self):
        if self.phase == "imports":
            return 2
        return next(
            n for n, s in enumerate(self.source.split("\n"), 1) if f"('{self.phase}', 0" in s
        )


def draw(seed):
    """Draws a program. Consecutive seeds go through all the phases and all kinds of change."""
    drawn, phase = random.Random(seed), PLANTED[seed % len(PLANTED)]
    kept = [n for n in PHASES if n in (phase, "training", "totals") or drawn.random() < 0.6]
    body = "\n".join(PHASES[name] for name in kept).format(
        rows=drawn.choice([40, 60]),
        steps=drawn.choice([120, 10**6, 10**6]),
        period=drawn.choice([50, 100, 10**5]),
    )
    if "range(120)" in body:
        body = body.replace("100000", "60")
    options = ["--budget", str(drawn.choice([1, 8, 20]))]
    if drawn.random() < 0.3:  # then a cut stops the program
        options.append("--allow-writes")
    source = f"import multiprocessing, library\nimport settings\n{body}\n"
    return Drawn(source, phase, ["time", "memory", "result", None][seed % 4], options)


@pytest.mark.parametrize("seed", range(12))
def test_a_planted_change_is_found_or_named_as_unseen(verdiff, seed):
    drawn = draw(seed)
    verdiff.write("library.py", LIBRARY)
    verdiff.write("settings.py", SETTINGS)
    verdiff.write("job.py", drawn.source)
    verdiff.variables["TF_TEST_PLANT"] = f"{drawn.phase} {drawn.change}"
    outcome = verdiff.compare("job.py", "--no-profile", *drawn.options)
    found, headline = outcome.only, outcome.summary["headline"]
    parts = [
        found["time"],
        found["whole"],
        found["imports"],
        (found["steps"] or {}).get("per_step"),
    ]
    parts += [each["time"] for each in (*found["statements"], *found["lines"])]
    verdicts = {each["verdict"] for each in parts if each}
    claims = {
        "time": "slower" in verdicts,
        "memory": found["memory"]["verdict"] == "more",
        "result": found["output"] == "differs",
    }
    if drawn.change == "memory":  # filling memory takes time too
        claims["time"] = False
    assert {change for change, is_claimed in claims.items() if is_claimed} <= {drawn.change}
    assert "faster" not in verdicts
    if drawn.change is None or claims[drawn.change]:
        return
    unseen = [each["line"] for each in found["unseen"]]
    if drawn.line in unseen or drawn.line - 1 in unseen:  # a block is named by its first line
        assert "never ran" in headline
        assert not found["time"]["not_slower"]
        assert (found["memory"]["verdict"], found["output"]) == ("unchecked", "unchecked")
        assert found["steps"]["projected"] is None
    elif drawn.change == "time":
        assert "too small for a verdict" in headline or found["time"]["to_settle"]
        assert "the same" not in headline.partition(". ")[0]
    else:
        assert drawn.change == "result"
        assert (found["output"], found["time"]["rounds"]) == ("unchecked", 1)
