"""The process in which a Dask worker measures a shard: `python -m ... SCRATCH INDEX COUNT`.

The process stops when its standard input closes. That happens whenever the Dask worker ends, for
any reason.
"""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.environments.spec import Spec
from orchestrator.errors import INTERRUPTED, InputError, VerdiffError
from orchestrator.experiments.compare import build_and_measure, open_run
from orchestrator.locations import BUILT_IN_SUITE
from orchestrator.measure.host import machine
from orchestrator.measure.variants import planned_variant
from orchestrator.measure.workload import Workload
from orchestrator.measure.workload_files import digest
from orchestrator.model.environment import Backend
from orchestrator.model.run import Manifest, Shard
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor
from orchestrator.sources.text import read_source


@dataclass(frozen=True)
class Upload:
    """A planned comparison with its files, as it is sent to a Dask worker.

    The paths are those of the sending machine. They cannot be used until the upload is unpacked.
    """

    manifest: Manifest
    specs: Sequence[Spec]
    backend: Backend
    files: Sequence[Workload]
    contents: dict[Path, bytes]
    current: Path
    suite: Path
    variables: dict[str, str]  # the user's tuning variables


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


def _interrupt_at_end_of_input() -> None:
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _measure(scratch: Path, shard: Shard) -> None:
    upload: Upload = pickle.loads((scratch / "upload").read_bytes())  # our own worker wrote it
    os.environ.update(upload.variables)
    files = _unpack(upload, scratch / "files")
    machine.cpu_count(upload.manifest.settings.cpus)
    host = Redactor().record(machine.describe(len(machine.available_cpus())))
    wanted = upload.manifest.model_copy(update={"shard": shard, "machines": [host]})
    folder = scratch / "run"
    run = open_run(folder, wanted, files)
    variants = [planned_variant(spec, wanted.settings) for spec in upload.specs]
    build_and_measure(run, folder, files, variants, upload.backend, Progress())


def _unpack(upload: Upload, base: Path) -> list[Workload]:
    """Writes the uploaded files below `base`, and returns the workloads at their new paths.

    Each file keeps the sender's path below `base`, so that relative paths still resolve.
    """

    def here(path: Path) -> Path:
        return base / path.relative_to(path.anchor)

    for path, content in upload.contents.items():
        here(path).parent.mkdir(parents=True, exist_ok=True)
        here(path).write_bytes(content)
    here(upload.current).mkdir(parents=True, exist_ok=True)
    return [
        _built_in(file, upload.suite)
        if file.package == upload.suite
        else replace(
            file,
            path=here(file.path),
            package=here(file.package),
            home=here(file.home),
            working_folder=here(upload.current),
        )
        for file in upload.files
    ]


def _built_in(file: Workload, suite: Path) -> Workload:
    path = BUILT_IN_SUITE / file.path.relative_to(suite)
    if not path.is_file() or digest(read_source(path)) != digest(file.source):
        raise InputError(
            f"A worker has another built-in suite ({path.name} differs).",
            "Install the same verdiff on every host.",
        )
    return replace(file, path=path, package=BUILT_IN_SUITE, home=BUILT_IN_SUITE.parent)


if __name__ == "__main__":
    sys.exit(main())
