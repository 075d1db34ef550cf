"""Detects hangs in a program whose regions are timed separately, such as a test suite.

Such a program is never stopped early for being long. A region has hung if it takes far longer than
it did on another side or in earlier rounds.
"""

from collections.abc import Callable, Mapping
from functools import partial

from orchestrator.measure.programs import halts
from orchestrator.measure.programs.executions import Execution
from orchestrator.model.case import Side
from orchestrator.worker.protocol import Orders


class RegionWatch:
    def __init__(
        self,
        expected: Mapping[int, float],
        has_timeout: bool,
        show_progress: Callable[[Side, int], None],
    ) -> None:
        """`expected` holds the seconds that each region took in earlier rounds, if any."""
        self.hung: set[Side] = set()
        self._expected, self._has_timeout = expected, has_timeout
        self._show_progress = show_progress
        self._executions: Mapping[Side, Execution] = {}

    @property
    def orders(self) -> Orders:
        return {}

    @property
    def knows_the_length(self) -> bool:
        return bool(self._expected)

    def follow(self, executions: Mapping[Side, Execution]) -> None:
        self._executions = executions
        for side, execution in executions.items():
            execution.check = partial(self._end_if_hung, side)

    def _end_if_hung(self, side: Side, timed_out: bool) -> None:
        execution = self._executions[side]
        index = execution.upcoming or 0
        self._show_progress(side, index)
        known = [e.regions[index].wall for e in self._executions.values() if index in e.regions]
        if not known and index in self._expected:
            known = [self._expected[index]]
        waited = execution.elapsed > halts.LEAST_WAIT and not self._has_timeout
        if known and (waited or timed_out):
            overrun = execution.elapsed / max(1e-3, *known)
            if halts.hangs(overrun, None, 0, execution.is_asleep):
                self.hung.add(side)
                if waited:
                    raise halts.end_as_hung(execution.child, execution.elapsed)
