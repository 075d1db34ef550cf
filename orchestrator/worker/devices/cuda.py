"""Asks NVIDIA's driver about this process, without loading or starting the driver.

CUDA's runtime and XLA work in a GPU's primary context, which is made at the GPU's first use. So an
active primary context shows that use, whatever the library. Listing the GPUs makes none.
"""

import ctypes
import functools
import os
import sys
from typing import Any, Dict, List

DRIVER = "libcuda.so.1"

_used: Dict[int, str] = {}  # names by handle, kept since a program may release its context


def is_started() -> bool:
    """Returns whether this process has started the driver. If so, its forks cannot use a GPU."""
    return _gpu_count() > 0


def gpus_used() -> List[str]:
    """Returns the name of each GPU on which this process has been seen to have a context."""
    active_gpus()
    return [_used[gpu] for gpu in sorted(_used)]


def active_gpus() -> List[int]:
    """Returns the handles of the GPUs on which this process has a context."""
    found = []
    gpu, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    for ordinal in range(_gpu_count()):
        if (
            _call("cuDeviceGet", ctypes.byref(gpu), ordinal)
            and _call("cuDevicePrimaryCtxGetState", gpu, ctypes.byref(flags), ctypes.byref(active))
            and active.value
        ):
            found.append(gpu.value)
            if gpu.value not in _used:
                name = ctypes.create_string_buffer(256)
                _call("cuDeviceGetName", name, len(name), gpu)
                _used[gpu.value] = name.value.decode(errors="replace")
    return found


def finish(gpus: List[int]) -> None:
    """Waits for all the work that is queued on these GPUs, unless a graph is being captured.

    A wait would make the capture fail.
    """
    context = ctypes.c_void_p()
    if not gpus or _library_is_capturing():
        return
    for gpu in gpus:
        if not _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), gpu):
            continue
        if _call("cuCtxPushCurrent_v2", context):
            # The default stream cannot be asked while any stream that it waits for is captured.
            if _call("cuStreamIsCapturing", None, ctypes.byref(ctypes.c_int())):
                _call("cuCtxSynchronize")
            _call("cuCtxPopCurrent_v2", ctypes.byref(context))
        _call("cuDevicePrimaryCtxRelease", gpu)


def _library_is_capturing() -> bool:
    """Returns whether PyTorch or CuPy captures a graph, which may be on an independent stream."""
    torch: Any = sys.modules.get("torch.cuda")
    cupy: Any = sys.modules.get("cupy.cuda")
    try:
        if torch and torch.is_initialized() and torch.is_current_stream_capturing():
            return True
        stream = cupy and cupy.get_current_stream()
        return bool(stream and stream.ptr and stream.is_capturing())
    except AttributeError:  # a release from before graphs
        return False
    except RuntimeError:  # an error of the GPU, which the program will meet for itself
        return True


def _gpu_count() -> int:
    """Returns the number of GPUs, or 0 if this process has not started the driver."""
    if not _used and os.environ.get("CUDA_VISIBLE_DEVICES") == "-1":
        return 0
    count = ctypes.c_int()
    return count.value if _call("cuDeviceGetCount", ctypes.byref(count)) else 0


@functools.lru_cache(maxsize=None)  # an error is not cached
def _driver() -> ctypes.CDLL:
    """Returns the driver's library. Raises OSError if the program has not loaded it."""
    return ctypes.CDLL(DRIVER, os.RTLD_NOLOAD)


def _call(name: str, *arguments: Any) -> bool:
    """Calls a function of the driver, and returns whether it exists and succeeded."""
    try:
        return bool(getattr(_driver(), name)(*arguments) == 0)
    except (OSError, AttributeError):
        return False
