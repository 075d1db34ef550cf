"""Records which branches of the user's `if` statements run, and when.

A long loop may validate or save only now and then. Such a branch is waited for before the loop is
cut, and reported as unseen if it never came. Each branch that matters begins with `NAME[n] = None`.
"""

import ast
import builtins
import re
from collections import Counter
from typing import Dict, Iterable, List, NamedTuple, Optional, Set

from ..protocol import Unreached
from .unseen import called_name, is_literal, shows, unreached

NAME = "__verdiff_taken__"

_NEVER = float("-inf")
_ASKS_A_FACT = re.compile(r"isinstance|hasattr|callable|exists|is_?(file|dir)|getenv|startswith")
_EQUALITIES = (ast.Eq, ast.NotEq, ast.Is, ast.IsNot, ast.In, ast.NotIn)


class _Branch(NamedTuple):
    number: int  # that of the `if`'s other branch differs in the lowest bit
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

    def mark(self, tree: ast.AST, path: str, tests: Iterable[ast.If]) -> None:
        """Rewrites these `if` statements of a file, so that they record the branch they take."""
        settings = _Settings(tree)
        found = []
        for node in tests:
            blocks = [b if _matters(b) else None for b in (node.body, node.orelse)]
            if any(blocks) and not settings.decide(node.test):
                found.append((node, [unreached(path, b) if b else None for b in blocks]))
        for node, places in found:  # only now, since a mark would look like work
            is_periodic = any(isinstance(part, ast.Mod) for part in ast.walk(node.test))
            for block, place in zip((node.body, node.orelse), places):
                if place:
                    self._branches.append(_Branch(self._numbers, place, is_periodic))
                block.insert(0, _record(self._numbers, block[0] if block else node))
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


def _matters(block: List[ast.stmt]) -> bool:
    """Returns whether a block could take time or print, and is not the way out after an error."""
    last = getattr(block[-1], "value", block[-1]) if block else None
    gives_up = isinstance(last, ast.Raise) or (
        isinstance(last, ast.Call) and called_name(last) == "exit"
    )
    return not gives_up and any(map(shows, block))


def _record(number: int, place: ast.stmt) -> ast.stmt:
    statement = ast.parse(f"{NAME}[{number}] = None").body[0]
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
