"""Reads the statements of a file in order, tracking what each name holds."""

import ast
import warnings
from collections.abc import Sequence
from contextlib import nullcontext

from orchestrator.advice.expressions import ExpressionReader
from orchestrator.advice.guards import last_statement, last_word, runs_once
from orchestrator.advice.silencing import silenced_lines
from orchestrator.advice.values import (
    UNKNOWN,
    Class,
    Computed,
    Imported,
    Instance,
    Module,
    Parameter,
    SourceFunction,
    Value,
    either,
)

_Def = ast.FunctionDef | ast.AsyncFunctionDef
_EXITS = (ast.Return, ast.Raise)
_ANY = ast.Name("BaseException")


def parse(text: str) -> ast.Module:
    """Raises SyntaxError for whatever cannot be parsed."""
    with warnings.catch_warnings():
        # Old code is full of invalid escapes, which are not our subject.
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "nested too deeply") from error


def read_module(path: str, text: str) -> Module:
    module = Module(path, silenced_lines(text))
    top = SourceFunction("<module>", module)
    module.functions.append(top)
    reader = _Reader(top)
    try:
        reader.block(parse(text).body)
    except RecursionError as error:
        raise SyntaxError("nested too deeply") from error
    top.names = reader.names
    return module


class _Reader(ExpressionReader):
    def block(self, statements: Sequence[ast.stmt]) -> None:
        saved = self.loop, self.once
        last = last_statement(statements)
        if isinstance(last, _EXITS):
            self.loop = None
        elif isinstance(last, ast.Break) and self.loop:
            self.loop = self.loop.parent
        for index, node in enumerate(statements):
            self.statement = (node.lineno, node.end_lineno or node.lineno)
            self._statement(node)
            if (
                isinstance(node, ast.If)
                and isinstance(node.body[-1], ast.Return | ast.Continue)
                and runs_once(node.test, statements[index + 1 :], when=False)
            ):
                self.loop, self.once = None, True
        self.loop, self.once = saved

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value=expression):
                self.value(expression)
            case ast.Assign(targets=targets, value=expression):
                value = self.value(expression)
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                self.assign(target, self.value(expression))
            case ast.AugAssign(target=target, value=expression):
                parts = [self.value(target), self.value(expression)]
                self.assign(target, Computed(parts, True, self.loop))
            case ast.Return(value=ast.expr() as expression):
                self.function.returns.append(self.value(expression))
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Global(names=names):
                self.outer_names |= dict.fromkeys(names, self.function.module.functions[0])
            case ast.Nonlocal(names=names):
                self.outer_names |= dict.fromkeys(names, self.function.parent or self.function)
            case ast.Assert(test=test):
                self.value(test)
            case _:
                self._compound(node)

    def _compound(self, node: ast.stmt) -> None:
        match node:
            case ast.If(test=test, body=body, orelse=orelse):
                self.value(test)
                self._branches(
                    (body, self._guard(test, body, when=True)),
                    (orelse, self._guard(test, orelse, when=False)),
                )
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.With(items=items, body=body) | ast.AsyncWith(items=items, body=body):
                self.statement = (node.lineno, max(node.lineno, body[0].lineno - 1))
                for item in items:
                    value = self.value(item.context_expr)
                    if item.optional_vars:
                        self.assign(item.optional_vars, value)
                self.block(body)
            case ast.Try() | ast.TryStar():
                self.block([*node.body, *node.orelse])
                # A handler recovers or fills a cache; it is not the path that repeats.
                self._branches(((), None), *((h.body, h.type or _ANY) for h in node.handlers))
                self.block(node.finalbody)
            case ast.Match(subject=subject, cases=cases):
                self.value(subject)
                self._branches(((), None), *((case.body, None) for case in cases))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.names[node.name] = self._decorated(node, None)
            case ast.ClassDef():
                self._class(node)

    def _guard(self, test: ast.expr, block: Sequence[ast.stmt], when: bool) -> ast.expr | None:
        return test if block and runs_once(test, block, when) else None

    def _branches(self, *branches: tuple[Sequence[ast.stmt], ast.expr | None]) -> None:
        """Each branch comes with the test, if any, that lets it run only once."""
        before, outcomes = self.names, []
        for statements, guard in branches:
            self.names = dict(before) if statements else before
            with self.guarded_by(guard) if guard else nullcontext():
                self.block(statements)
            if not isinstance(last_statement(statements), _EXITS):
                outcomes.append(self.names)
        self._join(outcomes or [self.names])

    def _join(self, outcomes: list[dict[str, Value]]) -> None:
        self.names = dict(outcomes[0])
        for outcome in outcomes[1:]:
            for name, value in outcome.items():
                known = self.names.setdefault(name, value)
                if known is not value:
                    self.names[name] = either(known, value)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        before, outer = dict(self.names), self.loop
        self.statement = (node.lineno, max(node.lineno, node.body[0].lineno - 1))
        if isinstance(node, ast.While):
            self.enter_loop(node, node.lineno, node.test, None)
            self.value(node.test)
        else:
            element = self.enter_loop(node, node.lineno, node.iter, self.value(node.iter))
            self.assign(node.target, element)
        self.block(node.body)
        self.loop = outer
        self._join([before, self.names])
        self.block(node.orelse)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        module = self.function.module
        for alias in node.names:
            if isinstance(node, ast.Import):
                top = alias.name.partition(".")[0]
                imported = Imported(alias.name if alias.asname else top, module)
                module.imports.add(top)
                self.names[alias.asname or top] = imported
                continue
            source = node.module or ""
            module.imports.add(source.partition(".")[0])
            if alias.name == "*":
                module.star_imports.append(Imported(source, module, node.level))
            else:
                dotted = f"{source}.{alias.name}".lstrip(".")
                self.names[alias.asname or alias.name] = Imported(dotted, module, node.level)

    def _class(self, node: ast.ClassDef) -> None:
        made = Class(node.name, [self.value(base) for base in node.bases])
        self.function.module.classes.append(made)
        outside = self.names
        self.names = dict(outside)
        for statement in node.body:
            if isinstance(statement, _Def):
                self.names[statement.name] = self._decorated(statement, made)
            else:
                self.block([statement])
        for name, value in self.names.items():
            if outside.get(name) is not value:
                made.members.setdefault(name, []).append(value)
        self.names = outside
        self.names[node.name] = made

    def _decorated(self, node: _Def, owner: Class | None) -> SourceFunction:
        """A decorator is recorded as a call, and taken to leave the function callable as it is."""
        function = self.read_function(node, owner)
        for decorator in node.decorator_list:
            self.statement = (decorator.lineno, node.lineno)
            written = decorator.func if isinstance(decorator, ast.Call) else decorator
            self.record(written, self.value(written), [function], {}, decorator)
        return function

    def read_function(self, node: _Def | ast.Lambda, owner: Class | None = None) -> SourceFunction:
        function = SourceFunction("<lambda>", self.function.module, self.function, node, owner)
        function.module.functions.append(function)
        if not isinstance(node, ast.Lambda):
            function.name = f"{owner.name}.{node.name}" if owner else node.name
            function.decorators = frozenset(map(last_word, node.decorator_list))
        function.names_around = dict(self.names)
        reader = _Reader(function)
        reader.names = self._parameters(function, node.args)
        if isinstance(node, ast.Lambda):
            reader.statement = self.statement
            function.returns.append(reader.value(node.body))
        else:
            reader.block(node.body)
        function.names = reader.names
        return function

    def _parameters(self, function: SourceFunction, args: ast.arguments) -> dict[str, Value]:
        names: dict[str, Value] = {arg.arg: UNKNOWN for arg in (args.vararg, args.kwarg) if arg}
        positional = [*args.posonlyargs, *args.args]
        defaults = dict(zip(reversed(positional), reversed(args.defaults), strict=False))
        defaults |= {a: d for a, d in zip(args.kwonlyargs, args.kw_defaults, strict=True) if d}
        if function.owner and positional and "staticmethod" not in function.decorators:
            on_class = "classmethod" in function.decorators
            first = positional.pop(0).arg
            names[first] = function.owner if on_class else Instance(function.owner, exact=False)
        for position, arg in enumerate([*positional, *args.kwonlyargs]):
            names[arg.arg] = Parameter(
                function,
                arg.arg,
                position if position < len(positional) else None,
                self.value(defaults[arg]) if arg in defaults else None,
                self.value(arg.annotation) if arg.annotation else None,
            )
        return names
