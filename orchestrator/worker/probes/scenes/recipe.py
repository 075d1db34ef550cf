"""Turns live values into the steps that make something like them again.

A step is a line of code in which `_v1`, `_v2` and so on stand for the results of other steps.
`model/scenes.py` reads the format.
"""

import ast
import math
import os
import re
import sys
import types
from collections import deque
from typing import Any, Deque, Dict, List, Mapping, Optional, Set

from . import definitions, seeded, stand_ins
from .history import Event, History
from .kinds import CONTAINER, DATA, OWN, PLAIN

_LONGEST_TEXT = 300
_SHORT_LIST = 8  # a longer one of like elements becomes a comprehension
_LONGEST_LITERAL = 64  # elements
_MOST_STEPS = 3000
_MOST_VALUES = 20_000
_HINTS = {"KerasTensor": "x", "Tensor": "x", "SymbolicTensor": "x", "EagerTensor": "tensor"}
_HINTS.update(ndarray="array", Functional="model", Sequential="model", DataFrame="frame")
_HINTS.update(Model="model", Layer="layer", Optimizer="optimizer", DatasetV2="dataset")
_HINTS.update(ArrayImpl="array")
_HINTS.update(list="items", tuple="items", set="items", dict="mapping", bytes="blob", type="Base")


class TooLargeError(Exception):
    """Raised when a value leads to so much that no short program could come of it."""


class Sources(Dict[str, definitions.SourceFile]):
    def __missing__(self, path: str) -> definitions.SourceFile:
        self[path] = definitions.SourceFile(path)
        return self[path]


class Recipe:
    """The steps for one scene.

    What happened after the order `since` belongs to each pass, and what happened from `until` on is
    left out.
    """

    def __init__(self, history: History, sources: Sources, since: float, until: int) -> None:
        self.history, self._kinds, self._sources = history, history.kinds, sources
        self._since, self._until = since, until
        self.may_consume = False  # the program has no more use for its generators
        self.new_names: Dict[str, str] = {}  # of the columns of a wide frame, and of files
        self._steps: List[Dict[str, Any]] = []
        self._imports: Dict[str, str] = {}
        self._gaps: List[str] = []
        self._codes: Dict[int, str] = {}
        self._alive: List[Any] = []  # so that their ids stay theirs
        self._waiting: Deque[Any] = deque()
        self._replayed: Set[int] = set()
        self._singles: Dict[str, str] = {}
        self._names = self._values = 0
        self._varies = False

    def of_operation(self, event: Event, earlier: Optional[Event]) -> Dict[str, Any]:
        """Returns a scene that repeats one operation. `earlier` is its pass before, if any."""
        self._replayed.update(map(id, (event, earlier)))
        self._prepare_files(event)
        codes = []
        for position, operand in enumerate(event.operands):
            self._varies = bool(earlier and earlier.operands[position] is not operand)
            codes.append(self.code(operand))
        self._varies = False
        # What `fit` returns has nothing to show but its history.
        part = ".history" if type(event.result).__name__ == "History" else ""
        return self._scene({"code": event.template.format(*codes), "shown": part})

    def of_statement(self, path: str, node: ast.AST, scope: Mapping[str, Any]) -> Dict[str, Any]:
        return self._scene(self._quote(path, node, scope))

    def _scene(self, last: Dict[str, Any]) -> Dict[str, Any]:
        for event in self.history.settings:
            if "seed" not in getattr(event.operands[0], "__name__", ""):
                self._replay(event, "")
        while self._waiting:
            self._write(*self._waiting.popleft())
        imports = {name: module for module, name in self._imports.items()}
        return {"steps": self._steps, "last": last, "imports": imports, "gaps": self._gaps}

    def add_later_routine(self, scene: Dict[str, Any]) -> None:
        """Adds to this recipe's scene the calls that tidy up between passes, as `gc.collect`."""
        for event in self.history.settings:
            if event.order > self._until and event.site.passes > 1 and len(event.operands) == 1:
                code = f"{self.code(event.operands[0])}()"
                self._add(
                    {
                        "code": code,
                        "order": min(self._since, self._until) + 0.5,
                        "repeats": True,
                        "is_later": True,
                    }
                )
        scene["imports"] = {name: module for module, name in self._imports.items()}

    def imported(self, module: str) -> str:
        """Returns the name of a module, or of something in one if it is "module:name"."""
        if module not in self._imports:
            self._imports[module] = self._new_name()
        return self._imports[module]

    def rng(self) -> str:
        return self._single(f"{self.imported('numpy')}.random.RandomState(0)", "rng")

    def draw(self) -> str:
        return self._single(f"{self.imported('random')}.Random(0)", "draw")

    def _single(self, code: str, hint: str) -> str:
        if hint not in self._singles:
            self._singles[hint] = self._add({"name": self._new_name(), "code": code, "hint": hint})
        return self._singles[hint]

    def let(self, code: str, hint: str) -> str:
        """Adds a step that makes a value when it is first needed, and returns its name."""
        step = {"name": self._new_name(), "code": code, "hint": hint, "varies": self._varies}
        return self._add(step)

    def _add(self, step: Dict[str, Any]) -> str:
        if len(self._steps) > _MOST_STEPS:
            raise TooLargeError
        self._steps.append(step)
        return str(step.get("name", ""))

    def _new_name(self) -> str:
        self._names += 1
        return f"_v{self._names}"

    def code(self, value: Any) -> str:
        """Returns an expression for something like `value`."""
        self._values += 1
        if self._values > _MOST_VALUES:
            raise TooLargeError
        kind = self._kinds.of(value)
        if kind == PLAIN and not self.history.origin(value):
            return self._plain(value)
        if id(value) not in self._codes:
            self._alive.append(value)
            self._codes[id(value)] = "None"  # for a container that holds itself
            try:
                self._codes[id(value)] = self._made(value, kind)
            except (TooLargeError, RecursionError):
                raise
            except Exception:  # a library's object can raise anything when it is looked at
                self._codes[id(value)] = self._gap(value)
        return self._codes[id(value)]

    def _made(self, value: Any, kind: str) -> str:
        event = self.history.origin(value)
        if event and event.site.kind == "import":
            return self.imported(event.template)
        if event and event.site.kind != "class" and not event.needs_files:
            if event.is_part:
                return event.template.format(*map(self.code, event.operands))
            return self._replay(event, self._new_name())
        if kind == DATA:
            return self._data(value)
        if kind == CONTAINER:
            return self._container(value)
        if self._kinds.is_users_code(value):
            return self._users_code(value, event)
        if kind == OWN:
            return self._instance(value)
        return self._public(value) or self._stand_in(value, event)

    def _replay(self, event: Event, name: str) -> str:
        if id(event) not in self._replayed and event.order < self._until:
            self._replayed.add(id(event))
            self._waiting.append((event, name))
            self._replay_changes(event)
        return name

    def _replay_changes(self, event: Event) -> None:
        for change in event.changes:
            if not change.needs_files:
                self._replay(change, "")

    def _write(self, event: Event, name: str) -> None:
        self._varies = event.order > self._since
        self._prepare_files(event)
        callee = event.operands[0]
        if getattr(callee, "__name__", "") == "set_weights" and len(event.operands) == 2:
            code = stand_ins.seeded_weights(self, self.code(callee.__self__))
        else:
            code = event.template.format(*map(self.code, event.operands))
        place = event.site.statement
        step = {"name": name, "code": code, "hint": self._hint(event.result), "order": event.order}
        step.update(repeats=self._varies, seconds=event.seconds)
        self._add(dict(step, place=f"{place.path}:{place.lines.start}"))

    def _prepare_files(self, event: Event) -> None:
        """Adds the steps that write the files which an operation reads."""
        for path in event.paths:
            if path in self.new_names:
                continue
            new = self.new_names[path] = f"file{len(self.new_names)}{os.path.splitext(path)[1]}"
            writer = self.history.writers.get(path)
            if writer and self.history.origin(writer.result) is writer and writer is not event:
                name = self.code(writer.result)
                if hasattr(writer.result, "close"):
                    self._add({"code": f"{name}.close()", "order": event.order - 0.5})
            elif writer:
                self._replay(writer, "")
            elif stand_ins.is_table(path) and self._write_table(path, new):
                continue
            else:
                self._gaps.append("a file of yours")

    def _write_table(self, path: str, new: str) -> bool:
        varies, self._varies = self._varies, False
        code = stand_ins.table(self, path, new)
        self._varies = varies
        if code:
            self._add({"code": code, "order": 0})
        return bool(code)

    def _plain(self, value: Any) -> str:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str):
            if len(value) > _LONGEST_TEXT:
                return f"(lambda i: {seeded.element(self, [value])})(0)"
            return repr(self.new_names.get(value, value))
        if isinstance(value, bytes) and len(value) > _LONGEST_TEXT:
            return f"bytes({len(value)})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float({str(value)!r})"
        if isinstance(value, slice):
            return f"slice({', '.join(map(self.code, (value.start, value.stop, value.step)))})"
        if hasattr(value, "closed"):
            return self._gap(value)
        code = repr(value)
        return f"({code})" if code.startswith("-") else code

    def _data(self, value: Any) -> str:
        name = self.let(seeded.data(self, value), self._hint(value))
        if type(value).__module__.startswith("pandas") and getattr(value, "attrs", None):
            self._add({"code": f"{name}.attrs = {self.code(value.attrs)}", "follows": name})
        return name

    def _container(self, value: Any) -> str:
        if isinstance(value, dict):
            if len(value) > _LONGEST_LITERAL:
                key, item = (seeded.element(self, list(e)) for e in (value, value.values()))
                return self.let(f"{{{key}: {item} for i in range({len(value)})}}", "mapping")
            code = ", ".join(f"{self.code(k)}: {self.code(v)}" for k, v in list(value.items()))
            kind = type(value).__name__
            if kind == "Counter":
                return self.let(f"{self.imported('collections')}.Counter({{{code}}})", "counter")
            return f"{{{code}}}"
        items = list(value)
        are_plain = all(type(each) in (int, float, str, list, tuple, dict) for each in items[:100])
        is_long = len(items) > (_SHORT_LIST if are_plain else _LONGEST_LITERAL)
        code = seeded.sequence(self, items) if is_long else f"[{', '.join(map(self.code, items))}]"
        if isinstance(value, tuple):
            code = f"tuple({code})" if is_long else f"({code[1:-1]}{',' * (len(items) == 1)})"
        elif not isinstance(value, list):
            code = f"set({code})"
        return self.let(code, "items") if is_long else code

    def _users_code(self, value: Any, event: Optional[Event]) -> str:
        if isinstance(value, types.MethodType):
            return f"{self.code(value.__self__)}.{value.__name__}"
        if isinstance(value, types.FunctionType):
            path, scope = value.__code__.co_filename, definitions.scope_of(value)
            node = self._sources[path].function(value.__code__)
        elif event:
            path, scope = event.site.statement.path, vars(sys.modules[value.__module__])
            node = self._sources[path].statement(event.site.statement.lines.start)
        else:
            node = None
        if not node:
            return self._gap(value)
        name = self._codes[id(value)] = self._new_name()
        varies, self._varies = self._varies, False
        step = dict(self._quote(path, node, scope), name=name)
        self._varies = varies
        return self._add(dict(step, order=event.order) if event else step)

    def _quote(self, path: str, node: ast.AST, scope: Mapping[str, Any]) -> Dict[str, Any]:
        used = definitions.used_values(node, scope, self._kinds)
        bindings = {}
        # A frame may give new names to its columns, which a text must then follow.
        for key, value in sorted(used.items(), key=lambda item: isinstance(item[1], str)):
            if not key.startswith("__"):
                code = self.code(value)
                is_name = re.fullmatch(r"_v\d+", code)
                bindings[key] = code if is_name else self.let(code, "value")
        number = self._sources[path].nodes.index(node)
        return {"quote": {"path": path, "number": number, "uses": bindings}}

    def _instance(self, value: Any) -> str:
        name = self._codes[id(value)] = self._new_name()
        if self._kinds.is_users_code(type(value)):
            code = f"object.__new__({self.code(type(value))})"
        else:
            code = f"{self.imported('types')}.SimpleNamespace()"
        self._add({"name": name, "code": code, "hint": "instance"})
        held = list(vars(value).items())[:_LONGEST_LITERAL]
        listed = ", ".join(f"{key}={self.code(item)}" for key, item in held if key.isidentifier())
        self._add({"code": f"vars({name}).update({listed})", "follows": name})
        return name

    def _public(self, value: Any) -> Optional[str]:
        """Returns the name under which a library offers a value, or None if it offers none."""
        if isinstance(value, types.ModuleType):
            return self.imported(value.__name__)
        if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
            owner = value.__self__
            if owner is not None and not isinstance(owner, types.ModuleType):
                return f"{self.code(owner)}.{value.__name__}"
        if type(value).__module__.startswith("numpy") and "dtype" in type(value).__name__.lower():
            return repr(value.name)
        if type(value).__module__ == "datetime" and hasattr(value, "year"):
            return f"{self.imported('datetime')}.{type(value).__name__}(2000, 1, 1)"
        name = getattr(value, "__name__", None) if callable(value) else None
        parts = str(getattr(value, "__module__", "")).split(".")
        for module in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            if name and vars(sys.modules.get(module, types)).get(name) is value:
                return str(name) if module == "builtins" else self.imported(f"{module}:{name}")
        return None

    def _stand_in(self, value: Any, event: Optional[Event]) -> str:
        code = stand_ins.stand_in(self, value)
        if not code:
            return self._gap(value, " that came from a file of yours" if event else "")
        name = self._codes[id(value)] = self.let(code, self._hint(value))
        for statement in stand_ins.afterwards(self, value, name):
            self._add({"code": statement, "follows": name})
        if event:
            self._replay_changes(event)
        return name

    def _gap(self, value: Any, more: str = "") -> str:
        kind = type(value)
        known = next(base for base in kind.__mro__ if not self._kinds.is_users_code(base))
        is_named = self._kinds.origin(known) or known.__module__ == "builtins"
        self._gaps.append(f"an object of the type {known.__name__ if is_named else 'object'}{more}")
        return "None"

    def _hint(self, value: Any) -> str:
        """Returns a name for a variable, from the name of a library's type that the value has."""
        bases = [each for each in type(value).__mro__ if not self._kinds.is_users_code(each)]
        names = [
            base.__name__
            for base in bases
            if self._kinds.origin(base) or base.__module__ == "builtins"
        ]
        usual = next((_HINTS[name] for name in names if name in _HINTS), None)
        words = re.findall(r"[A-Z][a-z]+|[a-z]+", names[0])
        return usual or (words[-1].lower() if words else "value")
