"""`rerun`: a bundle's comparison on this machine.

The bundle is a stranger's. Planning only reads it, so that the user can be asked before anything
is installed or run.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from orchestrator.analysis.devices import used_gpu
from orchestrator.analysis.findings import Findings
from orchestrator.environments.planning import Plan, spec_from_record
from orchestrator.environments.spec import Spec
from orchestrator.errors import InputError
from orchestrator.experiments.compare import MAX_ENVIRONMENTS, complete, new_manifest, open_run
from orchestrator.experiments.request import Request
from orchestrator.experiments.result import Result
from orchestrator.experiments.resume import Invocation, has_placeholder, remembered
from orchestrator.experiments.supplies import Supplies, supplied
from orchestrator.files import file_name, write_atomically
from orchestrator.locations import BUILT_IN_SUITE, cache_folder
from orchestrator.measure.host import machine
from orchestrator.measure.host.scratch import scratch_folder
from orchestrator.measure.processes.gpus import gpus_of_machine
from orchestrator.measure.protection.mirror import MAX_COPIED_BYTES, Layout, Mirror, survey
from orchestrator.measure.variants import planned_variant
from orchestrator.measure.workload import Workload
from orchestrator.measure.workload_files import digest
from orchestrator.model.case import Case
from orchestrator.model.device import DeviceChoice
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Notice
from orchestrator.model.run import Manifest, Run, Settings, WorkloadRecord
from orchestrator.phrases import join_words, plural, printable
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor, is_hidden
from orchestrator.report.publishing import analyse_stored
from orchestrator.report.wording.lacking_files import cannot_be_rerun, listed
from orchestrator.sources.text import read_source
from orchestrator.store.bundle import opened
from orchestrator.store.folder import load_run, occupied, stored_data
from orchestrator.workloads import find_workloads, kind_named

_CODE_SUFFIXES = (".py", ".pyc", ".so")
_UNKNOWN_PART = re.compile(r"\*|<[\w:-]+>")  # of a file's name; redaction leaves such labels

_Variables = Sequence[tuple[str, str]]


@dataclass
class BundledWorkloads:
    """The workloads of a bundle, to be measured under the same names."""

    cases: Sequence[Case]
    installed: list[Workload] = field(default_factory=list)  # of our own built-in suite
    bundled: list[WorkloadRecord] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # all of the stranger's code
    # By environment, the files that its revision has otherwise.
    own_sources: dict[str, dict[str, str]] = field(default_factory=dict)
    data: dict[str, bytes] = field(default_factory=dict)  # a model that the bundle holds

    def sources_of(self, env: str) -> dict[str, str]:
        return self.sources | self.own_sources.get(env, {})

    def write_tree(self, scratch: Path, args: list[str], out: Path, env: str = "") -> Path:
        """Writes the bundle's sources into a copy of the current folder, and returns the copy.

        The current folder supplies the data files, which a bundle does not hold.
        """
        current = Path.cwd().resolve()
        sources = self.sources_of(env)
        named = " ".join([*sources.values(), *args])
        layout = survey(
            [current], named, MAX_COPIED_BYTES, [cache_folder(), scratch, out.resolve()]
        )
        files: dict[str, str | bytes] = {**self.data, **sources}
        _make_room(layout, current, [current / path for path in files])
        mirror = Mirror(layout, scratch / file_name(f"bundle{env}"))
        mirror.reset()
        home = mirror.place_of(current)
        for path, content in files.items():
            write_atomically(home / path, content)
        return home

    def restored(self, tree: Path, args: list[str]) -> list[Workload]:
        return [
            kind_named(each.kind).restore(each, self.sources[each.path], self.cases, tree, args)
            for each in self.bundled
        ]


@dataclass(frozen=True)
class Rerun:
    """The plan of a rerun: everything that will be installed and run."""

    specs: list[Spec]
    workloads: BundledWorkloads
    settings: Settings
    reported: dict[str, dict[str, Estimate]]
    notices: list[Notice]  # how it differs from the reporter's run


def plan_rerun(
    bundle: Path,
    variables: _Variables = (),
    script_args: Sequence[str] = (),
    supplies: Supplies | None = None,
    *,
    command: str | None = None,
    allow_network: bool = False,
    allow_writes: bool = False,
    include_output: bool = False,
    without_files: bool = False,
) -> Rerun:
    """Reads a bundle, and returns what a rerun of it would install and run.

    `variables`, `script_args`, `supplies` and `command` give what the bundle does not hold.
    With `without_files`, it goes on although files that the workload read are missing.
    """
    try:
        with opened(bundle) as folder:
            run = load_run(folder)
            notices: list[Notice] = []
            command = _command(run.manifest.settings.run, command, notices)
            workloads = _choose_workloads(run, notices)
            _add_data(workloads, stored_data(folder))
            # Other arguments may well name other files.
            is_changed = bool(script_args) or command != run.manifest.settings.run
            _check_files(workloads, without_files or is_changed, notices)
            notices += _origin_notices(run.manifest, allow_network, allow_writes)
            records = _with_variables(_built(run.manifest, notices), variables, notices)
            sources = {record.name: workloads.sources_of(record.name) for record in records}
            found = supplied(records, sources, supplies or Supplies())
            specs = [spec_from_record(each, found.pins.get(each.name, ())) for each in records]
            notices += found.notices
            notices += _environment_notices(records, specs)
            settings = _settings(run.manifest, script_args, notices)
            settings.run = command
            settings.device = _device(run, notices)
            settings.allow_network, settings.allow_writes = allow_network, allow_writes
            settings.include_output = include_output
            reported = _reported(analyse_stored(run, bundle))
            return Rerun(specs, workloads, settings, reported, notices)
    except InputError as error:  # it may quote the bundle
        raise InputError(printable(error.cause), printable(error.remedy)) from error


def carry_out(rerun: Rerun, out: Path | None, resume: bool, progress: Progress) -> Result:
    with occupied(out, resume) as folder, scratch_folder() as scratch:
        workloads, line = rerun.workloads, rerun.settings.run
        args = [line] if line else rerun.settings.script_args
        tree = workloads.write_tree(scratch, args, folder) if workloads.bundled else None
        files = [*workloads.installed, *(workloads.restored(tree, args) if tree else [])]
        planned = Plan(rerun.specs, rerun.notices)
        command = ["verdiff", "rerun", "bundle.zip"]
        wanted = new_manifest(Request(settings=rerun.settings), command, files, planned)
        wanted.reported = rerun.reported
        invocation = Invocation.of(command, args, rerun.specs)
        trees = {
            env: workloads.write_tree(scratch, args, folder, env) for env in workloads.own_sources
        }
        variants = [
            planned_variant(s, rerun.settings, trees.get(s.name, tree)) for s in rerun.specs
        ]
        with remembered(invocation, wanted, folder, progress):
            run = open_run(folder, wanted, files)
            result = complete(run, folder, files, variants, "uv", progress)
    endings = (comparison.ending for comparison in result.findings.comparisons)
    if any(ending and "FileNotFoundError" in ending.reason for ending in endings):
        progress.say("A bundle holds no data files. Put them in the current folder, and rerun.")
    return result


def _choose_workloads(run: Run, notices: list[Notice]) -> BundledWorkloads:
    """Returns the bundle's workloads that can be run again. Nothing is written or imported."""
    manifest = run.manifest
    chosen = BundledWorkloads(manifest.cases)
    measured = {case.workload for case in manifest.cases}
    workloads = [w for w in manifest.workloads if w.name in measured or not manifest.shard]
    suite = find_workloads([]) if any(workload.built_in for workload in workloads) else []
    absent = []
    for workload in workloads:
        sources = {path: run.sources[path] for path in workload.files if path in run.sources}
        if workload.built_in and (ours := _installed(workload, sources, suite)):
            chosen.installed.append(ours)
        elif workload.path in sources:
            kind_named(workload.kind)  # one that this version lacks is refused before any question
            chosen.bundled.append(workload)
            chosen.sources |= sources
        else:
            absent.append(workload.path)
    why = "before it was measured" if manifest.settings.include_source else "with --no-source"
    lack = (
        f"The bundle has no source for {join_words(absent[:5]) or 'any case'}: it was made {why}."
    )
    if not (chosen.installed or chosen.bundled):
        raise InputError(
            f"{lack} It cannot be rerun.",
            "Ask for a bundle with the source, or for the files and then use `verdiff compare`.",
        )
    for side in manifest.environments if chosen.bundled else ():
        if own := {path: run.sources.get(stored) for path, stored in side.own_files.items()}:
            chosen.own_sources[side.name] = {
                _inner(path): text for path, text in own.items() if text is not None
            }
    if absent:
        notices.append(Notice(message=f"{lack} That is left out."))
    digests = {path: each for w in chosen.bundled for path, each in w.file_digests.items()}
    altered = [path for path, text in chosen.sources.items() if digest(text) != digests.get(path)]
    if altered:
        notices.append(
            Notice(
                message=f"The bundle's copy of {join_words(altered[:5])} is not exactly what the "
                "reporter ran. Private paths and credentials are taken out of a bundle's source."
            )
        )
    return chosen


def _inner(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise InputError(f"The run names a file outside its folder: {path!r}.")
    return path


def _add_data(workloads: BundledWorkloads, held: Mapping[str, Path]) -> None:
    for name in (_inner(name) for workload in workloads.bundled for name in workload.data):
        if name in held:
            workloads.data[name] = held[name].read_bytes()
        elif not os.path.exists(name):
            raise InputError(
                f"The workload needs {name}, which is neither in the bundle nor in this folder.",
                "Put it here, or ask for a bundle that was made with --include-model.",
            )


def _check_files(workloads: BundledWorkloads, may_lack: bool, notices: list[Notice]) -> None:
    """Raises an error if the current folder lacks a file that the workload read for the reporter.

    If it `may_lack` them, that is only a notice.
    """
    read = {name for workload in workloads.bundled for name in workload.files_read}
    missing = sorted(name for name in read - workloads.sources.keys() if not _is_here(name))
    if missing and not may_lack:
        raise InputError(
            cannot_be_rerun(missing),
            "Ask the reporter for what is missing, and put it at that path from the current "
            "folder. If the workload can do without it, pass --without-files.",
        )
    if missing:
        message = f"The reporter's workload read {listed(missing)}, which this folder lacks."
        notices.append(Notice(message=f"{message} It may fail, or do other work."))


def _is_here(entry: str) -> bool:
    """Returns whether the current folder has an entry of `WorkloadRecord.files_read`.

    A folder must not be empty. A name that is a pattern, or partly hidden, needs any one match.
    """
    if os.path.isfile(entry):
        return True
    known, *rest = _UNKNOWN_PART.split(entry)
    folder, start = os.path.split(known)
    if not rest and start:
        return False
    name = "*".join(map(glob.escape, [start, *rest])).partition("/")[0] or "*"
    return any(glob.iglob(name, root_dir=folder or os.curdir))


def _installed(
    workload: WorkloadRecord, sources: Mapping[str, str], suite: Sequence[Workload]
) -> Workload | None:
    """Returns this installation's copy of a built-in workload that a bundle names.

    It returns None if the bundle's source differs from that copy. A bundle may come from a
    stranger, so its claim that a workload is built in is not trusted.
    """
    for path, text in sources.items():
        ours = BUILT_IN_SUITE / PurePosixPath(path).name
        if not (ours.is_file() and read_source(ours) == text):
            return None
    stored = PurePosixPath(workload.path)
    prefix = "/".join(stored.parts[:-2]) if sources else ""
    found = (file for file in suite if file.path.name == stored.name)
    return next((replace(file, name=workload.name, prefix=prefix) for file in found), None)


def _make_room(layout: Layout, current: Path, sources: Sequence[Path]) -> None:
    """Changes the plan for copying the current folder, so that a bundle's sources can be added.

    The plan keeps no link through which writing a source file could change a real file. It also
    keeps no local module that the bundle's code could import.
    """
    taken = set(sources)
    folders = dict.fromkeys(folder for path in sources for folder in reversed(path.parents))

    def stays(path: Path) -> bool:
        return taken.isdisjoint([path, *path.parents])

    def is_data(path: Path) -> bool:
        is_code = path.suffix in _CODE_SUFFIXES or os.path.exists(path / "__init__.py")
        return path not in folders and stays(path) and not (is_code and current in path.parents)

    layout.folders = dict.fromkeys(filter(stays, layout.folders | folders))
    layout.copies = set(filter(is_data, layout.copies))
    layout.links = set(filter(is_data, layout.links))


def _reported(findings: Findings) -> dict[str, dict[str, Estimate]]:
    reported: dict[str, dict[str, Estimate]] = {}
    for comparison in findings.comparisons:
        result = Estimate.model_validate(comparison.time.model_dump())
        reported.setdefault(comparison.case.name, {})[comparison.env] = result
    return reported


def _origin_notices(
    manifest: Manifest, allow_network: bool, allow_writes: bool
) -> Iterator[Notice]:
    if search := "".join(manifest.command[1:2]) if manifest.searches else "":
        yield Notice(
            message=f"The bundle is from `verdiff {search}`. Its environments are compared again; "
            "the search is not repeated."
        )
    if manifest.settings.allow_open_port:
        yield Notice(
            message="The reporter passed --allow-open-port, which a rerun never does. A case "
            "that needs it is skipped where no private network can be made."
        )
    if manifest.settings.allow_writes and not allow_writes:
        yield Notice(
            message="The reporter passed --allow-writes, which a rerun does not carry over.",
            remedy="Pass it yourself if every execution may change this machine's files.",
        )
    if manifest.settings.allow_network and not allow_network:
        yield Notice(
            message="The reporter passed --allow-network, which a rerun does not carry over.",
            remedy="Pass it yourself if every execution may reach services from this machine.",
        )


def _built(manifest: Manifest, notices: list[Notice]) -> list[EnvironmentRecord]:
    """Returns a bundle's baseline, and its other environments that were built successfully.

    Only an environment that the bundle's author built has a lock.
    """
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
    records: list[EnvironmentRecord], given: _Variables, notices: list[Notice]
) -> list[EnvironmentRecord]:
    """Returns a bundle's environments, with their hidden environment variables filled in.

    The values come from `given` or from this process. A bundle stores a hidden value as a short
    hash, which shows to which side a given value belongs.
    """
    redactor = Redactor()
    hidden = {
        item for record in records for item in record.variables.items() if has_placeholder(item[1])
    }
    inherited = [(name, os.environ[name]) for name, _ in hidden if name in os.environ]
    known = {(n, redactor.variables({n: value})[n]): value for n, value in [*inherited, *given]}
    # A `~` may have been meant.
    known |= {item: item[1] for item in hidden.intersection(given) if not is_hidden(item[1])}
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
        update={"allow_open_port": False, "include_model": False}
    )
    settings.include_output = False  # the reporter chose that for their data, not for ours
    settings.cpus = _cpus(manifest, notices)
    if (settings.memory_limit_mb or 0) > machine.usable_memory_mb():
        settings.memory_limit_mb = None
    is_part = manifest.shard or manifest.searches
    if manifest.cases and is_part:  # those alone
        names = (case.selector or case.name for case in manifest.cases)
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


def _command(stored: str | None, given: str | None, notices: list[Notice]) -> str | None:
    """Returns the command line of `--run` for a rerun, or None if the bundle is of no command."""
    if given is None:
        if stored and has_placeholder(stored):
            raise InputError(
                f"The bundle withholds part of the command: {stored}",
                "Give all of it, as in: verdiff rerun bundle.zip --run 'COMMAND'",
            )
        return stored
    if stored is None:
        raise InputError("The bundle was not made with --run.", "Leave --run out.")
    notices.append(Notice(message="The command was given anew for this rerun."))
    return given


def _device(run: Run, notices: list[Notice]) -> DeviceChoice:
    """Returns the choice of device that repeats what the reporter's sides ran on."""
    if run.manifest.settings.device != "auto":
        return run.manifest.settings.device
    has_gpu = bool(gpus_of_machine())
    if not used_gpu(sample for visit in run.visits for sample in visit.samples):
        return "cpu" if has_gpu else "auto"
    if not has_gpu:
        message = "The reporter measured on a GPU and this machine has none, so results may differ."
        notices.append(Notice(message=message))
    return "auto"


def _cpus(manifest: Manifest, notices: list[Notice]) -> int | None:
    """Returns how many CPUs the rerun uses, or None for all of them.

    It takes as many as the reporter had, if it can, since their number changes the answer.
    """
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
