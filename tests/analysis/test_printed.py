import random

import pytest

from orchestrator.analysis.outputs import compare_outputs
from orchestrator.model.sample import Sample
from orchestrator.report.wording import sentence


def runs(plain, *sliced):
    return [Sample(case="c", env="e", round=0, printed=plain)] + [
        Sample(case="c", env="e", round=n, sliced=True, result=text)
        for n, text in enumerate(sliced, 1)
    ]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (["sum 6"] * 2, ["sum 6"] * 2, "equal"),
        (["sum 6"], ["sum 6"], "equal"),
        (["sum 6"] * 2, ["sum 7"] * 2, "differs"),
        (["sum 6"], ["sum 7"], "unchecked"),
        (["ok"] * 2, ["ok\nwarning"] * 2, "differs"),
        (["ok"] * 2, [""] * 2, "differs"),
        ([""] * 2, [""] * 2, "unchecked"),
        (["loss 0.5"] * 2, ["loss nan"] * 2, "differs"),
        (["loss 0.30000001"] * 2, ["loss 0.30000004"] * 2, "equal"),
        (["n 100000000"] * 2, ["n 100000001"] * 2, "differs"),
        (["t 0.53\nsum 6", "t 0.91\nsum 6"], ["t 1.2\nsum 6", "t 2.4\nsum 6"], "equal"),
        (["t 0.53\nsum 6", "t 0.91\nsum 6"], ["t 1.2\nsum 7", "t 2.4\nsum 7"], "differs"),
        (["t 0.53 sum 6", "t 0.91 sum 6"], ["t 1.2 sum 7", "t 2.4 sum 7"], "differs"),
        (["t 0.53", "t 0.91"], ["t 1.2", "t 1.2"], "unchecked"),
        (["elapsed: 0.5\nsum 6"] * 2, ["elapsed: 0.7\nsum 6"] * 2, "unchecked"),
        (["sum 6 in 3ms"] * 2, ["sum 6 in 4ms"] * 2, "unchecked"),
        (["sum 6 in 3ms"] * 2, ["sum 7 in 3ms"] * 2, "differs"),
        (["fall time: 4.5175 s"] * 2, ["fall time: 4.9012 s"] * 2, "differs"),
        (["<A at 0x7f00aa10>"] * 2, ["<A at 0x7f00bb20>"] * 2, "equal"),
        (["in tmpab\nok", "in tmpcd\nok"], ["in tmpef\nok", "in tmpgh\nok"], "equal"),
        (["ok", "retry\nok"], ["retry\nok"] * 2, "equal"),
        (["10%\r\x1b[1m100%\r\n"] * 2, ["50%\r100%\n"] * 2, "equal"),
        (["[1. 2.]"] * 2, ["[1.0  2.0]"] * 2, "equal"),
    ],
)
def test_verdict(old, new, verdict):
    assert compare_outputs(runs(*old), runs(*new)).verdict == verdict


def test_the_diff_marks_only_the_line_that_changed():
    old = runs("t 0.5\nsum 6\n", "t 0.6\nsum 6\n")
    new = runs("t 0.7\nsum 7\n", "t 0.8\nsum 7\n")
    assert compare_outputs(old, new).diff == "@@ -1 +1 @@\n t 0.7\n-sum 6\n+sum 7"


def test_the_diff_is_of_the_plain_run():
    old, new = runs("t 0.5", "t 9.6"), runs("t 0.7", "t 9.8")
    assert compare_outputs(old[::-1], new[::-1]).diff == "@@ -1 +1 @@\n-t 0.5\n+t 0.7"


def test_random_numbers_that_repeat_by_chance_are_no_difference():
    chance = random.Random(0)

    def log():
        return "\n".join(f"step {n} accuracy 0.{chance.randrange(4)}" for n in range(200))

    for _ in range(5):
        assert compare_outputs(runs(log(), log()), runs(log(), log())).verdict != "differs"


def test_a_long_diff_is_cut_short():
    old, new = ("\n".join(f"{word} {n}" for n in range(5000)) for word in ("old", "new"))
    output = compare_outputs(runs(old, old), runs(new, new))
    assert sentence(output) == "5,000 printed lines differ."
    assert len(output.diff.splitlines()) == 201
