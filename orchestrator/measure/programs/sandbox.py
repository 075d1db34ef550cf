"""Runs one candidate reproducer after another, each in an empty folder and kept from all else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.measure.deadline import Deadline
from orchestrator.measure.host import machine
from orchestrator.measure.host.scratch import scratch_folder
from orchestrator.measure.preload import worth_sharing
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.processes.parents import ParentKey
from orchestrator.model.diagnosis import NativeTimes
from orchestrator.model.environment import Environment
from orchestrator.model.returned import Returned
from orchestrator.model.run import Settings
from orchestrator.model.variant import Variant
from orchestrator.progress import Progress
from orchestrator.worker.protocol import Reproduced, ReproducerTask

FILE_NAME = "repro.py"


@dataclass(frozen=True)
class Reading:
    """What one execution of a reproducer showed. `Reproduced` describes the fields."""

    seconds: float
    in_functions: dict[str, float]
    traces: int
    peak_mb: float
    late_mb: float
    result: Returned | None
    wrote_at_home: bool
    wrote_aside: bool
    ops: NativeTimes | None
    modules: list[str]
    printed: str


@dataclass(frozen=True)
class Order:
    source: str
    measured_lines: tuple[int, int]
    seconds: float  # after which it is ended
    imports: Sequence[str] = ()  # that may be done once for many executions
    functions: Sequence[str] = ()
    times_ops: bool = False
    counts_traces: bool = False


class Sandbox:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._file = executor.scratch / "reproducer" / FILE_NAME
        self._file.parent.mkdir()

    def run(self, order: Order, env: str) -> Reading | CaseEnded:
        executor, side = self._executor, (FILE_NAME, env)
        self._file.write_text(order.source, encoding="utf-8")  # a child process may read it
        task = ReproducerTask(
            runner="reproducer",
            path=str(self._file),
            source=order.source,
            roots=[str(self._file.parent)],
            last_on_path=[],
            args=[],
            measured_lines=list(order.measured_lines),
            functions=list(order.functions),
            counts_traces=order.counts_traces,
        )
        if order.times_ops:
            task["probe"], task["probe_options"] = "ops", {"follows_memory": True}
        preload = worth_sharing(order.imports) if executor.forks_after_import else ()
        key = ParentKey(executor.cpus, preload)
        executor.parents.get(key, executor.variants)  # they import side by side
        with executor.workers(key, {side: task}, order.seconds) as workers:
            reply = workers.replies(Reproduced).get(side)
            printed = workers.children[side].printed()
        if reply is None:
            return workers.ended[side]
        return Reading(
            reply["seconds"],
            reply["in_functions"],
            reply["traces"],
            reply["peak_mb"],
            reply["late_mb"],
            Returned.model_validate(reply["result"]) if reply["result"] else None,
            reply["wrote_at_home"],
            reply["wrote_aside"],
            NativeTimes.model_validate(reply["probe"]) if reply["probe"] else None,
            reply["modules"],
            printed,
        )

    def begin_round(self) -> None:
        """Has the next executions start from new interpreters, with another hash seed."""
        self._executor.parents.begin_round()

    def line_of(self, ending: CaseEnded) -> int | None:
        """Returns the reproducer's outermost line that was running when it raised an exception."""
        return next((line for path, line, _ in ending.frames if Path(path) == self._file), None)


@contextmanager
def opened_sandbox(
    variants: Sequence[Variant[Environment]],
    settings: Settings,
    gpus: Sequence[str],
    deadline: Deadline,
    progress: Progress,
) -> Iterator[Sandbox]:
    """Yields a sandbox for these sides.

    A candidate is the user's code with parts cut out, and may do what they never meant. So it is
    kept from their files and servers, whatever they allowed the workload.
    """
    own = settings.model_copy(deep=True)
    own.allow_writes, own.allow_network, own.timeout, own.script_args = False, False, None, []
    with machine.exclusive_use(progress), deadline.running(), scratch_folder() as scratch:
        executor = Executor(variants, own, deadline, scratch, lambda notice: None, [], gpus)
        try:
            yield Sandbox(executor)
        finally:
            executor.close()
