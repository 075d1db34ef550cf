"""Makes the user's loops count their iterations.

`for x in xs` is compiled as `for x in NAME(xs)`, and a `while` loop's body begins with `NAME()`.
Only the compiled code changes. AutoGraph, which compiles from the source, sees the loop as written.
"""

import ast
import builtins
import linecache
import re
from functools import partial
from importlib.machinery import SourceFileLoader
from itertools import compress
from operator import length_hint
from types import FrameType
from typing import Any, Dict, Iterator, Optional, Set, Tuple

from .steps import Counter, Tracker, key_of

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPILES_BYTECODE = re.compile(r"numba|torch\.compile|dynamo")


class _Hook(partial):  # type: ignore[type-arg]
    """The callable that a rewritten loop calls in order to count its iterations.

    The function behind it can be replaced, and calling it adds no Python frame.
    """

    idle: Any

    def aim(self, function: Any, *args: Any, **keywords: Any) -> None:
        self.__setstate__((function, args, keywords, vars(self)))  # type: ignore[attr-defined]

    def __reduce__(self) -> Any:
        """Pickles the hook as a plain built-in function that counts nothing.

        cloudpickle sends a function's globals to processes that do not have the worker's code.
        """
        return partial, (self.idle,)


class _Loop(Counter):
    def __init__(self, tracker: Tracker, key: str, path: str, node: Any) -> None:
        super().__init__(tracker, key, "loop", path, node.lineno)
        self._is_comprehension = isinstance(node, _COMPREHENSIONS)
        self._first_line = node.lineno if self._is_comprehension else node.body[0].lineno
        self._last_line = max(getattr(part, "lineno", 0) for part in ast.walk(node))
        self._may_end_early = any(_ends_early(node))
        if isinstance(node, ast.While):
            self.hook = _Hook(next, self.ticks)
            self.hook.idle = bool
        else:
            self.hook = _Hook(self._enter_first)
            self.hook.idle = iter

    def encloses(self, frame: FrameType) -> bool:
        within = self._first_line <= (frame.f_lineno or 0) <= self._last_line
        over = self._is_comprehension and self.begun == self.length
        return frame.f_code.co_filename == self.path and within and self.begun > 0 and not over

    def retire(self) -> None:
        super().retire()
        self.hook.aim(self.hook.idle)

    def _enter_first(self, items: Any) -> Iterator[Any]:
        self.length = None if self._may_end_early else _length(items)
        self.hook.aim(compress, selectors=self.ticks)
        return compress(items, self.ticks)


def mark(tree: ast.AST, path: str, tracker: Tracker) -> Dict[str, Any]:
    """Rewrites the loops in a syntax tree so that they count their iterations.

    Each rewritten loop calls a hook by a generated name. Returns the hooks by those names, and also
    adds them to the builtins.
    """
    if not tracker.wants("loop"):
        return {}
    compiled = bool(_COMPILES_BYTECODE.search("".join(linecache.getlines(path))))
    hooks = {}
    keys: Set[str] = set()
    for node in sorted(_loops(tree, not compiled), key=lambda node: (node.lineno, node.col_offset)):
        key = key_of("loop", path, node.lineno, keys)
        keys.add(key)
        if key in tracker.counters or not tracker.wants_exactly(key):
            continue
        name = f"__verdiff_loop_{len(tracker.counters)}__"
        loop = tracker.counters[key] = _Loop(tracker, key, path, node)
        hooks[name] = loop.hook
        _call(node, name)
    vars(builtins).update(hooks)
    return hooks


def mark_modules(tracker: Tracker) -> None:
    """Makes the loops count their iterations in the user's modules that are imported from now on.

    The bytecode of those modules is not cached.
    """
    if not tracker.wants("loop"):
        return
    source_to_code = SourceFileLoader.source_to_code

    def with_loops_marked(loader: Any, data: Any, path: Any, *args: Any, **keywords: Any) -> Any:
        if isinstance(path, str) and tracker.is_users(path):
            data = data if isinstance(data, ast.AST) else ast.parse(data, path)
            mark(data, path, tracker)
        return source_to_code(loader, data, path, *args, **keywords)

    SourceFileLoader.source_to_code = with_loops_marked  # type: ignore[method-assign, assignment]


def _loops(tree: ast.AST, in_functions: bool) -> Iterator[Any]:
    """Yields the loops and comprehensions that can be counted.

    A loop that yields runs as far ahead as its reader likes, so it is no measure of progress.
    """
    for node in ast.walk(tree) if in_functions else _walk(tree, _SCOPES):
        if isinstance(node, (ast.For, ast.While)):
            if not any(isinstance(p, (ast.Yield, ast.YieldFrom)) for p in _walk(node, _SCOPES)):
                yield node
        elif isinstance(node, _COMPREHENSIONS) and not node.generators[0].is_async:
            yield node


def _call(node: Any, name: str) -> None:
    function = ast.Name(id=name, ctx=ast.Load())
    call = ast.Call(func=function, args=[], keywords=[])
    if isinstance(node, ast.While):
        place = node.test
        node.body.insert(0, ast.copy_location(ast.Expr(value=call), place))
    else:
        header = node if isinstance(node, ast.For) else node.generators[0]
        place = header.iter
        call.args, header.iter = [place], call
    ast.copy_location(function, place)
    ast.copy_location(call, place)


def _ends_early(loop: ast.AST) -> Iterator[bool]:
    yield any(isinstance(part, ast.Return) for part in _walk(loop, _SCOPES))
    yield any(isinstance(part, ast.Break) for part in _walk(loop, (*_SCOPES, ast.For, ast.While)))


def _length(items: Any) -> Optional[int]:
    """Returns how many items there are, or None if that is not known.

    It runs no code of the user's or a library's: `len` of a dataset runs an op.
    """
    home = type(items).__module__.partition(".")[0]
    if type(items) in (enumerate, zip):
        parts = [_length(part) for part in items.__reduce__()[1] if not isinstance(part, int)]
        return min(filter(None, parts)) if parts and all(parts) else None
    if home == "tqdm":
        total = vars(items).get("total")
        return total if isinstance(total, int) else None
    try:
        return (length_hint(items) or None) if home in ("builtins", "numpy") else None
    except OverflowError:
        return None


def _walk(node: ast.AST, closed: Tuple[Any, ...]) -> Iterator[ast.AST]:
    """Yields the nodes below `node`, without looking into those of the `closed` types."""
    waiting = list(ast.iter_child_nodes(node))
    for child in waiting:
        yield child
        if not isinstance(child, closed):
            waiting += ast.iter_child_nodes(child)
