"""`merge`: one run, and one report, from the shards of a comparison."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from orchestrator.experiments.result import Result, conclude
from orchestrator.progress import Progress
from orchestrator.store.bundle import opened
from orchestrator.store.folder import occupied
from orchestrator.store.merge import check_shards, load_shard, write_merged


def merge(sources: Sequence[Path], out: Path | None, progress: Progress) -> Result:
    """Joins shards into one run and writes its report.

    Each source is a shard's folder or its bundle. Missing shards give a partial run.
    """
    with ExitStack() as stack:
        shards = [load_shard(str(path), stack.enter_context(opened(path))) for path in sources]
        check_shards(shards)
        folder = stack.enter_context(occupied(out, resume=False))
        write_merged(shards, folder, progress)
        progress.step("Writing the report")
        return conclude(folder)
