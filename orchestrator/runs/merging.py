"""`merge`: one run from the shards of a comparison.

Samples are only put side by side. Each shard was corrected for the whole run's number of
comparisons, so no verdict changes.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from orchestrator.environments.model import EnvironmentRecord
from orchestrator.progress import Progress
from orchestrator.records import Notice
from orchestrator.report.bundle import stored_logs
from orchestrator.report.formatting import join_words
from orchestrator.report.republishing import stored_run_folder as run_folder
from orchestrator.results.manifest import Manifest, Workload
from orchestrator.results.run import Run
from orchestrator.results.samples import Sample, Visit
from orchestrator.results.store import RunFolder, load_run, save_run
from orchestrator.runs.folders import occupied
from orchestrator.runs.result import Result, conclude
from orchestrator.runs.shards import StoredShard, check_shards, is_built, load_shard

_MOST_LISTED = 20


def merge(sources: Sequence[Path], out: Path | None, progress: Progress) -> Result:
    """Each source is a shard's folder or its bundle. Missing shards give a partial run."""
    with ExitStack() as stack:
        shards = [load_shard(str(path), stack.enter_context(run_folder(path))) for path in sources]
        check_shards(shards)
        folder = stack.enter_context(occupied(out, resume=False))
        write_merged(shards, folder, progress)
        progress.step("Writing the report")
        return conclude(load_run(folder), folder)


def write_merged(
    shards: Sequence[StoredShard], folder: Path, progress: Progress, notices: Sequence[Notice] = ()
) -> None:
    """Store the data of shards that `check_shards` has passed, as one run."""
    shards = sorted(shards, key=lambda shard: shard.index)
    manifest = _manifest(shards)
    for notice in [*_gaps(shards), *_differences(shards)]:
        progress.say(str(notice))
        manifest.notices.append(notice)
    manifest.notices += notices
    visits = [visit for shard in shards for visit in _visits(shard, manifest)]
    manifest.visit_count = len(visits)
    stored = RunFolder(folder)
    for shard in shards:
        for diagnosis in shard.run.diagnoses.values():
            stored.write_diagnosis(diagnosis)
        for log in stored_logs(shard.folder):
            stored.log(f"shard{shard.index}.{log.stem}", log.read_text("utf-8", "replace"))
    sources = {path: text for shard in shards for path, text in shard.run.sources.items()}
    save_run(Run(manifest, visits, {}, sources), folder)


def _manifest(shards: Sequence[StoredShard]) -> Manifest:
    begun = [shard.manifest for shard in shards if shard.began] or [shards[0].manifest]
    measuring = [manifest for manifest in begun if manifest.cases] or begun
    merged = begun[0].model_copy(deep=True)
    merged.shard = None
    merged.created = min(manifest.created for manifest in begun)
    merged.seconds = round(sum(manifest.seconds for manifest in begun), 2)
    merged.complete = not any(_gaps(shards))
    merged.settings.include_source = all(s.manifest.settings.include_source for s in shards)
    merged.machines = list({m.id: m for each in measuring for m in each.machines}.values())
    merged.environments = _environments(begun)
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
        chosen = next(filter(is_built, records), records[0])
        merged.append(chosen.model_copy(update={"imported": dict(imported)}))
    return merged


def _workload(name: str, manifests: Sequence[Manifest]) -> Workload:
    """Only the shard that ran a script knows which modules it imports."""
    records = [each for manifest in manifests for each in manifest.workloads if each.name == name]
    merged = max(records, key=lambda record: len(record.files)).model_copy(deep=True)
    for record in records:
        if record.path == merged.path:
            merged.files += [path for path in record.files if path not in merged.files]
            merged.file_digests |= record.file_digests
    return merged


def _visits(shard: StoredShard, merged: Manifest) -> Iterator[Visit]:
    """An environment that failed to build in this shard alone fails this shard's cases alone."""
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
        )
    for shard in shards:
        failures = [each.failure for each in shard.manifest.environments if each.failure]
        if not shard.began and failures:
            yield Notice(
                message=f"Shard {shard.index} of {count} measured nothing. {failures[0]}",
                remedy="Run it again, and merge again.",
            )
        elif not (shard.began and shard.manifest.complete):
            yield Notice(
                message=f"Shard {shard.index} of {count} is partial.",
                remedy="Finish it with --resume, and merge again.",
            )


def _differences(shards: Sequence[StoredShard]) -> Iterator[Notice]:
    """Ways in which the hosts differ that leave each ratio valid, but could have changed it."""
    manifests = [shard.manifest for shard in shards if shard.manifest.cases]
    cores = sorted({machine.cores for manifest in manifests for machine in manifest.machines})
    if len(cores) > 1 and manifests[0].settings.cpus is None:
        yield Notice(
            message=f"The shards had {join_words(map(str, cores))} CPUs, which can change a ratio.",
            remedy=f"--cpus {cores[0]} gives every shard the same number.",
        )
    for records in zip(*(manifest.environments for manifest in manifests), strict=True):
        builds = sorted({record.python_build for record in records if is_built(record)})
        if len(builds) > 1:
            yield Notice(
                message=f"The shards ran {records[0].name} on different builds of one Python "
                f"version ({'; '.join(builds)}). Times from two hosts cannot be compared."
            )
