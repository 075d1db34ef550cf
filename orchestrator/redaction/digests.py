"""Withholds the digests of files that lost a secret.

With the rest of such a file beside it, a digest would let anyone test guesses at the secret.
"""

import zlib

from orchestrator.model.run import Run
from orchestrator.redaction.masking import HIDDEN, MASK


def withhold_digests(run: Run) -> None:
    """Hides the digests of files that lost a secret, in a copy of a run that is to be published.

    Sides whose files differ can still be told apart.
    """
    masked = {path for path, text in run.sources.items() if MASK.search(text)}
    for workload in run.manifest.workloads:
        workload.file_digests |= dict.fromkeys(masked & workload.file_digests.keys(), HIDDEN)
        if workload.path in masked:
            workload.digest = HIDDEN

    own = {side.name: side.own_files for side in run.manifest.environments}
    shared = {path for files in own.values() for path, copy in files.items() if copy in masked}
    checksums = {
        (env, path): zlib.crc32(run.sources.get(files.get(path, path), "").encode())
        for env, files in own.items()
        for path in masked | shared
    }
    for sample in (sample for visit in run.visits for sample in visit.samples):
        for execution in sample.lines:
            was = execution.checksums.items()
            execution.checksums = {path: checksums.get((sample.env, path), n) for path, n in was}
