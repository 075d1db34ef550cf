"""One thing to try on the bad side."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.environments.spec import Spec
from orchestrator.model.fix import Fix
from orchestrator.model.variant import Intervention
from orchestrator.phrases import join_words
from orchestrator.redaction.redactor import Redactor


class Change(NamedTuple):
    """Puts `text` in place of the characters from `start` to `end` of one of the user's files."""

    file: str  # relative to the workload's home
    start: int
    end: int
    text: str


@dataclass(frozen=True, eq=False)
class Candidate:
    fix: Fix  # what is said of it, as yet without a measurement
    suggested: bool = False  # by the evidence, so it is among the first to be tried
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets one
    interventions: tuple[Intervention, ...] = ()
    additions: tuple[str, ...] = ()  # packages that it needs beside those that are there
    edits: tuple[Change, ...] = ()
    pasted: tuple[Change, ...] = ()  # what its interventions come to in the user's files
    spec: Spec | None = None  # in place of the bad side's
    suits_good_side: bool = True  # it can be applied there too, to tell a cure from a general gain

    def combines_with(self, other: "Candidate") -> bool:
        pairs = ((a, b) for a in self.edits for b in other.edits if a.file == b.file)
        overlap = any(a.start <= b.end and b.start <= a.end for a, b in pairs)
        clash = self.variables.keys() & other.variables.keys() or (self.spec and other.spec)
        return not (overlap or clash)


def combined(parts: Sequence[Candidate]) -> Candidate:
    first, fixes = parts[0], [each.fix for each in parts]
    titles = [first.fix.title, *(each.title[0].lower() + each.title[1:] for each in fixes[1:])]
    said = {
        "title": join_words(titles),
        "apply": "\n".join(f"# {each.where}\n{each.apply}" for each in fixes),
        "where": "",
        "side_effects": " ".join(filter(None, (each.side_effects for each in fixes))),
        "reference": "",
        "undoes": any(each.undoes for each in fixes),
        "broad": any(each.broad for each in fixes),
        "confirms": [],
    }
    return Candidate(
        first.fix.model_copy(update=said),
        variables={name: value for each in parts for name, value in each.variables.items()},
        interventions=tuple(item for each in parts for item in each.interventions),
        additions=tuple(item for each in parts for item in each.additions),
        edits=tuple(item for each in parts for item in each.edits),
        pasted=tuple(item for each in parts for item in each.pasted),
        spec=next((each.spec for each in parts if each.spec), None),
        suits_good_side=all(each.suits_good_side for each in parts),
    )


def shell_lines(
    variables: Mapping[str, str | None], packages: Sequence[str] = (), private: bool = True
) -> str:
    """`private` values may be the user's secrets."""
    given = {name: value for name, value in variables.items() if value is not None}
    shown = Redactor().variables(given) if private else given
    lines = [shlex.join(["pip", "install", *packages])] if packages else []
    lines += [f"export {name}={shlex.quote(value)}" for name, value in shown.items()]
    return "\n".join([*lines, *(f"unset {name}" for name in variables if name not in given)])
