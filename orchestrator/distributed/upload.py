"""What travels to a Dask worker, which shares no file system with us."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.environments.spec import Spec
from orchestrator.environments.variables import tuning_variables
from orchestrator.errors import InputError
from orchestrator.locations import BUILT_IN_SUITE, cache_folder, state_folder
from orchestrator.measure.mirror import survey
from orchestrator.measure.workload import WorkloadFile, digest
from orchestrator.model.environment import Backend
from orchestrator.model.run import Manifest
from orchestrator.phrases import plural
from orchestrator.progress import Progress
from orchestrator.sources.text import read_text

MAX_PARCEL_BYTES = 256 * 2**20
INTERRUPTED = 130  # the exit code of a shard's process that was told to stop


@dataclass(frozen=True)
class Parcel:
    """A planned comparison. Its paths are the sender's, and mean nothing until it is unpacked."""

    manifest: Manifest
    specs: Sequence[Spec]
    backend: Backend
    files: Sequence[WorkloadFile]
    contents: dict[Path, bytes]
    current: Path
    suite: Path
    variables: dict[str, str]  # the user's tuning variables


def pack(
    manifest: Manifest,
    specs: Sequence[Spec],
    backend: Backend,
    files: Sequence[WorkloadFile],
    out: Path,
    progress: Progress,
) -> Parcel:
    """Takes the folders that a run here would see: each workload's, and a script's current one."""
    current = Path.cwd().resolve()
    own = [file for file in files if file.package != BUILT_IN_SUITE]
    roots = [file.package for file in own]
    roots += [current] * any(file.kind in ("script", "tf-benchmark") for file in own)
    named = " ".join(word for file in own for word in (file.path.name, file.source, *file.args))
    layout = survey(roots, named, MAX_PARCEL_BYTES, [cache_folder(), state_folder(), out.resolve()])
    contents = {
        path: path.read_bytes()
        for path in layout.copies
        # Hidden files, such as .env, hold credentials more often than inputs.
        if not _is_hidden(path, roots) or path.name in named
    }
    room = MAX_PARCEL_BYTES - sum(map(len, contents.values()))
    left = list(layout.too_large)
    for link in sorted(layout.links):
        if link.is_symlink() and any(root in link.parents for root in roots):
            if os.path.isfile(link) and link.name in named and link.stat().st_size <= room:
                contents[link] = link.read_bytes()
                room -= len(contents[link])
            else:
                left.append(link)
    if contents:
        megabytes = (MAX_PARCEL_BYTES - room) / 2**20
        progress.say(f"Each shard is sent {plural(len(contents), 'file')} ({megabytes:.1f} MB).")
    if left:
        progress.say(
            f"{len(left):,} links and large files are not sent "
            f"({', '.join(path.name for path in left[:3])}). If the workload needs them, put them "
            "on every host and use their absolute path."
        )
    return Parcel(
        manifest, specs, backend, files, contents, current, BUILT_IN_SUITE, tuning_variables()
    )


def _is_hidden(path: Path, roots: Sequence[Path]) -> bool:
    relatives = (path.relative_to(root) for root in roots if root in path.parents)
    return all(any(part.startswith(".") for part in each.parts) for each in relatives)


def unpack(parcel: Parcel, base: Path) -> list[WorkloadFile]:
    """Each file stands at the sender's path below `base`, so relative paths still resolve."""

    def here(path: Path) -> Path:
        return base / path.relative_to(path.anchor)

    for path, content in parcel.contents.items():
        here(path).parent.mkdir(parents=True, exist_ok=True)
        here(path).write_bytes(content)
    here(parcel.current).mkdir(parents=True, exist_ok=True)
    return [
        _built_in(file, parcel.suite)
        if file.package == parcel.suite
        else replace(
            file,
            path=here(file.path),
            package=here(file.package),
            home=here(file.home),
            working_folder=here(parcel.current),
        )
        for file in parcel.files
    ]


def _built_in(file: WorkloadFile, suite: Path) -> WorkloadFile:
    path = BUILT_IN_SUITE / file.path.relative_to(suite)
    if not path.is_file() or digest(read_text(path)) != digest(file.source):
        raise InputError(
            f"A worker has another built-in suite ({path.name} differs).",
            "Install the same verdiff on every host.",
        )
    return replace(file, path=path, package=BUILT_IN_SUITE, home=BUILT_IN_SUITE.parent)
