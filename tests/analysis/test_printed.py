import random

import pytest

from orchestrator.analysis.outputs import compare_outputs
from orchestrator.model.sample import Sample
from orchestrator.model.steps import Window
from orchestrator.report.wording import sentence

PYTHON_37 = "3.7.12 | packaged by conda-forge | (default, Oct 26 2021, 06:08:21) \n[GCC 9.4.0]"
PYTHON_311 = "3.11.2 (main, Aug 26 2024, 07:20:54) [GCC 12.2.0]"
TQDM = "train: 100%|{}| 20/20 [00:01<00:00, 15.20it/s, loss={}]"
KERAS_BARS = [
    "Train on 640 samples\n640/640 [=====] - 1s 50us/sample - loss: {} - acc: 0.9000\n",
    " 1/20 [>....] - ETA: 3s - loss: 0.9\n20/20 [=====] - 2s 5ms/step - loss: {} - accuracy: 0.9\n",
    "\x1b[1m20/20\x1b[0m \x1b[32m━━━━━\x1b[0m \x1b[1m3s\x1b[0m 7ms/step - mae: 0.2 - loss: {}\n",
    "20/20 - 1s - loss: {} - 812ms/epoch - 41ms/step\n",
    " - 4s - loss: {}\n",
    "     20/Unknown - 1s 9ms/step - loss: {}\n",
]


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
        (["peak_rss_growth_mb: 63.25"] * 2, ["peak_rss_growth_mb: 776.5"] * 2, "unchecked"),
        (["memory 63, sum 6"] * 2, ["memory 776, sum 7"] * 2, "differs"),
        (["members: 63"] * 2, ["members: 64"] * 2, "differs"),
        (["fall time: 4.5175 s"] * 2, ["fall time: 4.9012 s"] * 2, "differs"),
        (["<A at 0x7f00aa10>"] * 2, ["<A at 0x7f00bb20>"] * 2, "equal"),
        (["in tmpab\nok", "in tmpcd\nok"], ["in tmpef\nok", "in tmpgh\nok"], "equal"),
        (["ok", "retry\nok"], ["retry\nok"] * 2, "equal"),
        (["10%\r\x1b[1m100%\r\n"] * 2, ["50%\r100%\n"] * 2, "equal"),
        (["[1. 2.]"] * 2, ["[1.0  2.0]"] * 2, "equal"),
        (["TensorFlow 1.15.0"] * 2, ["TensorFlow 2.3.0"] * 2, "unchecked"),
        (["keras 2.2.4-tf\nsum 6"] * 2, ["keras 2.4.0\nsum 6"] * 2, "equal"),
        (["v1.15.0-rc3-22-g590d6ee: 6"] * 2, ["v2.16.0rc0: 6"] * 2, "equal"),
        (["Version: 1.15, sum 6"] * 2, ["Version: 2.3, sum 6"] * 2, "equal"),
        (["tf 1.15.0, sum 6"] * 2, ["tf 2.3.0, sum 7"] * 2, "differs"),
        ([f"{PYTHON_37}\nok"] * 2, [f"{PYTHON_311}\nok"] * 2, "equal"),
        (["due 1.2.2020"] * 2, ["due 2.1.2020"] * 2, "differs"),
        (["due 01.02.20"] * 2, ["due 02.01.20"] * 2, "differs"),
        (["host 10.1.2.3"] * 2, ["host 10.1.2.4"] * 2, "differs"),
        (["conversion 0.5"] * 2, ["conversion 0.6"] * 2, "differs"),
        (["ok"] * 2, ["63/63 [======] - 0s 1ms/step\nok"] * 2, "equal"),
        (["3/10 - failed"] * 2, ["4/10 - failed"] * 2, "differs"),
        (["3/10 - loss: 0.5"] * 2, ["3/10 - loss: 0.6"] * 2, "differs"),
        ([TQDM.format("###", 0.31)] * 2, [TQDM.format("██", 0.31)] * 2, "equal"),
        ([TQDM.format("###", 0.31)] * 2, [TQDM.format("██", 0.35)] * 2, "differs"),
    ],
)
def test_verdict(old, new, verdict):
    assert compare_outputs(runs(*old), runs(*new)).verdict == verdict


@pytest.mark.parametrize("bar", KERAS_BARS)
@pytest.mark.parametrize(("loss", "verdict"), [("0.3100", "equal"), ("0.3500", "differs")])
def test_the_losses_in_a_bar_are_results_and_its_shape_is_not(bar, loss, verdict):
    old, new = KERAS_BARS[0].format("0.3100"), bar.format(loss)
    assert compare_outputs(runs(old, old), runs(new, new)).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "equal"), (2, "differs")])
def test_runs_that_were_cut_are_compared_as_far_as_all_got(factor, verdict):
    def cut(steps, factor):
        text = "".join(f"step {n} sum {n * factor}\n" for n in range(steps)) + f"step {steps % 3}"
        window = Window(steps=steps, cause="budget")
        return Sample(case="c", env="e", round=0, printed=text, window=window)

    output = compare_outputs([cut(9, 1), cut(9, 1)], [cut(7, factor), cut(7, factor)])
    assert output.verdict == verdict
    assert ("as far as it ran" in sentence(output)) == (verdict == "equal")


@pytest.mark.parametrize(("last", "verdict"), [(6, "equal"), (7, "differs")])
def test_where_the_middle_of_a_long_output_was_left_out_makes_no_difference(last, verdict):
    old = "a 1\na 2\na 3\n[...]\na 8\na 9\nsum 6\n"
    new = f"a 1\na 2\n[...]\na 7\na 8\na 9\nsum {last}\n"
    assert compare_outputs(runs(old, old), runs(new, new)).verdict == verdict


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
