"""The smallest edits to the user's code: where `advise` has a mechanical one, or an old default."""

import ast
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from orchestrator.advice.advising import advise_sources
from orchestrator.fixes.candidate import Candidate, Change
from orchestrator.fixes.regression import Regression
from orchestrator.fixes.user_files import UserFile, UserFiles
from orchestrator.model.fix import Fix
from orchestrator.sources.top_level import called_name, names_read, parse

Edit = tuple[str, str, list[Change]]  # its title, its side effects, and what it changes

_MOST_EDITS = 8
_NOTABLE = 0.1  # of the loss of the worst line
_ONLY_OF_PREDICT = {"verbose", "batch_size", "x"}


def advised_edits(regression: Regression) -> Iterator[Candidate]:
    code, ranked = regression.code, regression.comparison.lines.ranked
    slow = {
        (each.location.file, each.location.line)
        for each in ranked
        if each.time.lost >= _NOTABLE * ranked[0].time.lost
    }

    def edits() -> Iterator[Candidate]:
        for finding in advise_sources({name: file.text for name, file in code.files.items()}):
            file, make = code.files[finding.path], _EDITS.get(finding.rule)
            path = _path_to(file.tree, finding.line)
            if not (make and path):
                continue
            # What the other patterns cost shows on another line, such as that of `run` or `fit`.
            is_slow = (file.name, path[-1].lineno) in slow or make is not _without_predict
            for title, effects, changes in make(file, path, finding.line):
                yield from _candidate(code, title, effects, changes, is_slow or not slow)

    return itertools.islice(edits(), _MOST_EDITS)


def passing_argument(
    code: UserFiles, called: str, argument: str, value: str, position: int | None
) -> Iterator[Candidate]:
    """In every call by that name which leaves it out."""
    changes = []
    for file in code.files.values():
        for call in file.calls():
            given = {each.arg for each in call.keywords}
            spread = None in given or any(isinstance(each, ast.Starred) for each in call.args)
            by_position = position is not None and position < len(call.args)
            if called_name(call) == called and not (argument in given or spread or by_position):
                spans = [*map(file.span, call.args), *map(file.span, call.keywords)]
                end = file.span(call)[1] - 1
                last = max((span[1] for span in spans), default=end)
                at = last + file.text[last:end].rfind(")") + 1  # an argument in brackets
                changes.append(Change(file.name, at, at, f"{', ' * bool(spans)}{argument}={value}"))
    title = f"Pass the old default, `{argument}={value}`, to `{called}`"
    for found in _candidate(code, title, "", changes, suggested=True):
        yield replace(found, suits_good_side=False)


def _candidate(
    code: UserFiles, title: str, effects: str, changes: list[Change], suggested: bool
) -> Iterator[Candidate]:
    if changes and all(map(parse, code.edited(changes).values())):
        file, start = min(changes)[:2]
        line = code.files[file].text.count("\n", 0, start) + 1
        fix = Fix(
            kind="edit",
            title=title,
            apply=code.new_lines(changes),
            where=f"at line {line} of {file}",
            side_effects=effects,
        )
        yield Candidate(fix, suggested, edits=tuple(changes))


def _first_line(node: ast.stmt) -> int:
    return int(min(each.lineno for each in [node, *getattr(node, "decorator_list", [])]))


def _path_to(parent: ast.AST, line: int) -> list[ast.stmt]:
    """The statements that hold the line, outermost first."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt):
            if _first_line(node) <= line <= (node.end_lineno or 0):
                return [node, *_path_to(node, line)]
        elif isinstance(node, ast.excepthandler) and (inner := _path_to(node, line)):
            return inner
    return []


def _methods(statement: ast.stmt, name: str, line: int) -> Iterator[tuple[ast.Call, ast.Attribute]]:
    for node in ast.walk(statement):
        match node:
            case ast.Call(func=ast.Attribute() as method) if method.attr == name:
                if line in (node.lineno, method.end_lineno):
                    yield node, method


def _without_predict(file: UserFile, path: list[ast.stmt], line: int) -> Iterator[Edit]:
    for call, method in itertools.islice(_methods(path[-1], "predict", line), 1):
        inputs = [*call.args[:1], *(each.value for each in call.keywords if each.arg == "x")]
        if not inputs or {each.arg for each in call.keywords} - _ONLY_OF_PREDICT:
            return
        model, given = file.segment(method.value), file.segment(inputs[0])
        effect = "The input goes through as one batch, and no callback or progress bar runs."
        batch = file.replace(call, f"{model}.predict_on_batch({given})")
        yield "Call `predict_on_batch` in place of `predict`", effect, [batch]
        direct = file.replace(call, f"{model}({given}, training=False).numpy()")
        yield "Call the model itself in place of `predict`", effect, [direct]


def _with_cache(file: UserFile, path: list[ast.stmt], line: int) -> Iterator[Edit]:
    for call, _ in itertools.islice(_methods(path[-1], "map", line), 1):
        end = file.span(call)[1]
        effect = "All the mapped elements stay in memory."
        yield "Cache the dataset after its map", effect, [Change(file.name, end, end, ".cache()")]


def _made_once(file: UserFile, path: list[ast.stmt], line: int) -> Iterator[Edit]:
    """Moves a Session or a tf.function before its loop, if nothing that it uses changes there."""
    if len(path) < 2 or not isinstance(loop := path[-2], ast.For | ast.While):
        return
    node, outer = path[-1], file.indent(loop.lineno)
    if isinstance(node, ast.With) and len(node.items) == 1 and node.items[0].optional_vars:
        made, name = node.items[0].context_expr, file.segment(node.items[0].optional_vars)
        used, moved = names_read([made]), [f"{name} = {file.segment(made)}"]
        span = file.span(made)[0], file.span(node.items[0].optional_vars)[1]
        changes = [Change(file.name, *span, f"{name}.as_default()")]
    elif isinstance(node, ast.Assign | ast.FunctionDef):
        name = node.name if isinstance(node, ast.FunctionDef) else file.segment(node.targets[0])
        own = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)} | _stored(node)
        used, first = names_read([node]) - own, _first_line(node)
        inner, lines = file.indent(first), file.lines[first - 1 : node.end_lineno]
        moved = [each.removeprefix(inner) for each in lines]
        closings = [each for each in loop.body if ast.unparse(each) == f"{name}.close()"]
        changes = [_removal(file, each) for each in (node, *closings)]
        if closings:
            changes.append(
                file.insert_lines((loop.end_lineno or 0) + 1, [f"{name}.close()"], outer)
            )
    else:
        return
    others = [
        each for each in (*loop.body, getattr(loop, "target", None)) if each and each is not node
    ]
    if not (used | {name}) & {stored for each in others for stored in _stored(each)}:
        changes.append(file.insert_lines(loop.lineno, moved, outer))
        effect = "Its state, such as variables and traces, now lasts from one pass to the next."
        yield f"Make `{name}` once, before the loop", effect, changes


def _stored(node: ast.AST) -> set[str]:
    parts = [each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store)]
    names = {getattr(each, "id", None) or getattr(each, "attr", "") for each in parts}
    return names | {each.name for each in ast.walk(node) if isinstance(each, ast.FunctionDef)}


def _removal(file: UserFile, node: ast.stmt) -> Change:
    end = file.offset((node.end_lineno or 0) + 1)
    return Change(file.name, file.offset(_first_line(node)), end, "")


_EDITS: dict[str, Callable[[UserFile, list[ast.stmt], int], Iterator[Edit]]] = {
    "predict-in-loop": _without_predict,
    "missing-cache": _with_cache,
    "session-in-loop": _made_once,
    "function-in-loop": _made_once,
}
