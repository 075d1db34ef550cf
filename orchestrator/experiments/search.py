"""What the two searches share: the folder, the ends, interruptions and the report."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from orchestrator.environments.planning import plan
from orchestrator.errors import InputError, VerdiffError
from orchestrator.experiments.compare import new_manifest, workload_files
from orchestrator.experiments.readings import Reading
from orchestrator.experiments.result import Result, conclude
from orchestrator.experiments.search_request import SearchRequest
from orchestrator.experiments.trial import Pair, Prober
from orchestrator.measure.measuring import redactor_for
from orchestrator.measure.scratch import remove_tree
from orchestrator.model.run import Manifest
from orchestrator.progress import Progress
from orchestrator.store.folder import (
    MANIFEST,
    RunFolder,
    load_run,
    occupied,
    read_manifest,
    save_run,
)
from orchestrator.store.invocations import Invocation, remembered

_OF_THE_SHOWN_PROBE = ("diagnoses", "locks", "logs", "profiles", "sources")


class Search(Protocol):
    def prepare(self) -> None:
        """Refuse what cannot be searched, once the ends are built and before they are measured."""

    def pursue(self, whole: Reading) -> None:
        """`whole` is the bad end against the good, which need not be worse."""

    def shown(self) -> Pair:
        """The probe that the report is about, going by what is known so far."""

    def record(self, manifest: Manifest) -> None:
        """Add what is known so far."""


def conduct(
    request: SearchRequest,
    command: list[str],
    search_with: Callable[[Prober], Search],
    progress: Progress,
) -> Result:
    """An interruption gives a partial result, with its report."""
    comparison = request.comparison
    files = workload_files(comparison)
    planned = plan(comparison.environments, comparison.options)
    opening = new_manifest(comparison, files, planned)
    opening = redactor_for([], []).record(opening.model_copy(update={"command": command}))
    invocation = Invocation.of(command, comparison.settings.script_args, planned.specs)
    with (
        occupied(comparison.out, comparison.resume) as folder,
        remembered(invocation, opening, folder, progress),
    ):
        _open(folder, opening)
        for notice in planned.notices:
            progress.say(str(notice))
        prober = Prober(request, files, planned, folder, progress)
        search = search_with(prober)
        try:
            if all(prober.environment(spec) for spec in prober.ends):
                search.prepare()
            whole = prober.confirm_ends()
            if whole.failure:
                progress.say(f"There is nothing to search. {whole.failure}")
            else:
                search.pursue(whole)
            prober.keep_only([])
            prober.clear_up()
        except KeyboardInterrupt:
            progress.say("Interrupted. Writing a partial report; --resume finishes the search.")
            return _publish(search, prober, opening, folder, finished=False)
        except VerdiffError as error:
            if isinstance(error, InputError) and not prober.subject:
                raise
            _publish(search, prober, opening, folder, finished=False)
            remedy = f"{error.remedy}\nThe partial report is in {folder}; --resume goes on."
            raise VerdiffError(error.cause, remedy.strip()) from error
        progress.step("Writing the report")
        return _publish(search, prober, opening, folder, finished=True)


def _open(folder: Path, opening: Manifest) -> None:
    if not (folder / MANIFEST).exists():
        RunFolder(folder).write_manifest(opening)
        return
    stored = read_manifest(folder)
    if _question(stored.command) != _question(opening.command):
        raise InputError(
            f"This search cannot be resumed: {folder} holds `{' '.join(stored.command)}`.",
            "Repeat that with --resume, or start a new search without it.",
        )
    opening.created = stored.created


def _question(command: list[str]) -> list[str]:
    """The verb and the two ends."""
    start = command.index("--good") if "--good" in command else len(command)
    return command[1:2] + command[start : start + 4]


def _publish(
    search: Search, prober: Prober, opening: Manifest, folder: Path, finished: bool
) -> Result:
    """The search's folder becomes an ordinary run: a copy of one probe, with the outcome."""
    source = prober.folder_of(search.shown())
    probed = (source / MANIFEST).exists()
    run = load_run(source if probed else folder)
    manifest = run.manifest
    manifest.created, manifest.command = opening.created, opening.command
    manifest.id, manifest.settings = opening.id, opening.settings
    manifest.complete = manifest.complete and finished
    search.record(manifest)
    run.manifest = redactor_for([], []).record(manifest)
    if probed:
        for name in _OF_THE_SHOWN_PROBE:
            if (folder / name).exists():
                remove_tree(folder / name)
        if (source / "logs").is_dir():
            shutil.copytree(source / "logs", folder / "logs")
        save_run(run, folder)
    else:
        RunFolder(folder).write_manifest(run.manifest)
    return conclude(load_run(folder), folder, interrupted=not finished)
