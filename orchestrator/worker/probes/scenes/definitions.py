"""Finds the source of the user's functions, classes and statements, and the values they use."""

import ast
import dis
import linecache
import re
import types
from typing import Any, Dict, Iterator, List, Mapping, Optional, Set

from .kinds import OWN, Kinds
from .sites import numbered, own_lines

_BLOCKS = (ast.For, ast.While, ast.With)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


class SourceFile:
    def __init__(self, path: str) -> None:
        self.text = "".join(linecache.getlines(path))
        self.nodes: List[Any] = numbered(ast.parse(self.text))

    def function(self, code: types.CodeType) -> Optional[ast.AST]:
        """Returns the `def` or the lambda that was compiled to `code`."""
        named = (n for n in self.nodes if getattr(n, "name", "<lambda>") == code.co_name)
        functions = (n for n in named if isinstance(n, (ast.FunctionDef, ast.Lambda)))
        near = [n for n in functions if code.co_firstlineno in own_lines(n)]
        known = {*code.co_names, *code.co_varnames, *code.co_freevars}
        return min(near, key=lambda node: len(_names(node) ^ known), default=None)

    def statement(self, line: int) -> Optional[ast.AST]:
        own = [n for n in self.nodes if isinstance(n, ast.stmt) and line in own_lines(n)]
        return own[-1] if own else None

    def blocks_around(self, statement: ast.AST) -> List[ast.AST]:
        """Returns the loops and `with`s of its own function that hold a statement, inmost first."""
        found: List[ast.AST] = []
        for node in self.nodes[: self.nodes.index(statement)]:
            if isinstance(node, _BLOCKS + _SCOPES) and statement in numbered(node):
                found = [node, *found] if isinstance(node, _BLOCKS) else []
        return found


def used_values(node: ast.AST, scope: Mapping[str, Any], kinds: Kinds) -> Dict[str, Any]:
    """Returns what a piece of code takes from `scope`, by its name there.

    From a module or a plain object of the user's it takes only the attributes that it names, as
    "config.size".
    """
    free = _free_names(node) & set(scope)
    found: Dict[str, Any] = {}
    waiting = [node]
    while waiting:
        part = waiting.pop()
        path = _path_of(part)
        if not path:
            waiting += ast.iter_child_nodes(part)
        elif path[0] in free:
            value, length = scope[path[0]], 1
            while path[length:] and path[length] in _own_attributes(value, kinds):
                value, length = vars(value)[path[length]], length + 1
            found[".".join(path[:length])] = value
    if isinstance(node, ast.ClassDef):  # an ORM refers to other classes by their names
        for word in set(re.findall(r"\w+", ast.dump(node))) & set(scope) - {node.name}:
            if isinstance(scope[word], type) and kinds.is_users_code(scope[word]):
                found[word] = scope[word]
    return found


def scope_of(function: types.FunctionType) -> Dict[str, Any]:
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            scope[name] = cell.cell_contents
        except ValueError:  # it is not yet assigned
            scope.pop(name, None)
    return scope


def _own_attributes(value: Any, kinds: Kinds) -> Mapping[str, Any]:
    is_module = isinstance(value, types.ModuleType) and kinds.is_users_code(value)
    return getattr(value, "__dict__", {}) if is_module or kinds.of(value) == OWN else {}


def _path_of(node: ast.AST) -> List[str]:
    """Returns the names in an expression such as `a.b.c`, or an empty list for any other."""
    if isinstance(node, ast.Attribute):
        start = _path_of(node.value)
        return [*start, node.attr] if start else []
    return [node.id] if isinstance(node, ast.Name) else []


def _names(node: ast.AST) -> Set[str]:
    return {name for part in ast.walk(node) for name in _path_of(part)}


def _free_names(node: Any) -> Set[str]:
    """Returns the names that a piece of code may read before it has assigned them."""
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
    module = ast.parse("")
    module.body = [statement]
    try:
        code = compile(module, "", "exec", dont_inherit=True)
    except SyntaxError:  # it has a `return` or a `nonlocal`
        return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    annotations = (getattr(part, "annotation", None) for part in ast.walk(node))
    in_annotations = {name for each in annotations if each for name in _names(each)}
    return set(_read_first(code)) | in_annotations


def _read_first(code: types.CodeType) -> Iterator[str]:
    assigned, inner = set(), []
    for each in dis.get_instructions(code):
        if each.opname == "STORE_NAME":
            assigned.add(each.argval)
        elif each.opname in ("LOAD_NAME", "LOAD_GLOBAL") and each.argval not in assigned:
            yield each.argval
        elif isinstance(each.argval, types.CodeType):
            inner.append(each.argval)
    for each_code in inner:
        yield from _read_first(each_code)
