"""What an execution left besides its printed text: the files that it wrote, and its warnings.

A file is described by digests, checksums and a few of its numbers. None of its text is kept, apart
from the names of its columns and keys.
"""

from typing import Literal

from orchestrator.model.output import GivenWarning
from orchestrator.model.records import Record
from orchestrator.model.returned import Leaf

# Of each side. Two show what varies by itself, and a third most of what repeated by chance.
EXECUTIONS_READ = 3

PartRole = Literal[
    "result",
    "status",  # it can differ, but says too little to make results equal
    "size",  # likewise, and it means nothing in a file that is half written
    "reading",  # labelled as a time or as memory
    "loose",  # it may differ for a harmless reason
    "merged",  # the parts that were too many to list, in which one may hide another's change
]
# A `table` has columns, `data` has arrays or keys, and `opaque` has only a digest. Of an `unread`
# file not even that is known.
FileForm = Literal["table", "data", "text", "opaque", "log", "unread"]


class FilePart(Record):
    """A column, an array or a value in a file. The leaf's path names it for the reader."""

    key: str  # the same on every side
    leaf: Leaf
    role: PartRole = "result"


class WrittenFile(Record):
    """The description of one file that an execution wrote."""

    name: str  # from the working folder if it is within that; a time in it is replaced by `*`
    form: FileForm
    digest: str = ""
    parts: list[FilePart] = []


class Effects(Record):
    """The files and warnings of one execution."""

    files: list[WrittenFile] = []
    long_output: WrittenFile | None = None  # all that it printed, if that was too much to store
    warnings: list[GivenWarning] = []
