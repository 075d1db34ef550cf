"""Chooses, locks, writes and reads the folder in which a run is stored."""

import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from orchestrator.errors import InputError
from orchestrator.files import file_name, remove_tree, write_atomically, writing
from orchestrator.model.case import Side
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.records import Notice
from orchestrator.model.run import FORMAT, Diagnoses, Manifest, Run
from orchestrator.model.sample import Visit
from orchestrator.store.migration import (
    migrate,
    migrated_diagnosis,
    migrated_visit,
    with_private_marked,
)

DATA = "data"
MANIFEST = "run.json"
SAMPLES = "samples.jsonl"
REPORTS = Path("reports")

_MAX_FILE_BYTES = 1024 * 2**20
_COPY_AGAIN = "Copy the run again, or repeat the comparison."


def claim_folder(path: Path) -> None:
    """Makes the folder for a new run, and raises an error if it exists and is not empty."""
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


def run_to_resume(out: Path | None) -> Path:
    """Returns the folder of the run to resume: `out`, or else the latest run under `reports/`."""
    if out and not (out / MANIFEST).exists():
        raise InputError(
            f"There is no run in {out} to resume.",
            "Check --out. To start a run there, name its workload or environments.",
        )
    if out:
        return out
    manifests = sorted(REPORTS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
    if not manifests:
        raise InputError(f"There is no run under {REPORTS}/ to resume.", "Name it with --out DIR.")
    return manifests[-1].parent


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
    """Yields a run's folder, locked for this process.

    The folder may already hold a run only if `resume` is true. If the `with` block raises an
    `InputError` for a new run, everything that was written is removed again.
    """
    was_there = out is not None and out.exists()
    folder = out or (run_to_resume(None) if resume else _dated_folder())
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
    import fcntl  # POSIX only, and a run can be read anywhere

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"Another verdiff is writing to {folder}.", "Wait for it, or choose another --out."
        ) from None
    except OSError:
        pass  # some network file systems have no locks


class RunFolder:
    """A run's folder on disk, to which each part of the run is written as it becomes known."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write_manifest(self, manifest: Manifest) -> None:
        for name, text in _manifest_files(manifest):
            if name == MANIFEST or not (self.path / name).exists():
                write_atomically(self.path / name, text)

    def append(self, visit: Visit) -> None:
        path = self.path / SAMPLES
        with writing(path), path.open("a", encoding="utf-8") as file:
            file.write(_line(visit))

    def write_visits(self, visits: list[Visit]) -> None:
        write_atomically(self.path / SAMPLES, "".join(map(_line, visits)))

    def write_diagnosis(self, diagnosis: Diagnosis) -> None:
        path = self.path / _diagnosis_file((diagnosis.case, diagnosis.env))
        write_atomically(path, diagnosis.model_dump_json(exclude_defaults=True))

    def write_source(self, relative: str, text: str) -> None:
        write_atomically(self.path / _source_file(relative), text)

    def copy_data(self, relative: str, original: Path) -> None:
        path = self.path / DATA / _source_file(relative).partition("/")[2]
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, path)

    def remove_source(self, relative: str) -> None:
        (self.path / _source_file(relative)).unlink(missing_ok=True)

    def write_legend(self, text: str) -> None:
        """Writes `parameters.txt`, which lists the parameter values that case names hide.

        The file is never put in a bundle.
        """
        write_atomically(self.path / "parameters.txt", text)

    def rewrite(self, run: Run, revised: Callable[[str], str]) -> None:
        """Stores a run again, and deletes stored sources and diagnoses that it no longer has.

        The function `revised` is applied to the text of each log file.
        """
        save_run(run, self.path)
        current = {self.path / name for name, _ in stored_files(run)}
        for path in [*self.path.glob("diagnoses/*"), *self.path.glob("sources/**/*")]:
            if path.is_file() and path not in current:
                path.unlink()
        for log in stored_logs(self.path):
            write_atomically(log, revised(log.read_text("utf-8", "replace")))

    def log(self, name: str, text: str) -> None:
        path = self.path / "logs" / f"{file_name(name)}.log"
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            with path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)


def stored_files(run: Run) -> Iterator[tuple[str, str | bytes]]:
    """Yields the relative path and content of each of a run's files. The manifest comes last."""
    yield SAMPLES, "".join(map(_line, run.visits))
    for side in run.diagnoses:
        yield _diagnosis_file(side), run.diagnoses.json(side)
    for relative, text in run.sources.items():
        yield _source_file(relative), text
    yield from _manifest_files(run.manifest)


def save_run(run: Run, folder: Path) -> None:
    for name, content in stored_files(run):
        write_atomically(folder / name, content)


def stored_logs(folder: Path) -> list[Path]:
    return list(filter(_is_own_file, sorted(folder.glob("logs/*.log"))))


def stored_data(folder: Path) -> dict[str, Path]:
    """Returns the saved model's files in a run's folder, keyed by their paths in the workload."""
    files = filter(_is_own_file, sorted((folder / DATA).rglob("*")))
    return {path.relative_to(folder / DATA).as_posix(): path for path in files}


def _is_own_file(path: Path) -> bool:
    """Returns whether a path is a real file, and not a link or in a linked folder.

    In a stranger's folder, a link could lead any file of ours into the bundle.
    """
    return path.is_file() and not (path.is_symlink() or path.parent.is_symlink())


def load_run(folder: Path) -> Run:
    manifest = read_manifest(folder)
    visits = _read_visits(folder, manifest)
    return Run(manifest, visits, _read_diagnoses(folder, manifest), _read_sources(folder, manifest))


def _read_diagnoses(folder: Path, manifest: Manifest) -> Diagnoses:
    diagnoses = Diagnoses()
    for case, environment in itertools.product(manifest.cases, manifest.environments):
        side = (case.name, environment.name)
        if _is_own_file(path := folder / _diagnosis_file(side)):
            try:
                diagnoses.add_json(side, migrated_diagnosis(_read(path)))
            except InputError:
                diagnoses.add_json(side, b"")  # damaged, which costs only its causes
    return diagnoses


def _read_sources(folder: Path, manifest: Manifest) -> dict[str, str]:
    names = [name for workload in manifest.workloads for name in workload.files]
    names += [name for side in manifest.environments for name in side.own_files.values()]
    paths = {name: folder / _source_file(name) for name in names}
    return {
        # A run that was kept in git may have come back with Windows's line ends.
        name: _read(path).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        for name, path in paths.items()
        if path.is_file()
    }


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {_MAX_FILE_BYTES // 2**20} MB.", _COPY_AGAIN)
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions."
        ) from error


def _manifest_files(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for environment in manifest.environments:
        if environment.lock:
            yield f"locks/{file_name(environment.name)}.txt", environment.lock
    yield MANIFEST, manifest.model_dump_json(indent=1)


def _line(visit: Visit) -> str:
    return visit.model_dump_json(exclude_defaults=True) + "\n"


def _diagnosis_file(side: Side) -> str:
    return f"diagnoses/{'--'.join(map(file_name, side))}.json"


def _source_file(relative: str) -> str:
    path = PurePosixPath(relative)
    if path.is_absolute() or ".." in path.parts or not path.parts or set("\\\0") & set(relative):
        raise InputError(
            f"The run names a source file outside its folder: {relative!r}.",
            "Ask for the run again; this copy was altered.",
        )
    return f"sources/{path}"


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run: it has no {MANIFEST}.",
            "Give the folder that `verdiff compare` wrote. `verdiff report` makes one of a bundle.",
        )
    try:
        stored = json.loads(_read(path))  # given bytes, it takes a BOM and UTF-16 too
    except UnicodeError as error:
        raise InputError(
            f"{path} is damaged, or not UTF-8 ({error}).",
            "Save it as UTF-8, or copy the run again.",
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}).", _COPY_AGAIN) from error
    version = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{folder} is in format {version}, and this verdiff reads up to format {FORMAT}.",
            "Upgrade verdiff.",
        )
    try:
        migrate(stored)
        return with_private_marked(Manifest.model_validate(stored))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}).", _COPY_AGAIN) from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged ({where}: {first['msg']}).", _COPY_AGAIN) from error


def _read_visits(folder: Path, manifest: Manifest) -> list[Visit]:
    """Reads the whole lines of `samples.jsonl`, and marks the run as partial if any are lost."""
    visits, damaged = [], 0
    # As bytes, so that a cut inside a character costs only its own line.
    with suppress(FileNotFoundError), (folder / SAMPLES).open("rb") as file:
        for line in filter(bytes.strip, file):
            try:
                visits.append(Visit.model_validate_json(migrated_visit(line)))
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
