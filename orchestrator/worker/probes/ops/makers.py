"""Records the Python call path by which each of TensorFlow's ops is made, or is run eagerly."""

import contextlib
import functools
import os
import re
import sys
from collections import Counter, defaultdict
from types import CodeType
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from ... import origins
from ...after_import import when_loaded
from ...clocks import monotonic
from ...readings.function_names import Namer
from .profiler import Node

_MOST_MAKERS = 40
_MOST_FRAMES = 14
_CORE = re.compile(r"tensorflow(?:_core)?/(?!python/keras/)")
_GRADIENT = re.compile(r"(?:.*/)?(?:gradient_tape|gradients(?:_\d+)?)/(.*)")
# oneDNN's and the graph optimiser's stand-ins for an op.
_STAND_IN = re.compile(r"^_(?:MklNative|MklEager|Mkl|OneDnn)?(?:Fused)?")

Stack = Tuple[Tuple[CodeType, str, int], ...]  # with each frame's file and line, innermost first


class Made(NamedTuple):
    op: str
    stack: Stack
    is_gradient: bool = False


class Makers:
    def __init__(self, roots: List[str]) -> None:
        self.counts: Dict[str, int] = Counter()  # by op type: nodes that were made, and eager runs
        self._namer = Namer(roots)
        self._kinds: Dict[str, str] = {}
        self._stacks: Dict[Stack, Stack] = {}  # so that equal ones are held once
        self._by_name: Dict[str, Made] = {}
        self._eager: Dict[str, Dict[Stack, float]] = defaultdict(lambda: defaultdict(float))
        when_loaded("tensorflow.python.framework.ops", self._watch_graphs)
        when_loaded("tensorflow.python.pywrap_tfe", self._watch_eager_ops)

    def of(self, seconds: Dict[Node, float], peak_mb: Dict[Node, float]) -> List[Dict[str, Any]]:
        """Returns the call paths whose ops took the most time or memory, as `Maker` records."""
        sums: Dict[Tuple[str, Made], List[float]] = defaultdict(lambda: [0.0, 0.0])
        for node in {*seconds, *peak_mb}:
            for made, share in self._shares(node):
                sums[node.op, made][0] += share * seconds.get(node, 0.0)
                sums[node.op, made][1] += share * peak_mb.get(node, 0.0)
        slowest = sorted(sums, key=lambda key: -sums[key][0])[:_MOST_MAKERS]
        largest = sorted(sums, key=lambda key: -sums[key][1])[: _MOST_MAKERS // 4]
        return [
            {
                "op": op,
                "made_as": made.op,
                "seconds": sums[op, made][0],
                "peak_mb": sums[op, made][1],
                "is_gradient": made.is_gradient,
                "stack": self._described(made.stack),
            }
            for op, made in dict.fromkeys(slowest + largest)
        ]

    def _shares(self, node: Node) -> Iterator[Tuple[Made, float]]:
        """Yields who made a node. An eager op's callers share it by the time of their calls."""
        op = _STAND_IN.sub("", node.op)
        made = (
            None if node.name in ("", node.op, op) and op in self._eager else self._named(node.name)
        )
        if made:
            yield self._of_forward_pass(node.name, made) or made, 1.0
        elif node.name in ("", node.op, op):
            callers = self._eager.get(op, {})
            for stack, seconds in callers.items():
                yield Made(op, stack), seconds / (sum(callers.values()) or 1)

    def _named(self, name: str) -> Optional[Made]:
        """Finds a node by its name, before which an inlined function's or a loop's may stand."""
        parts = name.split("/")
        names = ("/".join(parts[start:]) for start in range(len(parts)))
        return next(filter(None, map(self._by_name.get, names)), None)

    def _of_forward_pass(self, name: str, made: Made) -> Optional[Made]:
        """Returns a gradient's op with the call path of the op that it is the gradient of."""
        gradient = _GRADIENT.fullmatch(name)
        scope = gradient.group(1) if gradient else ""
        while "/" in scope:
            scope = re.sub(r"_grad$", "", scope.rpartition("/")[0])
            if scope in self._by_name:
                return Made(made.op, self._by_name[scope].stack, True)
        return None

    def _watch_graphs(self, module: Any) -> None:
        create = getattr(module, "_create_c_op", None)

        @functools.wraps(create)  # type: ignore[arg-type]
        def watched(graph: Any, node_def: Any, *arguments: Any, **keywords: Any) -> Any:
            with contextlib.suppress(Exception):
                self.counts[node_def.op] += 1
                self._by_name[node_def.name] = Made(node_def.op, self._stack())
            return create(graph, node_def, *arguments, **keywords)  # type: ignore[misc]

        if create:
            module._create_c_op = watched

    def _watch_eager_ops(self, module: Any) -> None:
        for name in ("TFE_Py_FastPathExecute", "TFE_Py_Execute"):
            if hasattr(module, name):
                setattr(module, name, self._timed(getattr(module, name)))

    def _timed(self, execute: Any) -> Any:
        def watched(*arguments: Any) -> Any:
            began = monotonic()
            result = execute(*arguments)
            with contextlib.suppress(Exception):
                self._note_eager_op(arguments, monotonic() - began)
            return result

        return watched

    def _note_eager_op(self, arguments: Tuple[Any, ...], seconds: float) -> None:
        # The op's type follows the context, and perhaps the device.
        words = (os.fsdecode(each) for each in arguments[1:3] if isinstance(each, (str, bytes)))
        op = next(word for word in words if word.isidentifier())
        if not op.startswith("__"):  # a whole function
            self.counts[op] += 1
            self._eager[op][self._stack()] += seconds

    def _stack(self) -> Stack:
        """Returns the frames up to the user's innermost one.

        Of TensorFlow's own frames it keeps only the outermost of those that make the op.
        """
        frames: List[Tuple[CodeType, str, int]] = []
        frame: Any = sys._getframe(2)
        is_inside = True
        while frame:
            code = frame.f_code
            file, line = code.co_filename, frame.f_lineno
            if self._kind(file) == "generated":
                file, line = _before_autograph(frame) or (file, line)
            kind = self._kind(file)
            if kind == "core" and is_inside and _is_public(code):
                frames = [(code, file, line)]
            elif kind in (origins.LIBRARY, origins.USER):
                frames.append((code, file, line))
                is_inside = False
            frame = None if kind == origins.USER else frame.f_back
        stack = tuple(frames)
        return self._stacks.setdefault(stack, stack)

    def _kind(self, file: str) -> str:
        if file not in self._kinds:
            path, origin = self._namer.place(file)
            is_ours = file.startswith(origins.WORKER_FOLDER)
            is_core = origin == origins.LIBRARY and _CORE.match(path)
            self._kinds[file] = origins.WORKER if is_ours else "core" if is_core else origin
        return self._kinds[file]

    def _described(self, stack: Stack) -> List[Dict[str, Any]]:
        """Returns the innermost frames and the user's, outermost first, as `Frame` records."""
        kept = [*stack[: _MOST_FRAMES - 1], stack[-1]] if len(stack) > _MOST_FRAMES else stack
        return [
            {
                "file": self._namer.place(file)[0],
                "line": line,
                "function": re.sub(r"^.*\btf__", "", self._namer.name(code).name),
                "is_users": self._kind(file) == origins.USER,
            }
            for code, file, line in reversed(kept)
        ]


def _is_public(code: CodeType) -> bool:
    """Returns whether a function of TensorFlow's is one that others call, and no mere wrapper."""
    is_plumbing = re.search(r"/(?:util|autograph|framework|eager)/", code.co_filename)
    return not (is_plumbing or code.co_name.startswith(("_", "<")) or "wrapper" in code.co_name)


def _before_autograph(frame: Any) -> Optional[Tuple[str, int]]:
    """Returns the file and line from which AutoGraph generated the code that a frame runs."""
    place, caller = (frame.f_code.co_filename, frame.f_lineno), frame.f_back
    while caller:
        if caller.f_code.co_name == "converted_call":
            origin = getattr(caller.f_locals.get("converted_f"), "ag_source_map", {}).get(place)
            if origin:
                return origin.loc.filename, origin.loc.lineno
        caller = caller.f_back
    return None
