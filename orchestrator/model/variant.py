"""One side of a comparison."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Self, TypeVar

from orchestrator.model.records import Record

E = TypeVar("E")
Built = TypeVar("Built")

_VARIABLE = "variable"


class Intervention(Record):
    """Something done to one side before its workload runs.

    `kind` names a module of `worker/interventions/`, which gets the arguments. The exception is a
    variable, which has to be set before the interpreter starts.
    """

    kind: str
    arguments: dict[str, str] = {}

    @classmethod
    def variable(cls, name: str, value: str) -> Self:
        return cls(kind=_VARIABLE, arguments={name: value})


@dataclass(frozen=True)
class Variant(Generic[E]):
    """`environment` is a `Spec` while it is planned, and an `Environment` once it is built."""

    name: str
    environment: E
    tree: Path | None = None  # where the workloads' files are, if not where the user named them
    interventions: tuple[Intervention, ...] = ()

    @property
    def variables(self) -> dict[str, str]:
        chosen = (each for each in self.interventions if each.kind == _VARIABLE)
        return {name: value for each in chosen for name, value in each.arguments.items()}

    @property
    def worker_interventions(self) -> list[Intervention]:
        return [each for each in self.interventions if each.kind != _VARIABLE]

    def built(self, environment: Built) -> "Variant[Built]":
        return Variant(self.name, environment, self.tree, self.interventions)
