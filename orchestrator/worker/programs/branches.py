"""Records which branches of the user's code run, and when.

A long loop may validate or save only now and then. Such a branch is waited for before the loop is
cut, and reported as unseen if it never came. Each branch that matters begins by setting `NAME[n]`.
"""

import ast
import builtins
import re
from collections import Counter
from typing import (
    Any,
    Dict,
    Iterator,
    List,
    NamedTuple,
    Optional,
    Sequence,
    Set,
    Tuple,
    Union,
    cast,
)

from ..protocol import Unreached
from .unseen import called_name, is_literal, makes_dear_call, shows, unreached

NAME = "__verdiff_taken__"

_NEVER = float("-inf")
_ASKS_A_FACT = re.compile(r"isinstance|hasattr|callable|exists|is_?(file|dir)|getenv|startswith")
_EQUALITIES = (ast.Eq, ast.NotEq, ast.Is, ast.IsNot, ast.In, ast.NotIn)


class _Branch(NamedTuple):
    number: int  # that of the other way differs in the lowest bit
    place: Unreached
    is_periodic: bool  # its test takes a remainder


class Branches:
    """The branches whose test may turn out differently as a program goes on.

    Times are seconds of the program's body. A branch is dated by the next call of `collect`.
    """

    def __init__(self) -> None:
        self.taken: Dict[int, None] = {}  # since the last `collect`; the program writes to it
        self._branches: List[_Branch] = []
        self._numbers = 0
        self._latest: Dict[int, float] = {}
        self._times: Dict[int, int] = Counter()

    def mark(self, tree: ast.AST, path: str, nodes: Sequence[ast.AST]) -> None:
        """Rewrites the choices among these nodes, so that they record the branch they take."""
        settings = _Settings(tree)
        found = []
        for choice in (each for node in nodes for each in _choices(node)):
            places = [unreached(path, way.code) if way.matters else None for way in choice.ways]
            if any(places) and not all(map(settings.decide, choice.tests)):
                parts = (part for test in choice.tests for part in ast.walk(test))
                found.append((choice, places, any(isinstance(part, ast.Mod) for part in parts)))
        for choice, places, is_periodic in found:  # only now, since a mark would look like work
            for way, place in zip(choice.ways, places):
                if place:
                    self._branches.append(_Branch(self._numbers, place, is_periodic))
                way.record(self._numbers)
                self._numbers += 1
        setattr(builtins, NAME, self.taken)

    def collect(self, seconds: float) -> None:
        if self.taken:
            numbers = list(self.taken)
            self.taken.clear()
            for number in numbers:
                self._latest[number] = seconds
                self._times[number] += 1

    def unseen(self, since: float) -> List[Unreached]:
        """Returns the branches that never ran, although their test was made after `since`."""
        return [each.place for each in self._tested(since) if each.number not in self._latest]

    def are_awaited(self, since: float) -> bool:
        """Returns whether a branch that could take time is still expected to run.

        That is one that never ran, or a periodic one that has not run after `since`.
        """
        return any(
            self._latest.get(each.number, _NEVER) <= (since if each.is_periodic else _NEVER)
            for each in self._tested(since)
            if each.place["works"]
        )

    def are_regular(self, since: float) -> bool:
        """Returns whether what ran after `since` shows how often each branch will run."""
        for each in self._tested(since):
            ran = self._latest.get(each.number, _NEVER) > since
            is_single = ran and self._times[each.number] == 1
            if each.place["works"] and (not ran if each.is_periodic else is_single):
                return False
        return True

    def period_ended(self, since: float) -> Optional[float]:
        """Returns when the rarest periodic branch last ran, or None if none ran after `since`.

        A loop that is cut at that moment has run it as often, per step, as the whole loop would.
        """
        periodic = (e.number for e in self._branches if e.is_periodic and e.place["works"])
        seen = [number for number in periodic if self._latest.get(number, _NEVER) > since]
        return self._latest[min(seen, key=self._times.__getitem__)] if seen else None

    def _tested(self, since: float) -> List[_Branch]:
        return [
            each
            for each in self._branches
            if max(self._latest.get(n, _NEVER) for n in (each.number, each.number ^ 1)) > since
        ]


class _Block:
    """A way through a statement."""

    def __init__(self, statement: ast.stmt, code: List[ast.stmt]) -> None:
        self._statement, self.code = statement, code

    @property
    def matters(self) -> bool:
        """Returns whether it could take time or print, and is not the way out after an error."""
        last = getattr(self.code[-1], "value", self.code[-1]) if self.code else None
        gives_up = isinstance(last, ast.Raise) or (
            isinstance(last, ast.Call) and called_name(last) == "exit"
        )
        return not gives_up and any(map(shows, self.code))

    def record(self, number: int) -> None:
        place = self.code[0] if self.code else self._statement
        self.code.insert(0, _parsed(f"{NAME}[{number}] = None", place))


class _Operand:
    """A way through an expression. One that `is_test` only shows that the choice was made."""

    def __init__(self, holder: Any, key: Union[str, int], is_test: bool = False) -> None:
        self._parts = cast(Any, holder if isinstance(holder, list) else vars(holder))
        self._key: Any = key
        self.code = [self._parts[self._key]]
        self.matters = not is_test and makes_dear_call(self.code[0])

    def record(self, number: int) -> None:
        operand = self._parts[self._key]
        marked = _parsed(f"{NAME}.setdefault({number}) or 0", operand).value
        marked.values[1] = operand
        self._parts[self._key] = marked


class _Choice(NamedTuple):
    tests: List[ast.expr]
    ways: Tuple[Union[_Block, _Operand], Union[_Block, _Operand]]


def _choices(node: Any) -> Iterator[_Choice]:
    """Yields each place in a node where a test decides whether some code runs."""
    if isinstance(node, ast.If):
        yield _Choice([node.test], (_Block(node, node.body), _Block(node, node.orelse)))
    elif isinstance(node, (ast.For, ast.While)) and any(map(makes_dear_call, node.body)):
        header = _Operand(node, "iter" if isinstance(node, ast.For) else "test", is_test=True)
        if not _is_fixed(header.code[0]):  # it may have had no step so far
            yield _Choice(header.code, (_Block(node, node.body), header))
    elif isinstance(node, ast.IfExp):
        yield _Choice([node.test], (_Operand(node, "body"), _Operand(node, "orelse")))
    elif isinstance(node, ast.BoolOp):
        for n in range(1, len(node.values)):
            first = _Operand(node.values, 0, is_test=True)
            yield _Choice(node.values[:n], (_Operand(node.values, n), first))
    elif getattr(node, "generators", None) and node.generators[-1].ifs:
        tests, made = node.generators[-1].ifs, "value" if isinstance(node, ast.DictComp) else "elt"
        yield _Choice(tests[:], (_Operand(node, made), _Operand(tests, 0, is_test=True)))
    for case in getattr(node, "cases", ()):
        subject = _Operand(node, "subject", is_test=True)
        yield _Choice([node.subject], (_Block(node, case.body), subject))


def _is_fixed(header: Any) -> bool:
    is_range = isinstance(header, ast.Call) and called_name(header) == "range"
    return all(map(is_literal, header.args)) if is_range else is_literal(header)


def _parsed(source: str, place: ast.AST) -> Any:
    statement = ast.parse(source).body[0]
    for part in ast.walk(statement):
        ast.copy_location(part, place)
    return statement


class _Settings:
    """Tells the tests that ask for a setting from those that follow the program's progress."""

    def __init__(self, tree: ast.AST) -> None:
        self._changing: Set[str] = set()  # the names and attributes that get new values
        self._note_changes(tree, repeats=False)

    def _note_changes(self, node: ast.AST, repeats: bool) -> None:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            repeats = node.name != "__init__"
        elif isinstance(node, (ast.For, ast.While)):
            repeats = True
        elif repeats and isinstance(getattr(node, "ctx", None), ast.Store):
            self._changing.add(_label(node))
        for child in ast.iter_child_nodes(node):
            self._note_changes(child, repeats)

    def decide(self, test: ast.AST) -> bool:
        """Returns whether a test gives the same answer all through an execution."""
        if isinstance(test, ast.BoolOp):
            return all(map(self.decide, test.values))
        if isinstance(test, ast.UnaryOp):
            return self.decide(test.operand)
        if isinstance(test, ast.Compare):
            is_equality = all(isinstance(op, _EQUALITIES) for op in test.ops)
            return is_equality and all(map(self.decide, [test.left, *test.comparators]))
        if isinstance(test, ast.Call):
            return bool(_ASKS_A_FACT.fullmatch(called_name(test)))
        if isinstance(test, ast.Name):
            return (test.id.isupper() or test.id == "__name__") and test.id not in self._changing
        if isinstance(test, ast.Attribute):
            return test.attr not in self._changing
        if isinstance(test, ast.Subscript):
            return is_literal(test.slice) and _label(test.value) not in self._changing
        return is_literal(test)


def _label(target: ast.AST) -> str:
    return str(getattr(target, "id", None) or getattr(target, "attr", ""))
