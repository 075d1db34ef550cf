"""The sentences about the files that a workload read and that its bundle does not hold."""

from collections.abc import Sequence

from orchestrator.model.run import Manifest
from orchestrator.phrases import join_words

_MOST_NAMES = 12


def describe_lacking_files(manifest: Manifest) -> str:
    """Returns the sentences that say which files a rerun needs beside the bundle, or "" if none.

    The result is plain text. A run that is published without source has no names, and gets "".
    """
    names = {name for workload in manifest.workloads for name in workload.files_read}
    if manifest.settings.include_source and not manifest.settings.include_model:
        names.update(name for workload in manifest.workloads for name in workload.data)
    if not names:
        return ""
    return f"{cannot_be_rerun(sorted(names))} `verdiff rerun` looks in the current folder."


def cannot_be_rerun(names: Sequence[str]) -> str:
    """Returns the sentence that a bundle lacks these entries of `WorkloadRecord.files_read`."""
    return (
        f"The bundle cannot be rerun as it is: it lacks {listed(names)}, which the workload read."
    )


def listed(names: Sequence[str]) -> str:
    """Returns the names as part of a sentence. A long list ends with a count of the rest."""
    more = len(names[_MOST_NAMES:])
    return join_words([*names[:_MOST_NAMES], *([f"{more:,} more"] if more else [])])
