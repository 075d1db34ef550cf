"""Rewrites the user's code so that a hook sees each operation, with its operands and its result.

The hook only passes values on, so the code runs in its own frames and on its own lines.
"""

import ast
import sys
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

HOOK = "__verdiff_scene__"  # HOOK(slot, value) returns the value, and HOOK[key] the key
RESULT = -1  # the position of an operation's result among its operands

_OPERATORS: Dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.MatMult: "@", ast.Div: "/", ast.Pow: "**",
    ast.FloorDiv: "//", ast.Mod: "%", ast.LShift: "<<", ast.RShift: ">>", ast.USub: "-",
    ast.BitOr: "|", ast.BitXor: "^", ast.BitAnd: "&", ast.Invert: "~", ast.In: "in",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# A program may read annotations as text, and a pattern is no expression.
_LEFT_ALONE = ("annotation", "returns", "pattern", "type_params")


def numbered(tree: ast.AST) -> List[ast.AST]:
    """Returns a module's statements and lambdas, in an order that every Python agrees on."""
    found: List[ast.AST] = []
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, (ast.stmt, ast.Lambda)):
            found.append(node)
        waiting += reversed(list(ast.iter_child_nodes(node)))
    return found


def own_lines(statement: ast.AST) -> range:
    """Returns the lines of a statement, without those of the statements in its blocks."""
    lines, waiting = [], [statement]
    while waiting:
        node = waiting.pop()
        lines.append(getattr(node, "lineno", None))
        if node is not statement or not hasattr(node, "body"):
            lines.append(getattr(node, "end_lineno", None))
        inner = ast.iter_child_nodes(node)
        waiting += [each for each in inner if isinstance(each, ast.expr) or _is_part(each)]
    known = [line for line in lines if line]
    return range(min(known), max(known) + 1)


def _is_part(node: ast.AST) -> bool:
    return not isinstance(node, ast.stmt) and not hasattr(node, "body")


class Statement(NamedTuple):
    path: str
    lines: range


class Site:
    """One operation in the user's source.

    `template` is its code, with `{0}` and so on for the operands. `kind` is "call", "attribute",
    "item", "operator", "store", "import", "class", or the "start" or "end" of a statement.
    """

    def __init__(self, kind: str, template: str, count: int, statement: Statement) -> None:
        self.kind, self.template, self.statement = kind, template, statement
        self.operands: List[Any] = [None] * count  # of the pass that is under way
        self.is_discarded = kind == "store"  # nothing uses its result
        self.is_in_lambda = False
        self.began: Optional[float] = None  # when all its operands were ready
        self.files: Dict[str, Any] = {}  # the state of those that they named, at that time
        self.passes = 0
        self.seconds = 0.0


Slot = Tuple[Site, int]


class Rewriter(ast.NodeTransformer):
    """Inserts the hook into one module, and appends to `slots` what each of its numbers means.

    The statement on the line `focus`, if there is one, also announces its start and its end.
    """

    def __init__(self, path: str, slots: List[Slot], focus: Optional[int]) -> None:
        self._path, self._slots, self._focus = path, slots, focus
        self._statement = Statement(path, range(0))
        self._discarded: Optional[ast.AST] = None
        self._lambdas = 0
        self._closed: Tuple[type, ...] = ()

    def rewrite(self, tree: ast.Module) -> None:
        imports = (n for n in ast.walk(tree) if isinstance(n, (ast.Import, ast.ImportFrom)))
        if any("numba" in ast.dump(each) for each in imports):
            self._closed = _FUNCTIONS  # Numba cannot compile a call of the hook
        start = int(ast.get_docstring(tree) is not None)
        while start < len(tree.body) and getattr(tree.body[start], "module", "") == "__future__":
            start += 1
        # As a global, the hook goes along when a function is pickled by value.
        own = ast.parse(f"{HOOK} = {HOOK}").body
        tree.body[start:] = own + self._block(tree.body[start:])
        ast.fix_missing_locations(tree)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, self._closed):
            return node
        self._lambdas += isinstance(node, ast.Lambda)
        for field, value in ast.iter_fields(node):
            if field in _LEFT_ALONE:
                continue
            if isinstance(value, ast.AST):
                setattr(node, field, self.visit(value))
            elif isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                value[:] = self._block(value)
            elif isinstance(value, list):
                value[:] = [self.visit(e) if isinstance(e, ast.AST) else e for e in value]
        self._lambdas -= isinstance(node, ast.Lambda)
        return node

    def _block(self, statements: Sequence[ast.stmt]) -> List[ast.stmt]:
        outer, found = self._statement, []
        for node in statements:
            if _is_ours(getattr(getattr(node, "value", None), "func", None)):
                found.append(node)
                continue
            self._statement = Statement(self._path, own_lines(node))
            self._discarded = node.value if isinstance(node, ast.Expr) else None
            if self._focus in self._statement.lines:
                found.append(self._told(self._site("start", "", 0), "None", node))
            own = self._statement
            if isinstance(node, ast.ClassDef):  # a library's metaclass may take long over it
                site = self._site("class", node.name, 1)
                found += [self._told(site, "None", node, 0), self.visit(node)]
                found.append(self._told(site, node.name, node))
            else:
                found += [self.visit(node), *self._after(node)]
            if self._focus in own.lines:
                found.append(self._told(self._site("end", "", 0), "None", node))
        self._statement = outer
        return found

    def _after(self, node: ast.stmt) -> Iterator[ast.stmt]:
        """Yields the statements that tell the hook what `node` has imported or stored."""
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                template = alias.name if alias.asname else f"{top} {alias.name}"
                yield self._told(self._site("import", template, 0), alias.asname or top, node)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in (each for each in node.names if each.name != "*"):
                site = self._site("import", f"{node.module}:{alias.name}", 0)
                yield self._told(site, alias.asname or alias.name, node)
        elif isinstance(node, ast.FunctionDef):
            node.decorator_list = [self._decorator(each) for each in node.decorator_list]
        elif isinstance(node, ast.Assign) and len(node.targets) == 1:
            yield from self._store(node, node.targets[0])

    def _decorator(self, node: ast.expr) -> ast.expr:
        """Returns a decorator that does as `node` does, by a call that the hook sees."""
        made: Any = ast.parse("lambda d: lambda f: d(f)", mode="eval").body
        for part in ast.walk(made):
            ast.copy_location(part, node)
        made.body.body = self.visit(made.body.body)
        return ast.copy_location(ast.Call(func=made, args=[node], keywords=[]), node)

    def _store(self, node: ast.Assign, target: ast.expr) -> Iterator[ast.stmt]:
        if isinstance(target, ast.Attribute):
            site = self._site("store", f"{{1}}.{target.attr} = {{0}}", 2)
        elif isinstance(target, ast.Subscript):
            site = self._site("store", "{1}[{2}] = {0}", 3)
            self._watch_key(site, 2, target)
        else:
            return
        node.value = self._hooked(site, 0, node.value)
        target.value = self._hooked(site, 1, target.value)
        yield self._told(site, "None", node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_discarded = node is self._discarded
        self.generic_visit(node)
        if _is_ours(node.func):
            return node
        holders: List[Any] = [*node.args, *node.keywords]
        marks = ["*" if isinstance(each, ast.Starred) else "" for each in node.args]
        marks += [f"{each.arg}=" if each.arg else "**" for each in node.keywords]
        listed = ", ".join(f"{mark}{{{n}}}" for n, mark in enumerate(marks, start=1))
        site = self._site("call", f"{{0}}({listed})", 1 + len(marks))
        site.is_discarded = is_discarded
        node.func = self._hooked(site, 0, node.func)
        for position, holder in enumerate(holders, start=1):
            if isinstance(holder, (ast.Starred, ast.keyword)):
                holder.value = self._hooked(site, position, holder.value)
            else:
                node.args[position - 1] = self._hooked(site, position, holder)
        return self._hooked(site, RESULT, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        site = self._site("attribute", f"{{0}}.{node.attr}", 1)
        node.value = self._hooked(site, 0, node.value)
        return self._hooked(site, RESULT, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        site = self._site("item", "{0}[{1}]", 2)
        node.value = self._hooked(site, 0, node.value)
        self._watch_key(site, 1, node)
        return self._hooked(site, RESULT, node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        site = self._site("operator", f"({{0}} {_OPERATORS[type(node.op)]} {{1}})", 2)
        node.left, node.right = self._hooked(site, 0, node.left), self._hooked(site, 1, node.right)
        return self._hooked(site, RESULT, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        sign = _OPERATORS.get(type(node.op))
        if not sign:
            return node
        site = self._site("operator", f"({sign}{{0}})", 1)
        node.operand = self._hooked(site, 0, node.operand)
        return self._hooked(site, RESULT, node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        sign = _OPERATORS.get(type(node.ops[0]))
        if not sign or node.ops[1:]:
            return node
        site = self._site("operator", f"({{0}} {sign} {{1}})", 2)
        node.left = self._hooked(site, 0, node.left)
        node.comparators = [self._hooked(site, 1, node.comparators[0])]
        return self._hooked(site, RESULT, node)

    def _watch_key(self, site: Site, position: int, node: Any) -> None:
        key = ast.Subscript(value=ast.Name(HOOK, ast.Load()), slice=node.slice, ctx=ast.Load())
        node.slice = self._hooked(site, position, ast.copy_location(key, node))
        if sys.version_info < (3, 9):
            node.slice = ast.Index(node.slice)

    def _site(self, kind: str, template: str, count: int) -> Site:
        site = Site(kind, template, count, self._statement)
        site.is_in_lambda = self._lambdas > 0
        return site

    def _hooked(self, site: Site, position: int, value: ast.expr) -> ast.expr:
        self._slots.append((site, position))
        call: Any = ast.parse(f"{HOOK}({len(self._slots) - 1})", mode="eval").body
        for part in ast.walk(call):
            ast.copy_location(part, value)
        call.args.append(value)
        hooked: ast.expr = call
        return hooked

    def _told(self, site: Site, code: str, beside: ast.stmt, position: int = RESULT) -> ast.stmt:
        value = ast.copy_location(ast.parse(code, mode="eval").body, beside)
        return ast.copy_location(ast.Expr(self._hooked(site, position, value)), beside)


def _is_ours(callee: Optional[ast.AST]) -> bool:
    return str(getattr(callee, "id", "")).startswith("__verdiff")
