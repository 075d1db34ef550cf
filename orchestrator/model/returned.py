"""The description of a case's returned value that `worker/readings/outputs.py` writes.

It is stored in `Sample.result`.
"""

from typing import Literal

from pydantic import Field

from orchestrator.model.records import Record

# A weighted sum and the Euclidean norm of a stretch of numbers; see `worker/readings/outputs.py`.
Block = tuple[float, float]


class Leaf(Record):
    """One part of a returned value: an array or number, an exact value, or an unreadable object."""

    path: str  # "[0]['loss']"
    kind: Literal["numbers", "exact", "opaque"]
    text: str = ""  # the start of an exact value, or the type of an opaque one
    digest: str | None = None  # of text, or of integers
    dtype: str = ""  # "int", or a width of float
    step: float = 0.0  # what the last digit is worth, of numbers that were read from text
    shape: list[int] = []
    values: list[int | float | str] = []  # what JSON has no number for is a string, such as "nan"
    positions: list[int] | None = None  # of the values in the flattened array, unless all are there
    blocks: list[Block] = []
    non_finite: tuple[int, int, int] = (0, 0, 0)  # NaN, +inf and -inf, which the blocks leave out


class Pool(Record):
    """A checksum of the parts of a returned value that were too many to list one by one."""

    count: int
    opaque: int = 0
    digest: str  # of their paths, shapes, text and integers
    dtype: str
    blocks: list[Block]
    evened: list[Block] = []  # in which each part weighs the same, however small its numbers


class Returned(Record):
    """A returned value, flattened into leaves that can be compared across environments."""

    leaves: list[Leaf] = Field(min_length=1)
    rest: Pool | None = None
    cut_short: bool = False  # some of it is in no checksum
