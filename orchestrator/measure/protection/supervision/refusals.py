"""The connections that were refused to one execution, and whether that made it fail."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from orchestrator.model.records import Notice
from orchestrator.model.sample import Permission
from orchestrator.worker import origins
from orchestrator.worker.protocol import WRITES_SUFFIX, Failure, RefusalNote

NotedStack = Sequence[Sequence[str | int]]  # a path and a line begin each frame, outermost first

# How programs report what a refused call returns, and a lookup that no name server answered.
_SIGNS = re.compile(
    r"(?i)network is unreachable|ENETUNREACH|name resolution|name or service not known"
    r"|(could not|couldn't|cannot|unable to|failed to) (resolve|translate host|connect|contact)"
    r"|DNS resolution failed"
)
_UNREACHABLE = re.compile(r"(?i)network is unreachable|ENETUNREACH")
_NAME_SERVER = re.compile(r":53$|/run/systemd/resolve/")
_ACTS = {"network": "connections", "writes": "writes"}
_MOST_KEPT = 1000
# A program that catches the error, logs it and exits with a failure does so within this time.
_SECONDS_TO_GIVE_UP = 3.0


@dataclass(frozen=True)
class Refusal:
    address: str
    program: str = ""  # if it was another than the execution's own
    place: str = ""  # the user's file and line
    # "reached": the system let it through. "unguarded": the program could have acted unseen.
    # "possible": a program failed where its connections are refused unseen.
    outcome: Literal["refused", "reached", "unguarded", "possible"] = "refused"
    needs: frozenset[Permission] = frozenset({"network"})

    @property
    def port(self) -> str:
        """Returns the address's port, or the whole of an address that has none."""
        return self.address.rpartition(":")[2]

    @property
    def is_lookup(self) -> bool:
        return bool(_NAME_SERVER.search(self.address))

    def __str__(self) -> str:
        """Returns a phrase such as "a connection to 10.0.0.7:5432 by psql (bill.py:4)"."""
        what = "a lookup of a host's name" if self.is_lookup else f"a connection to {self.address}"
        by = f" by {self.program}" if self.program else ""
        return f"{what}{by} ({self.place})" if self.place else f"{what}{by}"

    def account(self) -> str:
        """Returns a sentence on what happened to the connection, and why."""
        if self.outcome == "unguarded":
            user = f"{self.program} ({self.place})" if self.place else self.program
            acts = " or the ".join(_ACTS[need] for need in sorted(self.needs))
            return (
                f"This system can neither refuse nor see the {acts} of {user}, and every "
                "execution would repeat them."
            )
        if self.outcome == "possible":
            where = f" ({self.place})" if self.place else ""
            return (
                f"That may be because verdiff refuses all connections of other programs{where}. "
                "This system does not show whether it tried one."
            )
        done = "The workload made" if self.outcome == "reached" else "verdiff refused"
        return f"{done} {self}, since every execution would repeat what it does there."

    def notice(self) -> Notice:
        return Notice(
            message=f"verdiff refused {self}, so the workload ran as it would offline.",
            remedy="If its work needs that connection, pass --allow-network. Every execution then "
            "repeats what it does there.",
        )


_UNSEEN = Refusal("an address that this system does not show")
_READ_OF = replace(_UNSEEN, program="native code or another program")
_MOST_READ = 2**16  # bytes at a time


class Refusals:
    """The connections that one execution was refused.

    The supervisor adds the addresses. The worker's `notes` add host names and stacks.
    """

    def __init__(self, notes: Path, roots: Sequence[str], misses_some: bool = False) -> None:
        """`misses_some` says that the system also refuses connections that are never added."""
        self._misses_some = misses_some
        self.notes = notes
        self.count = 0
        self._roots = roots[::-1]  # the project's own folder first
        self._seen: dict[Refusal, None] = {}  # the latest last
        self._latest = 0.0  # when the last one came, by the monotonic clock
        self._blamed = False
        self._read = 0  # bytes of the standard error

    @property
    def last(self) -> Refusal:
        return next(reversed(self._seen.copy()), _UNSEEN)

    def add(self, refusal: Refusal) -> None:
        self.count, self._latest = self.count + 1, time.monotonic()
        if len(self._seen) < _MOST_KEPT:
            self._seen.pop(refusal, None)
            self._seen[refusal] = None

    def read_errors(self, path: Path) -> None:
        """Adds the refusals that the standard error reports, where nothing else shows them."""
        if not self._misses_some or self.last not in (_UNSEEN, _READ_OF):
            return
        with suppress(OSError), path.open("rb") as file:
            file.seek(self._read)
            lines = file.read(_MOST_READ).decode(errors="replace").splitlines()
            self._read = file.seek(0, os.SEEK_END)
            for _ in filter(_UNREACHABLE.search, lines):
                self.add(_READ_OF)

    def cause_of(self, failure: Failure, errors: str, since: int = 0) -> Refusal | None:
        """Returns the refused connection that made an execution fail, or None.

        An exception must show a sign of the refusal. For a call of `sys.exit`, it is enough that it
        came right after the refusal.

        `failure` is as a worker describes it, and `errors` is the end of the standard error.
        The first `since` refusals came before the work that failed.
        """
        if not (self._seen or self._misses_some):
            return None
        last, error = self.last, failure.get("error")
        is_recent = self.count > since or self._misses_some
        # These two carry no cause of their own: it was printed, or another program had it.
        is_mute = is_recent and error in ("CalledProcessError", "SystemExit")
        said = f"{failure['reason']} {failure.get('detail')} {errors if is_mute else ''}"
        gave_up = time.monotonic() - self._latest < _SECONDS_TO_GIVE_UP
        if note := failure.get("refusal"):
            cause = self._from_note(note)
        elif is_mute and error == "SystemExit" and (gave_up or _SIGNS.search(said)):
            cause = self._latest_named()
        elif _SIGNS.search(said) or (is_mute and last.program and error != "SystemExit"):
            cause = _UNSEEN if self._misses_some and is_mute else last
        elif self._misses_some and error == "CalledProcessError":
            cause = replace(_UNSEEN, outcome="possible")
        else:
            return None
        self._blamed = True
        return replace(cause, place=cause.place or self.place_in(failure.get("frames", ())))

    def awaited(self, stack: NotedStack) -> Refusal:
        """Returns the refused connection that an execution with this stack keeps retrying."""
        cause = self._latest_named()
        self._blamed = True
        return replace(cause, place=self.place_in(stack) or cause.place)

    def _latest_named(self) -> Refusal:
        """Returns the latest refusal, with its host's name and line if Python's sockets saw it."""
        last = self.last
        alike = [each for each in self._noted() if last.is_lookup or each.port == last.port]
        return alike[-1] if alike and not last.program else last

    def survived(self) -> list[Refusal]:
        """Returns the refused connections, or an empty list if one was blamed for a failure."""
        if self._blamed or not self._seen:
            return []
        noted = self._noted()
        ports = {each.port for each in noted}
        return noted + [
            each
            for each in list(self._seen)
            if not (noted and each.is_lookup) and each.port not in ports
        ]

    def refused_write(self) -> str | None:
        """Returns the first path that Python's own functions were not allowed to write."""
        with suppress(OSError):
            return os.fsdecode(Path(f"{self.notes}{WRITES_SUFFIX}").read_bytes())
        return None

    def stacks(self) -> list[NotedStack]:
        """Returns the stacks from which Python's sockets were refused."""
        return [note["stack"] for note in self._read_notes()]

    def _noted(self) -> list[Refusal]:
        return list(map(self._from_note, self._read_notes()))

    def _read_notes(self) -> Iterator[RefusalNote]:
        with suppress(OSError, ValueError):  # it may have been killed in the middle of a line
            yield from map(json.loads, self.notes.read_text().splitlines())

    def _from_note(self, note: RefusalNote) -> Refusal:
        return Refusal(note["address"], place=self.place_in(note["stack"]))

    def place_in(self, stack: NotedStack) -> str:
        """Returns the innermost of the user's files and lines in a stack, or nothing."""
        for path, line, *_ in reversed(stack):
            if file := origins.users_file(str(path), self._roots):
                # A notebook's lines are numbered by cell, which only the report knows.
                return f"{file}:{line}" if file.endswith(".py") else file
        return ""
