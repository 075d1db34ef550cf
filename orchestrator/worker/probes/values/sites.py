"""Rewrites the user's code so that each value passes through a hook, and records the data flow.

A site is an expression or a statement. A site's `inputs` list what its value may depend on: other
sites, by number, and variables, by name. `flows` gives the same list for each variable. `~number`
stands for what a call did to its object, apart from what it returned. When in doubt, these lists
include too much.

Line numbers and stack frames stay as they were. Code that a library compiles again from its source
is not watched.
"""

import ast
import re
from collections import Counter, defaultdict
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Set, Union

from ...programs.unseen import called_name

HOOK = "__verdiff_value__"  # HOOK(number, value) returns the value

Input = Union[int, str]
Site = Dict[str, Any]

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
# Not `and`, `or` and `not`: as a test, a wrapped one would ask an operand for its truth twice.
_WATCHED = (ast.Name, ast.Attribute, ast.Subscript, ast.BinOp, ast.Compare, ast.Await)
_UNTOUCHED = ("annotation", "returns", "decorator_list", "pattern", "type_params")
_LONGEST_LABEL = 60
# Values also travel through files, which count as one variable.
_FILES = "the files"
_WRITES = re.compile(
    r"save\w*|dump|(im)?write\w*|to_(csv|pickle|parquet|json|hdf|feather)|tofile|create_dataset"
)
_OPENS_A_STORE = re.compile(r"File|HDFStore|open(_\w+)?|memmap|create_(group|dataset)")
_READS = re.compile(r"load\w*|read\w*|open|restore|genfromtxt|fromfile")


class Hook(NamedTuple):
    site: int
    role: str  # "value", "callee", or "keywords" for what follows `**`


class Program:
    """The watched expressions and statements of all rewritten files, and their data flow."""

    def __init__(self) -> None:
        self.sites: List[Site] = []
        self.hooks: List[Hook] = []
        self.flows: Dict[str, List[Input]] = defaultdict(list)
        self.statements: Dict[str, Dict[int, int]] = {}  # by path and then by first line

    def rewrite(self, tree: ast.Module, path: str, file: str) -> None:
        """Inserts the hooks into a file's syntax tree.

        `file` is a name for the file that is the same on every side.
        """
        _Rewriter(self, tree, file, self.statements.setdefault(path, {})).run()

    def statement_at(self, path: str, line: int) -> Optional[int]:
        starts = self.statements[path]
        return starts.get(max((start for start in starts if start <= line), default=0))


class _Scope:
    def __init__(self, name: str, local: Set[str], outer: Optional["_Scope"]) -> None:
        self.name = name
        self.local = local
        self.outer = outer
        self.called = name.rpartition(".")[2]
        self.control: List[Input] = [f"call of {self.called}", f"jumps in {name}"]

    def variable(self, name: str) -> str:
        """Returns the key of the variable that a name refers to in this scope.

        All globals, attributes and functions with the same name count as one variable, even in
        different files.
        """
        if name in self.local:
            return f"{self.name}:{name}"
        return self.outer.variable(name) if self.outer else name


class _Rewriter:
    def __init__(
        self, program: Program, tree: ast.Module, file: str, statements: Dict[int, int]
    ) -> None:
        self._program, self._tree, self._file, self._statements = program, tree, file, statements
        self._flows = program.flows
        self._scope = _Scope("", set(), None)
        self._class = ""
        self._labels: Dict[str, int] = Counter()
        self._line = 1  # of the statement
        imports = [n for n in ast.walk(tree) if isinstance(n, (ast.Import, ast.ImportFrom))]
        self._modules = {
            alias.asname or alias.name.partition(".")[0]
            for node in imports
            if isinstance(node, ast.Import)
            for alias in node.names
        }
        self._stores = set(_stores(tree))
        sources = [getattr(n, "module", None) or a.name for n in imports for a in n.names]
        # Numba compiles a function from its bytecode, in which it cannot call the hook.
        self._enters_functions = not any(name.startswith("numba") for name in sources)

    def run(self) -> None:
        body = self._tree.body
        start = int(ast.get_docstring(self._tree) is not None)
        while start < len(body) and getattr(body[start], "module", "") == "__future__":
            start += 1
        # As a global, the hook goes along when a function is pickled by value.
        body[start:] = ast.parse(f"{HOOK} = {HOOK}").body + self._block(body[start:])

    def _block(self, body: List[ast.stmt]) -> List[ast.stmt]:
        return [new for node in body for new in self._statement(node)]

    def _statement(self, node: Any) -> List[ast.stmt]:
        if _is_ours(node) or type(node).__name__ == "TypeAlias":
            return [node]
        self._line = node.lineno
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                self._flow(self._scope.variable(alias.asname or alias.name), [alias.name])
            return [node]
        if isinstance(node, ast.ClassDef):
            outer, self._class = self._class, node.name
            node.body = self._block(node.body)
            self._class = outer
            return [node]
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            self._function(node)
            return [node]
        changed = list(_may_change(node))
        site = self._site(node, type(node).__name__, list(self._scope.control))
        self._statements[node.lineno] = site
        targets = (each for each in getattr(node, "targets", ()) if isinstance(each, ast.Subscript))
        if any(_root(target) in self._stores for target in targets):
            self._flow(_FILES, [~site])
            self._program.sites[site]["writes"] = True
        self._parts(node, site)
        after = [
            ast.copy_location(ast.Expr(value=self._changed(name, site, node)), node)
            for name in changed
            if name not in self._modules
        ]
        return [node, *map(ast.fix_missing_locations, after)]

    def _parts(self, node: Any, site: int) -> None:
        """Rewrites a statement's expressions and its nested blocks.

        The statement's own expressions are recorded as inputs of the variables that it assigns, and
        of the statements in its blocks.
        """
        inputs = self._program.sites[site]["inputs"]
        clauses = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        blocks = [
            (clause, field)
            for clause in clauses
            for field in ("body", "orelse", "finalbody")
            if getattr(clause, field, None)
        ]
        jumps = bool(blocks) and any(isinstance(part, _JUMPS) for part in ast.walk(node))
        inputs += self._children(node, ("body", "orelse", "finalbody", "handlers", "cases"))
        holders = [node, *getattr(node, "items", ())]
        for holder in holders:
            for field in ("target", "optional_vars"):
                self._assign(getattr(holder, field, None), [site])
        for target in getattr(node, "targets", ()):
            self._assign(target, [site])
        if isinstance(node, ast.Return):
            self._flow(self._scope.called, [site])
        if jumps and isinstance(node, ast.If):
            self._flow(f"jumps in {self._scope.name}", [site])
        self._scope.control.append(site)
        for clause, field in blocks:
            setattr(clause, field, self._block(getattr(clause, field)))
        self._scope.control.pop()

    def _function(self, node: Any) -> List[Input]:
        """Rewrites a function's body.

        For a lambda, it returns the sites that the result depends on. For a `def`, it returns an
        empty list.
        """
        if not self._enters_functions:
            return []
        outer, outer_class = self._scope, self._class
        own = getattr(node, "name", "<lambda>")
        parameters = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        name = ".".join(filter(None, (outer.name, outer_class, own)))
        self._scope, self._class = _Scope(name, {*parameters, *_assigned(node)}, outer), ""
        variables = [self._scope.variable(each) for each in parameters]
        # Calling a class runs `__init__`, and calling an instance one of the others.
        entered = own in ("__init__", "__call__", "call", "forward") and outer_class
        for variable in variables:
            self._flow(variable, [f"arguments of {own}", f"arguments of {entered or own}"])
        inputs: List[Input] = []
        if isinstance(node, ast.Lambda):
            node.body = self._expression(node.body, inputs)
        else:
            node.body = self._block(node.body)
            if outer_class:  # an instance holds what its methods leave in it
                self._flow(outer_class, [own, *variables[:1]])
            self._flow(outer.variable(own), [own])
        self._scope, self._class = outer, outer_class
        return inputs

    def _children(self, node: ast.AST, skipped: Any = ()) -> List[Input]:
        """Rewrites the expressions below a node, and returns the sites that the node depends on."""
        inputs: List[Input] = []
        for field, value in ast.iter_fields(node):
            if field in _UNTOUCHED or field in skipped:
                continue
            if isinstance(value, list):
                value[:] = [self._expression(each, inputs) for each in value]
            else:
                setattr(node, field, self._expression(value, inputs))
        return inputs

    def _expression(self, node: Any, inputs: List[Input]) -> Any:
        """Returns the rewritten expression, and adds the sites that give its value to `inputs`."""
        if not isinstance(node, ast.AST):
            return node
        if _is_ours(node):
            inputs += self._children(node, ("func",))
        elif isinstance(node, ast.Lambda):
            inputs += self._function(node)
        elif not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            inputs += self._children(node, ("value",))  # what is assigned to is not read
        elif isinstance(node, ast.Call):
            return self._call(node, inputs)
        elif isinstance(node, (*_WATCHED, *_COMPREHENSIONS)):
            if isinstance(node, ast.Name) and node.id in self._modules:
                return node
            site = self._site(node, _label(node), self._read(node))
            self._program.sites[site]["inputs"] += self._children(node)
            inputs.append(site)
            return self._hooked(node, site, "value")
        else:
            own = self._children(node)
            inputs += own
            self._assign(getattr(node, "target", None), own)  # a comprehension's, or `:=`
            if isinstance(node, (ast.Yield, ast.YieldFrom)):
                self._flow(self._scope.called, own)
        return node

    def _call(self, node: ast.Call, inputs: List[Input]) -> ast.expr:
        called = called_name(node)
        receiver = node.func.value if isinstance(node.func, ast.Attribute) else None
        changes = _variables(receiver)
        site = self._site(node, _label(node), self._read(node.func))
        details = self._program.sites[site]
        if isinstance(node.func, (ast.Name, ast.Attribute)):
            details["inputs"] += self._children(node.func)
        else:
            node.func = self._expression(node.func, details["inputs"])
        arguments = self._children(node, ("func",))
        details["inputs"] += arguments
        starred = any(isinstance(each, ast.Starred) for each in node.args)
        details.update(
            called=called,
            positional=None if starred else len(node.args),
            keywords=[each.arg for each in node.keywords if each.arg],
        )
        for keyword in node.keywords:
            if keyword.arg is None:
                keyword.value = self._hooked(keyword.value, site, "keywords")
        node.func = self._hooked(node.func, site, "callee")
        self._flow(f"arguments of {called}", arguments)
        self._flow(f"call of {called}", self._scope.control)
        self._change(changes, [~site, *self._scope.control])
        if _WRITES.fullmatch(called):
            self._flow(_FILES, [~site])
            details["writes"] = True
        elif _READS.fullmatch(called):
            details["inputs"].append(_FILES)
        inputs.append(site)
        return self._hooked(node, site, "value")

    def _read(self, node: ast.AST) -> List[Input]:
        if isinstance(node, ast.Name):
            return [self._scope.variable(node.id)]
        return [node.attr] if isinstance(node, ast.Attribute) else []

    def _changed(self, name: str, statement: int, place: ast.AST) -> ast.expr:
        """Returns a new expression that passes the variable `name` to the hook.

        It is put after a statement that may have changed the variable in place.
        """
        node = ast.copy_location(ast.Name(id=name, ctx=ast.Load()), place)
        site = self._site(node, name, [statement, self._scope.variable(name)])
        self._flow(self._scope.variable(name), [site])
        return self._hooked(node, site, "value")

    def _assign(self, target: Any, inputs: List[Input]) -> None:
        for each in getattr(target, "elts", ()):
            self._assign(each, inputs)
        if isinstance(target, ast.Starred):
            self._assign(target.value, inputs)
        elif isinstance(target, ast.Name):
            self._flow(self._scope.variable(target.id), inputs)
        else:
            self._change(_variables(target), inputs)

    def _change(self, chain: List[str], inputs: List[Input]) -> None:
        """Notes that `inputs` flow into `chain`: a variable and the attributes that follow it."""
        if chain and chain[0] not in self._modules:
            for variable in (self._scope.variable(chain[0]), *chain[1:]):
                self._flow(variable, inputs)

    def _flow(self, variable: str, inputs: List[Input]) -> None:
        self._flows[variable] += inputs

    def _site(self, node: Any, label: str, inputs: List[Input]) -> int:
        # Not by line, so that the sites of two revisions of a file still match.
        key = f"{self._file}|{self._scope.name}|{label}"
        self._labels[key] += 1
        # In a chain of methods over several lines, the line of this one.
        named = getattr(node, "func", node)
        line = getattr(named, "end_lineno", 0) if isinstance(named, ast.Attribute) else node.lineno
        self._program.sites.append(
            {
                "key": f"{key}|{self._labels[key]}",
                "file": self._file,
                "line": max(line or node.lineno, self._line),
                "function": self._scope.name,
                "label": label if len(label) <= _LONGEST_LABEL else "..." + label[-_LONGEST_LABEL:],
                "inputs": inputs,
            }
        )
        return len(self._program.sites) - 1

    def _hooked(self, node: ast.expr, site: int, role: str) -> ast.expr:
        call: Any = ast.parse(f"{HOOK}({len(self._program.hooks)})", mode="eval").body
        self._program.hooks.append(Hook(site, role))
        for part in ast.walk(call):
            ast.copy_location(part, node)
        call.args.append(node)
        hooked: ast.expr = call
        return hooked


def _stores(tree: ast.AST) -> Iterator[str]:
    """Yields the names that are given a file which is written by assigning to its items."""
    for node in ast.walk(tree):
        value = getattr(node, "context_expr", None) or getattr(node, "value", None)
        names = getattr(node, "targets", None) or [getattr(node, "optional_vars", None)]
        if isinstance(value, ast.Call) and _OPENS_A_STORE.fullmatch(called_name(value)):
            yield from (each.id for each in names if isinstance(each, ast.Name))


def _is_ours(node: Any) -> bool:
    """Returns whether the node is a call or an assignment that the runner put there."""
    if isinstance(node, ast.Expr):
        node = node.value
    node = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "func", node)
    return _root(node).startswith("__verdiff")


def _root(node: Any) -> str:
    return next(iter(_variables(node)), "")


def _variables(node: Any) -> List[str]:
    """Returns the names along a chain: self, rows and total for `self.rows[0].total`."""
    if isinstance(node, ast.Name):
        return [node.id]
    chain = _variables(node.value) if isinstance(node, (ast.Attribute, ast.Subscript)) else []
    return [*chain, node.attr] if chain and isinstance(node, ast.Attribute) else chain


def _may_change(node: ast.stmt) -> Iterator[str]:
    """Yields the names of the variables that a statement may change in place.

    Examples are `x += 1`, `x[0] = 1` and `x.sort()`. No expression in them gives the new value.
    """
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield node.target.id
    elif isinstance(node, (ast.Assign, ast.AugAssign)):
        for target in getattr(node, "targets", None) or [getattr(node, "target", None)]:
            if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
                yield target.value.id
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        call = node.value
        given = [getattr(call.func, "value", None), *call.args, *(k.value for k in call.keywords)]
        if getattr(call.func, "id", "") != "print":
            yield from (each.id for each in given if isinstance(each, ast.Name))


def _assigned(function: ast.AST) -> Set[str]:
    parts = list(ast.walk(function))
    shared = {n for p in parts if isinstance(p, (ast.Global, ast.Nonlocal)) for n in p.names}
    return {p.id for p in parts if isinstance(p, ast.Name) and type(p.ctx) is ast.Store} - shared


def _label(node: Any) -> str:
    """Returns a short text for an expression, such as `model.fit(...)`.

    The text holds names only, since a literal may be a secret.
    """
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return f"{_label(node.value)}.{node.attr}"
    if isinstance(node, ast.Call):
        return _label(node.func) + ("(...)" if node.args or node.keywords else "()")
    if isinstance(node, ast.Subscript):
        return f"{_label(node.value)}[...]"
    if isinstance(node, ast.BinOp):
        return f"({_label(node.left)} {_OPERATORS[type(node.op).__name__]} {_label(node.right)})"
    if isinstance(node, ast.Compare):
        sign = _OPERATORS[type(node.ops[0]).__name__]
        return f"({_label(node.left)} {sign} {_label(node.comparators[0])})"
    return "[... for ...]" if isinstance(node, _COMPREHENSIONS) else "..."


_OPERATORS = {
    "Add": "+", "Sub": "-", "Mult": "*", "MatMult": "@", "Div": "/", "FloorDiv": "//", "Mod": "%",
    "Pow": "**", "LShift": "<<", "RShift": ">>", "BitOr": "|", "BitXor": "^", "BitAnd": "&",
    "Eq": "==", "NotEq": "!=", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">=",
    "Is": "is", "IsNot": "is not", "In": "in", "NotIn": "not in",
}  # fmt: skip
