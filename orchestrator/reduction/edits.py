"""The ways to make a reproducer shorter or lighter. A trial says whether it still works."""

import ast
import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from orchestrator.reduction.drafting import in_a_loop, substitute
from orchestrator.reduction.scrubbing import round_down
from orchestrator.reduction.sketch import RESULT, Sketch, is_divider, names_in, parts

TreeEdit = Callable[[], object]  # changes the tree that it was made for
Pass = Callable[[ast.Module, Sketch], list[TreeEdit]]  # lists the same edits for equal trees

_SMALLEST_SIZE = 8  # a smaller number is seldom a size
_SHRINKING = 4
_LONGEST_INLINED = 94  # characters of a statement
_MOST_EPOCHS = 2
_MOST_PASSES = 10**6
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp)


def edited(program: Sketch, each_pass: Pass, chosen: Collection[int]) -> Sketch | None:
    """Returns the program after some edits of a pass, or None if that cannot be a program."""
    tree = program.tree()
    for index, edit in reversed(list(enumerate(each_pass(tree, program)))):
        if index in chosen:
            edit()
    _drop_unused(tree)
    for node in ast.walk(tree):
        if isinstance(getattr(node, "body", None), list) and not node.body:  # type: ignore[attr-defined]
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
    is_idle = not any(names_in(node) - {"_", "range"} or _imports(node) for node in parts(tree)[1])
    if is_idle or _unbound(tree, program) - _unbound(program.tree(), program):
        return None
    made = program.with_tree(tree)
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(made.code, "", "exec")
    except SyntaxError:
        return None
    return made if made.code != program.code else None


def statements(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Removes statements. One that gives a variable its only value goes when nothing reads that."""
    bound, read = _bindings(tree), _reads(tree) + Counter([RESULT])
    return [
        partial(_remove, block, node)
        for block in _blocks(tree)
        for node in block
        if not (is_divider(node) or isinstance(node, ast.Pass) or node is tree.body[-1])
        and not any(bound[name] == 1 and read[name] for name in _bound_by(node))
    ]


def elements(depth: int, tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Removes elements of the lists and dicts that lie within `depth` others, such as layers.

    Going level by level, as hierarchical delta debugging does, saves most trials of nested data.
    """
    found: list[TreeEdit] = []
    for node in _containers(tree, depth):
        if isinstance(node, ast.Dict):
            found += [partial(_remove_item, node, each) for each in node.values]
        elif isinstance(node.ctx, ast.Load) and node.elts[1:]:
            found += [partial(_remove, node.elts, each) for each in node.elts]
    return found


def _containers(node: ast.AST, depth: int) -> Iterator[ast.List | ast.Dict]:
    if isinstance(node, ast.List | ast.Dict):
        if not depth:
            yield node
            return
        depth -= 1
    for child in ast.iter_child_nodes(node):
        yield from _containers(child, depth)


def keywords(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Removes keyword arguments, but for those that keep a library quiet."""
    calls = (node for node in _in_order(tree) if isinstance(node, ast.Call))
    return [
        partial(_remove, call.keywords, each)
        for call in calls
        for each in call.keywords
        if each.arg != "verbose"
    ]


def wrappers(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Puts a block's body in its place, and a call's object or argument in the call's."""
    found: list[TreeEdit] = []
    for block in _blocks(tree):
        for node in block:
            if isinstance(node, ast.If):  # what takes the time may be its test
                found.append(partial(_splice, block, node, [ast.Expr(node.test), *node.body]))
            elif isinstance(node, ast.With | ast.Try) or (
                isinstance(node, ast.For) and node is not tree.body[-1]
            ):
                found.append(partial(_splice, block, node, node.body))
            elif isinstance(node, ast.AugAssign):
                found.append(partial(_splice, block, node, [ast.Expr(node.value)]))
            elif isinstance(node, ast.Assign | ast.Expr | ast.Return) and node.value:
                inner = _inner(node.value, program)
                found += [partial(setattr, node, "value", inner)] if inner else []
    return found


def inner_wrappers(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Does for the arguments and operands within a statement what `wrappers` does for all of it."""
    found: list[TreeEdit] = []
    for node in (each for each in _in_order(tree) if isinstance(each, ast.expr)):
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                inners = ((n, _inner(each, program)) for n, each in enumerate(value))
                found += [partial(value.__setitem__, n, inner) for n, inner in inners if inner]
            elif field != "func" and (inner := _inner(value, program)):
                found.append(partial(setattr, node, field, inner))
    return found


def flattened(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Writes the body of a function in the place of the one statement that calls it."""
    functions = {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef)}
    read, found = _reads(tree), list[TreeEdit]()
    for block in _blocks(tree):
        for node in block:
            match getattr(node, "value", None):
                case ast.Call(func=ast.Name(id=name), keywords=[]) if read[name] == 1:
                    own = functions.get(name)
                    found += [partial(_flatten, block, node, own)] if own else []
    return found


def _flatten(block: list[ast.stmt], node: Any, function: ast.FunctionDef) -> None:
    given = zip(function.args.args, node.value.args, strict=False)
    pairs = [(each.arg, value) for each, value in given if ast.unparse(value) != each.arg]
    body = [ast.Assign([ast.Name(name, ast.Store())], value) for name, value in pairs]
    *first, last = function.body
    if isinstance(last, ast.Return) and last.value:
        node.value = last.value
        is_idle = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(
            last.value
        )
        _splice(block, node, [*body, *first, *([] if is_idle else [node])])
    elif isinstance(node, ast.Expr):
        _splice(block, node, [*body, *function.body])


def hoisted(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Moves statements from what is measured into the set-up."""
    last = tree.body[-1]
    is_loop = isinstance(last, ast.For) and ast.unparse(last.target) == "_"
    block = last.body if isinstance(last, ast.For) and is_loop else tree.body
    measured = block if is_loop else parts(tree)[1]

    def hoist(node: ast.stmt) -> None:
        _remove(block, node)
        tree.body.insert(position, node)

    position = len(parts(tree)[0])
    return [partial(hoist, node) for node in measured[:-1] if not isinstance(node, _DEFINITIONS)]


def inlined(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Writes the value of a variable where it is read, if it is read once."""
    found: list[TreeEdit] = []
    for block in _blocks(tree):
        for index, node in enumerate(block):
            match node:
                case ast.Assign(targets=[ast.Name(id=name)]):
                    found.append(partial(_inline, tree, block, block[index], name))
    return found


def sizes(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Divides each large whole number, wherever it stands, the largest first."""
    found: dict[int, list[ast.Constant]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) is int:
            found.setdefault(node.value, []).append(node)
    return [
        partial(_set_all, found[number], round_down(number // _SHRINKING))
        for number in sorted(found, reverse=True)
        if number >= _SMALLEST_SIZE
    ]


def lighter(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
    """Has a program that is far too long run few epochs or, failing that, less of its most."""
    counts = (n for n in ast.walk(tree) if isinstance(n, ast.keyword) and n.arg == "epochs")
    many = [n for n in counts if ast.unparse(n.value) not in map(str, range(_MOST_EPOCHS + 1))]
    if many:
        return [partial(setattr, each, "value", ast.Constant(_MOST_EPOCHS)) for each in many]
    return sizes(tree, program)[:1]


def repeated(program: Sketch, factor: float) -> Sketch:
    """Returns the program with what it measures done about `factor` times as often."""
    tree = program.tree()
    setup, measured = parts(tree)
    match measured:
        case [ast.For(target=ast.Name(id="_"), iter=ast.Call(args=[ast.Constant(value=int(n))]))]:
            assert isinstance(measured[0], ast.For)
            measured, factor = measured[0].body, factor * n
    times = round_down(min(math.ceil(factor), _MOST_PASSES))
    tree.body[len(setup) + 1 :] = in_a_loop(measured, times)
    return program.with_tree(tree)


def repairs(failed: ast.stmt) -> Pass:
    """Returns a pass that removes a statement which raised, or else the objects that it passes."""

    def each_pass(tree: ast.Module, program: Sketch) -> list[TreeEdit]:
        text = ast.dump(failed)
        for block in _blocks(tree):
            for node in (each for each in block if ast.dump(each) == text):
                if not _bound_by(node) and block is tree.body and node is not block[-1]:
                    return [partial(_remove, block, node)]
                calls = [each for each in ast.walk(node) if isinstance(each, ast.Call)]
                given = [(call, each) for call in calls for each in call.keywords]
                objects = [(call, each) for call, each in given if names_in(each.value)]
                return [partial(_remove, call.keywords, each) for call, each in objects or given]
        return []

    return each_pass


def _inline(tree: ast.Module, block: list[ast.stmt], node: ast.stmt, name: str) -> None:
    assert isinstance(node, ast.Assign)
    later = block[block.index(node) + 1 :]
    is_only_value = _bindings(tree)[name] == 1 and name != RESULT
    if is_only_value and isinstance(node.value, ast.Constant | ast.Name | ast.Attribute):
        if all(_bindings(tree)[each] <= 1 for each in names_in(node.value)):
            substitute(tree, name, node.value)
            _remove(block, node)
        return
    reader = next((each for each in later if _reads(each)[name]), None)
    if not reader or _reads(reader)[name] != 1:
        return
    if not (name in _bound_by(reader) or (is_only_value and _reads(tree)[name] == 1)):
        return
    between = later[: later.index(reader)]
    changed = {name for each in between for name in _bindings(each)}
    is_apart = any(map(is_divider, between)) or changed & {name, *names_in(node.value)}
    repeating = (*_LOOPS, *_DEFINITIONS, ast.Lambda)
    is_repeated = any(isinstance(n, repeating) and _reads(n)[name] for n in ast.walk(reader))
    width = len(ast.unparse(reader)) + len(ast.unparse(node.value)) - len(name)
    if not (is_apart or is_repeated) and width <= _LONGEST_INLINED:
        substitute(reader, name, node.value)
        _remove(block, node)


def _inner(value: object, program: Sketch) -> ast.expr | None:
    """Returns the part of an expression that could stand for all of it, or None."""
    match value:
        case ast.Call(func=ast.Attribute(value=ast.Call() | ast.BinOp() as receiver)):
            return receiver
        case ast.Call(func=ast.Call() | ast.Name(), args=[argument]) if names_in(argument):
            return argument
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name) as receiver)):
            return None if name in program.imports or name == "rng" else receiver
        case ast.BinOp(left=left, right=right):
            return left if names_in(left) else right
    return None


def _drop_unused(tree: ast.Module) -> None:
    """Removes the set-up's variables and functions that nothing reads, and other unread names."""
    while True:
        read = _reads(tree)
        unused = [
            node
            for node in parts(tree)[0]
            if not isinstance(node, ast.ClassDef | ast.For | ast.With | ast.If | ast.Try)
            and (names := _bound_by(node))
            and not any(read[name] - _reads(node)[name] for name in names)
        ]
        if not unused:
            break
        tree.body = [node for node in tree.body if node not in unused]
    for block in _blocks(tree):
        for index, node in enumerate(block):
            match node:
                case ast.Assign(targets=[ast.Name(id=name)]) if not (read[name] or name == RESULT):
                    in_class = any(
                        isinstance(each, ast.ClassDef) and each.body is block
                        for each in ast.walk(tree)
                    )
                    block[index] = node if in_class else ast.Expr(node.value)


def _blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    for node in _in_order(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                yield block


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _in_order(child)


def _reads(tree: ast.AST) -> Counter[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    changed = [node.target for node in ast.walk(tree) if isinstance(node, ast.AugAssign)]
    return Counter(n.id for n in names if isinstance(n.ctx, ast.Load) or n in changed)


def _bindings(tree: ast.AST) -> Counter[str]:
    found = Counter[str]()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                found[name] += 1
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                found[name] += 1
            case ast.alias() | ast.ExceptHandler():
                found[(getattr(node, "asname", "") or node.name or "").partition(".")[0]] += 1
    return found


def _bound_by(node: ast.stmt) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    targets = node.targets if isinstance(node, ast.Assign) else []
    return {name for target in targets for name in _bindings(target)}


def _unbound(tree: ast.Module, program: Sketch) -> set[str]:
    needed = set(_reads(tree)) - program.known_names
    return (needed | ({RESULT} if program.kind == "output" else set())) - set(_bindings(tree))


def _imports(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _remove(items: list[Any], item: object) -> None:
    items[:] = [each for each in items if each is not item]


def _remove_item(mapping: ast.Dict, value: ast.expr) -> None:
    index = mapping.values.index(value)
    del mapping.keys[index], mapping.values[index]


def _splice(block: list[ast.stmt], node: ast.stmt, body: list[ast.stmt]) -> None:
    index = block.index(node)
    block[index : index + 1] = body


def _set_all(nodes: list[ast.Constant], value: int) -> None:
    for node in nodes:
        node.value = value
