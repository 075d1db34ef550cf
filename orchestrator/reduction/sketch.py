"""A reproducer while it is worked on, and the file that it becomes."""

import ast
import builtins
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

import black
from black.mode import Mode, TargetVersion

from orchestrator.model.records import Record
from orchestrator.model.reproducer import ReproducerKind

MEASURED = "__measured__"  # as a statement, it parts the set-up from what is measured
RESULT = "result"
GO_ASIDE = "os.chdir(tempfile.mkdtemp())"
RESERVED = {
    RESULT,
    "start",
    "before",
    "metadata",
    "sys",
    "time",
    "os",
    "tempfile",
    "peak_mb",
    "faulthandler",
}

_WIDTH = 100
# getrusage's peak would start at that of the process that ran the file, as a notebook's kernel.
_PEAK = """def peak_mb():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024"""
_OF_MEMORY = f"{_PEAK}\nbefore = peak_mb()", 'print(peak_mb() - before, "MB more memory")'
_BEFORE_AND_AFTER: dict[ReproducerKind, tuple[str, str]] = {
    "time": ("start = time.perf_counter()", 'print("%.3f s" % (time.perf_counter() - start))'),
    "peak": _OF_MEMORY,
    "leak": _OF_MEMORY,
    "output": ("", f"print({RESULT})"),
    "exception": ("", 'print("no error")'),
    "crash": ("", 'print("no crash")'),
    "hang": ("faulthandler.dump_traceback_later(60, exit=True)", 'print("finished")'),
}
_STARTS_PROCESSES = re.compile(r"multiprocessing|ProcessPool|joblib")


class Rendered(NamedTuple):
    source: str
    measured_lines: tuple[int, int]  # of the first statement that is measured, and the one after
    modules: tuple[str, ...]  # that it imports before anything else


class Sketch(Record, frozen=True):
    kind: ReproducerKind
    code: str  # without imports, timer and prints
    imports: dict[str, str]  # by their names in the code; each is "module" or "module:name"
    submodules: dict[str, list[str]] = {}  # that must be imported by name, by their package
    variables: dict[str, str] = {}  # to be set before the imports
    versioned: list[str] = []  # the modules whose `__version__` is worth printing
    distributions: dict[str, str] = {}  # of modules without one, whose metadata has it
    own_names: list[str] = []  # of the variables that verdiff named

    def tree(self) -> ast.Module:
        return ast.parse(self.code)

    def with_tree(self, tree: ast.Module) -> Self:
        return self.model_copy(update={"code": ast.unparse(ast.fix_missing_locations(tree))})

    @property
    def known_names(self) -> set[str]:
        return {*self.imports, *RESERVED, *vars(builtins), MEASURED}

    def rendered(self) -> Rendered:
        setup, measured = parts(self.tree())
        first, last = _BEFORE_AND_AFTER[self.kind]
        used = {name: spec for name, spec in self.imports.items() if name in names_in(self.tree())}
        versions = self._versions(used)
        ends_well = self.kind not in ("exception", "crash", "hang")
        before = [*filter(None, ["" if ends_well else versions, first])]
        after = [last, versions] if ends_well else [last]
        main = "\n".join([*before, *map(ast.unparse, measured), *after])
        if _STARTS_PROCESSES.search(f"{used} {self.code}"):  # they may import this file again
            main = "\n    ".join(['if __name__ == "__main__":', *main.split("\n")])
        body = "\n\n".join(filter(None, ["\n".join(map(ast.unparse, setup)), main]))
        source = _formatted("\n".join([*self._head(used, body), "", body]))
        statements = ast.parse(source).body
        block = statements[-1].body if isinstance(statements[-1], ast.If) else statements
        lines = block[-len(after) - len(measured)].lineno, block[-len(after)].lineno
        modules = [spec.replace(":", ".") for spec in used.values()]
        modules += ["tensorflow.keras"] if "tf.keras" in self.code else []
        is_timing_imports = any(_imported_by(node) for node in measured)
        return Rendered(source, lines, () if is_timing_imports else tuple(sorted(modules)))

    def _head(self, used: Mapping[str, str], body: str) -> Iterator[str]:
        """Yields the imports, with the variables that must be set before those of libraries."""
        own = {name for name in RESERVED & sys.stdlib_module_names if f"{name}." in body}
        own |= {name for name, spec in used.items() if name == spec in sys.stdlib_module_names}
        yield f"import {', '.join(sorted(own | ({'os'} if self.variables else set())))}"
        yield from (f"os.environ[{name!r}] = {value!r}" for name, value in self.variables.items())
        members = {"importlib": ["metadata"]} if "metadata.version(name)" in body else {}
        for name, spec in sorted(used.items(), key=lambda item: item[1]):
            module, _, member = spec.partition(":")
            if member:
                members.setdefault(module, []).append(_as(member, name))
            elif name not in own:
                inner = self.submodules.get(module, []) if name == module else []
                wanted = sorted({each for each in inner if each in self.code})
                yield f"import {', '.join(wanted) or _as(module, name)}"
        yield from (f"from {module} import {', '.join(each)}" for module, each in members.items())

    def packages(self) -> set[str]:
        """Returns the top-level modules that the program imports."""
        used = [spec for name, spec in self.imports.items() if name in names_in(self.tree())]
        within = [name for node in ast.walk(self.tree()) for name in _imported_by(node)]
        return {re.split("[.:]", spec)[0] for spec in [*used, *within]}

    def measured_call(self) -> str:
        """Returns the name of the only operation that is measured, or "" if there are several.

        Among several, the outermost or the last need not be the slow one.
        """
        measured = parts(self.tree())[1]
        if len(measured) == 1 and (modules := _imported_by(measured[0])):
            return f"import {modules[0]}"
        operations = [
            each
            for statement in measured
            for each in ast.walk(statement)
            if isinstance(each, ast.Subscript)
            or (isinstance(each, ast.Call) and ast.unparse(each.func) != "range")
        ]
        match operations[0] if len(operations) == 1 else None:
            case ast.Call(func=ast.Attribute() as callee):
                text = ast.unparse(callee)
                return text if re.fullmatch(r"[\w.]+", text) else callee.attr
            case ast.Call(func=ast.Name(id=name)) if name in self.imports:
                return name
            case ast.Subscript(value=ast.Name(id=name)):
                return f"{name}[...]"
        return ""

    def _versions(self, used: Mapping[str, str]) -> str:
        loaded = self.packages() | ({"keras"} if "keras" in f"{used} {self.code}" else set())
        names = {spec: name for name, spec in used.items()}
        shown = [each for each in self.versioned if each in loaded]
        python = '"Python", sys.version.split()[0]'
        if not shown and (
            others := [e for name, e in self.distributions.items() if name in loaded]
        ):
            return f"for name in {others}:\n    print(name, metadata.version(name), {python})"
        if len(shown) == 1 and shown[0] in names:
            return f"print({shown[0]!r}, {names[shown[0]]}.__version__, {python})"
        loop = f"for name in {shown}:\n    print(name, sys.modules[name].__version__, {python})"
        return loop if shown else f"print({python})"


def parts(tree: ast.Module) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """Returns the statements of the set-up, and those that are measured."""
    index = next(n for n, node in enumerate(tree.body) if is_divider(node))
    return tree.body[:index], tree.body[index + 1 :]


def is_divider(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and getattr(node.value, "id", "") == MEASURED


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _as(original: str, name: str) -> str:
    return original if original == name else f"{original} as {name}"


def _imported_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [node.module or ""]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


@lru_cache(maxsize=64)
def _formatted(source: str) -> str:
    mode = Mode({TargetVersion.PY36}, _WIDTH, magic_trailing_comma=False)
    spaced = re.sub(r"\n{3,}", "\n\n", black.format_str(source, mode=mode))
    return re.sub(r"\n\n(?= )", "\n", spaced)
