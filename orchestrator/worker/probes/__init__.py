"""Probes watch a case in a process of its own, never while it is being timed.

Each is the module or package of its name here, and has a function `create(options)`, which gets a
`protocol.ProbeSetup`. Its result is stored under that name in the case's diagnosis.
"""

import ast
from typing import Any


class Probe:
    """An instrument that watches a case. It is made before the workload is loaded.

    That lets it see the threads that `setup` starts.

    An asv case is warmed up, and then each of its batches runs between `resume` and `pause`. A
    script runs once, with each statement that is not an import between the two.
    """

    def rewrite(self, tree: ast.Module, path: str) -> None:
        """Changes a script's marked tree before it is compiled, if the probe needs to."""

    def resume(self) -> None:
        pass

    def pause(self, position: int) -> None:
        """Stops watching. `position` is the calls watched so far, or the statement's index."""

    def result(self, calls: int) -> Any:
        """Returns what the probe saw, as JSON data. `calls` is 1 for a script."""
        raise NotImplementedError
