"""What a side computed on."""

from typing import Literal

from orchestrator.model.records import Record

DeviceChoice = Literal["auto", "cpu", "gpu"]


class DeviceUse(Record):
    """The GPUs that one side of a case used. Without any, it ran on the CPU."""

    gpus: list[str] = []  # their names
    reason: str = ""  # what it printed about using none, where another side used one
