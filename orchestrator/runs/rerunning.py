"""`rerun`: a bundle's comparison on this machine.

The bundle is a stranger's. Planning only reads it, so that the user can be asked before anything
is installed or run.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.findings import Findings
from orchestrator.environments.model import EnvironmentRecord
from orchestrator.environments.planning import Plan, spec_from_record
from orchestrator.environments.spec import Spec
from orchestrator.errors import InputError
from orchestrator.measure import machine
from orchestrator.measure.scratch import scratch_folder
from orchestrator.progress import Progress
from orchestrator.records import Notice
from orchestrator.report.formatting import join_words, plural
from orchestrator.report.republishing import analyse_stored as analyse_stored
from orchestrator.report.republishing import stored_run_folder as run_folder
from orchestrator.report.templating import printable
from orchestrator.results.manifest import Manifest, ReportedResult, Settings
from orchestrator.results.redaction import Redactor, is_hidden
from orchestrator.results.store import load_run
from orchestrator.runs.bundled_workloads import BundledWorkloads, choose_workloads
from orchestrator.runs.comparing import MAX_ENVIRONMENTS, complete, new_manifest, open_run
from orchestrator.runs.folders import occupied
from orchestrator.runs.invocations import Invocation, remembered
from orchestrator.runs.request import Request
from orchestrator.runs.result import Result
from orchestrator.runs.resuming import has_placeholder

Variables = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Rerun:
    """Everything that will be installed and run."""

    specs: list[Spec]
    workloads: BundledWorkloads
    settings: Settings
    reported: dict[str, dict[str, ReportedResult]]
    notices: list[Notice]  # how it differs from the reporter's run


def plan_rerun(bundle: Path, variables: Variables = (), script_args: Sequence[str] = ()) -> Rerun:
    """`variables` and `script_args` supply what redaction took out of the bundle."""
    try:
        with run_folder(bundle) as folder:
            run = load_run(folder)
            workloads = choose_workloads(run)
            notices = [*workloads.notices, *_origin_notices(run.manifest)]
            records = _with_variables(_built(run.manifest, notices), variables, notices)
            specs = [spec_from_record(record) for record in records]
            notices += _environment_notices(records, specs)
            settings = _settings(run.manifest, script_args, notices)
            reported = _reported(analyse_stored(run, bundle))
            return Rerun(specs, workloads, settings, reported, notices)
    except InputError as error:  # it may quote the bundle
        raise InputError(printable(error.cause), printable(error.remedy)) from error


def carry_out(rerun: Rerun, out: Path | None, resume: bool, progress: Progress) -> Result:
    with occupied(out, resume) as folder, scratch_folder() as scratch:
        files = rerun.workloads.files(scratch, rerun.settings.script_args, folder)
        planned = Plan(rerun.specs, rerun.notices)
        wanted = new_manifest(Request(settings=rerun.settings), files, planned)
        wanted.command, wanted.reported = ["verdiff", "rerun", "bundle.zip"], rerun.reported
        invocation = Invocation.of(wanted.command, rerun.settings.script_args, rerun.specs)
        with remembered(invocation, wanted, folder, progress):
            run = open_run(folder, wanted, files)
            result = complete(run, folder, files, rerun.specs, "uv", progress)
    if any("FileNotFoundError" in f"{c.reason}" for c in result.findings.comparisons):
        progress.say("A bundle holds no data files. Put them in the current folder, and rerun.")
    return result


def _reported(findings: Findings) -> dict[str, dict[str, ReportedResult]]:
    reported: dict[str, dict[str, ReportedResult]] = {}
    for comparison in findings.comparisons:
        result = ReportedResult.model_validate(comparison.time.model_dump())
        reported.setdefault(comparison.case.name, {})[comparison.env] = result
    return reported


def _origin_notices(manifest: Manifest) -> Iterator[Notice]:
    if search := "bisect" if manifest.bisect else "blame" if manifest.blame else "":
        yield Notice(
            message=f"The bundle is from `verdiff {search}`. Its environments are compared again; "
            "the search is not repeated."
        )
    if manifest.settings.allow_open_port:
        yield Notice(
            message="The reporter passed --allow-open-port, which a rerun never does. A case "
            "that needs it is skipped where no private network can be made."
        )
    if manifest.settings.allow_writes:
        yield Notice(message="The reporter passed --allow-writes, which a rerun never does.")


def _built(manifest: Manifest, notices: list[Notice]) -> list[EnvironmentRecord]:
    """The environments that the reporter could build: only those have a lock."""
    baseline, *others = records = manifest.environments
    if not 2 <= len({record.name for record in records}) == len(records) <= MAX_ENVIRONMENTS:
        raise InputError(
            f"The bundle does not hold 2 to {MAX_ENVIRONMENTS} differently named environments.",
            "Ask for the bundle of a finished comparison.",
        )
    built = [record for record in others if record.python]
    if built and (unbuilt := [record.name for record in others if not record.python]):
        message = f"The reporter could not build {join_words(unbuilt)}, which is left out."
        notices.append(Notice(message=message))
    return [baseline, *(built or others)]  # with none built, the first one's error says why


def _with_variables(
    records: list[EnvironmentRecord], given: Variables, notices: list[Notice]
) -> list[EnvironmentRecord]:
    """A withheld value is stored as a short hash, which tells whose a given value is."""
    redactor = Redactor()
    hidden = {
        item for record in records for item in record.variables.items() if has_placeholder(item[1])
    }
    inherited = [(name, os.environ[name]) for name, _ in hidden if name in os.environ]
    known = {(n, redactor.variables({n: value})[n]): value for n, value in [*inherited, *given]}
    known |= {
        item: item[1] for item in hidden.intersection(given) if not is_hidden(item[1])
    }  # a `~` that was meant
    for name, value in given:
        if hidden.isdisjoint([(name, value), (name, redactor.variables({name: value})[name])]):
            raise InputError(
                f"--variable {name}={value} is not a value that the bundle withholds.",
                f"It withholds values of: {', '.join(sorted(dict(hidden))) or 'no variable'}.",
            )
    unknown = sorted({name for name, _ in hidden - known.keys()})
    for name in unknown:
        # Without it the sides might be alike, and "same" would wrongly contradict the reporter.
        if len({record.variables.get(name) for record in records}) > 1:
            raise InputError(
                f"The sides differ in the variable {name}, whose values the bundle withholds.",
                f"Ask the reporter for them, and give each as --variable {name}=VALUE.",
            )
        notices.append(
            Notice(
                message=f"The bundle withholds the value of {name}, which every side had.",
                remedy=f"If the workload needs it, set {name} in your shell.",
            )
        )
    restored = []
    for record in records:
        items = (item for item in record.variables.items() if item[0] not in unknown)
        variables = {name: known.get((name, value), value) for name, value in items}
        restored.append(record.model_copy(update={"variables": variables}))
    return restored


def _environment_notices(
    records: Sequence[EnvironmentRecord], specs: Sequence[Spec]
) -> Iterator[Notice]:
    if existing := [record.name for record in records if record.origin == "existing"]:
        yield Notice(
            message=f"The reporter's own environments ({', '.join(existing)}) are rebuilt from "
            "their package versions. Local changes and packages from conda are not reproduced."
        )
    pairs = zip(records, specs, strict=True)
    for version in sorted({r.python for r, spec in pairs if not spec.python.endswith(r.python)}):
        yield Notice(
            message=f"The reporter's Python {version} is not on this machine, so the patch "
            "release may differ."
        )


def _settings(manifest: Manifest, script_args: Sequence[str], notices: list[Notice]) -> Settings:
    settings = manifest.settings.model_copy(
        update={"allow_open_port": False, "allow_writes": False}
    )
    settings.cpus = _cpus(manifest, notices)
    if (settings.memory_limit_mb or 0) > machine.usable_memory_mb():
        settings.memory_limit_mb = None
    if manifest.cases and (manifest.shard or manifest.bisect or manifest.blame):  # those alone
        names = (
            c.name.partition("[")[0] if c.kind == "reported" else c.name for c in manifest.cases
        )
        settings.filter = f"^({'|'.join(map(re.escape, dict.fromkeys(names)))})$"
    if script_args:
        settings.script_args = list(script_args)
        notices.append(Notice(message="The script's arguments were given anew for this rerun."))
    elif any(map(has_placeholder, settings.script_args)):
        raise InputError(
            f"The bundle withholds part of the arguments: {' '.join(settings.script_args)}",
            "Give them all after --, as in: verdiff rerun bundle.zip -- ARGS",
        )
    return settings


def _cpus(manifest: Manifest, notices: list[Notice]) -> int | None:
    """As many as the reporter had, since their number changes the answer."""
    theirs = max(1, manifest.settings.cpus or max(host.cores for host in manifest.machines))
    available = len(machine.available_cpus())
    if theirs > available:
        notices.append(
            Notice(
                message=f"The reporter measured on {theirs} CPUs and this machine has "
                f"{plural(available, 'CPU')}, which can change a ratio."
            )
        )
    return min(theirs, available) if manifest.settings.cpus or theirs < available else None
