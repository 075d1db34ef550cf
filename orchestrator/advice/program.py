"""Links source files, to find where a value may come from and which function a call may run.

The analysis does not tell one call of a function from another. So a parameter may hold anything
that any caller passes, and a call may give anything that the function ever returns.
"""

import os
import re
from collections.abc import Iterable, Iterator

from orchestrator.advice.values import (
    Attribute,
    Call,
    Class,
    Collection,
    Either,
    Element,
    External,
    Free,
    Imported,
    Instance,
    Item,
    Module,
    Parameter,
    SourceFunction,
    Value,
)

_Parts = tuple[str, ...]

# Bounds on the work for one value; past them it counts as unknown.
_MOST_FOLLOWED_DEPTH = 60
_MOST_ORIGINS = 32
# Calling the result of one of these calls its first argument.
_WRAPPERS = frozenset({"functools.partial", "tensorflow.function"})
_PROPERTIES = frozenset({"property", "cached_property"})
_RESPELLINGS = (
    (re.compile(r"^(tensorflow_core|tf)\b"), "tensorflow"),
    (re.compile(r"\.compat\.v[12]\b"), ""),
    (re.compile(r"^(tensorflow(\.python|\.contrib)?\.keras|tf_keras)\b"), "keras"),
)
# Never taken for a file of the user's that happens to have the name.
_LIBRARIES = frozenset({"tensorflow", "keras", "tf_keras", "tensorflow_datasets", "numpy"})


class Program:
    def __init__(self, modules: list[Module]) -> None:
        self.loops = [loop for module in modules for loop in module.loops]
        self.calls = [call for m in modules for function in m.functions for call in function.calls]
        self.callers: dict[SourceFunction, list[Call]] = {}
        self._imports = _ImportIndex(modules)
        self._origins: dict[Value, tuple[Value, ...]] = {}
        self._subclasses: dict[Class, list[Class]] = {}
        self._depth = 0
        for module in modules:
            for made in module.classes:
                for base in self._of_all(made.bases):
                    if isinstance(base, Class):
                        self._subclasses.setdefault(base, []).append(made)
        # Parameters are known through callers, and some callees only through parameters.
        for _ in range(2):
            self._origins.clear()
            callers: dict[SourceFunction, list[Call]] = {}
            for call in self.calls:
                for function in self.functions(call.callee):
                    callers.setdefault(function, []).append(call)
            self.callers = callers
        self._origins.clear()

    def origins(self, value: Value) -> tuple[Value, ...]:
        """Returns the values that a value may come from, following names, parameters and returns.

        A value that cannot be followed further is its own origin.
        """
        known = self._origins.get(value)
        if known is not None:
            return known
        if self._depth > _MOST_FOLLOWED_DEPTH:
            return (value,)
        self._origins[value] = ()
        self._depth += 1
        found = tuple(dict.fromkeys(self._follow(value)))[:_MOST_ORIGINS] or (value,)
        self._depth -= 1
        self._origins[value] = found
        return found

    def names(self, value: Value) -> list[str]:
        """Returns the dotted names of the library objects that a value may refer to.

        An example is `tensorflow.Session`.
        """
        return [o.dotted for o in self.origins(value) if isinstance(o, External)]

    def base_names(self, value: Value) -> list[str]:
        """Returns the dotted names of the library classes that a value is or derives from."""
        return [base.dotted for base in self._ancestry(value) if isinstance(base, External)]

    def makes(self, call: Call, kind: re.Pattern[str]) -> bool:
        """Returns whether a call is to a library class or function whose name matches `kind`.

        The full dotted name is matched. A call to a subclass of such a class counts too.
        """
        callees = self.origins(call.callee)
        return any(kind.fullmatch(name) for callee in callees for name in self.base_names(callee))

    def functions(self, value: Value) -> list[SourceFunction]:
        """Returns the functions in the given files that may run when the value is called."""
        found: list[Value] = []
        for origin in self.origins(value):
            if isinstance(origin, SourceFunction):
                found.append(origin)
            elif isinstance(origin, Class):
                found += self._member(origin, "__init__")
            elif isinstance(origin, Instance):
                found += self._member(origin.of, "__call__") or self._member(origin.of, "call")
            elif (
                isinstance(origin, Call)
                and origin.args
                and _WRAPPERS.intersection(self.names(origin.callee))
            ):
                found += self.origins(origin.args[0])
        return [function for function in found if isinstance(function, SourceFunction)]

    def _ancestry(self, made: Value) -> list[Value]:
        """Returns a class and all its bases, nearest first, including those from libraries."""
        line = [made]
        for ancestor in line:
            if isinstance(ancestor, Class):
                line += [base for base in self._of_all(ancestor.bases) if base not in line]
        return line

    def _of_all(self, values: Iterable[Value | None]) -> list[Value]:
        return [origin for value in values if value for origin in self.origins(value)]

    def _follow(self, value: Value) -> Iterable[Value]:
        match value:
            case Attribute(base=base, name=name):
                return [found for o in self.origins(base) for found in self._attribute(o, name)]
            case Free():
                return self._free(value)
            case Imported():
                return self._imported(value.dotted, value)
            case Call():
                return self._result(value)
            case Either(options=options):
                return self._of_all(options)
            case Parameter():
                return self._passed(value)
            case Item(base=base, key=key):
                return [part for o in self.origins(base) for part in self._items(o, key)]
            case Element(loop=loop) if loop.iterable:
                return [part for o in self.origins(loop.iterable) for part in self._items(o, None)]
        return ()

    def _free(self, free: Free) -> Iterable[Value]:
        # A function's own names were substituted as it was read.
        scope: SourceFunction | None = free.scope.parent or free.scope
        while scope:
            if free.name in scope.names or free.name in scope.rebound:
                if scope is free.scope and free.name not in scope.rebound:
                    break
                earlier = free.scope.names_around.get(free.name) if not free.scope.owner else None
                return self._global(scope, free.name) + self._of_all([earlier])
            scope = scope.parent
        for star in free.scope.module.star_imports:
            for source in self.origins(star):
                if isinstance(source, Module) and free.name in source.functions[0].names:
                    return self._global(source.functions[0], free.name)
                if isinstance(source, External) and _exports(source.dotted, free.name):
                    return [_external(f"{source.dotted}.{free.name}")]
        return [External("tensorflow")] if free.name == "tf" else ()

    def _global(self, scope: SourceFunction, name: str) -> list[Value]:
        return self._of_all([scope.names.get(name), *scope.rebound.get(name, ())])

    def _imported(self, dotted: str, source: Imported) -> list[Value]:
        parts = tuple(dotted.split(".")) if dotted else ()
        for length in range(len(parts), -1 if source.level else 0, -1):
            module = self._imports.find(parts[:length], source.module, source.level)
            if module:
                found: list[Value] = [module]
                for name in parts[length:]:
                    found = [inner for outer in found for inner in self._attribute(outer, name)]
                return found
        if source.level:
            return []
        # `import package.module` binds the package, which needs no file of its own.
        return [source if self._imports.has_folder(parts) else _external(dotted)]

    def _attribute(self, base: Value, name: str) -> Iterable[Value]:
        match base:
            case External(dotted=dotted):
                return [_external(f"{dotted}.{name}")]
            case Imported():
                return self.origins(Imported(f"{base.dotted}.{name}", base.module, base.level))
            case Module():
                submodule = self._imports.submodule(base, name)
                return self._global(base.functions[0], name) or ([submodule] if submodule else [])
            case Class():
                return self._member(base, name)
            case Instance():
                return self._instance_member(base, name)
            case Call(name="super", function=SourceFunction(owner=Class() as owner)):
                bases = [base for base in self._of_all(owner.bases) if isinstance(base, Class)]
                return [member for base in bases for member in self._member(base, name)]
        return ()

    def _member(self, made: Class, name: str) -> list[Value]:
        for ancestor in self._ancestry(made):
            if isinstance(ancestor, Class) and name in ancestor.members:
                return self._of_all(ancestor.members[name])
        return []

    def _instance_member(self, instance: Instance, name: str) -> Iterator[Value]:
        members = self._member(instance.of, name)
        if not instance.exact:
            for subclass in self._subclasses.get(instance.of, ()):
                members += self._of_all(subclass.members.get(name, ()))
        for member in members:
            if isinstance(member, SourceFunction) and member.decorators & _PROPERTIES:
                yield from self._of_all(member.returns)
            else:
                yield member

    def _result(self, call: Call) -> Iterator[Value]:
        for callee in self.origins(call.callee):
            if isinstance(callee, Class):
                yield Instance(callee, exact=True)
            elif isinstance(callee, SourceFunction):
                yield from self._of_all(callee.returns)

    def _passed(self, parameter: Parameter) -> list[Value]:
        calls = self.callers.get(parameter.function, ())
        passed = self._of_all(call.argument(parameter.position, parameter.name) for call in calls)
        for annotation in self._of_all([parameter.annotation]):
            if isinstance(annotation, Class):
                passed.append(Instance(annotation, exact=False))
        if not passed:
            # With no caller in sight, `data_loader` is taken for the file's `DataLoader`.
            word = parameter.name.replace("_", "").lower()
            classes = parameter.function.module.classes
            passed = [Instance(made, exact=False) for made in classes if made.name.lower() == word]
        return [*(passed or [parameter]), *self._of_all([parameter.default])]

    def _items(self, container: Value, key: object) -> list[Value]:
        if not isinstance(container, Collection):
            return []
        keys = container.keys or range(len(container.parts))
        known = key is not None and not isinstance(key, Value)
        return self._of_all(
            part
            for its_key, part in zip(keys, container.parts, strict=True)
            if not known or its_key == key or isinstance(its_key, Value)
        )


def _exports(library: str, name: str) -> bool:
    """Returns whether `from library import *` is known to bring this name.

    Only a few are listed.
    """
    if library.startswith("keras"):
        return name in ("Sequential", "Model", "load_model")
    return library == "tensorflow" and name in ("Session", "InteractiveSession", "function", "data")


def _external(dotted: str) -> External:
    for spelling, canonical in _RESPELLINGS:
        dotted = spelling.sub(canonical, dotted)
    return External(dotted)


def _parts(path: str) -> _Parts:
    return tuple(os.path.splitext(os.path.normpath(path))[0].replace("\\", "/").split("/"))


class _ImportIndex:
    """An index that finds which of the checked files an import statement refers to.

    Python's search path is not known, so a module's name is matched against the end of each path.
    """

    def __init__(self, modules: Iterable[Module]) -> None:
        self._by_ending: dict[_Parts, list[_Parts]] = {}
        self._modules: dict[_Parts, Module] = {}
        self._paths = {module: _parts(module.path) for module in modules}
        self._packages: set[_Parts] = set()
        self._folders = {folder for parts in self._paths.values() for folder in parts[:-1]}
        for module, parts in self._paths.items():
            if module.path.lower().endswith(".ipynb"):
                continue
            name = parts[:-1] if parts[-1] == "__init__" else parts
            if name != parts:
                self._packages.add(name)
            self._modules[name] = module
            for start in range(len(name)):
                self._by_ending.setdefault(name[start:], []).append(name)

    def find(self, name: _Parts, importer: Module, level: int) -> Module | None:
        folder = self._paths[importer][:-1]
        if level:
            return self._modules.get(folder[: max(0, len(folder) - level + 1)] + name)
        if name[0] in _LIBRARIES:
            return None
        for depth in range(len(folder), -1, -1):
            nearby = self._modules.get(folder[:depth] + name)
            if nearby is not None and nearby is not importer:
                return nearby
        # Elsewhere, as under src/: only where no other file could be meant.
        roots = [
            parts
            for parts in self._by_ending.get(name, ())
            if parts[: -len(name)] not in self._packages
        ]
        found = self._modules[roots[0]] if len(roots) == 1 else None
        return None if found is importer else found

    def submodule(self, package: Module, name: str) -> Module | None:
        parts = self._paths[package]
        return self._modules.get((*parts[:-1], name)) if parts[-1] == "__init__" else None

    def has_folder(self, name: _Parts) -> bool:
        return name[0] not in _LIBRARIES and self._folders.issuperset(name)
