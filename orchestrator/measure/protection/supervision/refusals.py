"""The connections that were refused to one execution, and whether that made it fail."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.model.records import Notice
from orchestrator.worker import origins
from orchestrator.worker.protocol import Failure, RefusalNote

NotedStack = Sequence[Sequence[str | int]]  # a path and a line begin each frame, outermost first

# How programs report what a refused call returns, and a lookup that no name server answered.
_SIGNS = re.compile(
    r"(?i)network is unreachable|ENETUNREACH|name resolution|name or service not known"
    r"|(could not|couldn't|cannot|unable to|failed to) (resolve|translate host|connect|contact)"
    r"|DNS resolution failed"
)
_NAME_SERVER = re.compile(r":53$|/run/systemd/resolve/")
_MOST_KEPT = 1000
# A program that catches the error, logs it and exits with a failure does so within this time.
_SECONDS_TO_GIVE_UP = 3.0


@dataclass(frozen=True)
class Refusal:
    address: str
    program: str = ""  # if it was another than the execution's own
    place: str = ""  # the user's file and line
    was_reached: bool = False  # the system let it through, and it was only seen

    @property
    def is_lookup(self) -> bool:
        return bool(_NAME_SERVER.search(self.address))

    def __str__(self) -> str:
        """Returns a phrase such as "a connection to 10.0.0.7:5432 by psql (bill.py:4)"."""
        what = "a lookup of a host's name" if self.is_lookup else f"a connection to {self.address}"
        by = f" by {self.program}" if self.program else ""
        return f"{what}{by} ({self.place})" if self.place else f"{what}{by}"

    def notice(self) -> Notice:
        return Notice(
            message=f"verdiff refused {self}, so the workload ran as it would offline.",
            remedy="If its work needs that connection, pass --allow-network. Every execution then "
            "repeats what it does there.",
        )


class Refusals:
    """The connections that one execution was refused.

    The supervisor adds the addresses. The worker's `notes` add host names and stacks.
    """

    def __init__(self, notes: Path, roots: Sequence[str]) -> None:
        self.notes = notes
        self.count = 0
        self._roots = roots[::-1]  # the project's own folder first
        self._seen: dict[Refusal, None] = {}  # the latest last
        self._latest = 0.0  # when the last one came, by the monotonic clock
        self._blamed = False

    def add(self, refusal: Refusal) -> None:
        self.count, self._latest = self.count + 1, time.monotonic()
        if len(self._seen) < _MOST_KEPT:
            self._seen.pop(refusal, None)
            self._seen[refusal] = None

    def cause_of(self, failure: Failure, errors: str, since: int = 0) -> Refusal | None:
        """Returns the refused connection that made an execution fail, or None.

        An exception must show a sign of the refusal. For a call of `sys.exit`, it is enough that it
        came right after the refusal.

        `failure` is as a worker describes it, and `errors` is the end of the standard error.
        The first `since` refusals came before the work that failed.
        """
        if not self._seen:
            return None
        last, error = list(self._seen)[-1], failure.get("error")
        # These two carry no cause of their own: it was printed, or another program had it.
        is_mute = self.count > since and error in ("CalledProcessError", "SystemExit")
        said = f"{failure['reason']} {failure.get('detail')} {errors if is_mute else ''}"
        gave_up = time.monotonic() - self._latest < _SECONDS_TO_GIVE_UP
        if note := failure.get("refusal"):
            cause = self._from_note(note)
        elif is_mute and error == "SystemExit" and (gave_up or _SIGNS.search(said)):
            cause = self._latest_named()
        elif _SIGNS.search(said) or (is_mute and last.program and error != "SystemExit"):
            cause = last
        else:
            return None
        self._blamed = True
        return replace(cause, place=cause.place or self._place(failure.get("frames", ())))

    def awaited(self, stack: NotedStack) -> Refusal:
        """Returns the refused connection that an execution with this stack keeps retrying."""
        cause = self._latest_named()
        self._blamed = True
        return replace(cause, place=self._place(stack) or cause.place)

    def _latest_named(self) -> Refusal:
        """Returns the latest refusal, with its host's name and line if Python's sockets saw it."""
        last = list(self._seen)[-1]
        port = last.address.rpartition(":")[2]
        alike = [n for n in self._noted() if last.is_lookup or n.address.endswith(port)]
        return alike[-1] if alike and not last.program else last

    def survived(self) -> list[Refusal]:
        """Returns the refused connections, or an empty list if one was blamed for a failure."""
        if self._blamed or not self._seen:
            return []
        noted = self._noted()
        ports = {each.address.rpartition(":")[2] for each in noted}
        return noted + [
            each
            for each in list(self._seen)
            if not (noted and each.is_lookup) and each.address.rpartition(":")[2] not in ports
        ]

    def _noted(self) -> list[Refusal]:
        noted = []
        with suppress(OSError, ValueError):  # it may have been killed in the middle of a line
            for note in map(json.loads, self.notes.read_text().splitlines()):
                noted.append(self._from_note(note))
        return noted

    def _from_note(self, note: RefusalNote) -> Refusal:
        return Refusal(note["address"], place=self._place(note["stack"]))

    def _place(self, stack: NotedStack) -> str:
        for path, line, *_ in reversed(stack):
            if file := origins.users_file(str(path), self._roots):
                # A notebook's lines are numbered by cell, which only the report knows.
                return f"{file}:{line}" if file.endswith(".py") else file
        return ""
