"""Hides the hashes of source files from which a secret was removed.

With the rest of the file and its original hash, anyone could test guesses at the secret.
"""

import zlib

from orchestrator.model.run import Run
from orchestrator.redaction.masking import HIDDEN, MASK


def withhold_digests(run: Run) -> None:
    """Hides the hashes of source files from which a secret was removed.

    It changes `run` in place, so pass the copy that will be published. It remains possible to tell
    whether two sides' files differ.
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
