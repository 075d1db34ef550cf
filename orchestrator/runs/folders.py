"""Choosing a run's folder, and keeping it to ourselves."""

import fcntl
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.measure.scratch import remove_tree
from orchestrator.results.store import MANIFEST, claim_folder

REPORTS = Path("reports")


def latest_run() -> Path:
    manifests = sorted(REPORTS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
    if not manifests:
        raise InputError(f"There is no run under {REPORTS}/ to resume.", "Name it with --out DIR.")
    return manifests[-1].parent


def run_to_resume(out: Path | None) -> Path:
    if out and not (out / MANIFEST).exists():
        raise InputError(
            f"There is no run in {out} to resume.",
            "Check --out. To start a run there, name its workload or environments.",
        )
    return out or latest_run()


def _dated_folder() -> Path:
    stamp = f"{datetime.now().astimezone():%Y-%m-%d-%H%M%S}"
    for number in itertools.count(1):
        folder = REPORTS / (stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if REPORTS.is_dir():
                continue
        except OSError:
            pass  # claiming it says why
        break
    return folder


@contextmanager
def occupied(out: Path | None, resume: bool) -> Iterator[Path]:
    """The folder, which holds a run only if that is to be resumed.

    If the request turns out to be wrong, a new folder is left as it was found.
    """
    was_there = out is not None and out.exists()
    folder = out or (latest_run() if resume else _dated_folder())
    continuing = resume and (folder / MANIFEST).exists()
    if not continuing:
        claim_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _lock(descriptor, folder)
        try:
            yield folder
        except InputError:
            if not continuing:
                for path in list(folder.iterdir()) if was_there else [folder]:
                    remove_tree(path)
            raise
    finally:
        os.close(descriptor)


def _lock(descriptor: int, folder: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"Another verdiff is writing to {folder}.", "Wait for it, or choose another --out."
        ) from None
    except OSError:
        pass  # some network file systems have no locks
