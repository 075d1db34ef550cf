"""Makes candidate fixes that insert a few lines of Python after the user's import of a library."""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import libcst as cst
from libcst.helpers import get_full_name_for_node

from orchestrator.fixes import syntax
from orchestrator.fixes.candidate import Candidate, patching
from orchestrator.fixes.syntax import Edit
from orchestrator.fixes.user_files import UserFile, UserFiles
from orchestrator.model.fix import Fix
from orchestrator.model.variant import Intervention
from orchestrator.sources.top_level import parse

ALIASES = {"tf": "tensorflow", "np": "numpy", "pd": "pandas"}

_WRAPPER = "_apply_setting"


def setting(fix: Fix, package: str, lines: str, code: UserFiles, chance: float) -> Candidate:
    """Returns a candidate fix that runs lines of Python right after a package's first import.

    `lines` refer to the package by its name or usual alias, and import anything else they need. If
    the import is not in a file that can be edited, the worker runs the lines after the import
    instead.
    """
    name = next((a for a, p in ALIASES.items() if p == package and f"{a}." in lines), package)
    is_imported = name == package and re.search(rf"^import {package}(\.[\w.]+)?$", lines, re.M)
    whole = lines if is_imported else f"{_opening(package, name)}\n{lines}"
    place = code.seen.imports.get(package)
    if package == "keras" and not place:  # `tf.keras` loads it, and no import of the user's
        place = code.seen.imports.get("tensorflow")
    where = f"after the first import of {package}"
    if package in sys.stdlib_module_names:  # it may have been loaded before the program began
        where = "at the start of your program"
        place = place or next(iter(code.seen.imports.values()), None)
    file = code.file(place.file) if place else None
    edits = [*_pasted(whole, package, name, file, place.line)] if place and file else []
    if patch := code.patch(edits):
        return patching(fix, patch, chance)
    return Candidate(
        fix.model_copy(update={"apply": whole, "where": where}),
        chance,
        interventions=(Intervention(kind="setting", arguments={"module": package, "code": whole}),),
    )


def _pasted(whole: str, package: str, name: str, file: UserFile, line: int) -> Iterator[Edit]:
    """Yields the edit that inserts the code `whole` at the line where a package is first loaded.

    `whole` imports the package as `name`. If the line has an import statement, the code goes after
    that statement. Otherwise the line may already use the package, so the code goes before it.
    """
    try:  # after `pass`, a leading comment belongs to its statement and not to the module
        statements: Sequence[cst.BaseStatement] = cst.parse_module(f"pass\n{whole}\n").body[1:]
    except cst.ParserSyntaxError:
        return
    on_line = _statements_on(file, line)
    imports = [each for each in on_line if isinstance(each, cst.Import | cst.ImportFrom)]
    if not imports:
        if on_line:
            yield Edit(file.name, on_line[0], before=_wrapped(statements, file))
        return
    anchor = next((part for each in imports for part in _naming(each, package)), imports[-1])
    own = _bound_by(anchor, package)
    bare = _spelt_as(own, statements, package, name) if own else statements
    if _may_shadow(bare, file.names, own if own == package else None):
        bare = _wrapped(statements, file)
    yield Edit(file.name, anchor, after=tuple(bare))


def _statements_on(file: UserFile, line: int) -> list[cst.CSTNode]:
    """Returns the simple statements on a line, or else the innermost compound one around it."""
    kinds = (cst.BaseSmallStatement, cst.BaseCompoundStatement)
    found = [n for n in file.nodes if isinstance(n, kinds) and line in file.lines_of(n)]
    small: list[cst.CSTNode] = [each for each in found if isinstance(each, cst.BaseSmallStatement)]
    # An `elif` lies directly in its `if`, and nothing can go before it.
    whole = [each for each in found if not isinstance(next(file.around(each)), cst.If)]
    return small or [*whole[-1:]]


def _naming(statement: cst.Import | cst.ImportFrom, package: str) -> Iterator[cst.CSTNode]:
    """Yields the parts of an import statement that import a package or one of its submodules.

    For `import a, b`, a part is one name. For `from a import b`, it is the whole statement.
    """
    if isinstance(statement, cst.Import):
        yield from (a for a in statement.names if a.evaluated_name.partition(".")[0] == package)
    elif not statement.relative:
        source = get_full_name_for_node(statement.module or "") or ""
        if source.partition(".")[0] == package:
            yield statement


def _bound_by(anchor: cst.CSTNode, package: str) -> str | None:
    """Returns the name that an import binds to the package itself, or None."""
    if not isinstance(anchor, cst.ImportAlias):
        return None
    if anchor.asname:
        return anchor.evaluated_alias if anchor.evaluated_name == package else None
    return package


def _spelt_as(
    own: str, statements: Sequence[Any], package: str, name: str
) -> Sequence[cst.BaseStatement]:
    """Rewrites statements to call a package `own`, the name under which the user's file imports it.

    The statements' own import of the package is removed. They are returned unchanged if renaming is
    not safe.
    """
    opening = cst.parse_statement(_opening(package, name))
    rest = cst.Module([each for each in statements if not each.deep_equals(opening)])
    if own == name:
        return rest.body
    parts = [*syntax.walk(rest)]
    owners = [each.value for each in parts if isinstance(each, cst.Attribute)]
    uses = [each for each in parts if isinstance(each, cst.Name) and each.value in (name, own)]
    imports = any(isinstance(each, cst.Import | cst.ImportFrom) for each in parts)
    if imports or not all(each in owners and each.value == name for each in uses):
        return statements
    edits = [Edit("", each, lambda now: now.with_changes(value=own)) for each in uses]
    return syntax.applied(rest, edits, {*parts}).body


def _opening(package: str, name: str) -> str:
    return f"import {package}" if name == package else f"import {package} as {name}"


def _may_shadow(statements: Sequence[cst.BaseStatement], taken: set[str], own: str | None) -> bool:
    """Returns whether pasting the statements into a file could overwrite one of its names."""
    tree = parse("".join(map(cst.Module([]).code_for_node, statements)))
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.alias):
            if (node.asname or node.name.partition(".")[0]) in taken - {own}:
                return True
        elif isinstance(node, ast.FunctionDef | ast.ClassDef) or (
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ):
            return True
    return False


def _wrapped(statements: Sequence[cst.BaseStatement], file: UserFile) -> syntax.Statements:
    """Wraps statements in a function that is called at once, so that their names stay local."""
    name, taken = _WRAPPER, file.names
    while name in taken:
        name += "_"
    function = cst.FunctionDef(cst.Name(name), cst.Parameters(), cst.IndentedBlock(statements))
    return function, cst.SimpleStatementLine([cst.Expr(cst.Call(cst.Name(name)))])
