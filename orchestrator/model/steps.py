"""The types that say how far an execution got: its steps, where it was cut, and where it halted."""

from typing import Literal, Self

from pydantic import model_validator

from orchestrator.model.records import Record

UnitKind = Literal[
    "loop", "epochs", "fit", "validation", "evaluate", "predict", "session", "function"
]
WindowCause = Literal["window", "budget", "timeout", "length", "interruption"]
HaltKind = Literal["hang", "unfinished", "exception", "crash"]

# A side that has taken this many times the steps of one that finished is taken to be in an endless
# loop.
FAR_PAST = 4
# A job that is cut may take this many times its budget to get a verdict. It pays its start-up in
# every round, and its user has no quicker way to an answer.
BUDGETS_FOR_A_VERDICT = 2


class Unit(Record):
    """The loop or library call whose repetitions are counted as a program's steps."""

    key: str  # by which a worker finds it again, on any side
    kind: UnitKind
    file: str  # the user's, under the run's `sources/`
    line: int  # of the loop, or of the call into the library
    total: int | None = None  # the steps that the whole program means to take, if it says


class Steps(Record):
    """The clock readings that show an execution's progress through its steps, as parallel lists.

    Reading `i` was taken when `done[i]` steps were finished and the next one began.
    """

    unit: Unit
    count: int  # the steps that it took
    done: list[int]
    wall: list[float]  # since the body began, without the time for which it was stopped
    cpu: list[float]
    foreign_share: float = 0.0  # of its time off the CPU, what other programs took
    foreign_before: float | None = None  # seconds that they took before the first reading, if known
    keeps_tracing: bool = False  # its later steps were seen to trace; only a first round looks

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        if not len(self.done) == len(self.wall) == len(self.cpu):
            raise ValueError("the columns of a sample's steps differ in length")
        return self


class LoopCut(Record):
    """A loop that was ended early, after the same number of steps on every side."""

    loop: Unit
    steps: int  # of each pass
    length: int | None = None  # the steps that a pass would have taken, if they are known
    stops: bool = False  # the program was ended there; otherwise it went on after the loop
    steady: bool = True  # its steps were in steady state by then
    ran_whole: bool = False  # in the first round, against which this shortening was checked


class UnseenStatement(Record):
    """A statement of the user's that a cut execution did not run, and a whole one might have."""

    file: str  # under the run's `sources/`
    line: int
    works: bool = True  # it could take time or memory; otherwise it only prints


class Window(Record):
    """Says how an execution was cut, and why. The window is the part of the program that ran."""

    steps: int  # of its unit
    cause: WindowCause
    # Without cuts, the program was stopped from outside after `steps`, and the rest is not known.
    cuts: list[LoopCut] = []
    unseen: list[UnseenStatement] = []
    skipped_seconds: float | None = None  # what the steps left out would take, if that is known


class Frame(Record):
    """A frame of a Python stack, such as the one at which an execution halted."""

    file: str  # under the run's `sources/` if it is the user's, else from its package on
    line: int
    function: str
    is_users: bool = False


class Halt(Record):
    """The reason for which a failed execution ended, and its stack at that moment.

    A `hang` ran far longer than another side needed. An `unfinished` execution ran out of time,
    with no sign that it would have run forever. A `crash` means that the process died.
    """

    kind: HaltKind
    error: str = ""  # the type of the exception
    seconds: float = 0.0  # of the body
    stack: list[Frame] = []  # outermost first

    @property
    def place(self) -> Frame | None:
        """Returns the innermost frame of the stack that is in the user's code, or None."""
        return next((frame for frame in reversed(self.stack) if frame.is_users), None)
