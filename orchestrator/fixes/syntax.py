"""Edits a libcst syntax tree, so that every other character of the file stays unchanged."""

import ast
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst

Statements = tuple[cst.BaseStatement, ...]

_SPACE = cst.SimpleWhitespace(" ")
_NO_SPACE = cst.SimpleWhitespace("")


@dataclass(frozen=True, eq=False)
class Edit:
    """One change to a node in the syntax tree of one of the user's files.

    `before` and `after` insert statements beside the node, and `removes` deletes the node. These
    three apply only to a statement, or to one name in an `import`.
    """

    file: str  # relative to the workload's home
    node: cst.CSTNode
    change: Callable[[Any], cst.CSTNode] | None = None  # gets the node with its inner edits made
    before: Statements = ()
    after: Statements = ()
    removes: bool = False
    claims: frozenset[cst.CSTNode] = frozenset()  # moved or replaced, and so closed to other fixes

    def clashes_with(self, other: "Edit") -> bool:
        return self.node in other.claims or other.node in self.claims


def applied(
    module: cst.Module, edits: Sequence[Edit], entered: Container[cst.CSTNode]
) -> cst.Module:
    """Returns a module's syntax tree with the edits made.

    `entered` must hold every node that contains an edited node. Other nodes are not searched.
    """
    return module.visit(_Editor(edits, entered))


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Yields a syntax tree node and all its descendants, in source order."""
    waiting = [node]
    while waiting:
        yield (each := waiting.pop())
        waiting += reversed(each.children)


def names_in(*nodes: cst.CSTNode) -> set[str]:
    """Returns the names that syntax trees use or define, except a `from … import` module."""
    parts = [part for node in nodes for part in walk(node)]
    sources = (each.module for each in parts if isinstance(each, cst.ImportFrom) and each.module)
    unbound = {part for each in sources for part in walk(each)}
    return {each.value for each in parts if isinstance(each, cst.Name) and each not in unbound}


def with_keyword(call: cst.Call, name: str, value: str) -> cst.Call:
    """Returns the call with `name=value` appended, ahead of any trailing comma and comment."""
    new = cst.Arg(
        cst.parse_expression(value), cst.Name(name), cst.AssignEqual(_NO_SPACE, _NO_SPACE)
    )
    if not call.args:
        new = new.with_changes(whitespace_after_arg=call.whitespace_before_args)
        return call.with_changes(args=[new], whitespace_before_args=_NO_SPACE)
    *others, last = call.args
    new = new.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    last = last.with_changes(
        value=_beside_others(last.value),
        comma=cst.Comma(whitespace_after=_SPACE),
        whitespace_after_arg=_NO_SPACE,
    )
    return call.with_changes(args=[*others, last, new])


def with_only(call: cst.Call, function: cst.BaseExpression, value: cst.BaseExpression) -> cst.Call:
    """Returns `function(value)` in place of a call, and keeps the dropped arguments' comments."""
    kept = {each for part in (function, value, *call.lpar, *call.rpar) for each in walk(part)}
    left = [each for each in walk(call) if isinstance(each, cst.Comment) and each not in kept]
    closing: cst.BaseParenthesizableWhitespace = _NO_SPACE
    if left:
        first = cst.TrailingWhitespace(cst.SimpleWhitespace("  "), left[0])
        others = [cst.EmptyLine(comment=each) for each in left[1:]]
        closing = cst.ParenthesizedWhitespace(first, others, indent=True)
    argument = cst.Arg(value, whitespace_after_arg=closing)
    return cst.Call(function, [argument], call.lpar, call.rpar)


def followed_by(call: cst.Call, method: str) -> cst.Call:
    """Returns the syntax tree of `call.method()`, inside any parentheses that `call` had."""
    bare = call.with_changes(lpar=(), rpar=())
    return cst.Call(cst.Attribute(bare, cst.Name(method)), (), call.lpar, call.rpar)


def quoted_within(literal: str, strings: Sequence[cst.FormattedString]) -> str | None:
    """Returns a literal's source with quotes that are valid inside the given f-strings.

    Before Python 3.12, an f-string cannot contain its own kind of quote. Returns None if the
    literal cannot be written there.
    """
    if not strings or not isinstance(parsed := cst.parse_expression(literal), cst.SimpleString):
        return None if strings and {*literal} & {*"'\""} else literal
    free = [mark for mark in "'\"" if all(each.quote != mark for each in strings)]
    if not free or {*parsed.raw_value} & {*"'\"\\#"}:
        return None
    return f"{parsed.prefix}{free[0]}{parsed.raw_value}{free[0]}"


def numbered_sites(module: cst.Module) -> list[cst.Call | cst.Decorator]:
    """Returns a module's calls and argument-less decorators, in the `calls` probe's order.

    The probe numbers them in the order of the `ast` module. To find that order, each libcst node is
    tagged with a numeric subscript, and the tagged code is parsed with `ast`.
    """
    tagger = _Tagger()
    waiting: list[ast.AST] = [ast.parse(module.visit(tagger).code)]
    tags: list[Any] = []
    while waiting:
        node = waiting.pop()
        decorators = getattr(node, "decorator_list", [])
        tags += (each for each in decorators if not isinstance(each, ast.Call))
        if isinstance(node, ast.Call):
            tags.append(node.func)
        waiting += reversed([*ast.iter_child_nodes(node)])
    return [tagger.sites[tag.slice.value] for tag in tags]


def _beside_others(value: cst.BaseExpression) -> cst.BaseExpression:
    """Puts parentheses around a generator argument, so that other arguments can follow it."""
    if isinstance(value, cst.GeneratorExp) and not value.lpar:
        return value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    return value


class _Tagger(cst.CSTTransformer):
    def __init__(self) -> None:
        self.sites: list[cst.Call | cst.Decorator] = []

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.Call):
            return updated_node.with_changes(func=self._tagged(original_node, updated_node.func))
        if isinstance(original_node, cst.Decorator):
            decorator = updated_node.decorator
            if not isinstance(decorator, cst.Call):
                return updated_node.with_changes(decorator=self._tagged(original_node, decorator))
        return updated_node

    def _tagged(self, site: cst.Call | cst.Decorator, callee: Any) -> cst.Subscript:
        number = cst.Index(cst.Integer(str(len(self.sites))))
        self.sites.append(site)
        inner = callee.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        return cst.Subscript(inner, [cst.SubscriptElement(number)])


class _Editor(cst.CSTTransformer):
    def __init__(self, edits: Sequence[Edit], entered: Container[cst.CSTNode]) -> None:
        self._entered = entered
        self._edits: dict[cst.CSTNode, list[Edit]] = {}
        for edit in edits:
            self._edits.setdefault(edit.node, []).append(edit)

    def on_visit(self, node: cst.CSTNode) -> bool:
        return node in self._entered

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        for edit in self._edits.get(original_node, ()):
            updated_node = edit.change(updated_node) if edit.change else updated_node
        if isinstance(original_node, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            imports = (each for each in original_node.body if isinstance(each, cst.Import))
            anchors = [*original_node.body, *(name for each in imports for name in each.names)]
            if any(map(self._is_placed, anchors)):
                return self._spread(original_node, updated_node)
        elif isinstance(original_node, cst.BaseCompoundStatement) and self._is_placed(
            original_node
        ):
            before, after, removes = self._placing(original_node)
            kept = [] if removes else [updated_node]
            return _flattened([*_leading(before, kept), *after])
        return updated_node

    def _placing(self, node: cst.CSTNode) -> tuple[list[Any], list[Any], bool]:
        edits = self._edits.get(node, [])
        before = [each for edit in edits for each in edit.before]
        after = [each for edit in edits for each in edit.after]
        return before, after, any(edit.removes for edit in edits)

    def _is_placed(self, node: cst.CSTNode) -> bool:
        return any(self._placing(node))

    def _spread(self, original: Any, updated: Any) -> Any:
        """Splits a line of simple statements into several lines, where edits insert new statements.

        A one-line body, as in `if x: y`, becomes an indented block. If the whole line is removed,
        its comments are removed too, because the edit that moves the line carries them.
        """
        lines: list[Any] = []
        own: list[int] = []  # which of those hold the line's own statements
        for anchor, small in self._pieces(original, updated):
            before, after, removes = self._placing(anchor)
            lines += before
            if not removes and own and own[-1] == len(lines) - 1:
                lines[-1] = lines[-1].with_changes(body=[*lines[-1].body, small])
            elif not removes:
                own.append(len(lines))
                lines.append(cst.SimpleStatementLine([small]))
            lines += after
        for at in own:
            *others, last = lines[at].body
            last = last.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)
            lines[at] = lines[at].with_changes(body=[*others, last])
        ending = updated.trailing_whitespace
        if own:
            lines[own[-1]] = lines[own[-1]].with_changes(trailing_whitespace=ending)
        if isinstance(original, cst.SimpleStatementSuite):
            return cst.IndentedBlock(lines) if own else cst.IndentedBlock(lines, header=ending)
        if own:
            first = lines[own[0]].with_changes(leading_lines=updated.leading_lines)
            lines[: own[0] + 1] = _leading(lines[: own[0]], [first])
        return _flattened(lines)

    def _pieces(self, original: Any, updated: Any) -> Iterator[tuple[cst.CSTNode, Any]]:
        """Yields each simple statement of a line, with the original node that edits refer to.

        If an edit inserts code beside one name of `import a, b`, the import is split after that
        name.
        """
        for was, now in zip(original.body, updated.body, strict=True):
            start = 0
            names = was.names if isinstance(was, cst.Import) else ()
            for at, alias in enumerate(names):
                if self._is_placed(alias):
                    last = now.names[at].with_changes(comma=cst.MaybeSentinel.DEFAULT)
                    yield alias, now.with_changes(names=[*now.names[start:at], last])
                    start = at + 1
            if not start:
                yield was, now
            elif start < len(names):
                yield was, now.with_changes(names=now.names[start:])


def _leading(new: Sequence[Any], old: Sequence[Any]) -> list[Any]:
    """Returns the statements `new` followed by the statements `old`.

    Blank lines above `old` move above `new`. A comment directly above `old` stays with `old`.
    """
    if not (new and old):
        return [*new, *old]
    lines = old[0].leading_lines
    cut = max((at + 1 for at, line in enumerate(lines) if not line.comment), default=0)
    first = new[0].with_changes(leading_lines=[*lines[:cut], *new[0].leading_lines])
    return [first, *new[1:], old[0].with_changes(leading_lines=lines[cut:]), *old[1:]]


def _flattened(statements: Sequence[Any]) -> Any:
    return cst.FlattenSentinel(statements) if statements else cst.RemoveFromParent()
