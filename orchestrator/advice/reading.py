"""Reads a source file from top to bottom, and records its calls and the values of its names."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from orchestrator.advice.guards import is_single_pass, last_statement, last_word, runs_once
from orchestrator.advice.values import (
    UNKNOWN,
    Attribute,
    Call,
    Class,
    Collection,
    Computed,
    Constant,
    Element,
    Free,
    Imported,
    Instance,
    Item,
    Loop,
    Module,
    Parameter,
    SourceFunction,
    Value,
    either,
)

_Def = ast.FunctionDef | ast.AsyncFunctionDef
_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_EXITS = (ast.Return, ast.Raise)
_ANY = ast.Name("BaseException")
# The comment that silences a line: `# verdiff: ignore` or `# verdiff: ignore[rule, rule]`.
_MARK = re.compile(r"verdiff\s*:\s*ignore\b(?:\s*\[([^\]]*)\])?", re.IGNORECASE)


def parse(text: str) -> ast.Module:
    """Parses Python source without warnings, and raises `SyntaxError` for any failure."""
    with warnings.catch_warnings():
        # Old code is full of invalid escapes, which are not our subject.
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "nested too deeply") from error


def read_module(path: str, text: str) -> Module:
    module = Module(path, _silenced_lines(text))
    top = SourceFunction("<module>", module)
    module.functions.append(top)
    reader = _Reader(top)
    try:
        reader.block(parse(text).body)
    except RecursionError as error:
        raise SyntaxError("nested too deeply") from error
    top.names = reader.names
    return module


def _silenced_lines(text: str) -> dict[int, frozenset[str]]:
    """Maps each line with a `# verdiff: ignore` comment to the rules that it names.

    A comment on a line of its own applies to the next line.
    """
    silenced: dict[int, frozenset[str]] = {}
    if not _MARK.search(text):
        return silenced
    # A file that does not tokenize is reported by the parser.
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT and (mark := _MARK.search(token.string)):
                alone = token.line.lstrip().startswith("#")
                rules = re.findall(r"[\w-]+", (mark[1] or "").lower().replace("_", "-"))
                silenced[token.start[0] + alone] = frozenset(rules)
    return silenced


class _Reader:
    """A reader of one function's statements, in order, which records its calls and loops.

    `names` holds the value of each local name, and of each attribute of one, at the current point.
    """

    def __init__(self, function: SourceFunction) -> None:
        self.function = function
        self.names: dict[str, Value] = {}
        self.outer_names: dict[str, SourceFunction] = {}
        self.loop: Loop | None = None
        self.once = False
        self.unless_given: Parameter | None = None
        self.statement = (0, 0)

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
                    self._assign(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                self._assign(target, self.value(expression))
            case ast.AugAssign(target=target, value=expression):
                parts = [self.value(target), self.value(expression)]
                self._assign(target, Computed(parts, True, self.loop))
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
                    (body, test if runs_once(test, body, when=True) else None),
                    (orelse, test if runs_once(test, orelse, when=False) else None),
                )
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.With(items=items, body=body) | ast.AsyncWith(items=items, body=body):
                self.statement = (node.lineno, max(node.lineno, body[0].lineno - 1))
                for item in items:
                    value = self.value(item.context_expr)
                    if item.optional_vars:
                        self._assign(item.optional_vars, value)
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

    def _branches(self, *branches: tuple[Sequence[ast.stmt], ast.expr | None]) -> None:
        """Reads alternative branches, such as those of an `if`, and merges their variables' values.

        Each branch is a pair of statements and a condition. The condition is None, unless the
        branch is taken to run only once, as the body of `if self.session is None` is.
        """
        before, outcomes = self.names, []
        for statements, guard in branches:
            self.names = dict(before) if statements else before
            with self._guarded_by(guard) if guard else nullcontext():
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
            self._enter_loop(node, node.lineno, node.test, None)
            self.value(node.test)
        else:
            element = self._enter_loop(node, node.lineno, node.iter, self.value(node.iter))
            self._assign(node.target, element)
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
        """Reads a function's definition, and records each of its decorators as a call.

        A decorator is taken to leave the function callable as it is.
        """
        function = self._read_function(node, owner)
        for decorator in node.decorator_list:
            self.statement = (decorator.lineno, node.lineno)
            written = decorator.func if isinstance(decorator, ast.Call) else decorator
            self._record(written, self.value(written), [function], {}, decorator)
        return function

    def _read_function(self, node: _Def | ast.Lambda, owner: Class | None = None) -> SourceFunction:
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
                return self._read_function(node)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                self.value(test)
                return either(self.value(body), self.value(orelse))
            case ast.BoolOp(op=ast.Or(), values=[first, *fallbacks]):
                # `session or tf.Session()` makes one only where there is none yet.
                given = self.value(first)
                with self._guarded_by(first):
                    return either(given, *map(self.value, fallbacks))
            case ast.Dict(keys=keys, values=parts):
                read = [self.value(key) if key else UNKNOWN for key in keys]
                return Collection(
                    [self.value(part) for part in parts],
                    [key.value if isinstance(key, Constant) else key for key in read],
                )
            case ast.NamedExpr(target=target, value=inner):
                self._assign(target, assigned := self.value(inner))
                return assigned
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
        children = ast.iter_child_nodes(node)
        return Computed([self.value(child) for child in children if isinstance(child, ast.expr)])

    @contextmanager
    def _guarded_by(self, test: ast.expr) -> Iterator[None]:
        """Marks the calls that are read inside the `with` block as lazy initialisation.

        Such calls run only once. `test` is the condition that checks whether the value is missing.
        """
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
            element = self._enter_loop(node, node.lineno, node.args[1], args[1])
            self._record(node.args[0], args[0], [element], {}, node)
            self.loop = outer
        return self._record(node.func, callee, args, keywords, node)

    def _record(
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

    def _enter_loop(
        self, node: ast.AST, line: int, over: ast.expr, iterable: Value | None
    ) -> Value:
        """Records the start of a loop, and returns the value of the loop's variable.

        A loop with a single pass is not recorded. The caller must restore `self.loop` afterwards.
        """
        if is_single_pass(over):
            return Item(iterable or UNKNOWN)
        self.loop = Loop(node, line, self.function, self.loop, iterable)
        self.function.module.loops.append(self.loop)
        return Element(self.loop)

    def _comprehension(self, node: _Comprehension) -> Value:
        names, loop = self.names, self.loop
        self.names = dict(names)
        for clause in node.generators:
            element = self._enter_loop(node, node.lineno, clause.iter, self.value(clause.iter))
            self._assign(clause.target, element)
            for condition in clause.ifs:
                self.value(condition)
        result = self.value(node.value if isinstance(node, ast.DictComp) else node.elt)
        self.names, self.loop = names, loop
        return Collection([result], [UNKNOWN])

    def _assign(self, target: ast.expr, value: Value) -> None:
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
                    self._assign(part, Item(value, position))
            case ast.Starred(value=inner):
                self._assign(inner, UNKNOWN)
            case _:
                self.value(target)
