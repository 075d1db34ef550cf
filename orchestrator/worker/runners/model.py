"""Loads a saved model through the module that was written for it, and lists its inputs."""

from typing import Optional

from ..benchmarks import asv_format
from ..channel import Channel, Message
from ..probes import Probe


def serve(channel: Channel, task: Message, probe: Optional[Probe]) -> Message:
    return {"inputs": asv_format.load(task).describe()}
