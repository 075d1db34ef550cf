"""Makes the edits that move the creation of a Session or a `tf.function` out of a loop."""

import ast
from collections.abc import Iterable

import libcst as cst
from libcst.helpers import get_full_name_for_node

from orchestrator.fixes import syntax
from orchestrator.fixes.syntax import Edit
from orchestrator.fixes.user_files import CallNode, UserFile
from orchestrator.sources.top_level import names_read, parse

_Statement = cst.BaseSmallStatement | cst.BaseCompoundStatement


def hoisted(file: UserFile, site: CallNode) -> tuple[str, list[Edit]] | None:
    """Returns the variable that a call assigns, and the edits that move the call before its loop.

    It returns None if the call cannot be moved safely, as when each pass needs a new value.
    """
    made = [each for each in file.around(site) if isinstance(each, _Statement)][:2]
    if len(made) < 2 or not isinstance(loop := made[1], cst.For | cst.While):
        return None
    statement, body = made[0], _statements(loop.body)
    parsed = parse(file.module.with_changes(header=(), body=[loop], footer=()).code)
    if not (parsed and statement in body and (target := _target(statement, site))):
        return None
    name, tree = file.module.code_for_node(target), parsed.body[0]
    assert isinstance(tree, ast.For | ast.AsyncFor | ast.While)
    at = body.index(statement)
    closes = [n for n, each in enumerate(tree.body) if ast.unparse(each) == f"{name}.close()"]
    if _calls_other_code(site) or not _is_invariant(tree, at, name, closes):
        return None
    if isinstance(statement, cst.With):
        return name, _from_with(file, loop, statement, target)
    closings = [body[n] for n in closes]
    before, after = (_on_own_line(file, statement),), [_on_own_line(file, c) for c in closings]
    removals = [
        Edit(file.name, each, removes=True, claims=frozenset(syntax.walk(each)))
        for each in (statement, *closings)
    ]
    return name, [Edit(file.name, loop, before=before, after=tuple(after)), *removals]


def _statements(block: cst.BaseSuite) -> list[cst.CSTNode]:
    """Returns a block's statements, split as the `ast` module splits them: `a; b` is two."""
    lines = (e.body if isinstance(e, cst.SimpleStatementLine) else [e] for e in block.body)
    return [each for line in lines for each in line]


def _target(statement: cst.CSTNode, site: CallNode) -> cst.Name | cst.Attribute | None:
    """Returns the name to which a statement assigns the result of the call `site`.

    It returns None if the statement does anything more than that.
    """
    found: cst.BaseExpression | None = None
    match statement:
        case cst.FunctionDef(name=name, decorators=decorators):
            found = name if any(site in (each, each.decorator) for each in decorators) else None
        case cst.Assign(targets=[cst.AssignTarget(target=target)], value=value) if value is site:
            found = target
        case cst.With(items=[cst.WithItem(item=item, asname=cst.AsName(name=target))]):
            found = target if item is site and not statement.asynchronous else None
    return found if isinstance(found, cst.Name | cst.Attribute) else None


def _calls_other_code(site: CallNode) -> bool:
    """Returns whether a call's arguments may differ on each pass of a loop, like `next(configs)`.

    A call into the same library, such as `tf.ConfigProto()`, is assumed to give the same value each
    time.
    """
    parts = [*syntax.walk(site)]
    later = {part for each in parts if isinstance(each, cst.Lambda) for part in syntax.walk(each)}
    calls = (each for each in parts if isinstance(each, cst.Call) and each not in later)
    return len({(get_full_name_for_node(each) or "").partition(".")[0] for each in calls}) > 1


def _is_invariant(
    loop: ast.For | ast.AsyncFor | ast.While, at: int, name: str, closes: list[int]
) -> bool:
    """Returns whether the statement `loop.body[at]` gives the same result on every pass.

    Only then can it be moved out of the loop.
    """
    statement = loop.body[at]
    moved = statement.items[0] if isinstance(statement, ast.With) else statement
    header = [loop.test] if isinstance(loop, ast.While) else [loop.target]
    rest = [each for n, each in enumerate(loop.body) if n != at and n not in closes]
    rest += statement.body if isinstance(statement, ast.With) else []
    own = {part.arg for part in ast.walk(moved) if isinstance(part, ast.arg)} | _stored([moved])
    word = name.rpartition(".")[2]
    used = names_read([moved])
    if isinstance(moved, ast.FunctionDef):
        used -= own
    else:
        used -= own - {word}
        if word in used:  # as in `f = tf.function(f)`
            return False
    earlier = [*loop.body[:at], loop.test if isinstance(loop, ast.While) else loop.iter]
    return not (
        (used | {word}) & _stored([*header, *rest])
        or word in names_read(earlier)
        or any(f"{name}.close" in ast.unparse(each) for each in rest)
        or (word in names_read(loop.orelse) and closes)
    )


def _stored(nodes: Iterable[ast.AST]) -> set[str]:
    found = set()
    for part in (part for node in nodes for part in ast.walk(node)):
        if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found.add(part.name)
        elif isinstance(part, ast.alias):
            found.add(part.asname or part.name.partition(".")[0])
        elif isinstance(getattr(part, "ctx", None), ast.Store | ast.Del):
            named = part.value if isinstance(part, ast.Subscript) else part
            found.add(getattr(named, "id", None) or getattr(named, "attr", ""))
    return found


def _from_with(
    file: UserFile, loop: cst.CSTNode, statement: cst.With, target: cst.Name | cst.Attribute
) -> list[Edit]:
    item = statement.items[0]
    made = cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(target)], item.item)])
    entered = cst.Call(cst.Attribute(target.deep_clone(), cst.Name("as_default")))
    return [
        Edit(file.name, loop, before=(made,)),
        Edit(
            file.name,
            item,
            lambda now: now.with_changes(item=entered, asname=None),
            claims=frozenset(syntax.walk(item)),
        ),
    ]


def _on_own_line(file: UserFile, statement: cst.CSTNode) -> cst.BaseStatement:
    """Returns a statement as a line of its own, with its comments unless it shared their line."""
    if isinstance(statement, cst.BaseCompoundStatement):
        return statement
    line = next(file.around(statement))
    if isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1:
        return line
    assert isinstance(statement, cst.BaseSmallStatement)
    alone = statement.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)
    return cst.SimpleStatementLine([alone])
