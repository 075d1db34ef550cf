"""Writes the first draft of a reproducer from a recorded scene."""

import ast
import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from orchestrator.model.scenes import Quote, RecipeStep, Scene, Scenes
from orchestrator.reduction.sketch import GO_ASIDE, MEASURED, RESERVED, RESULT, Sketch, names_in
from orchestrator.worker.probes.scenes.sites import numbered

_PLACEHOLDER = re.compile(r"_v\d+")
_USUAL_NAMES = {
    "numpy": "np", "pandas": "pd", "tensorflow": "tf", "tensorflow.compat.v1": "tf",
    "jax.numpy": "jnp", "sqlalchemy": "sa", "networkx": "nx", "xarray": "xr", "polars": "pl",
}  # fmt: skip
_LONGEST_REPEATED_BLOCK = 8  # statements
_FEWEST_REPEATS = 3


@dataclass
class _Line:
    """A step as a statement."""

    step: RecipeStep
    node: ast.stmt
    is_measured: bool

    @property
    def needs(self) -> list[str]:
        found = (n.id for n in ast.walk(self.node) if isinstance(n, ast.Name))
        names = [name for name in found if _PLACEHOLDER.fullmatch(name)]
        if self.step.name in names:
            names.remove(self.step.name)
        return names


def draft(blank: Sketch, scene: Scene, scenes: Scenes, passes: int, longest: float) -> Sketch:
    """Returns `blank` with the code of a scene, whose last step is done `passes` times.

    An earlier call that only changed an object is left out if it took more than `longest` seconds.
    """
    lines = list(_in_order(blank, scene, scenes.sources, passes > 1, longest))
    last = _Line(scene.last, _last_statement(scene.last, scenes.sources, blank), True)
    lines = _joined([*sorted(lines, key=lambda line: line.is_measured), last])
    names, own = _names(scene, lines)
    for line in lines:
        _rename(line.node, names)
    setup = _rolled([line.node for line in lines if not line.is_measured])
    measured = _rolled([line.node for line in lines if line.is_measured])
    body = [*ast.parse(GO_ASIDE).body, *setup, *ast.parse(MEASURED).body]
    tree = _AsWritten().visit(ast.Module([*body, *in_a_loop(measured, passes)], []))
    imports = {names[placeholder]: spec for placeholder, spec in scene.imports.items()}
    update = {"imports": imports, "own_names": own, "submodules": scenes.submodules}
    return blank.model_copy(update=update).with_tree(tree)


def as_compat_v1(scenes: Scenes) -> Scenes:
    """Has the scenes of a TensorFlow 1 program do for themselves what `--compat-v1` did for it."""
    for scene in [*scenes.operations, *scenes.around]:
        for name in [name for name, spec in scene.imports.items() if spec == "tensorflow"]:
            scene.imports[name] = "tensorflow.compat.v1"
            scene.steps.append(RecipeStep(code=f"{name}.disable_v2_behavior()", order=-1))
    return scenes


def _in_order(
    blank: Sketch, scene: Scene, sources: Mapping[str, str], repeats: bool, longest: float
) -> Iterator[_Line]:
    """Yields the steps in the order in which they happened, each after those that it needs."""
    by_name = {step.name: step for step in scene.steps if step.name}
    followers: dict[str, list[RecipeStep]] = {}
    for step in scene.steps:
        followers.setdefault(step.follows, []).append(step)
    begun: set[int] = set()

    def needed(step: RecipeStep, within_loop: bool) -> Iterator[_Line]:
        begun.add(id(step))
        # Making data is no part of a time, but other data in each pass may be what matters.
        is_new_data = within_loop and step.varies and blank.kind != "time"
        line = _Line(step, _statement(step, sources), repeats and (step.repeats or is_new_data))
        for name in [*line.needs, *(step.quote.uses.values() if step.quote else ())]:
            if name in by_name and id(by_name[name]) not in begun:
                yield from needed(by_name[name], line.is_measured or step is scene.last)
        if step is not scene.last:
            yield line
        for follower in followers.get(step.name, []) if step.name else ():
            yield from needed(follower.model_copy(update={"repeats": line.is_measured}), True)

    timed = (s for s in scene.steps if s.order is not None and (s.name or s.seconds <= longest))
    timed = (s for s in timed if blank.kind == "leak" or not s.is_later)
    for step in [*sorted(timed, key=lambda step: step.order or 0), scene.last]:
        if id(step) not in begun:
            yield from needed(step, False)


def _statement(step: RecipeStep, sources: Mapping[str, str]) -> ast.stmt:
    if not step.quote:
        return ast.parse(f"{step.name} = {step.code}" if step.name else step.code).body[0]
    node = _quoted(step.quote, sources)
    if isinstance(node, ast.Lambda):
        return ast.Assign([ast.Name(step.name, ast.Store())], node)
    assert isinstance(node, ast.stmt)
    if isinstance(node, ast.FunctionDef) and step.name:
        node.decorator_list = []  # a later step applies them
    return node


def _last_statement(step: RecipeStep, sources: Mapping[str, str], blank: Sketch) -> ast.stmt:
    if blank.kind == "output" and not step.quote:
        return ast.parse(f"{RESULT} = {step.code}{step.shown}").body[0]
    node = _statement(step, sources)
    if isinstance(node, ast.Return):
        return ast.Expr(node.value or ast.Constant(None))
    return _AtTopLevel().visit(node)  # type: ignore[no-any-return]


def _quoted(quote: Quote, sources: Mapping[str, str]) -> ast.AST:
    node: ast.AST = numbered(ast.parse(sources[quote.path]))[quote.number]
    for part in ast.walk(node):
        if isinstance(part, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(part) is not None:
            part.body = part.body[1:] or [ast.Pass()]
        if isinstance(part, ast.FunctionDef):
            part.returns = None
        elif isinstance(part, ast.arg):
            part.annotation = None
    bound: ast.AST = _Binder(quote.uses).visit(node)
    return bound


class _Binder(ast.NodeTransformer):
    """Puts the names of steps in the place of what quoted code takes from around it."""

    def __init__(self, uses: Mapping[str, str]) -> None:
        self._uses = uses

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = self._uses.get(ast.unparse(node))
        return ast.Name(name, node.ctx) if name else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self._uses.get(node.id, node.id), node.ctx)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(self._uses.get(node.arg, node.arg))

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Global([self._uses.get(name, name) for name in node.names])

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.AST:
        are_outside = all(name in self._uses for name in node.names)
        return ast.Global([self._uses[name] for name in node.names]) if are_outside else node


class _AtTopLevel(ast.NodeTransformer):
    """Rewrites a function's statement so that it can stand outside any function."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        return ast.Expr(node.value or ast.Constant(None))

    def visit_Yield(self, node: ast.Yield) -> ast.AST:
        return node.value or ast.Constant(None)


class _AsWritten(ast.NodeTransformer):
    """Spells slices and unpacked arguments as a person would."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.args = [part for each in node.args for part in _unpacked(each)]
        node.keywords = [part for each in node.keywords for part in _named(each)]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.slice, ast.Tuple):
            node.slice.elts = list(map(_as_slice, node.slice.elts))
        node.slice = _as_slice(node.slice)
        return node


def _unpacked(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Starred(value=ast.Tuple(elts=parts) | ast.List(elts=parts)):
            return parts
    return [node]


def _named(node: ast.keyword) -> list[ast.keyword]:
    if node.arg or not isinstance(node.value, ast.Dict):
        return [node]
    names = [str(getattr(key, "value", "")) for key in node.value.keys]
    are_names = all(name.isidentifier() and not keyword.iskeyword(name) for name in names)
    return list(map(ast.keyword, names, node.value.values)) if are_names else [node]


def _as_slice(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(func=ast.Name(id="slice"), args=[_, _, _] as ends):
            return ast.Slice(*(None if ast.unparse(end) == "None" else end for end in ends))
    return node


def _joined(lines: list[_Line]) -> list[_Line]:
    """Puts together again the steps that one of the user's statements made."""
    uses = Counter(name for line in lines for name in line.needs)
    waiting: dict[str, _Line] = {}
    gone: set[str] = set()
    for line in lines:
        for name in line.needs:
            part = waiting.get(name)
            is_alike = part and (part.step.place, part.is_measured) == (
                line.step.place,
                line.is_measured,
            )
            if part and is_alike and isinstance(part.node, ast.Assign):
                substitute(line.node, name, part.node.value)
                gone.add(name)
        if line.step.place and uses[line.step.name] == 1:
            waiting[line.step.name] = line
    return [line for line in lines if line.step.name not in gone]


def substitute(within: ast.AST, name: str, value: ast.expr) -> None:
    """Puts an expression wherever a variable is read."""

    class Substitution(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return value if node.id == name and isinstance(node.ctx, ast.Load) else node

    Substitution().visit(within)


def _names(scene: Scene, lines: list[_Line]) -> tuple[dict[str, str], list[str]]:
    """Returns a name for each placeholder, and those of the names that are not the user's."""
    taken = {name for line in lines for name in _bound_names(line)}
    taken |= {*vars(builtins), *keyword.kwlist, *RESERVED, "i", "w"}
    names: dict[str, str] = {}

    def free(wanted: str) -> str:
        options = (f"{wanted}{number if number > 1 else ''}" for number in count(1))
        taken.add(name := next(each for each in options if each not in taken))
        return name

    for placeholder, spec in scene.imports.items():
        wanted = _USUAL_NAMES.get(spec) or re.split("[.:]", spec)[-1]
        names[placeholder] = spec if spec in RESERVED else free(wanted)
    last_use = {name: n for n, line in enumerate(lines) for name in line.needs}
    lasting = {name for line in lines if line.step.quote for name in line.needs}
    by_name, own = {line.step.name: line for line in lines}, set()
    for index, line in enumerate(lines):
        step = line.step
        if isinstance(line.node, ast.FunctionDef | ast.ClassDef) and step.name:
            line.node.name = names[step.name] = free(line.node.name)
        elif step.name:
            # As in `x = layer(x)`, a variable that is read for the last time gives up its name.
            spent = (by_name[n] for n in line.needs if n in by_name and last_use[n] == index)
            alike = (
                e for e in spent if e.step.hint == step.hint and e.is_measured == line.is_measured
            )
            reusable = (names[e.step.name] for e in alike if e.step.name in names.keys() - lasting)
            names[step.name] = next(reusable, None) or free(step.hint or "function")
            own.add(names[step.name])
    return names, sorted(own)


def _bound_names(line: _Line) -> set[str]:
    """Returns the names that quoted code has for itself."""
    if not line.step.quote:
        return set()
    return names_in(line.node) | {n.arg for n in ast.walk(line.node) if isinstance(n, ast.arg)}


def _rename(node: ast.AST, names: Mapping[str, str]) -> None:
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            part.id = names.get(part.id, part.id)
        elif isinstance(part, ast.arg):
            part.arg = names.get(part.arg, part.arg)
        elif isinstance(part, ast.Global):
            part.names = [names.get(name, name) for name in part.names]


def _rolled(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Returns the statements with each run of equal blocks as a loop."""
    texts, found, start = list(map(ast.dump, statements)), list[ast.stmt](), 0
    while start < len(statements):
        options = (
            (_times_repeated(texts, start, length), length)
            for length in range(1, _LONGEST_REPEATED_BLOCK + 1)
        )
        times, length = next((each for each in options if each[0] >= _FEWEST_REPEATS), (1, 1))
        found += in_a_loop(statements[start : start + length], times)
        start += times * length
    return found


def _times_repeated(texts: list[str], start: int, length: int) -> int:
    block = texts[start : start + length]
    return next(n for n in count(1) if texts[start + n * length :][:length] != block)


def in_a_loop(statements: list[ast.stmt], times: int) -> list[ast.stmt]:
    if times == 1:
        return statements
    loop = ast.parse(f"for _ in range({times}): pass").body[0]
    assert isinstance(loop, ast.For)
    loop.body = statements
    return [loop]
