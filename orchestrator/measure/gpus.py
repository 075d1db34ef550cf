"""`--device gpu`: every environment must see one before anything is timed."""

import json
import subprocess
from collections.abc import Sequence

from orchestrator.environments.model import Environment
from orchestrator.environments.packages import is_tensorflow
from orchestrator.errors import BuildError
from orchestrator.measure.parents import worker_variables

_ASK_TENSORFLOW = """
import json, re
from tensorflow.python.client import device_lib
gpus = [d.physical_device_desc for d in device_lib.list_local_devices() if d.device_type == "GPU"]
print(json.dumps([re.sub(r".*name: ([^,]+).*", r"\\1", gpu) for gpu in gpus]))
"""

_ASK_THE_DRIVER = """
import ctypes, json
cuda, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
device, gpus = ctypes.c_int(), []
cuda.cuInit(0)
while cuda.cuDeviceGet(ctypes.byref(device), len(gpus)) == 0:
    cuda.cuDeviceGetName(name, len(name), device)
    gpus.append(name.value.decode())
print(json.dumps(gpus))
"""


def visible_gpus(environments: Sequence[Environment]) -> list[str]:
    seen = [_gpus_of(environment) for environment in environments]
    return seen[0]


def _gpus_of(environment: Environment) -> list[str]:
    if any(map(is_tensorflow, environment.record.packages)):
        who, program = "TensorFlow", _ASK_TENSORFLOW
        remedy = "Use a GPU build (tensorflow[and-cuda], not tensorflow-cpu) on a machine with a "
        remedy += "matching driver"
    else:
        who, program = "NVIDIA's driver", _ASK_THE_DRIVER
        remedy = "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if gpus := _answer(environment, program):
        return gpus
    raise BuildError(
        f"--device gpu: {who} sees no GPU in {environment.name}.",
        f"{remedy}, or leave --device out.",
    )


def _answer(environment: Environment, program: str) -> list[str]:
    try:
        done = subprocess.run(
            [environment.executable, "-I", "-c", program],
            env=worker_variables(environment, "gpu"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            check=True,
        )
        return list(json.loads(done.stdout.splitlines()[-1]))
    except (subprocess.SubprocessError, ValueError, IndexError):
        return []
