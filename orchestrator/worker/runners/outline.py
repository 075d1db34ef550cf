"""Cuts a script whose syntax the orchestrator's own Python does not know."""

from typing import Optional

from .. import statements
from ..channel import Channel, Message
from ..probes import Probe


def serve(channel: Channel, task: Message, probe: Optional[Probe]) -> Message:
    return {"cuts": statements.outline(task["source"])}
