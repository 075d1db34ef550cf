"""Renders `ticket.md`, which is ready to paste into the tracker of the guilty package.

It is for strangers, so it is made only of the reproducer and of facts about the libraries and the
machine. Nothing in it comes from the workload's names, source or output.
"""

import shlex
from dataclasses import dataclass

from orchestrator.environments.pythons import minor_of
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.reproducer import ReproducerResult
from orchestrator.model.run import Manifest
from orchestrator.phrases import printable
from orchestrator.redaction.masking import MASK
from orchestrator.redaction.variables import is_tuning
from orchestrator.report.markdown import code, fenced, prose
from orchestrator.report.templating import template_environment
from orchestrator.report.wording import ticket as wording
from orchestrator.report.wording.change import shortlist_lines
from orchestrator.report.wording.reproducer import FILE, marked_kept

_MOST_DIFF_LINES = 80
_OF_FRAMEWORKS = ("TF_", "KERAS_", "XLA_")


@dataclass(frozen=True)
class ReaderSide:
    """One environment of the reproducer, as a reader would make it."""

    word: str  # "good" or "bad"
    label: str  # "keras 3.4.0"
    python: str
    pins: list[str]
    variables: dict[str, str]
    printed: str

    @property
    def commands(self) -> str:
        python = f"{self.word}/bin/python"
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        lines = [
            ["uv", "venv", "--python", self.python, self.word],
            ["uv", "pip", "install", "--python", python, *self.pins] if self.pins else [],
            [*(["env", *settings] if settings else []), python, FILE],
        ]
        return "\n".join(map(shlex.join, filter(None, lines)))


def sides_of(manifest: Manifest, result: ReproducerResult) -> list[ReaderSide]:
    records: list[EnvironmentRecord] = manifest.environments[:2]
    labels = wording.side_labels(manifest)
    return [
        ReaderSide(
            word,
            label,
            minor_of(record.python),
            pins,
            _variables(manifest, record),
            printed,
        )
        for word, label, record, pins, printed in zip(
            ("good", "bad"), labels, records, result.pins, result.printed, strict=True
        )
    ]


def _variables(manifest: Manifest, side: EnvironmentRecord) -> dict[str, str]:
    """Returns a side's variables that a library may read, without those that suit one CPU."""
    inherited = manifest.machines[-1].variables.items()
    found = {name: value for name, value in inherited if name.startswith(_OF_FRAMEWORKS)}
    good, bad = (each.variables for each in manifest.environments[:2])
    for name, value in side.variables.items():
        if (is_tuning(name) or good.get(name) != bad.get(name)) and not MASK.search(value):
            found[name] = value
    return found


def render_ticket(manifest: Manifest) -> str | None:
    """Returns the ticket, or None if the run does not tell whose regression it is."""
    tracker = wording.tracker_of(manifest)
    if tracker is None:
        return None
    result, change = manifest.reproducer, manifest.change
    rows = change.undoing.diff.splitlines() if change and change.undoing else []
    return printable(
        _TEMPLATES.get_template("ticket.md.j2").render(
            manifest=manifest,
            tracker=tracker,
            wording=wording,
            result=result,
            sides=sides_of(manifest, result) if result and result.source else [],
            diff="\n".join(rows[:_MOST_DIFF_LINES]),
            more_rows=len(rows[_MOST_DIFF_LINES:]),
        )
    )


_TEMPLATES = template_environment(autoescape=False)
_TEMPLATES.filters |= {"code": code, "prose": prose, "fenced": fenced, "marked_kept": marked_kept}
_TEMPLATES.filters |= {"shortlist_lines": shortlist_lines, "forge_link": wording.forge_link}
