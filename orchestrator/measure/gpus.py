"""`--device gpu`: every environment must see one before anything is timed."""

import json
import subprocess
from collections.abc import Sequence

from orchestrator.environments.model import Environment
from orchestrator.errors import BuildError
from orchestrator.measure.parents import worker_variables

_LIST_GPUS = """
import json, re
from tensorflow.python.client import device_lib
gpus = [d.physical_device_desc for d in device_lib.list_local_devices() if d.device_type == "GPU"]
print(json.dumps([re.sub(r".*name: ([^,]+).*", r"\\1", gpu) for gpu in gpus]))
"""


def visible_gpus(environments: Sequence[Environment]) -> list[str]:
    seen = [_gpus_of(environment) for environment in environments]
    return seen[0]


def _gpus_of(environment: Environment) -> list[str]:
    try:
        done = subprocess.run(
            [environment.executable, "-I", "-c", _LIST_GPUS],
            env=worker_variables(environment, "gpu"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            check=True,
        )
        gpus: list[str] = json.loads(done.stdout.splitlines()[-1])
    except (subprocess.SubprocessError, ValueError, IndexError):
        gpus = []
    if not gpus:
        raise BuildError(
            f"--device gpu: TensorFlow sees no GPU in {environment.name}.",
            "Use a GPU build (tensorflow[and-cuda], not tensorflow-cpu) on a machine with a "
            "matching driver, or leave --device out.",
        )
    return gpus
