"""The process in which a Dask worker measures a shard: `python -m ... SCRATCH INDEX COUNT`.

It stops when its standard input closes, which happens however the worker ends.
"""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path

from orchestrator.distributed.upload import INTERRUPTED, Parcel, unpack
from orchestrator.errors import VerdiffError
from orchestrator.experiments.compare import build_and_measure, open_run
from orchestrator.measure import machine
from orchestrator.model.run import Shard
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor


def _interrupt_at_end_of_input() -> None:
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _measure(scratch: Path, shard: Shard) -> None:
    parcel: Parcel = pickle.loads((scratch / "parcel").read_bytes())  # our own worker wrote it
    os.environ.update(parcel.variables)
    files = unpack(parcel, scratch / "files")
    machine.cpu_count(parcel.manifest.settings.cpus)
    host = Redactor().record(machine.describe(len(machine.available_cpus())))
    wanted = parcel.manifest.model_copy(update={"shard": shard, "machines": [host]})
    folder = scratch / "run"
    run = open_run(folder, wanted, files)
    build_and_measure(run, folder, files, parcel.specs, parcel.backend, Progress())


def main() -> int:
    scratch, index, count = sys.argv[1:]
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        threading.Thread(target=_interrupt_at_end_of_input, daemon=True).start()
        _measure(Path(scratch), Shard(index=int(index), count=int(count)))
    except VerdiffError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
