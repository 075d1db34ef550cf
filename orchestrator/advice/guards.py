"""Recognises code that is inside a loop but runs only once, such as lazy initialisation."""

import ast
from collections.abc import Sequence


def last_statement(block: Sequence[ast.stmt]) -> ast.stmt | None:
    last = block[-1] if block else None
    return last_statement(last.body) if isinstance(last, ast.With) else last


def is_single_pass(iterable: ast.expr) -> bool:
    match iterable:
        case ast.Call(func=ast.Name(id="range"), args=[ast.Constant(value=1)]):
            return True
        case ast.Call(func=ast.Attribute(attr="take"), args=[ast.Constant(value=1)]):
            return True
        case ast.Call(func=ast.Name(id="enumerate"), args=[inner]):
            return is_single_pass(inner)
        case ast.List(elts=[only]) | ast.Tuple(elts=[only]):
            return not isinstance(only, ast.Starred)
    return False


def runs_once(test: ast.expr, block: Sequence[ast.stmt], when: bool) -> bool:
    """Returns whether a branch of an `if` statement runs only once, even inside a loop.

    `block` is the branch. It is entered if `test` has the truth value `when`. Two patterns are
    recognised: `if self.session is None: self.session = ...` in its many spellings, and
    `if i == 0`.
    """
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            return runs_once(inner, block, not when)
        case ast.BoolOp(values=parts):
            return any(runs_once(part, block, when) for part in parts)
        case ast.Compare(left=ast.Name(), ops=[ast.Eq()], comparators=[ast.Constant(0 | 1)]):
            return when
        case ast.Compare(ops=[ast.In() | ast.NotIn() as operator], comparators=[cache]):
            return when == isinstance(operator, ast.NotIn) and _assigns(block, last_word(cache))
        case ast.Call(func=ast.Name(id="hasattr"), args=[_, ast.Constant(str(name))]):
            return not when and _assigns(block, name)
        case ast.Compare(left=subject, ops=[operator], comparators=[ast.Constant(None)]):
            missing = when == isinstance(operator, ast.Is | ast.Eq)
            return missing and _assigns(block, last_word(subject))
        case ast.Name() | ast.Attribute():
            return _assigns(block, last_word(test), flag_only=when)
    return False


def last_word(node: ast.AST) -> str:
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word):
            return word
        case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(str(word)), *_]):
            return word
        case ast.Subscript(value=inner) | ast.Call(func=inner):
            return last_word(inner)
    return ""


def _assigns(block: Sequence[ast.stmt], name: str, flag_only: bool = False) -> bool:
    for statement in block:
        if isinstance(statement, ast.With | ast.Try | ast.If):
            if _assigns(statement.body, name, flag_only):
                return True
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if any(name == last_word(part) for whole in targets for part in _parts(whole)) and (
                not flag_only or isinstance(statement.value, ast.Constant)
            ):
                return True
    return False


def _parts(target: ast.expr) -> list[ast.expr]:
    return target.elts if isinstance(target, ast.Tuple) else [target]
