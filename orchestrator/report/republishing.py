"""Publishing a run that is already stored, from its folder or its bundle."""

import itertools
import shutil
from pathlib import Path

from orchestrator.analysis.compare import analyse
from orchestrator.analysis.findings import Findings
from orchestrator.errors import InputError
from orchestrator.model.run import Run
from orchestrator.report.publishing import publish
from orchestrator.store.bundle import opened
from orchestrator.store.files import writing
from orchestrator.store.folder import MANIFEST, claim_folder, load_run, save_run, stored_logs
from orchestrator.store.without_source import without_source


def republish(
    source: Path, out: Path | None, *, leave_source_out: bool = False
) -> tuple[Run, Findings, Path]:
    """Returns the folder that was written. With `out`, it is a whole run of its own."""
    with opened(source) as stored:
        run = load_run(stored)
        if leave_source_out:
            run.manifest.settings.include_source = False
        findings = analyse_stored(run, source)
        if out is None:
            out = stored if source.is_dir() or source.name == MANIFEST else _new_folder(run)
        if out.resolve() != stored.resolve():
            claim_folder(out)
            _copy(run, stored, out)
        publish(run, findings, out)
    return run, findings, out


def analyse_stored(run: Run, source: Path) -> Findings:
    """Well-formed data can still be impossible, such as a negative time or a lost statement."""
    try:
        return analyse(run)
    except (ArithmeticError, LookupError, ValueError) as error:
        raise InputError(
            f"The data in {source} cannot be analysed ({type(error).__name__}: {error}).",
            "If it was edited, ask for the original. If not, this is a fault in verdiff.",
        ) from error


def _new_folder(run: Run) -> Path:
    stem = f"bundle-{run.manifest.created:%Y-%m-%d-%H%M%S}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(folder for name in names if not (folder := Path("reports", name)).exists())


def _copy(run: Run, stored: Path, out: Path) -> None:
    """The data alone: what a stranger rendered is never passed on."""
    if not run.manifest.settings.include_source:
        save_run(without_source(run), out)
        return
    save_run(run, out)
    for log in stored_logs(stored):
        with writing(out / "logs" / log.name):
            (out / "logs").mkdir(exist_ok=True)
            shutil.copyfile(log, out / "logs" / log.name)
