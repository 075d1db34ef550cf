"""Turns the expressions of one function into values, and records its calls."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.advice.guards import is_single_pass, last_word
from orchestrator.advice.values import (
    UNKNOWN,
    Attribute,
    Call,
    Collection,
    Computed,
    Constant,
    Element,
    Free,
    Instance,
    Item,
    Loop,
    Parameter,
    SourceFunction,
    Value,
    either,
)

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


class ExpressionReader(ABC):
    """`names` holds what each local name, and each attribute of one, has at the current point."""

    def __init__(self, function: SourceFunction) -> None:
        self.function = function
        self.names: dict[str, Value] = {}
        self.outer_names: dict[str, SourceFunction] = {}
        self.loop: Loop | None = None
        self.once = False
        self.unless_given: Parameter | None = None
        self.statement = (0, 0)

    @abstractmethod
    def read_function(self, node: ast.Lambda) -> SourceFunction: ...

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(id=name):
                return self.names.get(name) or Free(name, self.function)
            case ast.Attribute(value=base, attr=name):
                known = isinstance(base, ast.Name) and self.names.get(f"{base.id}.{name}")
                return known or Attribute(self.value(base), name)
            case ast.Constant(value=constant):
                return Constant(constant)
            case ast.Call():
                return self._call(node)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return Collection([self.value(part) for part in parts])
            case ast.Subscript(value=base, slice=index):
                container, key = self.value(base), self.value(index)
                return Item(container, key.value if isinstance(key, Constant) else key)
            case ast.BinOp(left=left, right=right):
                return Computed([self.value(left), self.value(right)], True, self.loop)
        return self._rarer_value(node)

    def _rarer_value(self, node: ast.expr) -> Value:
        match node:
            case ast.Lambda():
                return self.read_function(node)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                self.value(test)
                return either(self.value(body), self.value(orelse))
            case ast.BoolOp(op=ast.Or(), values=[first, *fallbacks]):
                # `session or tf.Session()` makes one only where there is none yet.
                given = self.value(first)
                with self.guarded_by(first):
                    return either(given, *map(self.value, fallbacks))
            case ast.Dict(keys=keys, values=parts):
                read = [self.value(key) if key else UNKNOWN for key in keys]
                return Collection(
                    [self.value(part) for part in parts],
                    [key.value if isinstance(key, Constant) else key for key in read],
                )
            case ast.NamedExpr(target=target, value=inner):
                self.assign(target, assigned := self.value(inner))
                return assigned
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
        children = ast.iter_child_nodes(node)
        return Computed([self.value(child) for child in children if isinstance(child, ast.expr)])

    @contextmanager
    def guarded_by(self, test: ast.expr) -> Iterator[None]:
        """For code that fills in whatever `test` found missing."""
        saved = self.loop, self.once, self.unless_given
        tested = (self.names.get(n.id) for n in ast.walk(test) if isinstance(n, ast.Name))
        subject = next(tested, None)
        self.unless_given = subject if isinstance(subject, Parameter) and subject.default else None
        self.loop, self.once = None, True
        yield
        self.loop, self.once, self.unless_given = saved

    def _call(self, node: ast.Call) -> Call:
        callee = self.value(node.func)
        args = [self.value(arg) for arg in node.args]
        keywords = {keyword.arg: self.value(keyword.value) for keyword in node.keywords}
        if isinstance(callee, Free) and callee.name == "map" and len(args) > 1:
            # The builtin is a loop that calls its first argument.
            outer = self.loop
            element = self.enter_loop(node, node.lineno, node.args[1], args[1])
            self.record(node.args[0], args[0], [element], {}, node)
            self.loop = outer
        return self.record(node.func, callee, args, keywords, node)

    def record(
        self,
        written: ast.expr,
        callee: Value,
        args: list[Value],
        keywords: dict[str | None, Value],
        node: ast.expr,
    ) -> Call:
        # In a chain over several lines, a method is on the line where its name ends.
        line = written.end_lineno if isinstance(written, ast.Attribute) else written.lineno
        call = Call(
            callee=callee,
            name=last_word(written),
            args=args,
            keywords=keywords,
            node=node,
            line=line or node.lineno,
            statement=self.statement,
            function=self.function,
            loop=self.loop,
            once=self.once,
            unless_given=self.unless_given,
        )
        self.function.calls.append(call)
        loop = self.loop
        while loop:
            loop.calls.append(call)
            loop = loop.parent
        return call

    def enter_loop(self, node: ast.AST, line: int, over: ast.expr, iterable: Value | None) -> Value:
        """Returns the loop's variable. The caller restores `self.loop`."""
        if is_single_pass(over):
            return Item(iterable or UNKNOWN)
        self.loop = Loop(node, line, self.function, self.loop, iterable)
        self.function.module.loops.append(self.loop)
        return Element(self.loop)

    def _comprehension(self, node: _Comprehension) -> Value:
        names, loop = self.names, self.loop
        self.names = dict(names)
        for clause in node.generators:
            element = self.enter_loop(node, node.lineno, clause.iter, self.value(clause.iter))
            self.assign(clause.target, element)
            for condition in clause.ifs:
                self.value(condition)
        result = self.value(node.value if isinstance(node, ast.DictComp) else node.elt)
        self.names, self.loop = names, loop
        return Collection([result], [UNKNOWN])

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self.names[name] = value
                if name in self.outer_names:
                    self.outer_names[name].rebound.setdefault(name, []).append(value)
            case ast.Attribute(value=ast.Name(id=base), attr=name):
                self.names[f"{base}.{name}"] = value
                if isinstance(owner := self.names.get(base), Instance):
                    owner.of.members.setdefault(name, []).append(value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for position, part in enumerate(parts):
                    self.assign(part, Item(value, position))
            case ast.Starred(value=inner):
                self.assign(inner, UNKNOWN)
            case _:
                self.value(target)
