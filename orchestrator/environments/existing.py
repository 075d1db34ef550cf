"""A user's own environment: read, perhaps layered on, and never written to."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator.environments import packages
from orchestrator.environments.interpreters import Facts, Interpreter, describe, interpreter_of
from orchestrator.model.records import Notice


@dataclass(frozen=True)
class Existing:
    facts: Facts
    interpreter: Interpreter
    versions: dict[str, str]

    @functools.cached_property
    def modules(self) -> dict[str, list[str]]:
        return packages.modules(packages.installed(self.facts.path))

    @property
    def sites(self) -> list[str]:
        return [
            each for each in self.facts.path if each.endswith(("site-packages", "dist-packages"))
        ]


def inspect(executable: Path) -> Existing:
    facts = describe(executable)
    versions = packages.versions(packages.installed(facts.path))
    return Existing(facts, interpreter_of(executable, facts), versions)


def layer_on(existing: Existing, prefix: Path) -> None:
    """Lets a new virtualenv import everything that the existing one can."""
    lines = "".join(f"import site; site.addsitedir({site!a})\n" for site in existing.sites)
    (packages.site_folders(prefix)[0] / "existing-environment.pth").write_text(lines)


def bytecode_notices(name: str, existing: Existing) -> list[Notice]:
    """Before Python 3.8, bytecode that is missing cannot be kept anywhere else."""
    if existing.interpreter.minor not in ("3.6", "3.7"):
        return []
    compiled = [
        os.path.isdir(package.with_name("__pycache__"))
        for site in existing.sites
        for package in Path(site).glob("*/__init__.py")
    ]
    if 2 * sum(compiled) >= len(compiled):
        return []
    return [
        Notice(
            message=f"Most packages in {name} have no bytecode, and none is written there, so "
            "its imports are slow, including any inside timed code.",
            remedy="Run `python -m compileall` on its site-packages once.",
        )
    ]
