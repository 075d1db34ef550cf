"""How far an execution got: its steps, the window at which it was cut, and where it halted."""

from typing import Literal, Self

from pydantic import model_validator

from orchestrator.model.records import Record

UnitKind = Literal["loop", "fit", "evaluate", "predict", "session", "function"]
WindowCause = Literal["window", "budget", "timeout", "length", "interruption"]
HaltKind = Literal["hang", "unfinished", "exception", "crash"]

FAR_PAST = 4  # times the steps of a side that finished


class Unit(Record):
    """What a program counts its progress in."""

    key: str  # by which a worker finds it again, on any side
    kind: UnitKind
    file: str  # the user's, under the run's `sources/`
    line: int  # of the loop, or of the call into the library
    total: int | None = None  # the steps that the whole program means to take, if it says


class Steps(Record):
    """Checkpoints, as columns. At entry `i`, `done[i]` steps were over and the next one began."""

    unit: Unit
    count: int  # the steps that it took
    done: list[int]
    wall: list[float]  # since the body began, without the time for which it was stopped
    cpu: list[float]
    foreign_share: float = 0.0  # of its time off the CPU, what other programs took

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        if not len(self.done) == len(self.wall) == len(self.cpu):
            raise ValueError("the columns of a sample's steps differ in length")
        return self


class Window(Record):
    """The execution was cut, as was every other side of its round, after so many steps."""

    steps: int
    cause: WindowCause


class Frame(Record):
    file: str  # under the run's `sources/` if it is the user's, else from its package on
    line: int
    function: str
    is_users: bool = False


class Halt(Record):
    """Why and where a failed execution ended.

    A `hang` ran far longer than another side needed. One that is only `unfinished` ran out of
    time with nothing to show that it would not have ended. A `crash` is the death of its process.
    """

    kind: HaltKind
    error: str = ""  # the type of the exception
    seconds: float = 0.0  # of the body
    stack: list[Frame] = []  # outermost first

    @property
    def place(self) -> Frame | None:
        """The innermost of the user's lines."""
        return next((frame for frame in reversed(self.stack) if frame.is_users), None)
