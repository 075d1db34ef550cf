"""Rewrites the user's code so that a hook sees each function that is called, and each import.

A site is a call, or a decorator without brackets. Python before 3.8 does not record where an
expression ends. So a site is identified by its number in a depth-first walk of the syntax tree,
which is the same in every version. Line numbers and stack frames stay as they were.
"""

import ast
from typing import Any, Iterator, List, NamedTuple, Optional, Set, Tuple

HOOK = "__verdiff_callee__"  # HOOK(event, value) returns the value

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Arguments(NamedTuple):
    positional: Optional[int]  # None if `*` or `**` hides what is passed
    keywords: Set[str]


def watch(tree: ast.Module, first: int) -> List[Arguments]:
    """Inserts the hook into a syntax tree, and returns the arguments of each call in the tree.

    The hook is given the number of each call. The numbers start at `first`.
    """
    imports = [each for each in ast.walk(tree) if isinstance(each, (ast.Import, ast.ImportFrom))]
    # Numba compiles a function from its bytecode, in which it cannot call the hook.
    closed = _FUNCTIONS if any("numba" in _packages(each) for each in imports) else ()
    found: List[Arguments] = []
    for node, is_watched in list(_walk(tree, closed)):
        decorators = getattr(node, "decorator_list", [])
        for place, decorator in enumerate(decorators):
            if not isinstance(decorator, ast.Call):
                if is_watched:
                    decorators[place] = _hooked(first + len(found), decorator)
                found.append(Arguments(1, set()))
        if isinstance(node, ast.Call) and not getattr(node.func, "id", "").startswith("__verdiff"):
            if is_watched:
                node.func = _hooked(first + len(found), node.func)
            found.append(_arguments(node))
        if is_watched and not isinstance(node, closed):
            _announce_imports(node)
    start = int(ast.get_docstring(tree) is not None)
    while start < len(tree.body) and getattr(tree.body[start], "module", "") == "__future__":
        start += 1
    # As a global, the hook goes along when a function is pickled by value.
    tree.body[start:start] = ast.parse(f"{HOOK} = {HOOK}").body
    return found


def _walk(tree: ast.AST, closed: Tuple[Any, ...]) -> Iterator[Tuple[ast.AST, bool]]:
    """Yields each node of a syntax tree, and whether the node may be changed.

    Nodes inside the `closed` types may not. Neither may annotations, since a program may read those
    as text.
    """
    waiting = [(tree, True)]
    while waiting:
        node, is_watched = waiting.pop()
        yield node, is_watched
        is_open = is_watched and not isinstance(node, closed)
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        children = reversed(list(ast.iter_child_nodes(node)))
        waiting += [(child, is_open and child is not annotation) for child in children]


def _arguments(call: ast.Call) -> Arguments:
    keywords = {each.arg for each in call.keywords if each.arg}
    starred = any(isinstance(each, ast.Starred) for each in call.args)
    is_hidden = starred or len(keywords) < len(call.keywords)
    return Arguments(None if is_hidden else len(call.args), keywords)


def _announce_imports(node: ast.AST) -> None:
    for field in ("body", "orelse", "finalbody"):
        block = getattr(node, field, None)
        if isinstance(block, list):
            block[:] = [each for statement in block for each in _announced(statement)]


def _announced(statement: ast.stmt) -> Iterator[ast.stmt]:
    packages = _packages(statement)
    if packages and packages != ("__future__",):
        call = ast.parse(f"{HOOK}({packages!r}, None)").body[0]
        for part in ast.walk(call):
            ast.copy_location(part, statement)
        yield call
    yield statement


def _packages(node: ast.AST) -> Tuple[str, ...]:
    if isinstance(node, ast.Import):
        return tuple(alias.name.partition(".")[0] for alias in node.names)
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return (node.module.partition(".")[0],)
    return ()


def _hooked(number: int, callee: ast.expr) -> ast.expr:
    call: Any = ast.parse(f"{HOOK}({number})", mode="eval").body
    for part in ast.walk(call):
        ast.copy_location(part, callee)
    call.args.append(callee)
    hooked: ast.expr = call
    return hooked
