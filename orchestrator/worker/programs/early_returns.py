"""Detects when a script's main function returns early and so skips its work.

An entry function is one that only the script's top level calls or starts, such as `main`. Its early
`return` statements are rewritten to record that they ran.
"""

import ast
import re
from typing import Any, Dict, Iterator

RETURNED = "__verdiff_returned__"  # a global: the line, and whether the function is a `target=`

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda)
_REPEATED = (*_SCOPES, *_LOOPS, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MESSAGE = re.compile(r"print\w*|log|warn(ing)?|info|debug|error|exception|echo|write|format|str")


def mark(tree: ast.Module, source: str) -> None:
    """Rewrites the syntax tree so that each early return of an entry function sets a global.

    RETURNED is the name of that global. A plain assignment is used because no profile shows it, and
    it works in any process.
    """
    entries = _entries(tree)
    for function in _walk(tree, _SCOPES):
        if not (isinstance(function, _FUNCTIONS) and function.name in entries):
            continue
        if function.decorator_list and "numba" in source:  # it compiles no assignment to a global
            continue
        parts = list(_walk(function, _SCOPES))
        last_work = max((part.lineno for part in parts if _is_work(part)), default=0)
        for part in parts:
            for block in (getattr(part, "body", None), getattr(part, "orelse", None)):
                if isinstance(part, _SCOPES) or not (isinstance(block, list) and _gives_up(block)):
                    continue
                line = block[-1].lineno
                if line < last_work or isinstance(part, ast.ExceptHandler):
                    code = f"{RETURNED} = {line}, {entries[function.name]}"
                    block.insert(-1, _statement(code, block[-1]))
        start = int(ast.get_docstring(function) is not None)
        function.body.insert(start, _statement(f"global {RETURNED}", function))


def _entries(tree: ast.Module) -> Dict[str, bool]:
    """Returns the names of the functions that only the script's top level calls or starts.

    A function is started if it is passed on to be run, as in `app.run(main)`. The value for each
    name says whether it is passed as a `target=` argument.
    """
    uses: Dict[ast.AST, bool] = {}
    for node in _walk(tree, _REPEATED):
        if isinstance(node, ast.Call):
            uses[node.func] = False
            handed = (each for each in node.keywords if each.arg in ("main", "target"))
            uses.update({each.value: each.arg == "target" for each in handed})
        elif isinstance(node, (ast.Expr, ast.Raise)):  # `app.run(main)`, not `f = jit(step)`
            calls = (each for each in _walk(node, _REPEATED) if isinstance(each, ast.Call))
            uses.update({call.args[0]: False for call in calls if len(call.args) == 1})
    names = [n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    used_otherwise = {name.id for name in names if name not in uses}
    return {name.id: uses[name] for name in names if name.id not in used_otherwise}


def _gives_up(block: Any) -> bool:
    """Returns whether a block ends by returning nothing or a constant, and does no work.

    Printing or logging a message does not count as work.
    """
    if not (block and isinstance(block[-1], ast.Return)):
        return False
    names = (part.id for part in ast.walk(block[-1]) if isinstance(part, ast.Name))
    worked = any(_is_work(part) for node in block for part in ast.walk(node))
    return all(name.isupper() for name in names) and not worked


def _is_work(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return isinstance(node, _LOOPS)
    return not _MESSAGE.fullmatch(getattr(node.func, "attr", getattr(node.func, "id", "")))


def _walk(node: ast.AST, closed: Any) -> Iterator[Any]:
    """Yields the nodes below `node`, without looking into those of the `closed` types."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, closed):
            yield from _walk(child, closed)


def _statement(code: str, place: ast.AST) -> ast.stmt:
    statement = ast.parse(code).body[0]
    for part in ast.walk(statement):
        ast.copy_location(part, place)
    return statement
