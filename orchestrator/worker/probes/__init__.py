"""Probes watch a case in a process of its own, never while it is being timed.

Each is the module or package of its name here, and has a function `create(options)`, which gets a
`protocol.ProbeSetup`. Its result is stored under that name in the case's diagnosis.

A module may also have `create_with_NAME(options)`, for a probe that does the work of the rider NAME
too. Its result is as in `riding.py`.
"""

import ast
from typing import Any


class Probe:
    """An instrument that watches a case.

    A probe is created before the workload is loaded, so that it sees the threads that `setup`
    starts.

    An asv case is warmed up, and then each of its batches runs between `resume` and `pause`. A
    script runs once. Each of its statements, except the imports, runs between `resume` and `pause`.
    """

    watches_imports = False  # of a script
    watches_body = True

    def rewrite(self, tree: ast.Module, path: str) -> None:
        """Changes a script's syntax tree before it is compiled, if the probe needs to.

        The tree already holds the calls that mark the start of each statement.
        """

    def resume(self) -> None:
        pass

    def pause(self, position: int) -> None:
        """Stops watching.

        For an asv case, `position` is the number of calls watched so far. For a script, it is the
        index of the statement that has just ended.
        """

    def reach_step(self, position: int, done: int) -> None:
        """Takes note that a cut job, in the statement at `position`, has done so many steps."""

    def result(self, calls: int) -> Any:
        """Returns what the probe saw, as JSON data. `calls` is 1 for a script."""
        raise NotImplementedError
