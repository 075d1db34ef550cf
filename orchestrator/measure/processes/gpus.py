"""Checks, for `--device gpu`, that every environment sees a GPU before anything is timed."""

import json
import re
import subprocess
import tempfile
from collections.abc import Sequence

from orchestrator.environments.packages import is_tensorflow
from orchestrator.errors import BuildError
from orchestrator.measure.processes.parents import worker_variables
from orchestrator.model.environment import Environment
from orchestrator.model.variant import Variant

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

# Among TensorFlow's start-up messages, those that say why it found no GPU.
_ABOUT_GPUS = re.compile(r"(?i)cuda|cudnn|cuinit|gpu|nvidia|dlerror|driver")
_LOG_PREFIX = re.compile(r"^.*\.cc:\d+\] ")
_MOST_LINES = 8
_SECONDS_TO_ANSWER = 600


def visible_gpus(variants: Sequence[Variant[Environment]]) -> list[str]:
    """Returns the names of the GPUs. Raises BuildError if any environment sees none."""
    seen = [_gpus_of(variant) for variant in variants]
    return seen[0]


def _gpus_of(variant: Variant[Environment]) -> list[str]:
    if any(map(is_tensorflow, variant.environment.record.packages)):
        who, program = "TensorFlow", _ASK_TENSORFLOW
        remedy = "Use a GPU build (tensorflow[and-cuda], not tensorflow-cpu) on a machine with a "
        remedy += "matching driver"
    else:
        who, program = "NVIDIA's driver", _ASK_THE_DRIVER
        remedy = "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    gpus, reasons = _answer(variant, program)
    if gpus:
        return gpus
    said = "".join(f"\n  {reason}" for reason in reasons[-_MOST_LINES:])
    raise BuildError(
        f"--device gpu: {who} sees no GPU in {variant.name}.{said}",
        f"{remedy}, or leave --device out.",
    )


def _answer(variant: Variant[Environment], program: str) -> tuple[list[str], list[str]]:
    """Runs a program that lists the GPUs in the variant's environment.

    Returns the names of the GPUs, and the lines of error output that may explain why none was
    found.
    """
    # Not `-I`, which ignores the variables that keep bytecode out of a user's environment.
    with tempfile.TemporaryDirectory(prefix="verdiff-") as empty:
        try:
            done = subprocess.run(
                [variant.environment.executable, "-c", program],
                env=worker_variables(variant, "gpu") | {"TF_CPP_MIN_LOG_LEVEL": "0"},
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
    lines = [_LOG_PREFIX.sub("", line) for line in done.stderr.strip().splitlines()]
    reasons = [line for line in lines if _ABOUT_GPUS.search(line)]
    if done.returncode:
        last = lines[-1:] if done.returncode > 0 else [f"Signal {-done.returncode} ended it."]
        return [], list(dict.fromkeys([*reasons, *last]))
    answers = re.findall(r'(?m)^\[".*"\]$', done.stdout)
    return json.loads(answers[-1]) if answers else [], list(dict.fromkeys(reasons))
