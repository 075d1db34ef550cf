"""Real TensorFlow, end to end."""

import json
import pstats
import subprocess
import sys

import pytest

pytestmark = pytest.mark.tensorflow


def test_nox_compares_the_session_loop(verdiff):
    nox = [sys.executable, "-m", "nox", "-f", verdiff.root / "noxfile.py", "-s", "compare", "--"]
    arguments = ["-e", "tf1.15", "-e", "tf2.3 name=new", "-k", "RunLoop.time_sin", "--out", "out"]
    done = subprocess.run(
        [*nox, *arguments], cwd=verdiff.folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert "env(tf1.15): success" in done.stderr
    assert "build(2): success" in done.stderr
    assert "env(tf2.22)" not in done.stderr
    summary = json.loads((verdiff.folder / "out" / "summary.json").read_text())
    assert [e["packages"]["tensorflow-cpu"] for e in summary["environments"]] == ["1.15.0", "2.3.0"]
    (found,) = summary["comparisons"]
    assert (found["time"]["verdict"], found["output"]) == ("slower", "equal")
    assert found["causes"][0]["function"].startswith("tensorflow/python/framework/ops.py:")
    profiled = [
        {name for _, _, name in pstats.Stats(str(path)).stats}
        for path in sorted((verdiff.folder / "out" / "profiles").glob("*.prof"))
    ]
    calls_it = [any("executing_eagerly_outside" in name for name in names) for names in profiled]
    assert calls_it == [True, False]  # new, and then tf1.15


def test_an_unported_script_needs_and_gets_compat_v1(verdiff):
    verdiff.write("model.py", "from tensorflow import placeholder")
    verdiff.write(
        "old.py",
        """
        import tensorflow as tf
        session = tf.Session()
        import model
        x = model.placeholder(tf.float32)
        print(session.run(x * 2, {x: 21}))
        """,
    )
    sides, once = ["tf1.15", "tf2.22"], ["old.py", "--budget", "0.1"]
    assert "--compat-v1" in verdiff.compare(*once, sides=sides, expect=3).only["reason"]
    outcome = verdiff.compare(*once, "--compat-v1", "--out", "ported", sides=sides)
    assert (outcome.folder / "samples.jsonl").read_text().count('"printed":"42.0\\n"') == 2
    assert "compat.v1" in (outcome.folder / "report.html").read_text()


def test_a_tf_benchmark_file_runs_unchanged(verdiff):
    verdiff.write(
        "bench.py",
        """
        import tensorflow as tf

        class Adding(tf.test.Benchmark):
            def benchmarkOp(self):
                with tf.compat.v1.Session() as session:
                    self.run_op_benchmark(session, tf.constant(1.0) + 1, min_iters=5)

            def benchmark_sizes(self):
                for size in (1, 2):
                    self.report_benchmark(name=f"n{size}", wall_time=size, extras={"size": size})

        if __name__ == "__main__":
            tf.compat.v1.disable_eager_execution()
            tf.test.main()
        """,
    )
    outcome = verdiff.compare("bench.py", "--budget", "0.1", sides=["tf1.15", "tf2.22"])
    assert outcome.cases.keys() == {
        "bench.Adding.benchmarkOp",
        "bench.Adding.benchmark_sizes[n1]",
        "bench.Adding.benchmark_sizes[n2]",
    }
    assert outcome.cases["bench.Adding.benchmark_sizes[n2]"]["time"]["ratio"] == 1
    assert '"extras":{"size":2}' in (outcome.folder / "samples.jsonl").read_text()


def allows_a_private_network():
    """Asks util-linux's `unshare`, and not our own code, for a namespace with its loopback up."""
    if sys.platform != "linux":
        return False
    loopback_up = (  # SIOCSIFFLAGS with IFF_UP, since iproute2 is often not installed
        "import fcntl, socket, struct\n"
        "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
    )
    commands = (
        ["unshare", *user, "--net", sys.executable, "-c", loopback_up]
        for user in ([], ["--map-root-user"])
    )
    return any(
        subprocess.run(c, capture_output=True, check=False).returncode == 0 for c in commands
    )


def test_the_grpc_cases_run_exactly_where_a_private_network_can_be_made(verdiff):
    arguments = ["-k", "TrivialOp.time_run.grpc", "--budget", "0.1"]
    found = verdiff.run(*verdiff.comparing(*arguments, sides=["tf1.15", "tf2.22"])).only
    if allows_a_private_network():
        assert found["time"]["ratio"] > 0
    else:
        assert (found["time"]["verdict"], found["time"]["ratio"]) == ("skipped", None)
        assert "--allow-open-port" in found["reason"]


def test_device_gpu_fails_clearly_without_one(verdiff):
    outcome = verdiff.compare("--device", "gpu", sides=["tf2.3", "tf2.3"], expect=3)
    assert "sees no GPU in tf2.3" in outcome.stderr
