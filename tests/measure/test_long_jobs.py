"""Steps, windows and hangs, through the real command."""

import json
import signal

import pytest

from orchestrator.probes import analyse
from orchestrator.store.folder import load_run
from tests.driving import wait_for

PRELUDE = """
import os, time
NEW = os.environ["TF_TEST_SIDE"] == "new"
def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
"""
ENDLESS = """
def main():
    tools.time.sleep(0.3 if tools.NEW else 0.1)
    for epoch in range(1000):
        for batch in range(500):
            tools.spin(0.001 if tools.NEW else 0.003)
            if batch == 10:
                print("epoch", epoch, "loss", 1 / (epoch + 2))
    print("finished")
main()
"""


@pytest.fixture
def script(verdiff):
    verdiff.write("tools.py", PRELUDE)
    return lambda text: verdiff.write("job.py", "import tools" + text).name


def stored(outcome):
    lines = (outcome.folder / "samples.jsonl").read_text().splitlines()
    return [sample for line in lines for sample in json.loads(line)["samples"]]


def test_a_long_job_is_cut_at_one_step_and_its_start_up_is_told_from_its_steps(verdiff, script):
    outcome = verdiff.compare(script(ENDLESS), "--window", "0.5", "--quick")
    found = outcome.only
    assert found["windowed"]
    assert (found["steps"]["file"], found["steps"]["line"]) == ("job.py", 5)
    assert stored(outcome)[-1]["window"]["steps"] == found["steps"]["count"]
    assert "finished" in stored(outcome)[0]["printed"]
    assert found["unseen"] == []
    assert found["steps"]["per_step"]["verdict"] == "faster"
    assert found["steps"]["per_step"]["ratio"] == pytest.approx(1 / 3, rel=0.2)
    assert found["steps"]["startup"]["ratio"] == pytest.approx(3, rel=0.3)
    assert found["output"] == "unchecked"
    assert "of 500,000 steps" in " ".join(outcome.stdout.split())
    (comparison,) = analyse(load_run(outcome.folder)).comparisons
    assert comparison.steps.projection.seconds == pytest.approx(500, rel=0.3)
    assert not comparison.failed_probes
    assert comparison.explanation


@pytest.mark.parametrize(("flag", "cause"), [("--budget", "budget"), ("--timeout", "timeout")])
def test_a_limit_cuts_a_long_loop_and_keeps_its_steps(verdiff, script, flag, cause):
    name = script("\nfor _ in range(10**9):\n    tools.spin(0.004 if tools.NEW else 0.002)\n")
    outcome = verdiff.compare(name, "--budget", "0.01", flag, "2", "--no-profile")
    assert {sample["window"]["cause"] for sample in stored(outcome)} == {cause}
    assert outcome.only["steps"]["per_step"]["ratio"] == pytest.approx(2, rel=0.25)
    assert outcome.only["time"]["ratio"] == pytest.approx(2, rel=0.25)


def test_a_side_that_could_finish_is_cut_where_the_slow_one_had_to_be(verdiff, script):
    name = script("\nfor _ in range(300):\n    tools.time.sleep(0.5 if tools.NEW else 0.01)\n\n")
    found = verdiff.compare(name, "--window", "0.5", "--budget", "0.01", "--no-profile").only
    assert found["windowed"]
    assert found["time"]["ratio"] == pytest.approx(50, rel=0.3)


def test_a_short_job_has_steps_and_no_window(verdiff, script):
    name = script("\nfor _ in range(100):\n    tools.spin(0.002)\nprint('finished')\n")
    outcome = verdiff.compare(name, "--budget", "0.01", "--no-profile")
    assert (outcome.only["windowed"], outcome.only["steps"]["count"]) == (False, 100)
    assert {sample["printed"] for sample in stored(outcome)} == {"finished\n"}


def test_a_program_that_takes_seconds_is_not_cut_and_a_budget_too_small_is_called_so(
    verdiff, script
):
    name = script("\nfor i in range(50):\n    tools.time.sleep(0.06)\nprint(i * 3.5 + tools.NEW)\n")
    outcome = verdiff.compare(
        name, "--budget", "1", "--no-profile", "--fail-on", "unsettled", expect=1
    )
    assert not outcome.only["windowed"]
    assert outcome.only["output"] != "equal"
    assert "The budget of 1 s is too small for a verdict" in outcome.summary["headline"]


PHASES = """
rows = []
for i in range(400):
    rows.append(tools.time.sleep(0.01))
for step in range({steps}):
    tools.time.sleep(0.02 if tools.NEW else 0.01)
"""


def test_the_work_after_a_preparation_is_reached_and_the_repeats_are_shortened(verdiff, script):
    name = script(PHASES.format(steps=10**5).replace("400", "900"))
    outcome = verdiff.compare(
        name, "--budget", "36", "--no-profile", "--fail-on", "slower", expect=1
    )
    found, samples = outcome.only, stored(outcome)
    assert (found["steps"]["line"], found["lines"][0]["line"], found["unseen"]) == (5, 6, [])
    assert found["whole"]["verdict"] == found["time"]["verdict"] == "slower"
    assert found["time"]["ratio"] == pytest.approx(2, rel=0.15)
    assert found["steps"]["startup"]["seconds"] == pytest.approx(9.3, rel=0.1)
    assert found["steps"]["projected"]["baseline_seconds"] == pytest.approx(1009, rel=0.25)
    cut = [[each["loop"]["line"] for each in s["window"]["cuts"]] for s in samples]
    assert (cut[0], sorted(cut[-1])) == ([5], [3, 5])


def test_a_job_whose_shortened_preparation_feeds_it_is_not_projected(verdiff, script):
    name = script(PHASES.format(steps="len(rows) * 10**4"))
    found = verdiff.compare(name, "--window", "0.5", "--budget", "0.01", "--no-profile").only
    assert (found["whole"], found["steps"]["projected"]) == (None, None)
    assert found["steps"]["per_step"]["ratio"] == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize(
    ("change", "ratio"),
    [("tools.time.sleep(0.03 * (i > 500))", 1.5), ("kept.append(b'x' * 400_000)", 1.0)],
    ids=["late", "growing"],
)
def test_repeats_that_would_hide_a_change_are_not_shortened(verdiff, script, change, ratio):
    loop = "\nkept = []\nfor i in range(600):\n    tools.time.sleep(0.01)\n"
    name = script(f"{loop}    if tools.NEW:\n        {change}\n")
    outcome = verdiff.compare(name, "--budget", "36", "--no-profile")
    assert "does not show all that it did" in outcome.stdout + outcome.stderr
    assert not outcome.only["windowed"]
    assert outcome.only["time"]["ratio"] == pytest.approx(ratio, rel=0.15)


def test_the_step_is_the_long_loop_and_not_a_helper_that_it_calls(verdiff, script):
    name = script(
        "\ndef query():\n    for _ in [1]:\n        tools.time.sleep(0.004)\n"
        "for step in range(10**6):\n    query()\n    if step < 0:\n        tools.spin(1)\n"
    )
    outcome = verdiff.compare(name, "--window", "0.2", "--budget", "0.01", "--no-profile")
    assert outcome.only["steps"]["line"] == 5
    assert "line 8 never ran" in outcome.summary["headline"]


def test_a_call_that_an_expression_or_a_loop_puts_off_is_unseen(verdiff, script):
    name = script(
        """
def check(): return 1
for step in range(10**6):
    tools.time.sleep(0.004)
    a = check() if step % 50_000 == 49_999 else None
    step % 50_000 == 49_999 and check()
    b = [check() for _ in (1,) if step > 50_000]
    match step:
        case 50_000: check()
    c = check() if step < 50_000 else 0, step < 0 or check(), step < 0 and len("cheap")
    for _ in range(step // 50_000): check()
    while step > 50_000 and a: check()
    for _ in range(step): check()
    assert (a, b, c) == (None, [], (1, 1, False))
"""
    )
    found = verdiff.compare(name, "--window", "0.2", "--budget", "0.01", "--no-profile").only
    assert [each["line"] for each in found["unseen"]] == [5, 6, 7, 9, 11, 12]
    assert found["whole"] is None


def test_a_package_installed_beside_the_script_has_no_unseen_branches(verdiff, script):
    verdiff.write("vendor.py", "def check(n):\n    if n < 0:\n        sorted([n])\n")
    verdiff.write("vendor-1.dist-info/RECORD", "vendor.py,sha256=x,9\n")
    name = script(
        ", vendor\nfor step in range(10**6):\n    vendor.check(step)\n    tools.time.sleep(0.004)\n"
    )
    found = verdiff.compare(name, "--window", "0.2", "--budget", "0.01", "--no-profile").only
    assert (found["windowed"], found["unseen"]) == (True, [])


def test_a_periodic_validation_has_its_true_weight(verdiff, script):
    name = script(
        "\nfor step in range(20000):\n    tools.time.sleep(0.005)\n    if step % 200 == 199:\n"
        "        tools.time.sleep(2.0 if tools.NEW else 0.1)\n"
    )
    found = verdiff.compare(name, "--window", "0.7", "--budget", "0.01", "--no-profile").only
    assert found["steps"]["projected"]["seconds"] == pytest.approx(300, rel=0.15)
    assert found["time"]["ratio"] == pytest.approx(300 / 110, rel=0.2)


def test_early_steps_that_are_slower_count_as_start_up(verdiff, script):
    name = script(
        "\nfor i in range(10**5):\n    tools.time.sleep(0.03 if tools.NEW and i < 30 else 0.01)\n"
    )
    found = verdiff.compare(name, "--window", "0.5", "--budget", "0.01", "--no-profile").only
    assert found["steps"]["per_step"]["ratio"] == pytest.approx(1, rel=0.1)
    assert found["whole"]["ratio"] == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        ("assert step == 10**6 - 1", []),
        ("open('model', 'w').write('half trained')", ["--allow-writes"]),
    ],
)
def test_what_cannot_be_reached_is_unseen_and_gets_no_all_clear(verdiff, script, rest, options):
    loop = "\nfor step in range(10**6):\n    tools.time.sleep(0.002)\n    print(step * 0.37)\n"
    name = script(f"{loop}{rest}\ntools.spin(1)\n")
    options = [*options, "--window", "0.3", "--no-profile", "--fail-on", "unsettled"]
    outcome = verdiff.compare(name, *options, "--budget", "8", expect=1)
    found = outcome.only
    assert found["unseen"][-1] == {"file": "job.py", "line": 6}
    assert (found["time"]["verdict"], found["time"]["not_slower"]) == ("inconclusive", False)
    assert (found["whole"], found["steps"]["projected"]) == (None, None)
    assert (found["output"], found["memory"]["verdict"]) == ("unchecked", "unchecked")
    assert "line 6 never ran" in (outcome.folder / "summary.md").read_text().partition("<det")[0]
    assert not (verdiff.folder / "model").exists()
    assert ("raised AssertionError at line 5" in outcome.stderr) == ("assert" in rest)


def test_an_interruption_keeps_the_steps_that_both_sides_took(verdiff, script, tmp_path):
    flag = tmp_path / "running"
    name = script(
        "\nfor step in range(200):\n    tools.time.sleep(0.1 if tools.NEW else 0.002)\n"
        f"    if tools.NEW and step == 10:\n        open({str(flag)!r}, 'w').close()\n"
    )
    process = verdiff.start(*verdiff.comparing(name, "--allow-writes"))
    wait_for(flag.exists)
    process.send_signal(signal.SIGINT)
    outcome = verdiff.finish(process)
    assert outcome.code == 130
    assert outcome.only["steps"]["count"] >= 10
    assert outcome.only["time"]["ratio"] > 2


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("while tools.NEW or next(left, 0):\n        tools.spin(1e-4)", "hang", "'s 15 steps"),
        ("pass\n    tools.time.sleep(600 * tools.NEW)", "hang", "still at line 5"),
        ("pass\n    1 / (not tools.NEW)", "exception", "line 5"),
        ("pass\n    tools.NEW and tools.os.abort()", "crash", "line 5"),
    ],
)
def test_a_side_that_hangs_or_fails_is_a_finding_with_its_place(verdiff, script, body, kind, words):
    name = script(f"\ndef work():\n    left = iter(range(1, 16))\n    {body}\nwork()\n")
    outcome = verdiff.compare(name, "--timeout", "1.5", "--window", "0.3", expect=3)
    (comparison,) = analyse(load_run(outcome.folder)).comparisons
    halt = comparison.halt.halt
    assert halt.kind == kind
    assert [(f.file, f.function) for f in halt.stack[:2]] == [
        ("job.py", "<module>"),
        ("job.py", "work"),
    ]
    assert words in " ".join(outcome.stdout.split())


def test_a_baseline_that_never_ends_is_not_passed_off_as_a_window(verdiff, script):
    name = script(
        "\nleft = iter(range(1, 16))\nwhile next(left, 0) or not tools.NEW:\n"
        "    tools.time.sleep(0.001)\n"
    )
    found = verdiff.compare(name, "--window", "1", expect=3).only
    assert (found["halt"]["kind"], found["halt"]["file"]) == ("unfinished", "job.py")
    assert "far past" in found["halt"]["sentence"]


@pytest.mark.tensorflow
def test_keras_batches_are_the_same_steps_in_the_oldest_and_the_newest_version(verdiff):
    verdiff.write(
        "train.py",
        """
        import numpy as np
        import tensorflow as tf

        model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        x = np.ones((1000, 2), "float32")
        model.fit(x, x[:, :1], batch_size=8, epochs=9000, validation_split=0.2, verbose=0)
        print(model.evaluate(x, x[:, :1], verbose=0) < 1)
        """,
    )
    sides = ["tf1.15", "tf2.22"]
    found = verdiff.compare("train.py", "--budget", "0.01", sides=sides).only
    steps = found["steps"]
    assert (steps["kind"], steps["line"], steps["total"]) == ("fit", 7, 900_000)
    assert steps["count"] == steps["baseline_count"]
    assert (found["unseen"], found["statements"][-1]["line"] >= 8) == ([], True)


@pytest.mark.tensorflow
def test_long_keras_epochs_are_shortened_and_still_validate_and_call_back(verdiff):
    verdiff.write(
        "train.py",
        """
        import numpy as np
        import tensorflow as tf

        class Report(tf.keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                print("epoch", epoch, sorted(logs))

        model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(2,))])
        model.compile("sgd", "mse")
        x = np.ones((8, 2), "float32")
        data = tf.data.Dataset.from_tensors((x, x[:, :1])).repeat()
        model.fit(data, steps_per_epoch=10**6, epochs=50, verbose=0, callbacks=[Report()],
                  validation_data=data, validation_steps=5)
        print("trained")
        """,
    )
    sides = ["tf1.15", "tf2.3", "tf2.22"]
    outcome = verdiff.compare("train.py", "--window", "1", "--budget", "0.01", sides=sides)
    for found in outcome.summary["comparisons"]:
        assert (found["unseen"], found["steps"]["total"]) == ([], 50 * 10**6)
    for sample in stored(outcome):
        assert "epoch 1 ['loss', 'val_loss']\n" in sample["printed"]
        assert sample["printed"].endswith("trained\n")


@pytest.mark.tensorflow
def test_a_benchmark_method_with_a_fixed_long_loop_gives_its_time_per_step(verdiff):
    verdiff.write(
        "bench.py",
        """
        import tensorflow as tf

        class Adding(tf.test.Benchmark):
            def benchmarkOp(self):
                with tf.compat.v1.Session() as session:
                    self.run_op_benchmark(session, tf.constant(1.0) + 1, min_iters=10**8)

        tf.test.main()
        """,
    )
    found = verdiff.compare(
        "bench.py", "--window", "2", "--budget", "0.01", sides=["tf1.15", "tf1.15"]
    ).only
    assert (found["case"], found["windowed"]) == ("bench.Adding.benchmarkOp", True)
    assert (found["steps"]["kind"], found["steps"]["line"]) == ("session", 6)
    assert found["time"]["seconds"] == pytest.approx(found["steps"]["per_step"]["seconds"], rel=0.5)
