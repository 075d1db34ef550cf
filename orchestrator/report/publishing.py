"""Writes everything that is rendered from a run, whether just measured or stored."""

import itertools
import shutil
from pathlib import Path

from orchestrator.advice.advising import advise_sources
from orchestrator.advice.finding import Finding
from orchestrator.analysis.findings import Findings
from orchestrator.errors import InputError
from orchestrator.files import file_name, replacing, write_atomically, writing
from orchestrator.model.run import Manifest, Run
from orchestrator.phrases import join_words
from orchestrator.probes import analyse
from orchestrator.report.baselines import (
    MOST_DETAILED_OF_ANOTHER,
    check_baseline,
    offered_baselines,
)
from orchestrator.report.formatting import format_file
from orchestrator.report.markdown import render_markdown
from orchestrator.report.overview import is_notable
from orchestrator.report.page import LARGE_RUN, render_page
from orchestrator.report.profile_exports import write_callgrind, write_pstats
from orchestrator.report.public_part import PublicPart, public_part, publishes_logs
from orchestrator.report.summary_json import render_json
from orchestrator.report.tables import comparisons_table, render_csv, samples_table
from orchestrator.report.ticket import render_ticket
from orchestrator.report.wording import reproducer, ticket
from orchestrator.store.bundle import opened, write_bundle
from orchestrator.store.folder import (
    MANIFEST,
    RunFolder,
    claim_folder,
    load_run,
    save_run,
    stored_data,
    stored_logs,
)
from orchestrator.workloads import kind_named, kind_names

_MOST_FILES = 20
_FOR_A_MAINTAINER = {reproducer.FILE, reproducer.NOTEBOOK, ticket.FILE}


def publish(run: Run, findings: Findings, folder: Path, baseline: str | None = None) -> None:
    """Writes a run's reports, its bundle and any `fix.patch` into the folder.

    Each file is replaced whole or not at all, and the same run gives the same bytes. The reports
    are against `baseline`, if one is given. `run` and `findings` are always as measured.
    """
    if patched := run.manifest.fix and run.manifest.fix.patched:
        write_atomically(folder / "fix.patch", patched.patch)
    public = public_part(run, findings, folder, _baselines(run, baseline))
    # The findings of the whole run quote what is not published.
    shown = public.run.against(_public_name(run, public.run, baseline))
    write_renderings(public, analyse(shown), folder, shown)


def _baselines(run: Run, chosen: str | None) -> list[str]:
    """Returns the baseline of the reports, and those that the page can switch to."""
    shown = chosen or run.manifest.baseline.name
    return [shown, *offered_baselines(run.manifest, shown)]


def _public_name(run: Run, public: Run, side: str | None) -> str:
    """Returns a side's name in the published copy, where a secret in it is hidden.

    Without a `side`, it is the first side's.
    """
    names = [each.name for each in run.manifest.environments]
    return public.manifest.environments[names.index(side) if side else 0].name


def publish_page(run: Run, findings: Findings, folder: Path) -> Path:
    """Writes the HTML report alone, for a run that is still going on, and returns its path."""
    public, path = public_part(run, findings, folder).run, folder / "report.html"
    write_atomically(path, render_page(public, analyse(public), workload_advice(public)))
    return path


def write_renderings(
    public: PublicPart, findings: Findings, folder: Path, shown: Run | None = None
) -> None:
    """Writes the report, the summaries, the tables and the bundle.

    `findings` are of `shown`, if that view of the run is given. The bundle's data is as measured.
    """
    run = shown or public.run
    advice = workload_advice(run)
    views = map(public.run.against, offered_baselines(run.manifest, run.manifest.baseline.name))
    others = [(view, analyse(view, MOST_DETAILED_OF_ANOTHER)) for view in views]
    rendered = {
        "summary.json": render_json(run, findings, advice),
        "report.html": render_page(run, findings, advice, others),
        "summary.md": render_markdown(run, findings, advice),
        "comparisons.csv": render_csv(comparisons_table(findings)),
        "samples.csv": render_csv(samples_table(run)),
    }
    rendered |= _for_a_maintainer(run.manifest)
    for name, text in rendered.items():
        write_atomically(folder / name, text)
    for stale in _FOR_A_MAINTAINER - rendered.keys() if run.manifest.reproducer else ():
        (folder / stale).unlink(missing_ok=True)
    exports = _export_profiles(run, findings, folder / "profiles")
    write_bundle(public.run, rendered | public.logs, exports, folder)


def _for_a_maintainer(manifest: Manifest) -> dict[str, str]:
    """Returns the reproducer, its notebook and the ticket, as far as the run has them."""
    result, found = manifest.reproducer, {}
    if result and result.source:
        from orchestrator.report.notebook import render_notebook  # nbformat is slow to import

        found = {reproducer.FILE: result.source}
        found[reproducer.NOTEBOOK] = render_notebook(manifest, result)
    text = render_ticket(manifest)
    return found | {ticket.FILE: text} if text else found


def describe_bundle(run: Run) -> list[str]:
    """Returns two lines that tell the user what the bundle holds.

    The first is about files, and the second about the program's output.
    """
    settings = run.manifest.settings
    sources = [format_file(path) for path in published_sources(run)]
    listed = ", ".join(sources[:_MOST_FILES])
    if len(sources) > _MOST_FILES:
        listed += f", and {len(sources) - _MOST_FILES:,} more"
    parts = ["the measurements", "the environments"]
    if settings.include_model:
        parts.append("the model")
    parts.append(
        f"your source (--no-source leaves it out): {listed}" if sources else "no source of yours."
    )
    if not settings.include_output:
        output = (
            "Of the output, it holds only what differs, and errors "
            "(--include-output adds the rest, and the logs)."
        )
    elif publishes_logs(settings):
        output = "It also holds all the output and logs that this run has."
    else:
        output = "It also holds all the output that this run has. Logs quote source, so stay out."
    return [f"bundle.zip holds {join_words(parts)}", output]


def published_sources(run: Run) -> list[str]:
    """Returns the user's own files that go into the report and the bundle."""
    others = [path for side in run.manifest.environments for path in side.own_files.values()]
    known = (w for w in run.manifest.workloads if w.kind in kind_names())
    own = _own_sources(run).keys() - {w.path for w in known if kind_named(w.kind).is_generated}
    return [*sorted(own), *others] if run.manifest.settings.include_source else []


def _own_sources(run: Run) -> dict[str, str]:
    own = (workload for workload in run.manifest.workloads if not workload.built_in)
    return {path: run.sources[path] for w in own for path in w.files if path in run.sources}


def _export_profiles(run: Run, findings: Findings, folder: Path) -> list[Path]:
    """Writes the profiles in other tools' formats, and returns their paths, worst case first.

    A large run exports only the profiles of cases that changed and have an explanation.
    """
    large = len(findings.comparisons) > LARGE_RUN
    baseline = run.manifest.baseline.name
    sides = dict.fromkeys(
        (comparison.case.name, env)
        for comparison in findings.comparisons
        if not large or (is_notable(comparison) and comparison.explanation)
        for env in (baseline, comparison.env)
    )
    written = []
    for case, env in sides:
        diagnosis = run.diagnoses.get((case, env))
        if diagnosis is None or (profile := diagnosis.records.get("profile")) is None:
            continue
        stem = f"{file_name(case)}--{file_name(env)}"
        # KCachegrind's file dialog lists only names that start this way.
        exports = {f"{stem}.prof": write_pstats, f"callgrind.out.{stem}": write_callgrind}
        for name, write in exports.items():
            with writing(folder / name), replacing(folder / name) as draft:
                write(profile, draft)
            written.append(folder / name)
    for stale in {*filter(Path.is_file, folder.glob("*--*"))} - {*written}:  # under an older name
        stale.unlink()
    return written


def republish(
    source: Path,
    out: Path | None,
    *,
    leave_source_out: bool = False,
    include_output: bool = False,
    baseline: str | None = None,
) -> tuple[Run, Findings, Path]:
    """Renders a stored run again, and returns it with its findings and the folder written.

    If `out` is another folder, the run's data is copied there too, so that it is a complete run.
    A `baseline` changes the reports and what is returned, but not the data.
    """
    with opened(source) as stored:
        run = load_run(stored)
        if baseline is not None:
            check_baseline(run.manifest, baseline)
        if leave_source_out:
            run.manifest.settings.include_source = run.manifest.settings.include_model = False
        run.manifest.settings.include_output |= include_output
        findings = analyse_stored(run, source)
        if out is None:
            out = stored if source.is_dir() or source.name == MANIFEST else _new_folder(run)
        if out.resolve() != stored.resolve():
            claim_folder(out)
            if not run.manifest.settings.include_source:  # then the whole folder is for publishing
                public = public_part(run, findings, stored, _baselines(run, baseline)).run
                run, baseline = public, _public_name(run, public, baseline)
                findings = analyse(run)
            _copy(run, stored, out)
        publish(run, findings, out, baseline)
    shown = run.against(baseline) if baseline else run
    return shown, findings if shown is run else analyse(shown), out


def analyse_stored(run: Run, source: Path) -> Findings:
    """Returns the findings of a stored run, or raises `InputError` if its data is impossible.

    Well-formed data can still hold a negative time, or lack a statement.
    """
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
    """Copies the run's data to `out`.

    Rendered files are never copied, since the stored run may come from a stranger.
    """
    for name, data in stored_data(stored).items() if run.manifest.settings.include_model else ():
        RunFolder(out).copy_data(name, data)
    save_run(run, out)
    for log in stored_logs(stored) if run.manifest.settings.include_source else []:
        with writing(out / "logs" / log.name):
            (out / "logs").mkdir(exist_ok=True)
            shutil.copyfile(log, out / "logs" / log.name)


def workload_advice(run: Run) -> list[Finding]:
    """Returns the slow patterns that `advise` finds in the source of the user's own workloads.

    In a notebook, each place is given as a cell and a line within that cell.
    """
    manifest = run.manifest
    paths = {w.name: w.path for w in manifest.workloads if not w.built_in}
    regions = {paths[c.workload]: c.regions for c in manifest.cases if c.workload in paths}
    findings = advise_sources(_own_sources(run))
    for place in (place for finding in findings for place in (finding, *finding.chain)):
        for cell in regions.get(place.path, []):
            if place.cell is None and cell.cell and cell.line <= place.line <= cell.end_line:
                place.cell, place.line = cell.cell, place.line - cell.line + 1
    return findings
