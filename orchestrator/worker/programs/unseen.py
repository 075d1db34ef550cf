"""Tells from the source which statements a stopped program had still to run, and which of them
could take time."""

import ast
import linecache
import re
from typing import Any, Container, Iterator, List, Optional, Sequence, Tuple

from ..protocol import Unreached

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_DEFINITIONS = (*SCOPES, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.comprehension)
_PRINTS = ("print", "pprint", "echo")
# Calls that take no time worth measuring, whatever the versions, by the last part of their name.
_CHEAP = re.compile(
    r"p?print|echo|len|int|float|str|bool|repr|round|abs|range|isinstance|hasattr|getattr|exit"
    r"|format|strip|append|time|perf_counter|monotonic|now|strftime|debug|info|warn(ing)?"
    r"|error|exception|set_description|set_postfix|exists|isfile|isdir|makedirs|mkdir"
)


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def _is_cheap(call: ast.Call) -> bool:
    return bool(_CHEAP.fullmatch(called_name(call)))


def makes_dear_call(node: ast.AST) -> bool:
    parts = () if isinstance(node, SCOPES) else (node, *below(node))
    return any(isinstance(part, ast.Call) and not _is_cheap(part) for part in parts)


def below(node: ast.AST, closed: Tuple[Any, ...] = SCOPES) -> Iterator[ast.AST]:
    """Yields the nodes below `node`, without looking into those of the `closed` types."""
    waiting = list(ast.iter_child_nodes(node))
    for child in waiting:
        yield child
        if not isinstance(child, closed):
            waiting += ast.iter_child_nodes(child)


def works(node: ast.AST, in_message: bool = False) -> bool:
    """Returns whether running a piece of code could take time.

    Operators and indexing count too, since a library may do its work in them. They do not count
    within the arguments of a cheap call, where they only make up a message.
    """
    if isinstance(node, SCOPES):
        return False
    if isinstance(node, (*_LOOPS, ast.Import, ast.ImportFrom, ast.Await)):
        return True
    if isinstance(node, ast.Call):
        if not _is_cheap(node):
            return True
        in_message = True
    elif not in_message and _is_operation(node):
        return True
    return any(works(child, in_message) for child in ast.iter_child_nodes(node))


def _is_operation(node: ast.AST) -> bool:
    """Returns whether a node applies an operator or an index to two things that are computed."""
    if isinstance(node, ast.BinOp):
        return not (is_literal(node.left) or is_literal(node.right))
    if isinstance(node, ast.AugAssign):
        return not is_literal(node.value)
    return isinstance(node, ast.Subscript) and not is_literal(node.slice)


def is_literal(node: ast.AST) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))


def shows(node: ast.AST) -> bool:
    """Returns whether a piece of code could take time or print something."""
    calls = (part for part in (node, *below(node)) if isinstance(part, ast.Call))
    return not isinstance(node, SCOPES) and (
        works(node) or any(called_name(call) in _PRINTS for call in calls)
    )


def source_tree(path: str) -> ast.AST:
    """Parses a running file of the user's. The tree is empty if the file has been broken since."""
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return ast.parse("")


def statement_start(tree: ast.AST, line: int) -> int:
    """Returns the first line of the innermost statement that holds a line."""
    starts = (node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt))
    return max((start for start in starts if start <= line), default=line)


def still_to_run(
    tree: ast.AST, path: str, line: int, repeated: Container[int], callee: Optional[str] = None
) -> Tuple[List[Unreached], bool]:
    """Returns the statements that a function, stopped at `line`, had not yet reached.

    `repeated` holds the first lines of the loops whose body has run to its end before. The second
    result says whether the line is in one of those, so that all it calls has run before too.
    `callee` names the user's function that the line is waiting for.
    """
    left: List[ast.stmt] = []
    node: Any = tree
    has_run_before = False
    while True:
        holding = [(b, n) for b in _blocks(node) for n, s in enumerate(b) if s.lineno <= line]
        if not holding:
            break
        if isinstance(node, _DEFINITIONS):  # what follows a definition has run already
            left, has_run_before = [], False
        block, position = max(holding, key=lambda found: found[0][found[1]].lineno)
        in_body = block is getattr(node, "body", None)
        if in_body and isinstance(node, (ast.Try, ast.For, ast.While)) and not has_run_before:
            left += node.orelse + getattr(node, "finalbody", [])
        has_run_before |= (
            in_body and isinstance(node, (ast.For, ast.While)) and node.lineno in repeated
        )
        if not has_run_before:
            left += block[position + 1 :]
        node = block[position]
    if not has_run_before and _goes_on_after(node, callee):
        left.append(node)
    return [unreached(path, [each]) for each in left if shows(each)], has_run_before


def unreached(path: str, block: Sequence[Any]) -> Unreached:
    """Describes a block of statements by the first that could take time, or else print."""
    working = [each for each in block if works(each)]
    first = (working or [each for each in block if shows(each)])[0]
    return Unreached(path=path, line=first.lineno, works=bool(working))


def _blocks(node: ast.AST) -> List[List[ast.stmt]]:
    holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    blocks = (getattr(each, name, None) for each in holders for name in ("body", "orelse"))
    return [b for b in (*blocks, getattr(node, "finalbody", None)) if isinstance(b, list)]


def _goes_on_after(statement: ast.AST, callee: Optional[str]) -> bool:
    """Returns whether a statement makes further calls once its call of `callee` has returned."""
    calls = [part for part in below(statement, (ast.stmt, *SCOPES)) if isinstance(part, ast.Call)]
    awaited = next((call for call in calls if called_name(call) == callee), None)
    if awaited is None:
        return False
    made = set(ast.walk(awaited))
    return any(call not in made and not _is_cheap(call) for call in calls)
