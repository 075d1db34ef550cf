import random

import numpy as np
import pytest

from orchestrator.analysis.keras_bars import ALIKE, Averages
from orchestrator.analysis.outputs import compare_outputs
from orchestrator.analysis.printed import compare_printed
from orchestrator.analysis.substance import Substance
from orchestrator.model.sample import Sample
from orchestrator.model.steps import Window
from orchestrator.report.wording import sentence
from orchestrator.worker.readings.outputs import describe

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
    "\r      1/Unknown 1s 1s/step - loss: 0.9\r20/20 ━━━━━ 1s 9ms/step - loss: {}\n",
    "20/20 - 1s - 41ms/step - top-5: 0.2000 - loss: {}\n",
    "20/20 ===== 3s 7ms/step - loss: {}\n",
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
        (["in ab\nsum 6", "in cd\nsum 6"], ["in ef\nsum 6", "in gh\nsum 6"], "equal"),
        (["sum 6", "retry\nsum 6"], ["retry\nsum 6"] * 2, "equal"),
        (["10%\r\x1b[1m100%\r\n"] * 2, ["50%\r100%\n"] * 2, "equal"),
        (["[1. 2.]"] * 2, ["[1.0  2.0]"] * 2, "equal"),
        (["TensorFlow 1.15.0"] * 2, ["TensorFlow 2.3.0"] * 2, "unchecked"),
        (["keras 2.2.4-tf\nsum 6"] * 2, ["keras 2.4.0\nsum 6"] * 2, "equal"),
        (["v1.15.0-rc3-22-g590d6ee: 6"] * 2, ["v2.16.0rc0: 6"] * 2, "equal"),
        (["Version: 1.15, sum 6"] * 2, ["Version: 2.3, sum 6"] * 2, "equal"),
        (["tf 1.15.0, sum 6"] * 2, ["tf 2.3.0, sum 7"] * 2, "differs"),
        ([f"{PYTHON_37}\nsum 6"] * 2, [f"{PYTHON_311}\nsum 6"] * 2, "equal"),
        (["due 1.2.2020"] * 2, ["due 2.1.2020"] * 2, "differs"),
        (["due 01.02.20"] * 2, ["due 02.01.20"] * 2, "differs"),
        (["host 10.1.2.3"] * 2, ["host 10.1.2.4"] * 2, "differs"),
        (["conversion 0.5"] * 2, ["conversion 0.6"] * 2, "differs"),
        (["sum 6"] * 2, ["63/63 [======] - 0s 1ms/step\nsum 6"] * 2, "equal"),
        (["3/10 - failed"] * 2, ["4/10 - failed"] * 2, "differs"),
        (["3/10 - loss: 0.5"] * 2, ["3/10 - loss: 0.6"] * 2, "differs"),
        ([TQDM.format("###", 0.31)] * 2, [TQDM.format("██", 0.31)] * 2, "equal"),
        ([TQDM.format("###", 0.31)] * 2, [TQDM.format("██", 0.35)] * 2, "differs"),
        (["done"] * 2, ["done"] * 2, "unchecked"),
        (["Epoch 1/20\nwrote 10 scores"] * 2, ["Epoch 1/20\nwrote 10 scores"] * 2, "unchecked"),
        (["done, loss 0.31"] * 2, ["done, loss 0.31"] * 2, "equal"),
        (["step 3 sum 6"] * 2, ["step 3 sum 6"] * 2, "equal"),
        (["wrote 10 scores"] * 2, ["wrote 0 scores"] * 2, "differs"),
        (["____\nsum 6"] * 2, ["====\nsum 6\n━━━━"] * 2, "equal"),
        (["+---+\n| a | -1 |"] * 2, ["┌───┐\n│ a │ -1 │"] * 2, "equal"),
        (["+---+\n| a | -1 |"] * 2, ["┌───┐\n│ a │ 1 │"] * 2, "differs"),
        (["sum 6"] * 2, ["[LightGBM] [Warning] No further splits\nsum 6"] * 2, "equal"),
        (["WARNING: 3 rows lost"] * 2, ["WARNING: 9 rows lost"] * 2, "differs"),
        (["loss 0.3100"] * 2, ["loss 0.3101"] * 2, "equal"),
        (["loss 0.0123"] * 2, ["loss 0.0124"] * 2, "equal"),
        (["loss 0.3100"] * 2, ["loss 0.3103"] * 2, "differs"),
        (["loss 0.333333"] * 2, ["loss 0.33333334"] * 2, "equal"),
        (["rate 0.001"] * 2, ["rate 0.002"] * 2, "differs"),
        (["rate 1e-07"] * 2, ["rate 1e-08"] * 2, "differs"),
        (["rows 1000000.0"] * 2, ["rows 1000001.0"] * 2, "differs"),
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


@pytest.mark.parametrize(("last", "verdict"), [(6, "unchecked"), (7, "differs")])
def test_the_two_ends_of_a_long_output_can_differ_and_cannot_be_equal(last, verdict):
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


def test_text_that_stands_in_the_source_is_no_result():
    source = Substance(['print("Fitting 3 models")\nprint("Best of all")\nprint(label)'])
    said = ["Fitting 3 models\nBest of all\n"] * 2
    assert compare_printed(said, said, substance=source).basis == "no_substance"
    said = [said[0] + "tabby cat\n"] * 2
    assert compare_printed(said, said, substance=source).verdict == "equal"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("error", [1e-9, 1e-6, 3e-5, 1e-3])
@pytest.mark.parametrize("value", [0.7123456789123457, 31.415926535897932])
def test_printed_and_returned_numbers_have_one_tolerance(dtype, error, value):
    old, new = dtype(value), dtype(value * (1 + error))
    returned = [[Sample(case="c", env="e", round=0, result=describe(n))] * 2 for n in (old, new)]
    expected = "equal" if error < (1e-4 if dtype is np.float32 else 1e-7) else "differs"
    assert compare_outputs(*returned).verdict == expected
    for spell in (str, lambda number: repr(float(number))):
        assert compare_printed([spell(old)] * 2, [spell(new)] * 2).verdict == expected


def summary(rule, row, title, counts):
    rows = [row.format("Layer (type)", "Param #"), row.format(*title[1:])]
    return "\n".join([f'Model: "{title[0]}"', rule, *rows, rule, *counts, "loss 0.25"])


@pytest.mark.parametrize(("count", "verdict"), [("1,345", "equal"), ("2,345", "differs")])
def test_a_models_summary_counts_only_by_its_parameters(count, verdict):
    counts = ["Total params: 1345 (5.25 KB)", "Trainable params: 1345 (5.25 KB)"]
    old = summary("_" * 30, " {}   {}", ("model", "input_1 (InputLayer)", "1312"), counts)
    counts = [" Total params: 1,347 (5.27 KB)", f" Trainable params: {count} (5.25 KB)"]
    counts.append(" Optimizer params: 2 (12.00 B)")
    new = summary("┡━━━╇━━━┩", "│ {} │ {} │", ("functional", "input_layer", "1,312"), counts)
    assert compare_printed([old] * 2, [new] * 2).verdict == verdict


UNFINISHED_BARS = [
    "\r{step:3d}/500 [>....] - ETA: 1:02:03 - loss: {loss:.4f}",
    "\r{step:3d}/500 ━━━━━ 1:23 70ms/step - loss: {loss:.4f}",
    "\r{step:3d}/500 ━━━━━ 9s 70ms/step - loss: {loss:.4f}",
    "\r{step:7d}/Unknown - 1s 50ms/step - loss: {loss:.4f}",
    "\r{step:7d}/Unknown 1s 50ms/step - loss: {loss:.4f}",
]


def drawn(bar, steps, factor=1):
    """An epoch that was cut, whose loss is changed by `factor` after its first steps."""
    states = (bar.format(step=n, loss=(factor if n > 5 else 1) / n) for n in steps)
    return "Epoch 1/20\n" + "".join(states)


@pytest.mark.parametrize("bar", UNFINISHED_BARS)
@pytest.mark.parametrize(("factor", "verdict"), [(1, "equal"), (2, "differs")])
def test_a_bar_that_was_cut_is_compared_at_one_step(bar, factor, verdict):
    old = [drawn(UNFINISHED_BARS[0], s) for s in ([1, 20, 30, 39], [1, 30, 38], [1, 25, 40])]
    new = [drawn(bar, steps, factor) for steps in ([1, 15, 30, 40], [1, 17, 30, 37])]
    assert compare_printed(old, new, cut=True).verdict == verdict


def test_the_first_step_of_a_bar_does_not_vouch_for_the_rest():
    old, new = drawn(UNFINISHED_BARS[0], [1, 20, 40]), drawn(UNFINISHED_BARS[0], [1, 19, 39], 2)
    assert compare_printed([old] * 2, [new] * 2, cut=True).verdict == "unchecked"


@pytest.mark.parametrize(
    ("first", "last", "validation", "verdict"),
    [
        ("41.0", "35.1", "20.5", "unchecked"),
        ("41.0", "30.2", "20.5", "equal"),
        ("45.0", "35.1", "20.5", "differs"),
        ("41.0", "35.1", "27.5", "differs"),
        ("41.0", "nan", "20.5", "differs"),
    ],
)
def test_the_mean_of_means_in_keras_3_is_no_changed_loss(first, last, validation, verdict):
    old = (
        "\r 1/9 [>.] - ETA: 1s - loss: 41.0\r9/9 [==] - 1s 9ms/step - loss: 30.2 - val_loss: 20.5\n"
    )
    new = f"\r1/9 ━━ 1s 1s/step - loss: {first}\r9/9 ━━ 1s 9ms/step - loss: {last}"
    new += f" - val_loss: {validation}\n"
    averages = Averages.between("2.15.0", "3.8.0")
    assert compare_printed([old] * 2, [new] * 2, averages=averages).verdict == verdict


def test_where_versions_average_differently():
    assert Averages.between(None, "2.15.0") == Averages.between("3.0.5", "3.10.0") == ALIKE
    assert Averages.between("3.10.0", "3.11.0") == Averages(differ_at_end=True)
    assert Averages.between("2.15.0", "3.16.0") == Averages(differ_midway=True)
