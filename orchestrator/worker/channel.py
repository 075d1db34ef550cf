"""JSON lines to and from the orchestrator, on a descriptor that the workload does not know of."""

import os
from json import dumps, loads
from typing import Any, Dict

Message = Dict[str, Any]


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._pending = b""

    def send(self, message: Message) -> None:
        data = dumps(message).encode() + b"\n"
        while data:
            data = data[os.write(self._descriptor, data) :]

    def receive(self) -> Message:
        """Raises EOFError when the orchestrator has gone."""
        while b"\n" not in self._pending:
            chunk = os.read(self._descriptor, 1 << 16)
            if not chunk:
                raise EOFError
            self._pending += chunk
        line, _, self._pending = self._pending.partition(b"\n")
        message: Message = loads(line.decode())
        return message
