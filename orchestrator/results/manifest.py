"""`run.json`: what a run set out to measure, and where."""

import re
from datetime import datetime
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from orchestrator.environments.model import EnvironmentRecord
from orchestrator.records import Notice, Record
from orchestrator.results.search import BisectResult, BlameResult

FORMAT = 1

WorkloadKind = Literal["asv", "script", "notebook", "tf-benchmark"]
CaseKind = Literal["time", "timeraw", "peakmem", "track", "script", "reported"]


class Settings(Record):
    """The options that shape a measurement."""

    threshold: float = Field(default=0.05, gt=0)  # a fraction
    quick: bool = False
    budget: PositiveFloat | None = None  # seconds
    timeout: PositiveFloat | None = None  # seconds
    memory_limit_mb: int | None = None
    cpus: PositiveInt | None = None
    lanes: PositiveInt | None = None
    device: Literal["cpu", "gpu"] = "cpu"
    compat_v1: bool = False
    filter: str | None = None
    kind: WorkloadKind | None = None
    script_args: list[str] = []
    fresh_processes: bool = False
    allow_open_port: bool = False
    allow_writes: bool = False
    slicing: bool = True
    diagnose: bool = True
    include_source: bool = True

    @field_validator("filter")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from error
        return pattern


class Machine(Record):
    """A host, described without its name."""

    id: str
    os: str
    architecture: str
    cpu: str
    cores: int  # those that the run was allowed to use
    memory_gb: float
    gpus: list[str] = []
    variables: dict[str, str] = {}  # the tuning variables that every side inherited


class Workload(Record):
    name: str
    kind: WorkloadKind
    path: str  # POSIX, relative to the run's `sources/`; a file or an asv folder
    digest: str
    built_in: bool = False
    package_depth: int = 0  # how many folders it lies below the one that it imports siblings from
    files: list[str] = []  # itself and the local modules that it imported, relative to `sources/`
    file_digests: dict[str, str] = {}  # of those files, so that `--resume` notices a change


class Statement(Record):
    """A top-level statement of a script, or a notebook's cell."""

    line: int
    end_line: int
    cell: int | None = None
    source: str = ""
    is_import: bool = False


class Case(Record):
    name: str
    workload: str  # a Workload's name
    kind: CaseKind
    description: str = ""
    source: str = ""  # the timed function, or the whole script
    cpus: int | None = None  # how many it ran on
    threshold: float | None = None  # a fraction; overrides the run's
    unit: str | None = None  # of `track` cases; unknown for `reported` ones
    siblings: int = 1  # how many cases one `tf.test.Benchmark` method turned out to report
    statements: list[Statement] = []
    reference: str | None = None  # the case of which this one is another spelling (a remedy)
    spelling: str | None = None  # the parameter value that names this spelling


class Shard(Record):
    index: int  # from 1
    count: int


class Manifest(Record):
    format: int = FORMAT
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
    workloads: list[Workload]
    cases: list[Case] = []
    # Verdicts are corrected for this many comparisons: those of the whole run, not of one shard.
    comparison_count: int = 1
    job_count: int = 0  # likewise; shards that found different cases must not be merged
    shard: Shard | None = None
    notices: list[Notice] = []
    bisect: BisectResult | None = None
    blame: BlameResult | None = None
    # After `rerun`: the reporter's results, by case and then by environment.
    reported: dict[str, dict[str, "ReportedResult"]] = {}


class ReportedResult(Record):
    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
