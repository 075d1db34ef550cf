"""One thing for each type name. The worker shares no type with the rest, so it is left out."""

import ast
from collections import defaultdict

from tests.driving import ROOT

PACKAGE = ROOT / "orchestrator"


def defined_types(path):
    """Public classes and aliases. Constants and type variables have no small letter."""
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        match node:
            case ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                if name[0].isupper() and not name.isupper():
                    yield name


def test_no_public_type_name_is_defined_twice():
    homes = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        if not path.is_relative_to(PACKAGE / "worker"):
            for name in defined_types(path):
                homes[name].append(path.relative_to(PACKAGE).as_posix())
    assert homes["Run"] == ["model/run.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
