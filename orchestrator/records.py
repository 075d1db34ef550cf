"""The base of everything that is stored, and the warning that travels inside a result."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Plain JSON data. Unknown keys are ignored, so a field can be added without a new format."""

    model_config = ConfigDict(extra="ignore", ser_json_inf_nan="strings")


class Notice(Record):
    """Something the reader should know, and what would cure it."""

    message: str
    remedy: str = ""
    warns: bool = True  # else it is only said, because the report has a place of its own for it

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".strip()
