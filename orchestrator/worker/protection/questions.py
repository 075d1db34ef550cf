"""Asks the orchestrator's lookout what this process may do, where no system call can be held."""

import json
import os
import socket
from typing import Any

_SECONDS_FOR_AN_ANSWER = 30.0
_Plain: Any = socket.socket.__mro__[1]  # the built-in class, whose methods are not wrapped


def is_allowed(port: int, topic: str, *details: Any) -> bool:
    """Returns the answer of the lookout at `port`. Its `_answer` lists the topics."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as line:
        line.settimeout(_SECONDS_FOR_AN_ANSWER)
        _Plain.sendto(
            line, json.dumps([topic, os.getpid(), *details]).encode(), ("127.0.0.1", port)
        )
        return line.recv(8) == b"yes"
