"""A run as it is held in memory. It is the input of every analysis and every rendering."""

import functools
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator

from orchestrator.model.case import Case, Side
from orchestrator.model.change import ChangeResult
from orchestrator.model.device import DeviceChoice
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.estimate import DEFAULT_THRESHOLD, Estimate
from orchestrator.model.fix import FixResult
from orchestrator.model.records import Notice, Record
from orchestrator.model.reproducer import NewestResult, ReproducerResult
from orchestrator.model.sample import Sample, Visit
from orchestrator.model.search import BisectResult, BlameResult, SearchResult

FORMAT = 3

_MOST_PARSED = 4  # diagnoses


class Settings(Record):
    """The options that shape a measurement. `orchestrator.options` says how each is set."""

    threshold: float = Field(default=DEFAULT_THRESHOLD, gt=0)  # a fraction
    quick: bool = False
    budget: PositiveFloat | None = None  # seconds
    window: PositiveFloat | None = None  # seconds of each execution of a script
    timeout: PositiveFloat | None = None  # seconds
    memory_limit_mb: int | None = None
    cpus: PositiveInt | None = None
    lanes: PositiveInt | None = None
    device: DeviceChoice = "auto"  # as asked for; `Machine.gpus` says what came of it
    compat_v1: bool = False
    filter: str | None = None
    kind: str | None = None
    module: str | None = None
    run: str | None = None  # a command line
    script_args: list[str] = []
    batch_sizes: list[PositiveInt] = []  # these five are for a saved model
    shapes: list[str] = []
    inputs: str | None = None
    imports: list[str] = []
    include_model: bool = False
    fresh_processes: bool = False
    allow_open_port: bool = False
    allow_writes: bool = False
    allow_network: bool = False
    slicing: bool = True
    lines: bool = True
    diagnose: bool = True
    profile_all: bool = False
    include_source: bool = True
    include_output: bool = False

    @field_validator("filter")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from error
        return pattern


class Machine(Record):
    """A description of a machine that took measurements. It leaves out the host name."""

    id: str
    os: str
    architecture: str
    cpu: str
    cores: int  # those that the run was allowed to use
    memory_gb: float
    gpus: list[str] = []  # those that the sides could use; without any, GPUs were hidden
    variables: dict[str, str] = {}  # the tuning variables that every side inherited


class WorkloadRecord(Record):
    """A workload as a run stores it: its kind, its files and their digests."""

    name: str
    kind: str
    path: str  # POSIX, relative to the run's `sources/`; a file or an asv folder
    digest: str
    built_in: bool = False
    argument: int | None = None  # which of the command's workloads holds it, from 0
    package_depth: int = 0  # how many folders it lies below the one that it imports siblings from
    files: list[str] = []  # itself and the local modules that it imported, relative to `sources/`
    file_digests: dict[str, str] = {}  # of those files, so that `--resume` notices a change
    data: list[str] = []  # files that it needs beside them, relative to the same folder
    # The user's other files that it was seen to read, which no bundle holds. See `files_read.py`.
    files_read: list[str] = []

    def file_ending_in(self, path: str) -> str | None:
        """Returns the stored file that a path relative to an import root stands for, or None."""
        named = (each for each in self.files if f"/{each}".endswith(f"/{path}"))
        return min(named, key=len, default=None)


class InterpreterRatios(Record):
    """How fast an environment's Python interpreter is, compared with the first side's.

    It holds ratios of times, environment over first side, for several pure-Python benchmarks.
    """

    env: str
    machine: str
    loads: dict[str, list[PositiveFloat]]  # by name; a ratio for each pair of processes


class Shard(Record):
    """Which part a partial run is, of a comparison that was split into `count` parts."""

    index: int  # from 1
    count: int


class Manifest(Record):
    """The contents of `run.json`, which says what a run set out to measure, and where."""

    format: int = Field(default=FORMAT, ge=FORMAT, le=FORMAT)  # an earlier one is migrated first
    verdiff: str
    created: datetime
    id: str = ""  # random; names the private record from which `--resume` repeats the command
    complete: bool = False
    seconds: float = 0.0  # spent so far, builds apart
    visit_count: int = 0  # lines of samples.jsonl when this was written, to notice lost ones
    command: list[str] = []  # the words that repeat the run, starting with "verdiff"
    settings: Settings
    machines: list[Machine] = Field(min_length=1)
    environments: list[EnvironmentRecord] = Field(min_length=1)  # the first is the baseline
    workloads: list[WorkloadRecord]
    cases: list[Case] = []
    # Verdicts are corrected for this many comparisons: those of the whole run, not of one shard.
    comparison_count: int = 1
    job_count: int = 0  # likewise; shards that found different cases must not be merged
    shard: Shard | None = None
    notices: list[Notice] = []
    interpreters: list[InterpreterRatios] = []  # those that differ from the baseline's
    bisect: BisectResult | None = None
    blame: BlameResult | None = None
    fix: FixResult | None = None
    change: ChangeResult | None = None
    reproducer: ReproducerResult | None = None
    newest: NewestResult | None = None
    # After `rerun`: the reporter's results, by case and then by environment.
    reported: dict[str, dict[str, Estimate]] = {}

    @property
    def searches(self) -> list[SearchResult]:
        """Returns the results of the searches that the run made, if any."""
        return list(filter(None, (self.fix, self.blame, self.bisect, self.reproducer)))

    _baseline: int = (
        0  # an index into `environments`; only `Run.against` sets it, and no file has it
    )

    @property
    def baseline(self) -> EnvironmentRecord:
        """Returns the side that the others are compared with. As measured, that is the first."""
        return self.environments[self._baseline]

    @property
    def others(self) -> list[EnvironmentRecord]:
        """Returns the sides that are compared with the baseline, in the user's order."""
        return [each for n, each in enumerate(self.environments) if n != self._baseline]

    @property
    def has_other_baseline(self) -> bool:
        """Returns whether the baseline is another side than the one that the run measured with."""
        return self._baseline != 0


def _parsed(packed: bytes) -> Diagnosis:
    return Diagnosis.model_validate_json(zlib.decompress(packed))


class Diagnoses(Mapping[Side, Diagnosis]):
    """A mapping from (case, environment) to what the probes recorded there.

    Each entry is held as compressed JSON and parsed on demand, since the entries of a large run
    would otherwise fill memory. The latest few stay parsed, so a caller must not change a record.
    """

    def __init__(self, diagnoses: Iterable[Diagnosis] = ()) -> None:
        self._packed: dict[Side, bytes] = {}
        self._parse = functools.lru_cache(_MOST_PARSED)(_parsed)
        for diagnosis in diagnoses:
            self.add(diagnosis)

    def add(self, diagnosis: Diagnosis) -> None:
        text = diagnosis.model_dump_json(exclude_defaults=True)
        self.add_json((diagnosis.case, diagnosis.env), text.encode())

    def add_json(self, side: Side, data: bytes) -> None:
        self._packed[side] = zlib.compress(data, level=1)

    def json(self, side: Side) -> bytes:
        return zlib.decompress(self._packed[side])

    def __getitem__(self, side: Side) -> Diagnosis:
        try:
            found = self._parse(self._packed[side])
        except ValidationError:
            problem = {"profile": "The stored diagnosis is damaged."}
            return Diagnosis(case=side[0], env=side[1], problems=problem)
        own = {"records": dict(found.records), "problems": dict(found.problems)}
        return found.model_copy(update=own)

    def __contains__(self, side: object) -> bool:
        return side in self._packed

    def __iter__(self) -> Iterator[Side]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


@dataclass
class Run:
    """One comparison's manifest, samples, diagnoses and source files."""

    manifest: Manifest
    visits: list[Visit] = field(default_factory=list)
    diagnoses: Diagnoses = field(default_factory=Diagnoses)
    sources: Mapping[str, str] = field(default_factory=dict)  # by path under `sources/`

    def __post_init__(self) -> None:
        self._by_side: dict[Side, list[Sample]] = defaultdict(list)
        # What analysis has worked out from all the samples, by its type.
        self.derived: dict[type, object] = {}
        for visit in self.visits:
            self._index(visit)

    def add(self, visit: Visit) -> None:
        self.visits.append(visit)
        self.derived.clear()
        self._index(visit)

    def become(self, other: "Run") -> None:
        """Replaces this run's contents with those of `other`.

        The change is made in place, so all code that holds this run sees it.
        """
        vars(self.manifest).update(vars(other.manifest))
        self.visits, self.diagnoses, self.sources = other.visits, other.diagnoses, other.sources
        self.__post_init__()

    def against(self, baseline: str) -> "Run":
        """Returns a view of the same rounds in which the side named `baseline` is the baseline.

        The view is for analysis and rendering, and must not be stored. It lacks a reporter's
        ratios, which are against the first side.
        """
        if baseline == self.manifest.baseline.name:
            return self
        manifest = self.manifest.model_copy(update={"reported": {}})
        manifest._baseline = [each.name for each in manifest.environments].index(baseline)
        return Run(manifest, self.visits, self.diagnoses, self.sources)

    def samples(self, case: str, env: str) -> list[Sample]:
        """Returns the samples of a case in an environment in order of rounds, failures included."""
        return self._by_side.get((case, env), [])

    def _index(self, visit: Visit) -> None:
        for sample in visit.samples:
            self._by_side[sample.case, sample.env].append(sample)
