"""The worker's connection to the orchestrator, which carries one JSON message per line.

It uses a descriptor that the workload does not know of.
"""

import os
from json import dumps, loads

from .protocol import Message


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self._pid = os.getpid()
        self._pending = b""

    @property
    def is_ours(self) -> bool:
        """Returns whether this process may use the channel.

        A process that the workload forked may not.
        """
        return os.getpid() == self._pid

    def switch_to(self, descriptor: int) -> None:
        """Makes the channel use another connection.

        This is called in a process that verdiff forked and gave a connection of its own.
        """
        os.dup2(descriptor, self.descriptor, inheritable=False)
        os.close(descriptor)
        self._pid = os.getpid()

    def send(self, message: Message) -> None:
        data = dumps(message).encode() + b"\n"
        while data:
            data = data[os.write(self.descriptor, data) :]

    def receive(self) -> Message:
        """Waits for the next message. Raises EOFError when the orchestrator has gone."""
        while b"\n" not in self._pending:
            chunk = os.read(self.descriptor, 1 << 16)
            if not chunk:
                raise EOFError
            self._pending += chunk
        line, _, self._pending = self._pending.partition(b"\n")
        message: Message = loads(line.decode())
        return message
