"""Proposes a few lines that put a library's changed functions back while a program runs."""

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.changes.package_files import Files
from orchestrator.changes.undoing import CodePart, Difference
from orchestrator.fixes.candidate import Candidate
from orchestrator.fixes.regression import LibraryFunction, Regression
from orchestrator.fixes.settings import setting
from orchestrator.model.fix import Fix
from orchestrator.phrases import join_words

_MOST_SUSPECTS = 3
_MOST_LINES = 120  # nobody would paste more
_EFFECT = (
    "This patches the library while your program runs, and undoes whatever the change was made "
    "for. It is written for this version alone: take it out when you upgrade."
)


def suspects_put_back(regression: Regression, chance: float) -> Iterator[Candidate]:
    """Yields a patch for each of the few changed functions that the findings point to."""

    def patches(function: LibraryFunction) -> Iterator[Candidate]:
        before = regression.counterpart(function)
        old = {function.path: regression.good.text(before.path).encode()}
        version = regression.good.version_of(before.package) or "the good version"
        return put_back([CodePart(*function)], old, version, regression, chance)

    found = (each for function in regression.suspects for each in patches(function))
    return itertools.islice(found, _MOST_SUSPECTS)


def put_back(
    parts: Sequence[CodePart],
    good: Files,
    version: str,
    regression: Regression,
    chance: float,
) -> Iterator[Candidate]:
    """Yields a patch that gives the parts their code from the `good` files, if one can be written.

    `version` says where those files are from.
    """
    paths = list(dict.fromkeys(each.path for each in parts))
    bad = {path: regression.bad.text(path).encode() for path in paths}
    difference = Difference({path: good.get(path, b"") for path in paths}, bad)
    if not (parts and all(each in difference.edits for each in parts)):
        return
    edits = [*difference.needed_by(parts)[::-1], *parts]
    blocks = [_block(path, [e for e in edits if e.path == path], difference) for path in paths]
    package = LibraryFunction(paths[0], "").package
    names = join_words(f"`{each.name}`" for each in parts)
    heading = f"# Patches {package} {regression.bad.version_of(package)} with code of {version}."
    lines = "\n".join([heading, "import importlib", *blocks])
    if all(blocks) and lines.count("\n") <= _MOST_LINES:
        fix = Fix(
            kind="revert",
            title=f"Patch {package}, to put {names} back as in {version}",
            side_effects=_EFFECT,
            confirms=[cause for f, cause in regression.causes if CodePart(*f) in parts],
        )
        found = setting(fix, package, lines, regression.code, chance)
        yield replace(found, suits_good_side=False)


def _block(path: str, edits: Sequence[CodePart], difference: Difference) -> str:
    """Returns a statement that runs the edits' old code in their module, or "" if none can."""
    rows = [row for edit in edits for row in _rows(edit, difference)]
    is_global = (e for e in edits if "." not in e.name and not _is_swapped(e, difference))
    declared = [f"global {each.name}" for each in is_global]
    source = "\n".join([*declared, *rows])
    module = f'vars(importlib.import_module("{LibraryFunction(path, "").module}"))'
    return "" if '"""' in source else f'exec(r"""\n{source}\n""", {module}, {{}})'


def _is_swapped(edit: CodePart, difference: Difference) -> bool:
    """Returns whether a function gets its old code in place, since others may have imported it."""
    is_plain = "." not in edit.name and difference.is_function(edit)
    return is_plain and not difference.is_added(edit) and edit in difference.edits


def _rows(edit: CodePart, difference: Difference) -> Iterator[str]:
    owner, _, name = edit.name.rpartition(".")
    is_swapped = _is_swapped(edit, difference)
    statements = difference.old_statements(edit)
    for node in statements[-1:] if is_swapped else statements:
        yield ast.unparse(_bare(node, owner, keeps_decorators=not is_swapped))
    if owner:
        yield f"{edit.name} = {name}" if statements else f"del {edit.name}"
    elif is_swapped:
        yield f"present = __import__('inspect').unwrap(globals()[{name!r}])"
        yield f"present.__code__, present.__defaults__ = {name}.__code__, {name}.__defaults__"
        if getattr(statements[-1], "args").kwonlyargs:  # noqa: B009 (it is a function)
            yield f"present.__kwdefaults__ = {name}.__kwdefaults__"


def _bare(statement: ast.stmt, owner: str, keeps_decorators: bool) -> ast.stmt:
    """Returns a statement without docstrings and annotations, fit to stand outside its class."""
    node = copy.deepcopy(statement)
    if isinstance(node, ast.FunctionDef) and not keeps_decorators:
        node.decorator_list = []
    first = next((each.arg for each in ast.walk(node) if isinstance(each, ast.arg)), "")
    for part in ast.walk(node):
        if isinstance(part, ast.arg):
            part.annotation = None
        elif isinstance(part, ast.FunctionDef | ast.ClassDef):
            if ast.get_docstring(part) is not None:
                part.body = part.body[1:] or [ast.Pass()]
            if isinstance(part, ast.FunctionDef):
                part.returns = None
        elif owner and isinstance(part, ast.Call) and ast.unparse(part) == "super()":
            part.args = [ast.Name(owner), ast.Name(first)]
    return node
