"""The client of `compare --scheduler`, which sends out shards, checks them and merges them.

Dask decides where each shard runs, and runs a lost shard again.
"""

import logging
import os
import pickle
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import distributed
from distributed.comm.addressing import get_address_host

from orchestrator.distributed.process import Upload
from orchestrator.distributed.task import SECONDS_TO_STOP, measure_shard
from orchestrator.environments.spec import Spec
from orchestrator.environments.variables import tuning_variables
from orchestrator.errors import InputError, VerdiffError
from orchestrator.experiments.compare import planned_comparison, started
from orchestrator.experiments.request import Request
from orchestrator.experiments.result import Result, conclude
from orchestrator.files import remove_tree, write_atomically
from orchestrator.locations import BUILT_IN_SUITE, cache_folder, state_folder
from orchestrator.measure.protection.mirror import survey
from orchestrator.measure.workload import Workload
from orchestrator.model.environment import Backend
from orchestrator.model.records import Notice
from orchestrator.model.run import Manifest
from orchestrator.phrases import plural, printable
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor
from orchestrator.store.bundle import extract_bundle
from orchestrator.store.folder import RunFolder
from orchestrator.store.merge import StoredShard, check_shards, load_shard, write_merged
from orchestrator.version import __version__

MAX_UPLOAD_BYTES = 256 * 2**20

_RETRIES = 2
_SECONDS_TO_CONNECT = 10
_POLL_SECONDS = 0.25


def distribute(request: Request, address: str, count: int | None, progress: Progress) -> Result:
    """Measures a comparison in `count` shards on a Dask cluster, and writes one report.

    Without `count`, each host gets one shard. An interruption gives a partial result.
    """
    anywhere = request.settings.model_copy(update={"cpus": None})  # it counts the workers' CPUs
    files, planned = planned_comparison(replace(request, settings=anywhere))
    if any(spec.checkout for spec in planned.specs):
        raise InputError(
            "--scheduler does not send git revisions to the workers.",
            "Clone the project on each host, and measure there with --shard I/N.",
        )
    with (
        _connected(address) as client,
        started(request, request.command(), files, planned, progress) as (folder, manifest),
    ):
        for notice in planned.notices:
            progress.say(str(notice))
        upload = _pack(manifest, planned.specs, request.options.backend, files, folder, progress)
        workers = _one_worker_per_host(client, progress)
        downloads = _Downloads(folder / "shards", count or len(workers), progress)
        interrupted = _measure(client, workers, upload, downloads)
        progress.step("Writing the report")
        downloads.store(manifest, folder)
        return conclude(folder, interrupted)


def _pack(
    manifest: Manifest,
    specs: Sequence[Spec],
    backend: Backend,
    files: Sequence[Workload],
    out: Path,
    progress: Progress,
) -> Upload:
    """Collects the plan and the files that each Dask worker needs in order to measure its shard.

    The files come from the folders that a local run would see: each workload's own folder, and the
    current folder if a script uses it.
    """
    current = Path.cwd().resolve()
    own = [file for file in files if file.package != BUILT_IN_SUITE]
    roots = [file.package for file in own]
    if any(file.uses_current_folder for file in own):
        roots.append(current)
    named = " ".join(word for file in own for word in (file.path.name, file.source, *file.args))
    layout = survey(roots, named, MAX_UPLOAD_BYTES, [cache_folder(), state_folder(), out.resolve()])
    contents = {
        path: path.read_bytes()
        for path in layout.copies
        # Hidden files, such as .env, hold credentials more often than inputs.
        if not _is_hidden(path, roots) or path.name in named
    }
    room = MAX_UPLOAD_BYTES - sum(map(len, contents.values()))
    left = list(layout.too_large)
    for link in sorted(layout.links):
        if link.is_symlink() and any(root in link.parents for root in roots):
            if os.path.isfile(link) and link.name in named and link.stat().st_size <= room:
                contents[link] = link.read_bytes()
                room -= len(contents[link])
            else:
                left.append(link)
    if contents:
        megabytes = (MAX_UPLOAD_BYTES - room) / 2**20
        progress.say(f"Each shard is sent {plural(len(contents), 'file')} ({megabytes:.1f} MB).")
    if left:
        progress.say(
            f"{len(left):,} links and large files are not sent "
            f"({', '.join(path.name for path in left[:3])}). If the workload needs them, put them "
            "on every host and use their absolute path."
        )
    return Upload(
        manifest, specs, backend, files, contents, current, BUILT_IN_SUITE, tuning_variables()
    )


def _is_hidden(path: Path, roots: Sequence[Path]) -> bool:
    relatives = (path.relative_to(root) for root in roots if root in path.parents)
    return all(any(part.startswith(".") for part in each.parts) for each in relatives)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        if not address.strip():  # Dask would start a cluster here
            raise ValueError("the address is empty")
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}.",
            "Give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786.",
        ) from error
    # Its tracebacks about lost connections say nothing that the run's notices do not.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=_SECONDS_TO_CONNECT)


def _one_worker_per_host(client: Any, progress: Progress) -> list[str]:
    if not client.nthreads():
        progress.say("The scheduler has no worker yet. Waiting for one.")
    while not (workers := client.nthreads()):
        time.sleep(1)
    return list({get_address_host(worker): worker for worker in sorted(workers)}.values())


def _measure(client: Any, workers: list[str], upload: Upload, downloads: "_Downloads") -> bool:
    """Sends every shard to the Dask workers and collects the results.

    Returns whether the user interrupted the measurement.
    """
    stop = distributed.Event(f"verdiff-{uuid.uuid4().hex}", client)
    indexes = range(1, downloads.count + 1)
    downloads.progress.say(
        f"Sending {plural(len(indexes), 'shard')} to {plural(len(workers), 'host')}."
    )
    with warnings.catch_warnings():
        # Scattered data would die with its worker; the scheduler keeps a task's arguments.
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.map(
            measure_shard,
            indexes,
            key=[f"{stop.name}-{index}" for index in indexes],
            workers=workers,
            allow_other_workers=True,
            retries=_RETRIES,
            count=downloads.count,
            upload=pickle.dumps(upload),
            version=__version__,
            stop=stop.name,
        )
    pending = dict(zip(indexes, futures, strict=True))
    try:
        _collect(pending, downloads, float("inf"))
    except KeyboardInterrupt:
        downloads.progress.say("Interrupted. Fetching what the workers have, for a partial report.")
        with suppress(KeyboardInterrupt, OSError):
            stop.set()
            _collect(pending, downloads, time.monotonic() + SECONDS_TO_STOP + 5)
        return True
    return False


def _collect(pending: dict[int, Any], downloads: "_Downloads", deadline: float) -> None:
    while pending and time.monotonic() < deadline:
        downloads.progress.step("Measuring shards", downloads.count - len(pending), downloads.count)
        for index, future in [item for item in pending.items() if item[1].done()]:
            try:
                reply = future.result(timeout=60)
            except Exception as error:  # anything that the worker raised, or Dask's own errors
                if isinstance(error, TimeoutError) and future.status in ("lost", "pending"):
                    continue  # its worker died just now, and Dask runs it again
                downloads.fail(index, _explained(error))
            else:
                downloads.take(index, reply)
            del pending[index]
            future.release()
        time.sleep(_POLL_SECONDS)


def _explained(error: Exception) -> str:
    """Returns why a shard's task failed, in words that are safe to publish.

    Dask's own messages hold the workers' addresses.
    """
    if isinstance(error, distributed.KilledWorker):
        return "every worker that ran it was lost"
    if isinstance(error, CancelledError):
        return "the scheduler was lost, or cancelled it"
    return f"{type(error).__name__}: {error}. Check that every host has the same verdiff"


class _Downloads:
    """The shards that have come back from the workers.

    Each goes to disk as it comes, so that `verdiff merge` can join them if this process dies.
    """

    def __init__(self, folder: Path, count: int, progress: Progress) -> None:
        self.count = count
        self.progress = progress
        self._folder = folder
        self._shards: dict[int, StoredShard] = {}
        self._notices: list[Notice] = []

    def take(self, index: int, reply: object) -> None:
        match reply:
            case (InputError.exit_code, str(printed), bytes()) if not self._shards:
                raise InputError(printable(printed.strip()))
            case (int(code), str(printed), bytes(packed)):
                if code:
                    last = printed.strip().split("\n")[-2:]
                    self.fail(index, f"{' '.join(last)} (exit code {code})".strip())
                if packed:
                    self._unpack(index, packed)
            case _:
                self.fail(index, "the worker's reply is not a shard")

    def fail(self, index: int, why: str) -> None:
        notice = Notice(
            message=f"Shard {index} of {self.count} failed: {why.rstrip('.')}.", until_resumed=True
        )
        self.progress.say(str(notice))
        self._notices.append(Redactor().record(notice))

    def _unpack(self, index: int, packed: bytes) -> None:
        """Extracts a shard that a worker sent, and checks it as strictly as a stranger's bundle."""
        archive, folder = self._folder / f".{index}.zip", self._folder / str(index)
        write_atomically(archive, packed)
        try:
            remove_tree(folder)  # an interruption may have left half of it
            extract_bundle(archive, folder)
            shard = load_shard(str(index), folder)
            if (shard.index, shard.count) != (index, self.count):
                raise InputError("The worker sent another shard.")
        except InputError as error:
            self.fail(index, error.cause)
            return
        finally:
            archive.unlink()
        self._shards[index] = shard
        try:
            check_shards(list(self._shards.values()))
        except InputError as error:
            raise VerdiffError(
                error.cause,
                "Give every host the same Python and packages; python=conda-forge:X.Y.Z in an ENV "
                f"fixes the interpreter. The shards that arrived are in {self._folder}.",
            ) from error

    def store(self, planned: Manifest, folder: Path) -> None:
        if self._shards:
            write_merged(list(self._shards.values()), folder, self.progress, self._notices)
        else:
            planned.notices += [
                *self._notices,
                Notice(message="No shard came back.", until_resumed=True),
            ]
            RunFolder(folder).write_manifest(planned)
        remove_tree(self._folder)
