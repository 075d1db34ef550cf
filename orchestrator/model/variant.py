"""One side of a comparison."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from orchestrator.model.records import Record

E = TypeVar("E")


class Intervention(Record):
    """Something done to one side before its workload runs.

    `kind` names a module of `worker/interventions/`, which gets the arguments.
    """

    kind: str
    arguments: dict[str, str] = {}


@dataclass(frozen=True)
class Variant(Generic[E]):
    """`environment` is a `Spec` while it is planned, and an `Environment` once it is built."""

    name: str
    environment: E
    tree: Path | None = None  # where the workloads' files are, if not where the user named them
    interventions: tuple[Intervention, ...] = ()
