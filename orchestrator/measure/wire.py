"""The orchestrator's end of a worker's channel."""

import json
import selectors
import socket
import time
from typing import Any

Message = dict[str, Any]


class Wire:
    def __init__(self) -> None:
        self._socket, self.far_end = socket.socketpair()
        self._selector = selectors.PollSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._pending = bytearray()

    def send(self, message: Message) -> None:
        """Raises ConnectionError if the worker has gone."""
        self._socket.sendall(json.dumps(message).encode() + b"\n")

    def send_descriptor(self, descriptor: int) -> None:
        socket.send_fds(self._socket, [b"x"], [descriptor])

    def receive(self, seconds: float) -> Message | None:
        """None if nothing came in time. Raises ConnectionError if the worker has gone."""
        deadline = time.monotonic() + seconds
        searched = 0
        while (end := self._pending.find(b"\n", searched)) < 0:
            searched = len(self._pending)
            if not self._selector.select(max(0.0, deadline - time.monotonic())):
                return None
            if not (chunk := self._socket.recv(1 << 20)):
                raise ConnectionError
            self._pending += chunk
        line = self._pending[:end]
        del self._pending[: end + 1]
        try:
            return dict(json.loads(line))
        except (ValueError, TypeError) as error:  # the workload wrote to our descriptor
            raise ConnectionError from error

    def close(self) -> None:
        self._selector.close()
        self._socket.close()
        self.far_end.close()
