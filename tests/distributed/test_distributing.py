"""A real scheduler and real workers, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tests.driving import ROOT, wait_for

# Each process that sets a case up signs in, and waits while the test holds it.
SUITE = """
    import os
    import time

    from helper import SIZE

    WORK = SIZE * (1 if os.environ["TF_TEST_SIDE"] == "old" else 10)

    def sign_in(case):
        with open({journal!r}, "a") as file:
            file.write("%s %d %s\\n" % (case, os.getpid(), __file__))
        while os.path.exists({journal!r} + ".hold-" + case):
            time.sleep(0.05)

    class A:
        def setup(self):
            sign_in("A")

        def time_it(self):
            sum(range(WORK))

    class B(A):
        def setup(self):
            sign_in("B")
"""


class Cluster:
    def __init__(self, folder):
        self._folder = folder
        self._file = folder / "scheduler.json"
        self._processes = []
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"
        )
        wait_for(lambda: self._file.exists() and self._file.read_text().strip().endswith("}"))
        self.address = json.loads(self._file.read_text())["address"]

    def add_worker(self, nanny="--no-nanny"):
        options = [nanny, "--nthreads", "2", "--dashboard-address", "127.0.0.1:0"]
        return self._start("worker", *options)

    def _start(self, role, *options):
        common = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", str(self._file)]
        with (self._folder / f"{len(self._processes)}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{role}", *common, *options],
                env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(self._folder)},
                cwd=self._folder,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.workers = [cluster.add_worker(), cluster.add_worker()]
    yield cluster
    cluster.close()


@pytest.fixture
def journal(verdiff, tmp_path):
    path = tmp_path / "journal"
    path.touch()
    verdiff.write("bench.py", SUITE.format(journal=str(path)))
    verdiff.write("helper.py", "SIZE = 400\n")
    return path


def entries(journal):
    return [line.split(" ", 2) for line in journal.read_text().split("\n")[:-1]]


def start(verdiff, cluster, *arguments):
    options = ["--quick", "--no-profile", "--allow-writes", "--scheduler", cluster.address]
    return verdiff.start(*verdiff.comparing(*arguments, *options))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def measuring(cluster):
    """Each living worker that has processes of its own, and those."""
    workers = [psutil.Process(each.pid) for each in cluster.workers if each.poll() is None]
    return {worker: found for worker in workers if (found := worker.children(recursive=True))}


def hold(journal, case):
    path = journal.with_name(f"journal.hold-{case}")
    path.touch()
    return path


def test_a_lost_workers_shard_is_run_again_and_nothing_outlives_it(verdiff, cluster, journal):
    held = [hold(journal, "A"), hold(journal, "B")]
    process = start(verdiff, cluster, "bench.py", "--shards", "2")
    wait_for(lambda: len(entries(journal)) == 2)
    ((worker, orphans),) = measuring(cluster).items()
    worker.kill()
    wait_for(lambda: not any(map(is_alive, orphans)), 30)
    for path in held:
        path.unlink()
    outcome = verdiff.finish(process)
    assert outcome.code == 0, outcome.stderr
    assert outcome.summary["complete"]
    verdicts = {case: each["time"]["verdict"] for case, each in outcome.cases.items()}
    assert verdicts == {"bench.A.time_it": "slower", "bench.B.time_it": "slower"}
    # The survivor has two threads, yet one shard ended before the other began.
    order = "".join(case for case, _, _ in entries(journal)[2:])
    assert order.count("AB") + order.count("BA") == 1
    assert not any(path.startswith(str(verdiff.folder)) for _, _, path in entries(journal))
    assert (outcome.folder / "sources" / "helper.py").is_file()
    assert not (outcome.folder / "shards").exists()


def test_ctrl_c_gives_a_partial_report_and_stops_the_workers_processes(verdiff, cluster, journal):
    hold(journal, "A")
    hold(journal, "B")
    process = start(verdiff, cluster, "bench.py", "--shards", "2")
    wait_for(lambda: entries(journal))
    (running,) = measuring(cluster).values()
    process.send_signal(signal.SIGINT)
    outcome = verdiff.finish(process)
    assert outcome.code == 130, outcome.stderr
    assert not outcome.summary["complete"]
    assert len(outcome.cases) == 1
    wait_for(lambda: not any(map(is_alive, running)) and not measuring(cluster), 30)


def test_a_signalled_shard_starts_again_but_stops_with_the_command(verdiff, cluster, journal):
    hold(journal, "A")
    process = start(verdiff, cluster, "bench.py", "-k", "A")
    wait_for(lambda: len(entries(journal)) == 2)
    (worker,) = measuring(cluster)
    worker.children()[0].terminate()
    wait_for(lambda: len(entries(journal)) == 4)
    (running,) = measuring(cluster).values()
    process.kill()
    wait_for(lambda: not any(map(is_alive, running)), 30)


def test_a_script_gets_its_data_but_no_hidden_file(verdiff, cluster):
    verdiff.write("data/size.txt", "100000")
    verdiff.write(".private", "secret")
    script = """
        import os
        assert sorted(os.listdir(".")) == ["data", "jobs"]
        print(sum(range(int(open("data/size.txt").read()))))
    """
    verdiff.write("jobs/train.py", script)
    outcome = verdiff.finish(start(verdiff, cluster, "jobs/train.py"))
    assert outcome.code == 0, outcome.stdout + outcome.stderr
    assert outcome.only["output"] == "equal"
    assert (outcome.folder / "sources" / "jobs" / "train.py").is_file()


def test_bad_input_that_a_worker_finds_is_reported_as_such(verdiff, cluster, journal):
    outcome = verdiff.finish(start(verdiff, cluster, "bench.py", "-k", "nothing"))
    assert outcome.code == 2
    assert "-k nothing matches none of the 2 cases" in outcome.stderr
    assert not outcome.folder.exists()


def test_a_lost_scheduler_gives_a_partial_report(verdiff, journal, tmp_path):
    hold(journal, "A")
    with closing(Cluster(tmp_path)) as cluster:
        cluster.workers = [cluster.add_worker()]
        process = start(verdiff, cluster, "bench.py", "-k", "A")
        wait_for(lambda: entries(journal))
        (running,) = measuring(cluster).values()
        cluster.scheduler.kill()
        outcome = verdiff.finish(process)
        wait_for(lambda: not any(map(is_alive, running)), 60)
    assert outcome.code == 3
    assert not outcome.summary["complete"]
    assert "Shard 1 of 1 failed: the scheduler was lost" in outcome.stderr


def test_a_scheduler_that_is_not_there_is_named(verdiff, journal):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        outcome = verdiff.run(*verdiff.comparing("bench.py", "--scheduler", address))
    assert outcome.code == 2
    assert f"Cannot reach a Dask scheduler at '{address}'" in outcome.stderr
    assert not outcome.folder.exists()


def test_the_sides_get_the_users_variables_and_not_the_nannys(verdiff, tmp_path, monkeypatch):
    names = ["MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"]
    for name in [*names, "OMP_NUM_THREADS"]:
        monkeypatch.delenv(name, raising=False)
    verdiff.write(
        "script.py",
        f"""
        import os
        assert not os.environ.keys() & {names}
        assert os.environ["OMP_NUM_THREADS"] == "3"
        assert os.environ["PYTHONHASHSEED"] != "6640"  # the nanny's
        """,
    )
    verdiff.variables["OMP_NUM_THREADS"] = "3"
    with closing(Cluster(tmp_path)) as cluster:
        nanny = psutil.Process(cluster.add_worker("--nanny").pid)
        outcome = verdiff.finish(start(verdiff, cluster, "script.py", "--budget", "0.1"))
        workers = nanny.children()
        assert "1" in [worker.environ().get("MKL_NUM_THREADS") for worker in workers]
    wait_for(lambda: not any(map(is_alive, workers)), 30)
    assert outcome.code == 0, outcome.stdout + outcome.stderr
    (machine,) = json.loads((outcome.folder / "run.json").read_text())["machines"]
    assert machine["variables"]["OMP_NUM_THREADS"] == "3"
    assert machine["variables"].keys().isdisjoint(names)
