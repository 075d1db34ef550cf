"""Divides a script into statements when the orchestrator's own Python cannot parse it."""

from typing import Optional

from ..channel import Channel
from ..probes import Probe
from ..programs import statements
from ..protocol import Cuts, Task


def serve(channel: Channel, task: Task, probe: Optional[Probe]) -> Cuts:
    return {"cuts": statements.outline(task["source"])}
