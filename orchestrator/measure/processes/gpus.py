"""Decides, before anything is timed, which GPUs the sides of a run may use."""

import ctypes
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.environments.packages import is_tensorflow
from orchestrator.errors import BuildError
from orchestrator.measure.processes.gpu_use import lines_about_gpus
from orchestrator.measure.processes.parents import worker_variables
from orchestrator.model.device import DeviceChoice
from orchestrator.model.environment import Environment
from orchestrator.model.variant import Variant
from orchestrator.worker.devices.cuda import DRIVER

_ASK_TENSORFLOW = """
import json, re, sys
from tensorflow.python.client import device_lib
from tensorflow.python.platform import test
gpus = [d.physical_device_desc for d in device_lib.list_local_devices() if d.device_type == "GPU"]
print(json.dumps([re.sub(r".*name: ([^,]+).*", r"\\1", gpu) for gpu in gpus]))
if not gpus and not test.is_built_with_cuda():
    sys.exit("This build of TensorFlow has no CUDA support.")
"""

_ASK_THE_DRIVER = """
import ctypes, json, sys
cuda, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
device, gpus = ctypes.c_int(), []
status = cuda.cuInit(0)
if status:
    sys.exit("cuInit failed with CUDA error %d." % status)
while cuda.cuDeviceGet(ctypes.byref(device), len(gpus)) == 0:
    cuda.cuDeviceGetName(name, len(name), device)
    gpus.append(name.value.decode())
print(json.dumps(gpus))
"""

_MOST_LINES = 8
_SECONDS_TO_ANSWER = 600


def visible_gpus(device: DeviceChoice, variants: Sequence[Variant[Environment]]) -> list[str]:
    """Returns the names of the GPUs that the sides may use.

    With `--device gpu`, it raises BuildError if any environment sees none.
    """
    if device == "gpu":
        seen = [_gpus_of(variant) for variant in variants]
        return seen[0]
    return gpus_of_machine() if device == "auto" else []


def gpus_of_machine() -> list[str]:
    """Returns the names of the GPUs that NVIDIA's driver shows to this process."""
    return list(_ask_the_driver(os.environ.get("CUDA_VISIBLE_DEVICES")))


@functools.cache  # so all the trials of a search get one answer
def _ask_the_driver(_chosen: str | None) -> list[str]:
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        return []
    # In a process of its own, since a started driver keeps threads and memory.
    return _answer(Path(sys.executable), os.environ, _ASK_THE_DRIVER)[0]


def _gpus_of(variant: Variant[Environment]) -> list[str]:
    if any(map(is_tensorflow, variant.environment.record.packages)):
        who, program = "TensorFlow", _ASK_TENSORFLOW
        remedy = "Use a GPU build (tensorflow[and-cuda], not tensorflow-cpu) on a machine with a "
        remedy += "matching driver"
    else:
        who, program = "NVIDIA's driver", _ASK_THE_DRIVER
        remedy = "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    variables = worker_variables(variant, with_gpus=True) | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    gpus, reasons = _answer(variant.environment.executable, variables, program)
    if gpus:
        return gpus
    said = "".join(f"\n  {reason}" for reason in reasons[-_MOST_LINES:])
    raise BuildError(
        f"--device gpu: {who} sees no GPU in {variant.name}.{said}",
        f"{remedy}, or leave --device out.",
    )


def _answer(
    python: Path, variables: Mapping[str, str], program: str
) -> tuple[list[str], list[str]]:
    """Runs a program that lists the GPUs.

    Returns the names of the GPUs, and the lines of error output that may explain why none was
    found.
    """
    # Not `-I`, which ignores the variables that keep bytecode out of a user's environment.
    with tempfile.TemporaryDirectory(prefix="verdiff-") as empty:
        try:
            done = subprocess.run(
                [python, "-c", program],
                env=variables,
                cwd=empty,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SECONDS_TO_ANSWER,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return [], [f"It gave no answer within {_SECONDS_TO_ANSWER} s."]
    lines, reasons = done.stderr.strip().splitlines(), lines_about_gpus(done.stderr)
    if done.returncode:
        last = lines[-1:] if done.returncode > 0 else [f"Signal {-done.returncode} ended it."]
        return [], list(dict.fromkeys([*reasons, *last]))
    answers = re.findall(r'(?m)^\[".*"\]$', done.stdout)
    return json.loads(answers[-1]) if answers else [], reasons
