"""Merges two sides' call graphs, by matching each function with its version on the other side.

The matching rules run from strictest to loosest, and each sees only the functions that are still
unmatched. A function that stays unmatched is shown as one function that vanished and one that is
new.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from orchestrator.analysis.causes.findings import Presence
from orchestrator.analysis.causes.graph import CallGraph, Cost, Function, postorder
from orchestrator.model.profile import STATEMENT

BASELINE, ENV = 0, 1

Costs = tuple[Cost, Cost]  # in the baseline, and in the environment

_MOST_CANDIDATE_PAIRS = 2500  # under one key; beyond that, the key says nothing

# What a pair must score under each looser rule. A sign of likeness, such as having the same
# callers, is worth up to 1. All five are judgements, not fits, and lean to leaving a pair apart:
# a false match compares unrelated functions, while a missed one still shows both. The scores
# quoted are from the TensorFlow, numpy and pandas profiles in tests/fixtures.
#
# One whole sign is enough beside the qualified name; being a method is not. Every candidate
# scored 1.8 or more, so those profiles do not test it.
_LEAST_MOVED_SCORE = 0.9
# A plain name is weaker: it takes a sign and a half. Unrelated `__init__`s scored up to 0.5 and
# matches from 1.5. It misses DeviceSpec's methods becoming DeviceSpecV2's, at 0.8 to 1.2.
_LEAST_REGROUPED_SCORE = 1.4
# In one file, it takes three quarters of the text, or the same callees and half of the name.
# Unrelated siblings scored 0 and matches from 1.8. It misses five likely renames, at 0.6 to 1.3.
_LEAST_RENAMED_SCORE = 1.45
# With name and file both changed only the text is left, so nearly all of it must agree.
# Candidates scored up to 0.2, and none matched.
_LEAST_RENAMED_AND_MOVED_SCORE = 0.8
# Over half of the words, since one library's C functions share a prefix. No candidate arose.
_LEAST_NATIVE_RENAMED_SCORE = 0.55

_Matches = dict[Function, Function]
_Score = Callable[[Function, Function], float]


@dataclass(eq=False)
class Node:
    """One function in both versions, with its cost in each. `old` or `new` may be missing."""

    old: Function | None
    new: Function | None
    function: Function  # the newer of the two
    costs: Costs
    callees: list["Link"] = field(default_factory=list, repr=False)
    callers: list["Link"] = field(default_factory=list, repr=False)

    @property
    def presence(self) -> Presence:
        return "new" if self.old is None else "vanished" if self.new is None else "both"

    @property
    def is_passage(self) -> bool:
        """Returns whether blame should skip this function and go to its caller or callee.

        That holds for a wrapper, and for a generic function such as a builtin or a lambda.
        """
        return self.function.is_generic or self.function.is_forwarder

    def mentions(self, other: "Node") -> bool:
        return any(side.mentions(other.function) for side in (self.old, self.new) if side)

    @cached_property
    def edited(self) -> bool | None:
        """Returns whether the function's code differs between the sides, or None if unknown."""
        old, new = self.old, self.new
        if old is None or new is None:
            return None
        if old.source and new.source:
            return _code(old.source) != _code(new.source)
        if old.checksum and old.python == new.python:
            return old.checksum != new.checksum
        return None

    @property
    def native_growth(self) -> float:
        """Returns the increase, in seconds, of the function's self time that is in native code."""
        old, new = self.costs
        if self._runs_the_same_bytecode():
            return new.own - old.own
        return _native_seconds(self.new, new) - _native_seconds(self.old, old)

    def _runs_the_same_bytecode(self) -> bool:
        """Returns whether this is unedited user code that makes the same calls on the same Python.

        A change in the function's self time can then come only from its operators.
        """
        if not (self.old and self.new and self.new.origin == "user") or self.edited:
            return False
        counts = [self.costs, *(link.costs for link in self.callees)]
        return self.old.python == self.new.python and all(a.calls == b.calls for a, b in counts)


@dataclass(eq=False)
class Link:
    """The calls from one function to another, with their cost on each side."""

    caller: Node
    callee: Node
    costs: Costs


@dataclass
class PairedGraph:
    """The call graphs of two sides, merged into one by matching their functions."""

    root: Node
    nodes: list[Node]  # callers before callees, cycles apart


def pair_graphs(baseline: CallGraph, env: CallGraph) -> PairedGraph:
    """Matches the functions of two call graphs, and returns one graph with both sides' costs."""
    matches, counterparts = _match_functions(baseline, env)
    nodes: dict[Function, Node] = {}
    for old, new in matches.items():
        nodes[old] = nodes[new] = Node(old, new, new, (Cost(), Cost()))
    nodes |= {function: nodes[other] for function, other in counterparts.items()}
    links: dict[tuple[Node, Node], Costs] = {}
    for side, graph in ((ENV, env), (BASELINE, baseline)):
        for function, cost in graph.costs.items():
            if function not in nodes:
                ours, theirs = (None, function) if side == ENV else (function, None)
                nodes[function] = Node(ours, theirs, function, (Cost(), Cost()))
            nodes[function].costs[side].add(cost)
    for side, graph in ((BASELINE, baseline), (ENV, env)):
        for caller, callees in graph.callees.items():
            for callee, cost in callees.items():
                if caller in nodes and callee in nodes:
                    pair = nodes[caller], nodes[callee]
                    links.setdefault(pair, (Cost(), Cost()))[side].add(cost)
    for (above, below), (old_cost, new_cost) in links.items():
        link = Link(above, below, (old_cost, new_cost))
        above.callees.append(link)
        below.callers.append(link)
    root = nodes[env.root]
    reached = postorder(root, lambda node: (link.callee for link in node.callees))
    return PairedGraph(root, list(dict.fromkeys([*reversed(reached), *nodes.values()])))


_DOCSTRING = re.compile(r"""(:[ \t]*(?:#[^\n]*)?\n)\s*[rRuU]?("{3}|'{3})(?:(?!\2).)*\2\n""", re.S)


def _code(source: str) -> str:
    """Returns source without docstrings, comment lines and white space, for comparison."""
    bare = _DOCSTRING.sub(r"\1", source)
    lines = (line for line in bare.splitlines() if not line.lstrip().startswith("#"))
    return "".join("".join(lines).split())


def _native_seconds(function: Function | None, cost: Cost) -> float:
    if function is None or function.is_coroutine:  # whose self time is mostly waiting
        return 0.0
    return cost.own if function.is_native else function.beyond_bytecode(cost.calls, cost.own)


def _match_functions(baseline: CallGraph, env: CallGraph) -> tuple[_Matches, _Matches]:
    """Maps each of the baseline's functions to the same function in the environment, if found.

    The second mapping has the methods that were merged into a matched one, or split off from it.
    """
    matcher = _Matcher(baseline, env)
    matcher.apply(_identity, matcher.namesakes)
    matcher.apply(lambda f: (_kind(f), f.name) if f.origin != "native" else f, matcher.moved)
    matcher.apply(lambda f: (_kind(f), f.plain_name), matcher.regrouped)
    counterparts = matcher.merged_and_split()
    matcher.apply_renames()
    return matcher.matches, counterparts


class _Unmatched:
    def __init__(self, graph: CallGraph) -> None:
        self.graph = graph
        self.left = dict.fromkeys(graph.costs)  # unmatched, in a fixed order
        self.callers: dict[Function, list[Function]] = defaultdict(list)
        for caller, callees in graph.callees.items():
            for callee in callees:
                self.callers[callee].append(caller)

    def grouped(self, key: Callable[[Function], Hashable]) -> dict[Hashable, list[Function]]:
        groups = defaultdict(list)
        for function in self.left:
            groups[key(function)].append(function)
        return groups

    def caller_names(self, function: Function) -> set[str]:
        return {caller.plain_name for caller in self.callers[function]}

    def callee_names(self, function: Function) -> set[str]:
        return {callee.plain_name for callee in self.graph.callees.get(function, ())}


class _Matcher:
    def __init__(self, baseline: CallGraph, env: CallGraph) -> None:
        self.old, self.new = _Unmatched(baseline), _Unmatched(env)
        self.matches: dict[Function, Function] = {}

    def apply(self, key: Callable[[Function], Hashable], score: _Score) -> None:
        """Matches functions that have the same `key` and a `score` above zero, best pair first."""
        new_groups = self.new.grouped(key)
        for value, olds in self.old.grouped(key).items():
            news = new_groups.get(value, [])
            if len(olds) * len(news) <= _MOST_CANDIDATE_PAIRS:
                self._pair_best([(old, new) for old in olds for new in news], score)

    def merged_and_split(self) -> _Matches:
        """Maps unmatched methods to a matched one of their name whose work they share.

        The test is that their calls make up exactly what that one's calls differ by.
        """
        found: _Matches = {}
        for side, other, position in ((self.old, self.new, 0), (self.new, self.old, 1)):
            left = side.grouped(lambda f: (_kind(f), f.plain_name) if "." in f.name else None)
            for pair in self.matches.items():
                own, theirs = pair[position], pair[1 - position]
                missing = other.graph.costs[theirs].calls - side.graph.costs[own].calls
                namesakes = left.get((_kind(own), own.plain_name), []) if missing > 0 else []
                callers = side.caller_names(own) | other.caller_names(theirs)
                parts = [f for f in namesakes if f in side.left and side.caller_names(f) & callers]
                if parts and math.isclose(sum(side.graph.costs[f].calls for f in parts), missing):
                    for function in parts:
                        found[function] = own
                        del side.left[function]
        return found

    def apply_renames(self) -> None:
        """Matches renamed functions.

        For each matched caller, it compares the callees that only the baseline has with those that
        only the environment has.
        """
        waiting = list(self.matches)
        while waiting:
            known = len(self.matches)
            self._pair_best(list(dict.fromkeys(self._siblings(waiting))), self.renamed)
            waiting = list(self.matches)[known:]

    def _siblings(self, callers: list[Function]) -> Iterator[tuple[Function, Function]]:
        for caller in callers:
            went = [f for f in self.old.graph.callees.get(caller, ()) if f in self.old.left]
            callees = self.new.graph.callees.get(self.matches[caller], ())
            came = [f for f in callees if f in self.new.left]
            yield from _akin(went, came)

    def _pair_best(self, pairs: list[tuple[Function, Function]], score: _Score) -> None:
        scored = [(score(old, new), old, new) for old, new in pairs]
        for value, old, new in sorted(scored, key=lambda item: -item[0]):
            if value > 0 and old in self.old.left and new in self.new.left:
                self.matches[old] = new
                del self.old.left[old], self.new.left[new]

    def _callers(self, old: Function, new: Function) -> float:
        return _overlap(self.old.caller_names(old), self.new.caller_names(new))

    def _callees(self, old: Function, new: Function) -> float:
        return _overlap(self.old.callee_names(old), self.new.callee_names(new))

    def _likeness(self, old: Function, new: Function) -> float:
        """Scores two functions from 0 to 3, by the overlap of their callers, callees and text."""
        return self._callers(old, new) + self._callees(old, new) + _text_likeness(old, new)

    def namesakes(self, old: Function, new: Function) -> float:
        """Scores how alike two functions with the same file and name are.

        The score is always above zero, so any such pair may match. It serves to choose among
        several functions of one name in one file, such as lambdas, or a getter and its setter.
        """
        return self._likeness(old, new) + 1 / (2 + abs(old.line - new.line))

    def moved(self, old: Function, new: Function) -> float:
        """Scores whether `new` is `old` moved to another file. A score above 0 is a match.

        The two functions have the same qualified name.
        """
        likeness = self._likeness(old, new) + _overlap(_words(old.path), _words(new.path))
        same_file_name = _file_name(old.path) == _file_name(new.path)
        has_class = "." in old.name and "<locals>" not in old.name
        return likeness + same_file_name + has_class / 2 - _LEAST_MOVED_SCORE

    def regrouped(self, old: Function, new: Function) -> float:
        """Scores whether `new` is `old` moved to another class or extension module.

        The two functions have the same unqualified name. A score above 0 is a match.
        """
        if old.origin == "native":
            generic_owner = "builtins" in (old.path, new.path) and old.name != new.name
            if generic_owner and "." in old.name and "." in new.name:
                return 0  # dict.get is not some other type's get
            distinctive = old.name == new.name and "_" in old.name.strip("_")
            return self._callers(old, new) + distinctive
        same_file_name = _file_name(old.path) == _file_name(new.path)
        # Two functions seldom share a name of several words by chance.
        extra_words = min(len(_words(old.plain_name)) - 1, 2)
        return (
            self._likeness(old, new) + (same_file_name + extra_words) / 2 - _LEAST_REGROUPED_SCORE
        )

    def renamed(self, old: Function, new: Function) -> float:
        """Scores whether `new` is `old` under another name. A score above 0 is a match.

        The two functions have the same caller.
        """
        if _kind(old) != _kind(new) or "<" in old.plain_name + new.plain_name:
            return 0
        names = _overlap(_words(old.plain_name), _words(new.plain_name))
        if old.origin == "native":
            same_calls = self.old.graph.costs[old].calls == self.new.graph.costs[new].calls
            return (
                names - _LEAST_NATIVE_RENAMED_SCORE
                if same_calls and old.is_native and new.is_native
                else 0
            )
        if _file_name(old.path) != _file_name(new.path):
            return _text_likeness(old, new) - _LEAST_RENAMED_AND_MOVED_SCORE
        return 2 * _text_likeness(old, new) + self._callees(old, new) + names - _LEAST_RENAMED_SCORE


def _akin(olds: list[Function], news: list[Function]) -> Iterator[tuple[Function, Function]]:
    """Yields the pairs that may be a renamed function: in one module, or with a line in common.

    After a rewrite, one caller may have lost and gained hundreds of callees.
    """
    having: dict[Hashable, list[int]] = defaultdict(list)
    for position, new in enumerate(news if olds else ()):
        for trait in _traits(new):
            having[trait].append(position)
    for old in olds if having else ():
        positions = {position for trait in _traits(old) for position in having.get(trait, ())}
        yield from ((old, news[position]) for position in sorted(positions))


def _traits(function: Function) -> list[Hashable]:
    if "<" in function.plain_name:
        return []
    if function.origin == "native":
        return [None]
    return [(_file_name(function.path),), *_body(function.source)]


def _identity(function: Function) -> Hashable:
    if function.name == STATEMENT:
        return function.line
    return function.path, function.name


def _kind(function: Function) -> str:
    return "python" if function.origin in ("user", "library", "generated") else function.origin


@lru_cache(maxsize=4096)
def _file_name(path: str) -> str:
    """Returns a path's module name: the same for `re.py`, `_re.py` and `re/__init__.py`."""
    return path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2].lstrip("_")


@lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[str]:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text.removesuffix(".py"))
    return frozenset(word.lower() for word in words)


@lru_cache(maxsize=16384)
def _body(source: str) -> frozenset[str]:
    lines = (line.strip() for line in source.splitlines())
    return frozenset(line for line in lines if line and not line.startswith(("def ", "@", "#")))


def _text_likeness(old: Function, new: Function) -> float:
    return _overlap(_body(old.source), _body(new.source))


def _overlap(first: set[str] | frozenset[str], second: set[str] | frozenset[str]) -> float:
    """Returns the Jaccard index of two sets, or 0 if either is empty."""
    return len(first & second) / len(first | second) if first and second else 0.0
