"""Lets one execution serve two probes."""

import ast
from typing import Any, Callable, Optional

from . import Probe


class WithRider(Probe):
    """A probe, and a second one that does not disturb it.

    The result is a list of both results. If the rider fails, it is dropped, and its result is None.
    """

    def __init__(self, probe: Probe, create_rider: Callable[[], Probe]) -> None:
        self._probe = probe
        self._rider: Optional[Probe] = self._attempt(create_rider)

    def rewrite(self, tree: ast.Module, path: str) -> None:
        self._probe.rewrite(tree, path)

    def resume(self) -> None:
        if self._rider:
            self._attempt(self._rider.resume)
        self._probe.resume()

    def pause(self, position: int) -> None:
        self._probe.pause(position)
        if self._rider:
            self._attempt(self._rider.pause, position)

    def reach_step(self, position: int, done: int) -> None:
        self._probe.reach_step(position, done)

    def result(self, calls: int) -> Any:
        own = self._probe.result(calls)
        return [own, self._rider and self._attempt(self._rider.result, calls)]

    def _attempt(self, action: Callable[..., Any], *arguments: int) -> Any:
        try:
            return action(*arguments)
        except Exception:  # if it is needed, it runs alone, and then says why it failed
            self._rider = None
            return None
