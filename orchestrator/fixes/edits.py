"""Proposes small edits to the user's code as candidate fixes.

An edit applies a mechanical fix for a finding of `advise`, passes an argument, sets an attribute of
a class or changes an import. A call is edited only if it was seen to reach the library function
that the edit is meant for.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import libcst as cst
from libcst.helpers import get_full_name_for_node

from orchestrator.advice.advising import advise_sources
from orchestrator.fixes import syntax
from orchestrator.fixes.candidate import LIKELY, UNLIKELY, Candidate, patching
from orchestrator.fixes.hoisting import hoisted
from orchestrator.fixes.patches import Patch
from orchestrator.fixes.regression import LEAST_SHARE_OF_WORST, Regression
from orchestrator.fixes.syntax import Edit
from orchestrator.fixes.user_files import CallNode, UserFile, UserFiles
from orchestrator.model.calls import CallTarget
from orchestrator.model.fix import Fix

Proposal = tuple[str, str, Sequence[Edit]]  # its title, its side effects, and what it changes

_MOST_EDITS = 8
_ONLY_OF_PREDICT = {"verbose", "batch_size", "x"}


def advised_edits(regression: Regression) -> Iterator[Candidate]:
    return itertools.islice(_advised(regression), _MOST_EDITS)


def passing_arguments(
    code: UserFiles,
    fix: Fix,
    arguments: Mapping[str, str],
    lacks_them: Callable[[CallTarget], bool],
    chance: float,
) -> Iterator[Candidate]:
    """Yields a candidate fix that adds keyword arguments to some of the user's calls.

    `lacks_them` selects those calls. If there are none, nothing is yielded. In a value, `{0}`
    stands for the call's first argument, which must be a plain name.
    """
    edits = []
    for file, call, _ in code.calls_to(lacks_them):
        strings = [each for each in file.around(call) if isinstance(each, cst.FormattedString)]
        spelt = {name: _spelt(value, call, strings) for name, value in arguments.items()}
        given = {each.keyword.value for each in call.args if each.keyword}
        if all(spelt.values()) and not (given & spelt.keys() or any(a.star for a in call.args)):
            changes = (partial(syntax.with_keyword, name=n, value=v) for n, v in spelt.items())
            edits += [Edit(file.name, call, change) for change in changes]
    if patch := code.patch(edits):
        yield replace(patching(fix, patch, chance), suits_good_side=False)


def _spelt(value: str, call: cst.Call, strings: Sequence[cst.FormattedString]) -> str:
    if "{0}" in value:
        first = next((each.value for each in call.args[:1] if not each.keyword), None)
        return value.replace("{0}", first.value) if isinstance(first, cst.Name) else ""
    return syntax.quoted_within(value, strings) or ""


def setting_attribute(
    code: UserFiles, fix: Fix, classes: Collection[str], line: str, chance: float
) -> Iterator[Candidate]:
    """Yields a candidate fix that adds a line, such as `cached = True`, to the user's classes."""
    statement, edits = cst.parse_statement(line), []
    for file in filter(None, map(code.file, code.names)):
        for node in file.nodes:
            if isinstance(node, cst.ClassDef) and node.name.value in classes:
                has_docstring = node.get_docstring() is not None
                first = node.body.body[0]
                anchor = first.body[0] if isinstance(first, cst.SimpleStatementLine) else first
                before, after = ((), (statement,)) if has_docstring else ((statement,), ())
                edits.append(Edit(file.name, anchor, before=before, after=after))
    if patch := code.patch(edits):
        yield replace(patching(fix, patch, chance), suits_good_side=False)


def importing_instead(code: UserFiles, packages: Mapping[str, str]) -> Patch | None:
    """Returns a patch with which the user's imports of some packages get others in their place."""

    def root(name: cst.BaseExpression) -> str:
        return (get_full_name_for_node(name) or "").partition(".")[0]

    def renamed(name: cst.BaseExpression) -> cst.BaseExpression:
        if isinstance(name, cst.Attribute):
            return name.with_changes(value=renamed(name.value))
        return cst.Name(packages[root(name)])

    def as_alias(now: cst.ImportAlias) -> cst.ImportAlias:
        bound = now.asname or cst.AsName(cst.Name(root(now.name)))
        return now.with_changes(name=renamed(now.name), asname=bound)

    def as_source(now: cst.ImportFrom) -> cst.ImportFrom:
        return now.with_changes(module=now.module and renamed(now.module))

    edits = []
    names = (n for n, text in code.texts.items() if any(_imports(text, old) for old in packages))
    for file in filter(None, map(code.file, names)):
        for node in file.nodes:
            if isinstance(node, cst.ImportFrom) and node.module and not node.relative:
                if root(node.module) in packages:
                    edits.append(Edit(file.name, node, as_source))
            elif isinstance(node, cst.Import):
                # `import a.b` binds `a`, which an import of another package cannot do.
                named = (a for a in node.names if a.asname or isinstance(a.name, cst.Name))
                edits += [Edit(file.name, a, as_alias) for a in named if root(a.name) in packages]
    return code.patch(edits)


def _imports(text: str, package: str) -> bool:
    return bool(re.search(rf"(?m)^\s*(from|import( [\w., ]+,)?) +{package}\b", text))


def _advised(regression: Regression) -> Iterator[Candidate]:
    code, ranked = regression.code, regression.comparison.lines.ranked
    slow = {
        (each.location.file, each.location.line)
        for each in ranked
        if each.time.lost >= LEAST_SHARE_OF_WORST * ranked[0].time.lost
    }
    for finding in advise_sources(code.texts):
        if finding.rule not in _EDITS or not (file := code.file(finding.path)):
            continue
        function, make = _EDITS[finding.rule]
        for site in _sites(file, finding.line, function):
            statement = next(n for n in file.around(site) if isinstance(n, cst.BaseStatement))
            is_slow = (file.name, file.lines_of(statement).start) in slow or not slow
            for title, effects, edits in make(file, site):
                if patch := code.patch(edits):
                    fix = Fix(kind="edit", title=title, side_effects=effects)
                    # What the others cost shows on another line, such as that of `run` or `fit`.
                    is_likely = is_slow or make is not _without_predict
                    yield patching(fix, patch, LIKELY if is_likely else UNLIKELY)


def _sites(file: UserFile, line: int, function: str) -> Iterator[CallNode]:
    """Yields the calls and decorators on a source line that were seen to reach a library function.

    `function` is a regular expression for that function's `path:name`.
    """
    for site, callee in file.callees.items():
        if any(re.fullmatch(function, f"{each.path}:{each.name}") for each in callee.reached):
            # In a chain over several lines, a method is on the line of its name.
            named = site.func if isinstance(site, cst.Call) else site.decorator
            if file.lines_of(named)[-1] == line:
                yield site


def _without_predict(file: UserFile, call: CallNode) -> Iterator[Proposal]:
    if not (isinstance(call, cst.Call) and isinstance(call.func, cst.Attribute)):
        return
    names = [each.keyword.value if each.keyword else "" for each in call.args]
    at = next((at for at, name in enumerate(names) if name in ("", "x")), None)
    is_plain = {*names[1:]} <= _ONLY_OF_PREDICT and {*names[:1]} <= {"", *_ONLY_OF_PREDICT}
    if at is None or not is_plain or any(each.star for each in call.args):
        return
    dropped = {
        part for each in call.args if each is not call.args[at] for part in syntax.walk(each)
    }
    if any(isinstance(part, cst.NamedExpr) for part in dropped):
        return

    def as_batch(now: cst.Call) -> cst.Call:
        method = now.func.with_changes(attr=cst.Name("predict_on_batch"))
        return syntax.with_only(now, method, now.args[at].value)

    def as_call(now: cst.Call) -> cst.Call:
        direct = syntax.with_only(
            now, cst.ensure_type(now.func, cst.Attribute).value, now.args[at].value
        )
        return syntax.followed_by(syntax.with_keyword(direct, "training", "False"), "numpy")

    effect = "The input goes through as one batch, and no callback or progress bar runs."
    for what, change in (("`predict_on_batch`", as_batch), ("the model itself", as_call)):
        edit = Edit(file.name, call, change, claims=frozenset({call, *dropped}))
        yield f"Call {what} in place of `predict`", effect, [edit]


def _with_cache(file: UserFile, call: CallNode) -> Iterator[Proposal]:
    change = partial(syntax.followed_by, method="cache")
    edit = Edit(file.name, call, change, claims=frozenset({call}))
    yield "Cache the dataset after its map", "All the mapped elements stay in memory.", [edit]


def _made_once(file: UserFile, site: CallNode) -> Iterator[Proposal]:
    if found := hoisted(file, site):
        name, edits = found
        effect = "Its state, such as variables and traces, now lasts from one pass to the next."
        yield f"Make `{name}` once, before the loop", effect, edits


_TENSORFLOW = r"tensorflow(_core)?/python"
# By rule: the function that a call must have reached, and the edit.
_EDITS: dict[str, tuple[str, Callable[[UserFile, CallNode], Iterator[Proposal]]]] = {
    "predict-in-loop": (rf"((tf_)?keras|{_TENSORFLOW}/keras)/.*:\w+\.predict", _without_predict),
    "missing-cache": (rf"{_TENSORFLOW}/data/.*:\w+\.map", _with_cache),
    "session-in-loop": (rf"{_TENSORFLOW}/(client|training)/.*:\w*Session(\.__init__)?", _made_once),
    "function-in-loop": (rf"{_TENSORFLOW}/eager/.*:(function|defun)", _made_once),
}
