"""Merges the shards of a comparison into one run, after checking that they belong together.

The shards' samples are collected unchanged. Each shard's statistics were already corrected for the
total number of comparisons in all shards, so merging changes no verdict.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.files_read import folded
from orchestrator.model.records import Notice
from orchestrator.model.run import Diagnoses, Manifest, Run, WorkloadRecord
from orchestrator.model.sample import Sample, Visit
from orchestrator.options import must_agree
from orchestrator.phrases import join_words, printable
from orchestrator.progress import Progress
from orchestrator.redaction.masking import HIDDEN
from orchestrator.store.folder import RunFolder, load_run, save_run, stored_logs

_MOST_LISTED = 20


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
        """Returns whether the shard got as far as finding its cases."""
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
    """Raises an error if a shard is repeated or does not match the others."""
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
    """Yields the name and value of each fact that must be equal in all shards of a comparison.

    The facts that are likeliest to differ come first.
    """
    manifest = shard.manifest
    yield "the N of --shard I/N", shard.count
    yield "the version of verdiff", manifest.verdiff
    for field, option in must_agree("merge"):
        value = getattr(manifest.settings, field)
        yield option, f"{value * 100:g}%" if field == "threshold" else value
    yield "their environments", [environment.name for environment in manifest.environments]
    for environment in filter(_is_built, manifest.environments):
        yield f"the Python of {environment.name}", environment.python
        yield f"the packages of {environment.name}", environment.packages
        yield f"the variables of {environment.name}", environment.variables
    if not shard.began:
        return
    yield "their workloads", sorted(workload.name for workload in manifest.workloads)
    for workload in manifest.workloads:
        digests = {f"the workload {workload.name}": workload.digest} | workload.file_digests
        for file, digest in digests.items():
            if digest != HIDDEN:  # a bundle has none for a file that lost a secret
                yield f"the contents of {file}", f"digest {digest}"
    # Other cases mean another split, in which some would be measured twice and some never.
    yield "the number of cases found", manifest.job_count
    yield "the number of comparisons", manifest.comparison_count
    for case in manifest.cases:
        yield f"which shard has the case {case.name}", shard.index


def _is_built(environment: EnvironmentRecord) -> bool:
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
    if isinstance(value, float):
        return f"{value:g}"
    return "given" if value is True else "none" if value is None or value is False else str(value)


def write_merged(
    shards: Sequence[StoredShard], folder: Path, progress: Progress, notices: Sequence[Notice] = ()
) -> None:
    """Writes shards that have passed `check_shards` to `folder`, as one run."""
    shards = sorted(shards, key=lambda shard: shard.index)
    manifest = _manifest(shards)
    for notice in [*_gaps(shards), *_differences(shards)]:
        progress.say(str(notice))
        manifest.notices.append(notice)
    manifest.notices += notices
    visits = [visit for shard in shards for visit in _visits(shard, manifest)]
    manifest.visit_count = len(visits)
    stored, diagnoses = RunFolder(folder), Diagnoses()
    for shard in shards:
        for side in shard.run.diagnoses:
            diagnoses.add_json(side, shard.run.diagnoses.json(side))
        for log in stored_logs(shard.folder):
            stored.log(f"shard{shard.index}.{log.stem}", log.read_text("utf-8", "replace"))
    sources = {path: text for shard in shards for path, text in shard.run.sources.items()}
    save_run(Run(manifest, visits, diagnoses, sources), folder)


def _manifest(shards: Sequence[StoredShard]) -> Manifest:
    begun = [shard.manifest for shard in shards if shard.began] or [shards[0].manifest]
    measuring = [manifest for manifest in begun if manifest.cases] or begun
    merged = begun[0].model_copy(deep=True)
    merged.shard = None
    merged.created = min(manifest.created for manifest in begun)
    merged.seconds = round(sum(manifest.seconds for manifest in begun), 2)
    merged.complete = not any(_gaps(shards))
    merged.settings.include_source = all(s.manifest.settings.include_source for s in shards)
    merged.settings.include_output = all(s.manifest.settings.include_output for s in shards)
    merged.machines = list({m.id: m for each in measuring for m in each.machines}.values())
    merged.environments = _environments(begun)
    timed = {(t.env, t.machine): t for manifest in measuring for t in manifest.interpreters}
    merged.interpreters = list(timed.values())
    merged.workloads = [_workload(workload.name, begun) for workload in merged.workloads]
    cases = (case for manifest in begun for case in manifest.cases)
    merged.cases = sorted(cases, key=lambda case: case.reference or case.name)
    merged.notices = list({str(n): n for s in shards for n in s.manifest.notices}.values())
    return merged


def _environments(manifests: Sequence[Manifest]) -> list[EnvironmentRecord]:
    # Binaries differ between hosts. If any host's sides had different ones, the report must say so.
    ranked = sorted(manifests, key=lambda each: -len({e.python_id for e in each.environments}))
    merged = []
    for records in zip(*(manifest.environments for manifest in ranked), strict=True):
        imported = sorted(item for record in records for item in record.imported.items())
        chosen = next(filter(_is_built, records), records[0])
        files = {path: own for record in records for path, own in record.own_files.items()}
        merged.append(chosen.model_copy(update={"imported": dict(imported), "own_files": files}))
    return merged


def _workload(name: str, manifests: Sequence[Manifest]) -> WorkloadRecord:
    """Merges the shards' descriptions of one workload, keeping the files that any of them lists.

    Only the shard that ran a script knows which modules it imports.
    """
    records = [each for manifest in manifests for each in manifest.workloads if each.name == name]
    merged = max(records, key=lambda record: len(record.files)).model_copy(deep=True)
    for record in records:
        if record.path == merged.path:
            merged.files += [path for path in record.files if path not in merged.files]
            merged.file_digests |= record.file_digests
            merged.files_read = folded([*merged.files_read, *record.files_read])
    return merged


def _visits(shard: StoredShard, merged: Manifest) -> Iterator[Visit]:
    """Yields a shard's visits, for the merged run.

    If an environment failed to build on this shard but not on all, it adds a failed sample for each
    of the shard's cases.
    """
    yield from shard.run.visits
    for own, shared in zip(shard.manifest.environments, merged.environments, strict=True):
        if own.failure and not shared.failure and shard.manifest.cases:
            failed = Sample(
                case="",
                env=own.name,
                round=0,
                machine=shard.manifest.machines[-1].id,
                status="failed",
                reason=f"The environment was not built. {own.failure}",
            )
            cases = shard.manifest.cases
            yield Visit(samples=[failed.model_copy(update={"case": c.name}) for c in cases])


def _gaps(shards: Sequence[StoredShard]) -> Iterator[Notice]:
    count, present = shards[0].count, {shard.index for shard in shards}
    if absent := count - len(present):
        missing = (str(index) for index in range(1, count + 1) if index not in present)
        listed = list(itertools.islice(missing, _MOST_LISTED))
        more = [f"{absent - len(listed):,} more"] if absent > len(listed) else []
        which = f"Shards {join_words(listed + more)}" if absent > 1 else f"Shard {listed[0]}"
        yield Notice(
            message=f"{which} of {count} {'are' if absent > 1 else 'is'} missing.",
            remedy=f"Measure what is missing (--shard {listed[0]}/{count}), and merge again.",
            until_resumed=True,
        )
    for shard in shards:
        failures = [each.failure for each in shard.manifest.environments if each.failure]
        if not shard.began and failures:
            yield Notice(
                message=f"Shard {shard.index} of {count} measured nothing. {failures[0]}",
                remedy="Run it again, and merge again.",
                until_resumed=True,
            )
        elif not (shard.began and shard.manifest.complete):
            yield Notice(
                message=f"Shard {shard.index} of {count} is partial.",
                remedy="Finish it with --resume, and merge again.",
                until_resumed=True,
            )


def _differences(shards: Sequence[StoredShard]) -> Iterator[Notice]:
    """Yields warnings about differences between the shards' machines, such as the number of CPUs.

    Each ratio is still valid, but such a difference may affect its size.
    """
    manifests = [shard.manifest for shard in shards if shard.manifest.cases]
    cores = sorted({machine.cores for manifest in manifests for machine in manifest.machines})
    if len(cores) > 1 and manifests[0].settings.cpus is None:
        yield Notice(
            message=f"The shards had {join_words(map(str, cores))} CPUs, which can change a ratio.",
            remedy=f"--cpus {cores[0]} gives every shard the same number.",
        )
    for records in zip(*(manifest.environments for manifest in manifests), strict=True):
        builds = sorted({record.python_build for record in records if _is_built(record)})
        if len(builds) > 1:
            yield Notice(
                message=f"The shards ran {records[0].name} on different builds of one Python "
                f"version ({'; '.join(builds)}). Times from two hosts cannot be compared."
            )
