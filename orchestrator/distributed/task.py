"""The task that a Dask worker runs: one shard, in a process of its own, alone on its host."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import dask.config
import distributed

from orchestrator.errors import INTERRUPTED
from orchestrator.measure.host import machine
from orchestrator.measure.host.scratch import scratch_folder
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor
from orchestrator.store.folder import MANIFEST
from orchestrator.version import __version__

# The exit code, the end of what was printed, and the run's folder as a zip file.
Reply = tuple[int, str, bytes]

SECONDS_TO_STOP = 20

_SECONDS_BETWEEN_CHECKS = 1  # each takes a little CPU from the measurement
_MOST_CHARACTERS = 4000


def measure_shard(index: int, *, count: int, upload: bytes, version: str, stop: str) -> Reply:
    """Measures one shard on this Dask worker, and returns the exit code, output and packed run.

    Setting the Dask event named `stop` makes it return what it has so far.
    """
    if version != __version__:
        return 2, f"A worker has verdiff {__version__}, not {version}. Install the same.", b""
    worker, event = distributed.get_worker(), distributed.Event(stop)
    key = worker.get_current_task()

    def is_wanted() -> bool:
        task = worker.state.tasks.get(key)  # cancelled once the client is gone
        try:
            return task is not None and task.state != "cancelled" and not event.is_set()
        except (OSError, RuntimeError):  # the scheduler is gone
            return False

    # Held while building too, which would disturb another worker's measurement.
    with machine.exclusive_use(Progress()), scratch_folder() as scratch:
        if not is_wanted():
            return 0, "", b""
        (scratch / "upload").write_bytes(upload)
        code = _run_process(scratch, index, count, is_wanted)
        if code < 0 or code == INTERRUPTED:
            if is_wanted():  # a pre-empted node signals every process; Dask retries on an error
                raise ChildProcessError("its process was ended by a signal")
            code = 0  # the run says that it is partial
        printed = (scratch / "printed").read_text(errors="replace")[-_MOST_CHARACTERS:]
        printed = Redactor({scratch / "files": ""}).text(printed)  # only this host knows its names
        if not (scratch / "run" / MANIFEST).exists():
            return code, printed, b""
        packed = shutil.make_archive(str(scratch / "reply"), "zip", scratch / "run")
        return code, printed, Path(packed).read_bytes()


def _without_the_nannys() -> dict[str, str]:
    """Returns this process's environment variables, except those that Dask's nanny process sets.

    The nanny tunes its worker with settings such as OMP_NUM_THREADS=1. The user's own values come
    with the uploaded comparison instead.
    """
    tuned = dask.config.get("distributed.nanny.pre-spawn-environ", {})
    return {name: value for name, value in os.environ.items() if name not in tuned}


def _run_process(scratch: Path, index: int, count: int, is_wanted: Callable[[], bool]) -> int:
    module = "orchestrator.distributed.process"
    with (scratch / "printed").open("wb") as printed:
        process = subprocess.Popen(
            [sys.executable, "-m", module, str(scratch), str(index), str(count)],
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=printed,
            env=_without_the_nannys() | {"VERDIFF_MACHINE_LOCK": str(scratch / "machine.lock")},
            start_new_session=True,
        )
    try:
        while process.poll() is None and is_wanted():
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_BETWEEN_CHECKS)
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=SECONDS_TO_STOP)  # closing its input stops it
        process.kill()
    return process.wait()
