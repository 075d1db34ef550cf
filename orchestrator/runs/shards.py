"""Shards may be merged only if they are parts of the same comparison."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.environments.model import EnvironmentRecord
from orchestrator.errors import InputError
from orchestrator.report.templating import printable
from orchestrator.results.manifest import Manifest
from orchestrator.results.run import Run
from orchestrator.results.store import load_run
from orchestrator.runs.resuming import MEASURING_SETTINGS

# Limits such as --budget may differ: one shard may have been resumed with a larger one.
_SHARED_SETTINGS = MEASURING_SETTINGS | {
    "threshold": "--threshold",
    "quick": "--quick",
    "slicing": "--no-slice",
}


@dataclass(frozen=True)
class StoredShard:
    label: str  # what the user calls it
    folder: Path
    run: Run
    index: int
    count: int

    @property
    def manifest(self) -> Manifest:
        return self.run.manifest

    @property
    def began(self) -> bool:
        """Whether it got as far as finding its cases."""
        return self.manifest.job_count > 0


def load_shard(label: str, folder: Path) -> StoredShard:
    run = load_run(folder)
    shard = run.manifest.shard
    if shard is None or not 1 <= shard.index <= shard.count:
        raise InputError(
            f"{label} is not a shard of a run.",
            "Give the runs that `verdiff compare --shard I/N` made.",
        )
    return StoredShard(label, folder, run, shard.index, shard.count)


def check_shards(shards: Sequence[StoredShard]) -> None:
    """Refuses a shard that is repeated, or that does not match the others."""
    by_index: dict[int, StoredShard] = {}
    facts: dict[str, tuple[object, StoredShard]] = {}
    for shard in shards:
        for subject, value in _facts(shard):
            expected, witness = facts.setdefault(subject, (value, shard))
            if value != expected:
                raise InputError(
                    printable(
                        f"The shards {witness.label} and {shard.label} do not match in {subject}: "
                        f"{_contrast(expected, value)}."
                    ),
                    "Run every shard with the same command, files and locked environments.",
                )
        if (twin := by_index.setdefault(shard.index, shard)) is not shard:
            raise InputError(
                f"Shard {shard.index} of {shard.count} is repeated: {twin.label}, {shard.label}.",
                "Give each shard once.",
            )


def _facts(shard: StoredShard) -> Iterator[tuple[str, object]]:
    """What it knows that every other shard must agree with, the likelier causes first."""
    manifest = shard.manifest
    yield "the N of --shard I/N", shard.count
    yield "the version of verdiff", manifest.verdiff
    for field, option in _SHARED_SETTINGS.items():
        yield option, getattr(manifest.settings, field)
    yield "their environments", [environment.name for environment in manifest.environments]
    for environment in filter(is_built, manifest.environments):
        yield f"the Python of {environment.name}", environment.python
        yield f"the packages of {environment.name}", environment.packages
        yield f"the variables of {environment.name}", environment.variables
    if not shard.began:
        return
    yield "their workloads", sorted(workload.name for workload in manifest.workloads)
    for workload in manifest.workloads:
        yield f"the contents of the workload {workload.name}", f"digest {workload.digest}"
        for path, digest in workload.file_digests.items():
            yield f"the contents of {path}", f"digest {digest}"
    # Other cases mean another split, in which some would be measured twice and some never.
    yield "the number of cases found", manifest.job_count
    yield "the number of comparisons", manifest.comparison_count
    for case in manifest.cases:
        yield f"which shard has the case {case.name}", shard.index


def is_built(environment: EnvironmentRecord) -> bool:
    return bool(environment.python) and not environment.failure


def _contrast(one: object, other: object) -> str:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        names = sorted(dict(one.items() ^ other.items()))
        changes = [f"{name} {_contrast(one.get(name), other.get(name))}" for name in names]
        return "; ".join(changes[:5]) + (f"; and {len(names) - 5} more" if names[5:] else "")
    return f"{_shown(one)} against {_shown(other)}"


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    if isinstance(value, float):  # the threshold
        return f"{value * 100:g}%"
    return "given" if value is True else "none" if value is None or value is False else str(value)
