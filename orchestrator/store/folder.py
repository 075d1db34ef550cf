"""Reading and writing a run's folder."""

import fcntl
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from orchestrator.errors import InputError
from orchestrator.measure.scratch import remove_tree
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.records import Notice
from orchestrator.model.run import FORMAT, Manifest, Run
from orchestrator.model.sample import Visit
from orchestrator.sources.text import read_text
from orchestrator.store.files import file_name, write_atomically, writing
from orchestrator.store.migration import migrate

# Reading and writing a run's folder.

MANIFEST = "run.json"
SAMPLES = "samples.jsonl"
MAX_STORED_FILE_BYTES = 1024 * 2**20


def claim_folder(path: Path) -> None:
    """Make `path` for a new run. A folder that holds anything is refused."""
    if (path / MANIFEST).exists():
        raise InputError(
            f"{path} already holds a run.", "Choose another --out, or finish it with --resume."
        )
    try:
        path.mkdir(parents=True, exist_ok=True)
        occupied = any(path.iterdir())
    except OSError as error:
        raise InputError(
            f"Cannot use {path} as a folder: {error.strerror}.", "Choose another --out."
        ) from error
    if occupied:
        raise InputError(f"{path} is not empty.", "Give --out a new or empty folder.")


class RunFolder:
    """Writes each part of a run as it becomes known."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.path / MANIFEST, manifest.model_dump_json(indent=1))
        for environment in manifest.environments:
            lock = self.path / "locks" / f"{file_name(environment.name)}.txt"
            if environment.lock and not lock.exists():
                write_atomically(lock, environment.lock)

    def append(self, visit: Visit) -> None:
        with (
            writing(self.path / SAMPLES),
            (self.path / SAMPLES).open("a", encoding="utf-8") as file,
        ):
            file.write(_line(visit))

    def write_visits(self, visits: list[Visit]) -> None:
        write_atomically(self.path / SAMPLES, "".join(map(_line, visits)))

    def write_diagnosis(self, diagnosis: Diagnosis) -> None:
        path = _diagnosis_path(self.path, diagnosis.case, diagnosis.env)
        write_atomically(path, diagnosis.model_dump_json(exclude_defaults=True))

    def write_source(self, relative: str, text: str) -> None:
        write_atomically(_source_path(self.path, relative), text)

    def remove_source(self, relative: str) -> None:
        _source_path(self.path, relative).unlink(missing_ok=True)

    def log(self, name: str, text: str) -> None:
        path = self.path / "logs" / f"{file_name(name)}.log"
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            with path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)


def save_run(run: Run, folder: Path) -> None:
    stored = RunFolder(folder)
    stored.write_visits(run.visits)
    for diagnosis in run.diagnoses.values():
        stored.write_diagnosis(diagnosis)
    for relative, text in run.sources.items():
        stored.write_source(relative, text)
    stored.write_manifest(run.manifest)


def load_run(folder: Path) -> Run:
    manifest = read_manifest(folder)
    visits = _read_visits(folder, manifest)
    paths = {path: _source_path(folder, path) for w in manifest.workloads for path in w.files}
    sources = {name: read_text(path) for name, path in paths.items() if path.is_file()}
    return Run(manifest, visits, StoredDiagnoses(folder, manifest), sources)


class StoredDiagnoses(Mapping[tuple[str, str], Diagnosis]):
    """Read one at a time: a large run's profiles need not fit in memory."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder = folder
        self._manifest = manifest

    def __getitem__(self, key: tuple[str, str]) -> Diagnosis:
        if key not in self:
            raise KeyError(key)
        try:
            text = read_text(_diagnosis_path(self._folder, *key), MAX_STORED_FILE_BYTES)
            return Diagnosis.model_validate_json(text)
        except (InputError, ValidationError):
            problem = {"profile": "The stored diagnosis is damaged."}
            return Diagnosis(case=key[0], env=key[1], problems=problem)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and _diagnosis_path(self._folder, *key).is_file()

    def __iter__(self) -> Iterator[tuple[str, str]]:
        sides = (
            (c.name, e.name) for c in self._manifest.cases for e in self._manifest.environments
        )
        return (side for side in sides if side in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _line(visit: Visit) -> str:
    return visit.model_dump_json(exclude_defaults=True) + "\n"


def _diagnosis_path(folder: Path, case: str, env: str) -> Path:
    return folder / "diagnoses" / f"{file_name(case)}--{file_name(env)}.json"


def _source_path(folder: Path, relative: str) -> Path:
    path = PurePosixPath(relative)
    if path.is_absolute() or ".." in path.parts or not path.parts or set("\\\0") & set(relative):
        raise InputError(
            f"The run names a source file outside its folder: {relative!r}.",
            "Ask for the run again; this copy was altered.",
        )
    return folder / "sources" / path


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run: it has no {MANIFEST}.",
            "Give the folder that `verdiff compare` wrote, or its bundle.zip.",
        )
    remedy = "Copy the run again, or repeat the comparison."
    try:
        stored = json.loads(read_text(path, MAX_STORED_FILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}).", remedy) from error
    version = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{folder} is in format {version}, and this verdiff reads up to format {FORMAT}.",
            "Upgrade verdiff.",
        )
    try:
        migrate(stored)
        return Manifest.model_validate(stored)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}).", remedy) from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged ({where}: {first['msg']}).", remedy) from error


def _lines(path: Path) -> Iterator[bytes]:
    """As bytes, so that a cut inside a character costs only its own line."""
    if path.exists():
        with path.open("rb") as file:
            yield from file


def _read_visits(folder: Path, manifest: Manifest) -> list[Visit]:
    """Whole lines are kept. A run that has lost any is marked partial."""
    path = folder / SAMPLES
    visits, damaged = [], 0
    for line in filter(bytes.strip, _lines(path)):
        try:
            visits.append(Visit.model_validate_json(line))
        except ValidationError:
            damaged += 1
    lost = max(damaged, manifest.visit_count - len(visits))
    if lost:
        manifest.complete = False
        manifest.visit_count = len(visits)
        manifest.notices.append(
            Notice(
                message=f"{SAMPLES} is damaged or cut short: {lost} of its lines are lost.",
                remedy="Copy the run again, or measure what is missing with --resume.",
            )
        )
    return visits


# Choosing a run's folder, and keeping it to ourselves.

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
