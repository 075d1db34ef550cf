"""The types that describe a parsed source file: its functions, loops, calls and values.

A local name is replaced by the value that it holds at that point, so rules never see aliases or
reassignments. Except for `External` and `Instance`, objects of these types compare by identity.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field


class Value:
    __slots__ = ()


@dataclass(eq=False, slots=True)
class Constant(Value):
    value: object


@dataclass(eq=False, slots=True)
class Imported(Value):
    """An imported name. `level` counts the leading dots of a relative import."""

    dotted: str
    module: Module
    level: int = 0


@dataclass(frozen=True, slots=True)
class External(Value):
    """A library's object, defined outside the checked files, under its one standard dotted name."""

    dotted: str


@dataclass(eq=False, slots=True)
class Free(Value):
    """A name that a function takes from an enclosing scope.

    Its value is looked up later, when all of that scope has been read.
    """

    name: str
    scope: SourceFunction


@dataclass(eq=False, slots=True)
class Attribute(Value):
    base: Value
    name: str


@dataclass(eq=False, slots=True)
class Either(Value):
    """A value that may be any of several, such as a variable set in both branches of an `if`."""

    options: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class Item(Value):
    """A value that is `base[key]`, or a part of `base` taken by unpacking."""

    base: Value
    key: object = None


@dataclass(eq=False, slots=True)
class Element(Value):
    """A loop's variable."""

    loop: Loop


@dataclass(eq=False, slots=True)
class Collection(Value):
    parts: list[Value]
    keys: list[object] | None = None


@dataclass(eq=False, slots=True)
class Computed(Value):
    """The result of an operator, or of an expression that no other kind of `Value` describes."""

    parts: list[Value]
    arithmetic: bool = False
    loop: Loop | None = None


@dataclass(eq=False, slots=True)
class Parameter(Value):
    function: SourceFunction
    name: str
    position: int | None
    default: Value | None = None
    annotation: Value | None = None


@dataclass(frozen=True, slots=True)
class Instance(Value):
    """An instance of a class that is defined in the checked files.

    `exact` is true if the class's constructor made the instance. It is false for `self`, which may
    be an instance of a subclass.
    """

    of: Class
    exact: bool


@dataclass(eq=False, slots=True)
class Call(Value):
    """A call in the source code. `name` is the last word of the called expression, as written.

    `once` is true if the call is lazy initialisation, which runs only once. If the call initialises
    a parameter, `unless_given` is that parameter. The call then runs again whenever a caller leaves
    the parameter out.
    """

    callee: Value
    name: str
    args: list[Value]
    keywords: dict[str | None, Value]
    node: ast.expr
    line: int
    statement: tuple[int, int]
    function: SourceFunction
    loop: Loop | None
    once: bool
    unless_given: Parameter | None

    @property
    def receiver(self) -> Value | None:
        return self.callee.base if isinstance(self.callee, Attribute) else None

    def argument(self, position: int | None, keyword: str) -> Value | None:
        if position is not None and 0 <= position < len(self.args):
            return self.args[position]
        return self.keywords.get(keyword)

    def is_silenced(self, rule: str) -> bool:
        """Returns whether a `# verdiff: ignore` comment turns the rule off for this call.

        Formatters move comments, so the first and the last line of the statement count too.
        """
        module = self.function.module
        return any(module.silences(line, rule) for line in (self.line, *self.statement))


@dataclass(eq=False, slots=True)
class Loop:
    """A loop in the source. `calls` includes the calls of the loops inside it."""

    node: ast.AST
    line: int
    function: SourceFunction
    parent: Loop | None
    iterable: Value | None
    calls: list[Call] = field(default_factory=list)

    def encloses(self, inner: Loop | None) -> bool:
        while inner is not None and inner is not self:
            inner = inner.parent
        return inner is self


@dataclass(eq=False, slots=True)
class SourceFunction(Value):
    """A def, a lambda, or the top level of a file."""

    name: str
    module: Module
    parent: SourceFunction | None = None
    node: ast.AST | None = None
    owner: Class | None = None
    decorators: frozenset[str] = frozenset()
    names: dict[str, Value] = field(default_factory=dict)
    # What the enclosing scope held at the definition; notebooks reuse a name in later cells.
    names_around: dict[str, Value] = field(default_factory=dict)
    # Assigned from inside other functions, by `global` or `nonlocal`.
    rebound: dict[str, list[Value]] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    returns: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Class(Value):
    name: str
    bases: list[Value]
    members: dict[str, list[Value]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Module(Value):
    """One source file. Its top level is the first of `functions`.

    `silenced` maps a line to the rules that are turned off there; an empty set means all.
    """

    path: str
    silenced: dict[int, frozenset[str]]
    functions: list[SourceFunction] = field(default_factory=list)
    classes: list[Class] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)
    star_imports: list[Imported] = field(default_factory=list)

    def silences(self, line: int, rule: str) -> bool:
        rules = self.silenced.get(line)
        return rules is not None and (not rules or rule in rules)


UNKNOWN = Computed([])


def either(*values: Value) -> Value:
    options = dict.fromkeys(
        option
        for value in values
        for option in (value.options if isinstance(value, Either) else (value,))
    )
    return next(iter(options)) if len(options) == 1 else Either(tuple(options))


def ingredients(value: Value) -> list[Value]:
    """Returns the values that an expression is directly made of, such as a call's arguments."""
    match value:
        case Call():
            return [value.callee, *value.args, *value.keywords.values()]
        case Attribute(base=base) | Item(base=base):
            return [base]
        case Collection(parts=parts) | Computed(parts=parts):
            return parts
        case Either(options=options):
            return list(options)
    return []
