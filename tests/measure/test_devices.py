"""`--device auto`, against a stand-in for NVIDIA's driver, and asynchronous work."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.measure.processes.gpu_use import reason_for_cpu
from tests.driving import ROOT, side

LIBRARY = """
import ctypes, os, sys
driver = ctypes.CDLL("libcuda.so.1")
NEW = os.environ.get("TF_TEST_SIDE") == "new"
print("E0000 cuda_fft.cc:477] Unable to register cuFFT factory for CUDA", file=sys.stderr)

def is_available():
    if os.environ.get("TF_BROKEN"):
        print("W0000 gpu_device.cc:2256] Cannot dlopen some GPU libraries.", file=sys.stderr)
        return False
    return driver.cuInit(0) == 0

def launch(seconds):
    if is_available():
        assert driver.launch(int(seconds * 1e6)) == 0
"""
QUICK = ("--quick", "--no-profile")
ONE_ROUND = ("--budget", "0.01", "--no-profile")


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "nvidia-uvm").touch()
    source = Path(__file__).with_name("stand_in_driver.c")
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f'-DUVM="{folder}/nvidia-uvm"']
    subprocess.run(["cc", *options, "-o", folder / "libcuda.so.1", source], check=True)
    return folder


@pytest.fixture
def with_gpu(verdiff, driver_folder):
    verdiff.variables |= {"LD_LIBRARY_PATH": str(driver_folder), "CUDA_VISIBLE_DEVICES": "0"}
    verdiff.write("gpu.py", LIBRARY)
    return verdiff


def empty_environment(verdiff):
    prefix = verdiff.folder.parent / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    return prefix


def samples(outcome):
    visits = map(json.loads, (outcome.folder / "samples.jsonl").read_text().splitlines())
    return [sample for visit in visits for sample in visit["samples"]]


def test_work_that_is_only_dispatched_counts_for_its_statement(with_gpu):
    script = "import gpu\ngpu.launch(0.2 if gpu.NEW else 0.05)\nprint('dispatched')"
    with_gpu.write("job.py", script)
    outcome = with_gpu.compare("job.py", *QUICK, "--fail-on", "slower", expect=1)
    by_line = {each["line"]: each["time"] for each in outcome.only["statements"]}
    assert by_line[2]["verdict"] == "slower"
    assert by_line[2]["seconds"] >= 0.19
    assert not [each for each in outcome.only["lines"] if each["time"]["verdict"] == "slower"]
    assert not outcome.only["sliced"]
    assert outcome.summary["device"] == "gpu"
    assert "Device: GPU (Stand-in)." in outcome.stdout + outcome.stderr
    for name in ("summary.md", "report.html"):
        assert "GPU (Stand-in)" in (outcome.folder / name).read_text()


def test_the_steps_of_a_long_job_are_those_of_the_gpu(with_gpu):
    script = """
        import gpu, time
        for _ in range(1_000_000):
            time.sleep(0.002)
            gpu.launch(0.012 if gpu.NEW else 0.004)
    """
    with_gpu.write("job.py", script)
    step = with_gpu.compare("job.py", *QUICK, "--window", "0.5").only["steps"]["per_step"]
    assert step["verdict"] == "slower"
    assert step["seconds"] >= 0.011


def test_a_benchmark_that_only_dispatches_is_slower_though_its_import_starts_the_driver(with_gpu):
    prefix = empty_environment(with_gpu)
    (site,) = prefix.glob("lib/*/site-packages")
    (with_gpu.folder / "gpu.py").unlink()
    with_gpu.write(site / "gpu.py", LIBRARY + "is_available()")
    with_gpu.write("bench.py", "import gpu\ndef time_it(): gpu.launch(0.004 if gpu.NEW else 0.001)")
    sides = [f"{prefix} env:TF_TEST_SIDE={each}" for each in ("old", "new")]
    found = with_gpu.compare("bench.py", *QUICK, sides=sides).only
    assert found["time"]["verdict"] == "slower"
    assert found["time"]["seconds"] >= 0.0035
    assert found["device"]["gpus"] == ["Stand-in"]


def test_a_lost_gpu_is_the_headline_and_a_regression_even_if_the_cpu_is_faster(with_gpu):
    with_gpu.write("job.py", "import gpu\ngpu.launch(0.05)")
    sides = [side(TF_TEST_SIDE="old"), side(TF_BROKEN=1)]
    outcome = with_gpu.compare("job.py", *ONE_ROUND, "--fail-on", "slower", sides=sides, expect=1)
    reason = "Cannot dlopen some GPU libraries."
    assert outcome.summary["headline"].startswith("job lost the GPU on ")
    assert f'printed: "{reason}"' in outcome.summary["headline"]
    assert outcome.only["device"] == {
        "baseline": "gpu",
        "env": "cpu",
        "baseline_gpus": ["Stand-in"],
        "gpus": [],
        "lost_gpu": True,
        "reason": reason,
    }
    assert with_gpu.run("report", "out/bundle.zip", "--out", "again").only == outcome.only

    gained = with_gpu.compare("job.py", *ONE_ROUND, "--out", "gained", sides=sides[::-1])
    assert not gained.only["device"]["lost_gpu"]


def test_a_gpu_that_moves_into_a_child_process_is_not_lost(with_gpu):
    script = """
        import gpu, subprocess, sys
        if gpu.NEW:
            subprocess.run([sys.executable, "-c", "import gpu, time; gpu.launch(0); time.sleep(1)"])
        else:
            gpu.launch(0)
    """
    with_gpu.write("job.py", script)
    assert with_gpu.compare("job.py", *ONE_ROUND).only["device"]["gpus"] == ["Stand-in"]


def test_a_program_that_only_lists_the_gpus_is_measured_as_on_the_cpu(with_gpu):
    with_gpu.write("job.py", "import gpu\nassert gpu.is_available()\nsum(range(20_000_000))")
    outcome = with_gpu.compare("job.py", *QUICK, "--threshold", "50")
    assert outcome.only["sliced"]
    assert outcome.summary["device"] == "cpu"
    assert "CPU. No side used the machine's GPU." in outcome.stdout + outcome.stderr


def test_a_graph_capture_is_not_interrupted(with_gpu):
    script = """
        import gpu
        gpu.launch(0)
        gpu.driver.capture(1)
        for _ in range(3):
            gpu.launch(0)
        assert not gpu.driver.capture(0)
    """
    with_gpu.write("job.py", script)
    assert with_gpu.compare("job.py", *ONE_ROUND).only["device"]["env"] == "gpu"


def test_libraries_share_the_card_unless_the_user_says_otherwise(with_gpu):
    names = ["XLA_PYTHON_CLIENT_PREALLOCATE", "TF_FORCE_GPU_ALLOW_GROWTH"]
    with_gpu.write("job.py", f"import os\nprint(*map(os.environ.get, {names}))")
    with_gpu.variables["TF_FORCE_GPU_ALLOW_GROWTH"] = "false"
    sides = [side(), side(XLA_PYTHON_CLIENT_MEM_FRACTION=0.4)]
    outcome = with_gpu.compare("job.py", *ONE_ROUND, sides=sides)
    printed = {sample["printed"].strip() for sample in samples(outcome)}
    assert printed == {"false false", "None false"}


def test_device_cpu_hides_the_gpu(with_gpu):
    with_gpu.write("job.py", "import gpu\nassert not gpu.is_available()")
    outcome = with_gpu.compare("job.py", *ONE_ROUND, "--device", "cpu")
    assert outcome.summary["machines"][0]["gpus"] == []
    assert outcome.only["device"]["env"] == "cpu"


def test_without_its_gpu_a_run_is_not_resumed_and_a_rerun_says_so(with_gpu):
    with_gpu.write("job.py", "import gpu\ngpu.launch(0.01)")
    sides = [empty_environment(with_gpu)] * 2
    with_gpu.compare("job.py", *ONE_ROUND, sides=sides)
    with_gpu.variables["CUDA_VISIBLE_DEVICES"] = "-1"
    refused = with_gpu.compare("job.py", *ONE_ROUND, "--resume", sides=sides, expect=2)
    assert "a GPU was visible when it was begun" in refused.stderr
    again = with_gpu.run("rerun", "out/bundle.zip", "--yes", "--out", "again")
    assert again.code == 0, again.stderr
    assert "The reporter measured on a GPU" in " ".join(again.summary["warnings"])


def test_a_search_takes_no_move_to_the_cpu_for_a_fix(with_gpu):
    with_gpu.write("job.py", "import gpu\ngpu.launch(0.15 if gpu.NEW else 0.03)")
    ends = ["--good", side(TF_TEST_SIDE="old"), "--bad", side(TF_TEST_SIDE="new")]
    outcome = with_gpu.run("fix", "job.py", *ends, "--try", "TF_BROKEN=1", *QUICK, "--out", "out")
    (tried,) = (each for each in outcome.summary["fixes"] if "TF_BROKEN" in each["title"])
    assert not tried["recovered"]
    assert "ran on the CPU, unlike both ends" in json.dumps(tried)


def test_without_a_driver_auto_is_the_cpu(verdiff):
    verdiff.write("job.py", "import os\nassert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'")
    verdiff.variables["CUDA_VISIBLE_DEVICES"] = ""
    outcome = verdiff.compare("job.py", *ONE_ROUND)
    assert (outcome.summary["settings"]["device"], outcome.summary["device"]) == ("auto", "cpu")
    assert "Device: CPU." in outcome.stdout + outcome.stderr


def test_jax_on_the_cpu_is_waited_for_even_if_its_results_are_dropped(named_environment):
    program = """
import jax, time
from orchestrator.worker.devices.waiting import wait_for_devices
matrix, product = jax.numpy.ones((1000, 1000)), jax.jit(lambda x: x @ x)
product(matrix).block_until_ready()
wait_for_devices()
began = time.process_time()
for _ in range(10):
    product(matrix)
wait_for_devices()
waited = time.process_time()
product(matrix).block_until_ready()
print(waited - began, time.process_time() - waited)
"""
    command = [named_environment("jax==0.4.38").executable, "-B", "-c", program]
    ten, one = map(float, subprocess.check_output(command, cwd=ROOT).split())
    assert ten > one  # in CPU time; without the wait, the last product would pay for all eleven


@pytest.mark.parametrize(
    ("printed", "reason"),
    [
        (
            "WARNING:2025-01-02 03:04:05,678:jax._src.xla_bridge:969: An NVIDIA GPU may be "
            "present, but a CUDA-enabled jaxlib is not installed.",
            "An NVIDIA GPU may be present, but a CUDA-enabled jaxlib is not installed.",
        ),
        (
            "/e/torch/cuda/__init__.py:129: UserWarning: The NVIDIA driver is too old.\n"
            "  return torch._C._cuda_getDeviceCount() > 0 # not this",
            "The NVIDIA driver is too old.",
        ),
        ("Training on the GPU node 7\nFailed to open the log", ""),
        ("E0000 00:00:02 77 cuda_dnn.cc:8310] Unable to register cuDNN factory", ""),
    ],
)
def test_the_reason_is_what_only_the_cpu_side_said_of_trouble_with_the_gpu(printed, reason):
    on_gpu = "E0000 00:00:01 42 cuda_dnn.cc:8579] Unable to register cuDNN factory"
    assert reason_for_cpu(printed, on_gpu) == reason


@pytest.mark.parametrize(("further", "line"), [("print(step)", 3), ("gpu.launch(0.001)", 2)])
def test_work_that_a_step_dispatched_counts_for_its_only_working_line(with_gpu, further, line):
    step = f"    gpu.launch(0.02 if gpu.NEW else 0.004)\n    {further}"
    with_gpu.write("job.py", f"import gpu\nfor step in range(24):\n{step}")
    worst = with_gpu.compare("job.py", *QUICK).only["lines"][0]
    assert worst["line"] == line
    assert worst["lost_seconds"] > 0.2
