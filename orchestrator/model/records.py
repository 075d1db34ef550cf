"""The base class of everything that is stored, and `Notice`, a warning stored with a result."""

import re

from pydantic import BaseModel, ConfigDict

# Python holds a byte that is not UTF-8 as half of a surrogate pair, which JSON and files cannot.
_SURROGATE = re.compile("[\ud800-\udfff]")


class Record(BaseModel):
    """The base class of every stored object. It converts to and from plain JSON.

    Unknown keys are ignored, so a field can be added without a new format.
    """

    model_config = ConfigDict(extra="ignore", ser_json_inf_nan="strings")


class Notice(Record):
    """A warning or remark for the reader of a report, with what would cure it."""

    message: str
    remedy: str = ""
    until_resumed: bool = False  # it tells of work left undone, which resuming takes up
    warns: bool = True  # else it is only said, because the report has a place of its own for it
    quotes_source: bool = False  # between backticks: a notebook's shell and magic lines

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".strip()


def storable(text: str) -> str:
    """Returns `text` with each byte that is not UTF-8 spelt out, as in `caf<0xE9>.txt`."""
    return _SURROGATE.sub(lambda match: f"<0x{ord(match[0]) & 0xFF:02X}>", text)
