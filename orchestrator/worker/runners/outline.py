"""Cuts a script whose syntax the orchestrator's own Python does not know."""

from typing import Optional

from ..channel import Channel, Message
from ..probes import Probe
from ..programs import statements


def serve(channel: Channel, task: Message, probe: Optional[Probe]) -> Message:
    return {"cuts": statements.outline(task["source"])}
