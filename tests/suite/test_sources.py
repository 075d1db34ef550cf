"""What can be said of the built-in suite without TensorFlow."""

import ast
import re
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
FILES = sorted((CHECKOUT / "workloads").glob("*.py"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 6))


def timed_methods():
    for path in FILES:
        for cls in parse(path).body:
            for method in cls.body if isinstance(cls, ast.ClassDef) else []:
                if isinstance(method, ast.FunctionDef) and re.match("time(raw)?_", method.name):
                    yield f"{path.stem}.{cls.name}.{method.name}", method


@each_file
def test_imports_only_public_tensorflow_numpy_and_the_standard_library(path):
    for node in ast.walk(parse(path)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                assert alias.name in {"numpy", "tensorflow", *sys.stdlib_module_names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            assert node.module in sys.stdlib_module_names - {"__future__"}


@each_file
def test_importing_a_file_calls_nothing(path):
    for statement in parse(path).body:
        if not isinstance(statement, ast.ClassDef | ast.FunctionDef):
            assert not any(isinstance(node, ast.Call) for node in ast.walk(statement))


def test_every_case_has_a_description_for_the_report():
    assert [name for name, method in timed_methods() if not ast.get_docstring(method)] == []


def test_the_manual_lists_exactly_the_cases():
    manual = (CHECKOUT / "docs" / "reference" / "suite.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(\w+\.\w+\.time\w+)`", manual, flags=re.MULTILINE)
    assert sorted(listed) == sorted(name for name, _ in timed_methods())
