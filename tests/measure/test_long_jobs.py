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
    tools.spin(0.3 if tools.NEW else 0.1)
    for epoch in range(1000):
        for batch in range(500):
            tools.spin(0.001 if tools.NEW else 0.003)
            if batch == 10:
                print("epoch", epoch)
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
    assert {sample["window"]["steps"] for sample in stored(outcome)} == {found["steps"]["count"]}
    assert found["steps"]["per_step"]["verdict"] == "faster"
    assert found["steps"]["per_step"]["ratio"] == pytest.approx(1 / 3, rel=0.2)
    assert found["steps"]["startup"]["ratio"] == pytest.approx(3, rel=0.3)
    assert found["output"] == "equal"
    assert "of 500,000 steps" in " ".join(outcome.stdout.split())
    (comparison,) = analyse(load_run(outcome.folder)).comparisons
    assert comparison.steps.projection.seconds == pytest.approx(500, rel=0.3)
    assert not comparison.failed_probes
    assert comparison.explanation


@pytest.mark.parametrize(("flag", "cause"), [("--budget", "budget"), ("--timeout", "timeout")])
def test_a_limit_cuts_a_loop_that_never_ends_and_keeps_its_steps(verdiff, script, flag, cause):
    name = script("\nwhile True:\n    tools.spin(0.004 if tools.NEW else 0.002)\n")
    outcome = verdiff.compare(name, "--budget", "0.01", flag, "1", "--no-profile")
    assert {sample["window"]["cause"] for sample in stored(outcome)} == {cause}
    assert outcome.only["steps"]["per_step"]["ratio"] == pytest.approx(2, rel=0.25)
    assert outcome.only["time"]["ratio"] == pytest.approx(2, rel=0.25)


def test_a_side_that_finished_is_turned_back_to_where_the_slow_one_was_cut(verdiff, script):
    name = script(
        "\nfor _ in range(300):\n    tools.spin(0.05 if tools.NEW else 0.001)\ntools.spin(0.1)\n"
    )
    found = verdiff.compare(name, "--budget", "0.01", "--no-profile").only
    assert found["windowed"]
    assert found["time"]["ratio"] == pytest.approx(50, rel=0.3)


def test_a_short_job_has_steps_and_no_window(verdiff, script):
    name = script("\nfor _ in range(100):\n    tools.spin(0.002)\nprint('finished')\n")
    outcome = verdiff.compare(name, "--budget", "0.01", "--no-profile")
    assert (outcome.only["windowed"], outcome.only["steps"]["count"]) == (False, 100)
    assert {sample["printed"] for sample in stored(outcome)} == {"finished\n"}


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
        """,
    )
    sides = ["tf1.15", "tf2.22"]
    steps = verdiff.compare("train.py", "--budget", "0.01", sides=sides).only["steps"]
    assert (steps["kind"], steps["line"], steps["total"]) == ("fit", 7, 900_000)
    assert steps["count"] == steps["baseline_count"]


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
    found = verdiff.compare("bench.py", "--budget", "0.01", sides=["tf1.15", "tf1.15"]).only
    assert (found["case"], found["windowed"]) == ("bench.Adding.benchmarkOp", True)
    assert (found["steps"]["kind"], found["steps"]["line"]) == ("session", 6)
    assert found["time"]["seconds"] == pytest.approx(found["steps"]["per_step"]["seconds"], rel=0.5)
