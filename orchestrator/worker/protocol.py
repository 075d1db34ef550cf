"""Every message between the orchestrator and a worker. Both ends import these declarations.

A message is a line of JSON, and a plain dict at run time. mypy checks its keys where it is written
and where it is read. The worker runs on Python 3.6, so `TypedDict` is real only for mypy. Ask for
an optional key with `get`, since mypy does not check the key of `"key" in message`.

A conversation goes like this:

1. A parent gets `Start`, and answers `Started`. It then serves `Fork` and `Reap` requests.
2. A child gets a `Task`, whose `runner` names the module of `runners/` that does it.
3. That runner may exchange further messages. Its last `Reply` has `done`.

A `Failure` may take the place of any reply of a child.
"""

from typing import TYPE_CHECKING, Any

if not TYPE_CHECKING:

    class TypedDict:
        def __init_subclass__(cls, total=True):
            pass

        def __new__(cls, **keys):
            return keys

    class _AnyType:
        def __getitem__(self, arguments):
            return Any

    # The real generic types are slow to subscript, and every worker would pay for that.
    Dict = List = Literal = NotRequired = Optional = Sequence = Tuple = Union = _AnyType()
else:
    from typing import Dict, List, Literal, NotRequired, Optional, Sequence, Tuple, TypedDict, Union

Json = Any  # free-form data, which a pydantic model validates on arrival


class Message(TypedDict):
    """The base type of all messages.

    It declares no keys. So a message that has keys must be built with the name of its own type.
    """


class Reply(TypedDict):
    """Any message from a child."""

    done: NotRequired[bool]  # it is the last, and the child is leaving
    gpus: NotRequired[List[str]]  # in the last: the names of those that the child used


# Confinement: what keeps a worker from the user's files and servers.


class Overlay(TypedDict):
    """A folder whose writes go to a layer that is thrown away."""

    folder: str
    foreign: List[str]  # the folders within it that have another owner, relative to it
    in_memory: bool
    durable: bool  # its layer honours fsync


class ViewPlan(TypedDict):
    """A private view of the files. What it does not name is read-only."""

    overlays: List[Overlay]
    copies: List[str]  # originals to copy into their layers at the start
    shared: List[str]  # folders that stay as they are, writable
    sockets: List[str]  # of servers, which cannot be reached through a layer
    automounts: bool  # a disk may be mounted later, and would not be read-only


class ViewTrial(TypedDict):
    """The result of trying a `ViewPlan`: which parts of it worked on this system."""

    layered: List[str]  # the folders that got a layer
    user_namespace: bool


class Offline(TypedDict):
    ask_at: Optional[int]  # the orchestrator's port, if it cannot hold a socket's calls itself


class Confinement(TypedDict, total=False):
    """Orders that keep a worker process away from the user's files and servers.

    They hold `view` and `layers`, or `writable`, `kept` and `tmp`, or none of those.
    """

    home: str  # stands in for the home folder
    offline: Offline
    report_native_code_to: int  # the orchestrator's port, where nothing can guard such code
    view: ViewPlan
    layers: str  # a new folder for the view's layers
    writable: List[str]  # a write to any other folder is refused
    kept: List[str]  # paths within `writable` that are refused too
    tmp: str  # a parent's TMPDIR, within `writable`


WRITES_SUFFIX = (
    ".writes"  # of the file, beside the notes on connections, that names a refused write
)


class RefusalNote(TypedDict):
    """A connection that was refused, as Python saw it."""

    address: str  # with the host's name, if it was looked up
    stack: List[Tuple[str, int]]  # paths and lines, outermost first


# A parent, which forks the children.


class Start(TypedDict):
    cpus: Sequence[int]
    preload: Sequence[str]  # the modules to import
    seed: int  # for the layout of the heap
    confinement: Confinement


class Started(TypedDict):
    can_fork: bool  # otherwise it is started again, without the imports
    cpu: float  # seconds so far


class Fork(TypedDict):
    """A request to fork a child, which is answered by `ForkReady`.

    The orchestrator then sends the child's descriptor, and gets `Forked`.
    """

    do: Literal["fork"]


class ForkReady(TypedDict):
    """Says that the parent waits for a descriptor, which would be lost if it came with a line."""


class Forked(TypedDict):
    pid: int


class Reap(TypedDict):
    """A request to kill a child and all that it started, which is answered by `Reaped`."""

    do: Literal["reap"]
    pid: int


class Reaped(TypedDict):
    wait_status: int


ParentRequest = Union[Fork, Reap]


# What every task has.


class Intervention(TypedDict):
    kind: str  # names a module of `interventions/`
    arguments: Dict[str, str]


class Conditions(TypedDict):
    """How a child is to run: its CPUs, its interventions and its confinement."""

    cpus: Sequence[int]
    timed_cpus: Sequence[int]  # on which the sides of an asv case take their turns
    allow_open_port: bool
    interventions: List[Intervention]
    confinement: Confinement


class Place(Conditions):
    """A child's conditions, and the paths in its scratch folder."""

    cwd: str  # unless the task has its own
    tmp: str
    stdout: str
    stderr: str
    step_log: str
    refusals: str  # gets a `RefusalNote` to a line


class SurveyTerms(TypedDict):
    """How long a program's first execution may run. Times are seconds of its body."""

    whole: float  # a loop that ends within this time is not cut
    window: float  # the unit of its patience with a loop that is to be cut
    enough: float  # of steps, once they are steady and show all that the loop does
    latest: Optional[float]  # it stops at the next step after this time, imports included
    shortens: bool  # otherwise the program is stopped at its first cut


class CutOrder(TypedDict):
    steps: int  # of each pass of the loop
    stops: bool  # the program ends there, and does not go on after the loop


class StepOrders(TypedDict, total=False):
    """Says which loops a program counts the steps of, and where it cuts them.

    In a survey it counts all that could measure its progress, and chooses its own cuts.
    """

    survey: SurveyTerms
    unit: str  # the key of the loop or call whose steps are compared
    cuts: Dict[str, CutOrder]  # by key


class GivenArgument(TypedDict):
    """A keyword argument that is added to one of the user's calls, to see what it changes."""

    site: str  # the key of the call
    callee: str
    name: str
    value: str  # a literal


class ProbeOptions(TypedDict, total=False):
    """What the orchestrator's half of a probe tells the worker's half."""

    focus_file: Optional[str]  # of the line to profile; None for the workload's own file
    focus_lines: List[int]
    only_levels: bool  # of memory, without tracing Python's objects
    follows_memory: bool  # it credits the peak to the ops that raised it
    steady_steps: List[int]  # the first and the last of the steps that are profiled apart
    typical_steps: List[int]  # as `analysis.typical_steps` returns them
    arguments: List[GivenArgument]
    seeds: bool  # it gives the generators a seed
    most_seconds: float  # after which an execution is given up
    spare_seconds: float  # by which the budget lets the probe prolong an execution


class ProbeSetup(ProbeOptions):
    """What a probe's `create` is given."""

    roots: List[str]
    path: str
    folder: str  # scratch space
    script: bool  # it watches a program's regions, and not a benchmark's calls
    statement_lines: List[int]  # of each region
    imports: List[int]  # the indexes of the regions that are imports


class Orders(TypedDict, total=False):
    """The part of a task that may differ between executions of the same code."""

    cpus: Sequence[int]  # without them, the executor spreads the children out
    probe: str  # names a module of `probes/`
    rider: str  # another, which watches the same execution; see `probes/riding.py`
    probe_options: ProbeOptions
    steps: StepOrders
    moves_code: bool  # the program gets a private copy of its libraries' machine code
    never_preempts: bool  # a thread that is woken does not take the CPU from the one that woke it
    watches_files: bool  # to learn which of the user's it reads; see `readings/files_read.py`
    place: Place  # the executor adds it, so every child has one


class CommandLine(TypedDict):
    """The command of `--run`."""

    line: str
    words: Optional[List[str]]  # None if only a shell can read the line
    variables: Dict[str, str]  # that it sets before those words
    is_source: bool  # it is `python -c`, and the task's source is its code


class Task(Orders):
    """What a child is to do, and where its side's workload is.

    A runner may have a subtype with further keys.
    """

    runner: str
    path: str
    source: str  # the code to run, which need not be what the file holds
    roots: List[str]  # the folders of the user's code; the last is the project's
    last_on_path: List[str]  # folders to append to `sys.path`
    installed_at: NotRequired[str]  # the folder that the environment has for the last root
    constants: NotRequired[Dict[str, str]]  # globals of a generated module that are not published
    target: NotRequired[str]  # the name that `python -m` is given, or the path that pytest is
    command: NotRequired[CommandLine]
    listens: NotRequired[bool]  # it starts a server, and so gets a private network
    statement_lines: NotRequired[List[int]]  # of each region, if a probe is to watch regions
    # These are for a program, which runs as it would from the command line.
    cwd: NotRequired[str]
    args: NotRequired[List[str]]
    starts_cold: NotRequired[bool]  # it finds no bytecode or cache of an earlier execution
    # The child adds this itself.
    step_descriptor: NotRequired[int]


# What replies of several runners hold.


class Failure(Reply):
    """A reply that reports an exception or a skip. A skip has only `status` and `reason`."""

    status: Literal["skipped", "failed"]
    reason: str
    detail: NotRequired[str]  # the traceback
    error: NotRequired[str]  # the exception's type
    frames: NotRequired[List[Tuple[str, int, str]]]  # paths, lines and functions, outermost first
    refusal: NotRequired[Optional[RefusalNote]]  # the one that led to the exception


class Inventory(TypedDict):
    """What a workload really imported and read."""

    imported: Dict[str, str]  # versions by top-level module, and "" for one that states none
    local_files: List[str]  # the user's
    outside: List[str]  # the real paths of other code that belongs to no library
    files_read: List[str]  # the user's data and configuration, if they were watched


class Usage(TypedDict):
    """How the system's scheduler treated a process for a while. Times are in seconds."""

    cpu: float  # with that of the child processes that ended
    children_cpu: float
    queued: float  # ready to run, and given no CPU
    slept: bool  # it may have waited of its own accord
    alone: bool  # it had no child process


# Programs: the runners script, notebook, module, pytest and tf_benchmark.


class Regions(TypedDict):
    imports: List[int]  # the regions that are no part of the body
    exit_index: Optional[int]  # the region of what Python does at exit


class ProgramTask(Task, Regions):
    """A task to run a whole program, region by region.

    The child sends a `Mark` before each region, and waits for a `Go`. Under a probe the child does
    not wait, and sends only its last `Mark`.
    """


class TrackNote(TypedDict):
    """A line of the step log that describes a loop. A later one for the same key replaces it.

    The log's other lines are `CutNote`s, and lists of a key and the fields of a `StepMark`.
    """

    key: str
    kind: str
    path: str
    line: int
    total: Optional[int]  # its steps in the whole program, if they are known
    collects: bool  # later code may get less data if it is shortened
    can_end: bool  # it can be shortened
    fit_since: Optional[int]  # from this step of a pass on, the steps have been fit to be compared
    ripe_at: Optional[int]  # the first step at which there were enough of them, too


class CutNote(TypedDict):
    """A line of the step log that says that a pass of a loop was cut at its latest checkpoint."""

    cut: str  # the loop's key
    steps: int
    length: Optional[int]  # the steps that the pass would have taken, if they are known
    seconds: float
    stops: bool
    steady: bool  # its steps were in steady state
    regular: bool  # it is known how often each branch within it runs
    longest: int  # the steps of the longest earlier pass


class Lead(TypedDict):
    """How a program went on the side that was surveyed first. It is empty for that side."""

    cuts: Dict[str, CutNote]
    finished: Dict[str, int]  # the steps of the loops that were not cut
    seconds: float


class Go(TypedDict, total=False):
    """Lets a program run its next region."""

    lead: Lead  # with the first, in a survey


class Unreached(TypedDict):
    """A statement of the user's that did not run, but might have in a whole execution."""

    path: str
    line: int
    works: bool  # it could take time; otherwise it only prints


class Outcome(TypedDict, total=False):
    """How one of pytest's tests went."""

    failure: Failure
    is_unseeded: bool  # it or its fixtures drew from a random generator that was given no seed
    calls: int  # of a benchmark fixture's function, that were timed
    result: Json  # describes what that function returned
    shared: Dict[str, float]  # the seconds of the fixtures that it set up for later tests too
    skipped_subtests: int
    is_our_doing: bool  # it failed in what verdiff puts in the place of a plugin's code


class RegionEnd(Usage):
    """The readings of a region that has just ended."""

    index: int
    began: float  # by the child's clock
    ended: float
    between: float  # CPU seconds of the program's threads, since the region before
    ours: float  # CPU seconds in which verdiff rewrote the user's modules, or began to count a loop
    returned: Optional[Tuple[int, bool]]  # an early return's line, and whether in a thread
    memory_before: Optional[float]  # megabytes
    memory_after: Optional[float]
    memory_peak: Optional[float]
    children_peak: Optional[float]  # of a child process that ended, with its mapped files
    moved_code: float  # the part of those that is our own copy of the libraries' code
    outcome: Optional[Outcome]  # for the last region of a test


class Entry(TypedDict):
    """One call of `report_benchmark`."""

    name: str
    value: Optional[float]  # its `wall_time`
    extras: Dict[str, Json]


class Chance(TypedDict):
    """The part that chance had in an execution."""

    is_unseeded: bool  # it drew from a random generator that was given no seed
    has_unseeded_model: bool  # TensorFlow or Keras did, which `is_unseeded` leaves out
    seeds: int  # a checksum of those that it gave


class OtherPythons(TypedDict):
    """What the Pythons that a command or a notebook's `!python` started have noted."""

    are_missing: bool  # a shell ran the whole command, and started none
    foreign: List[str]  # the interpreters among them that are not the side's
    compile_seconds: float  # spent on libraries that had no bytecode yet


class Account(TypedDict):
    """A worker's final report on a program that has ended."""

    probe: Json  # its result, or None without one
    inventory: NotRequired[Inventory]  # from tf_benchmark only in its first round
    # How many steps each loop began, in all and in its longest pass. Not from pytest.
    steps: NotRequired[Dict[str, Tuple[int, int]]]
    unseen: NotRequired[List[Unreached]]  # likewise
    entries: NotRequired[List[Entry]]  # from tf_benchmark
    # The rest is from a script, a notebook or a module.
    crashes: NotRequired[List[str]]  # of its threads and processes
    unreaped_cpu: NotRequired[float]  # of the child processes that are still there
    idle_share: NotRequired[float]  # of its body's time
    exit_line: NotRequired[Optional[int]]  # at which it called `sys.exit`
    chance: NotRequired[Chance]  # not under a probe
    pythons: NotRequired[OtherPythons]


class Mark(Reply):
    """The message that a child sends when its program is between two regions, or has ended."""

    ended: Optional[RegionEnd]
    clock: float  # the child's, as it sends this
    next: NotRequired[int]  # the region that it waits to begin
    goes_on: NotRequired[bool]  # it has begun that region without waiting
    account: NotRequired[Account]  # in the last, which has no `next`


class ScriptTask(ProgramTask):
    indexes: List[int]  # the region of each `Cut`


class ScriptOutline(Regions):
    """The keys of a `ScriptTask` that follow from the script's source."""

    indexes: List[int]
    statement_lines: List[int]


class Cut(TypedDict):
    """A statement before which a script can wait."""

    line: int
    end_line: int
    is_import: bool
    parent: Optional[int]  # the position among the cuts of the `with` that it is in


class Cuts(Reply):
    """The reply of `runners/outline.py`: the statements of a script that are timed separately."""

    cuts: List[Cut]


# The seconds for which a pytest session goes on without a pause. Its dearer readings grow stale.
LONGEST_STRETCH = 0.02


class PytestTask(ProgramTask):
    """A task to run pytest's tests.

    If `tests` is None, the child replies with a `PytestListing` instead.
    """

    tests: Optional[List[Optional[str]]]  # node ids, and None for a test that this side lacks
    in_turns: List[int]  # the regions before which it must wait, even after a brief one
    collection: Optional[int]  # the region of what comes before the first test, if it has one


class ListedTest(TypedDict):
    name: str  # its node id
    parameters: List[Tuple[str, str]]  # the names and values of those that are text or numbers
    path: str
    line: int
    benchmark: bool  # it uses a benchmark fixture


class PytestListing(Reply):
    inventory: Inventory
    tests: List[ListedTest]
    broken: Dict[str, Failure]  # why a file or folder gave no tests, by its path


class MethodTask(ProgramTask):
    """A task to run one method of a `tf.test.Benchmark`.

    If `method` is None, the child replies with a `MethodListing`. Under a probe, the child sends an
    empty `Reply` once the file is loaded, and then waits for its turn.
    """

    method: Optional[str]  # as Class.method


class MethodListing(Reply):
    inventory: Inventory
    methods: List[str]


# asv modules: the runners asv_discovery, asv_cache, asv and model.


class AsvTask(Task):
    package: str  # the suite's folder
    setup_once: bool  # the default of `verdiff_setup_once`


class ModelInputs(Reply):
    """The reply of `runners/model.py`: the inputs that a saved model takes."""

    # Of each: its name, its shape, its dtype, and whether it is quantised.
    inputs: List[Tuple[str, Optional[List[Optional[int]]], str, bool]]


class DiscoveryTask(AsvTask):
    max_cases: int  # one more is listed, to show that there are too many


class AsvAttributes(TypedDict, total=False):
    """The attributes that an asv suite sets on a benchmark function.

    A numeric attribute is None unless it is set and positive.
    """

    description: str
    source: str
    param_names: List[str]
    unit: str
    has_cache: bool  # it has a `setup_cache`
    requires: List[str]
    reference: Optional[Tuple[int, str]]  # a parameter's position, and the reference's label
    cpus: Optional[float]
    threshold: Optional[float]  # percent
    timeout: Optional[float]
    cache_timeout: Optional[float]


class AsvCase(AsvAttributes):
    """One asv case: a benchmark function with one combination of parameters.

    If `problem` is set, the keys of `AsvAttributes` are missing.
    """

    owner: Optional[str]  # its class
    function: str
    kind: str  # the prefix of its name, such as time or peakmem
    name: Optional[str]  # its `benchmark_name`
    labels: List[str]  # of its parameters' values
    problem: NotRequired[Failure]
    listens: NotRequired[bool]
    skip: NotRequired[Optional[str]]  # why the suite skips it


class AsvListing(Reply):
    inventory: Inventory
    cases: List[AsvCase]


class CaseTask(AsvTask):
    """A task to run one asv case. The child sends `Ready`, and then serves each `CaseRequest`."""

    owner: Optional[str]
    function: str
    kind: str
    labels: List[str]
    shared: str  # the folder for the results of `setup_cache` on this side
    untimed: bool  # it need not move to the `timed_cpus`
    inventory: bool  # whether to take one
    collect: bool  # whether to collect garbage if memory has grown


SetupNeed = Literal["once", "each", "unknown"]  # "each" call; "unknown" until there was a trial


class Ready(Reply):
    setup: SetupNeed


class CallFirst(TypedDict):
    """A request to make the first call of an asv case, which is answered by `FirstCall`."""

    do: Literal["first"]


class FirstCall(Reply):
    wall: float
    result: Json  # describes what it returned
    value: Optional[float]  # of a track_* case


class RunBatch(TypedDict):
    """A request to run one batch of calls, which is answered by `Batch`."""

    do: Literal["batch"]
    calls: int
    lead_in: int  # untimed calls before them
    fresh: bool  # a setup comes before each call
    watched: bool  # by the probe, and so not timed


class Batch(Reply):
    """The readings of one batch of calls.

    Times are in seconds, summed over all the calls. `Usage` explains the keys that both types have.
    """

    wall: float
    cpu: float
    queued: float
    slept: bool
    alone: bool
    setup_per_call: float  # the untimed seconds that each call costs
    process_cpu: float  # since the process began
    memory: Optional[float]  # megabytes, over what it had after its imports


class Finish(TypedDict):
    """A request to tear an asv case down and end, which is answered by `Finished`."""

    do: Literal["finish"]
    tolerance: Optional[float]  # asks for the trial of whether one setup is enough


class CaseMemory(TypedDict):
    """The memory of an asv case in megabytes, above what the process used after its imports."""

    peak: float
    retained: float
    collected: Optional[float]  # what a collection of garbage freed, if there was one
    after_imports: float  # the level from which `peak` and `retained` are counted


class Finished(Reply, total=False):
    """The last reply of an asv case.

    Under a probe it has only `probe`. Otherwise it has `memory`, and any other keys that were asked
    for.
    """

    probe: Json
    memory: Optional[CaseMemory]
    inventory: Inventory
    needs_fresh: bool  # the trial found that one setup is not enough
    unrepeatable: str  # the error of a second setup, in the trial


CaseRequest = Union[CallFirst, RunBatch, Finish]


# The runner reproducer.


class ReproducerTask(Task):
    measured_lines: List[int]  # of the first statement that is measured, and of the one after them
    functions: List[str]  # whose time is wanted, as "file.py:name"
    counts_traces: bool


class Reproduced(Reply):
    seconds: float
    in_functions: Dict[str, float]  # the seconds of those, with what they call
    traces: int  # of functions by TensorFlow; 0 unless the task asked to count them
    peak_mb: float  # by which the process's peak rose
    late_mb: float  # by which its memory grew in the second half of the time
    result: Json  # describes its variable `result`
    wrote_at_home: bool  # in the folder from which it was run
    wrote_aside: bool  # in a folder that it changed to
    modules: List[str]  # the top-level ones that were loaded
    probe: Json
