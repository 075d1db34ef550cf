"""Proposes small edits to the user's code as candidate fixes.

An edit either applies a mechanical fix for a finding of `advise`, or passes an argument's old
default. A call is edited only if it was seen to reach the library function that the edit is meant
for.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import libcst as cst

from orchestrator.advice.advising import advise_sources
from orchestrator.errors import InputError
from orchestrator.fixes import syntax
from orchestrator.fixes.candidate import Candidate, patching
from orchestrator.fixes.hoisting import hoisted
from orchestrator.fixes.regression import LEAST_SHARE_OF_WORST, Regression
from orchestrator.fixes.syntax import Edit
from orchestrator.fixes.user_files import CallNode, UserFile, UserFiles
from orchestrator.model.calls import CallTarget
from orchestrator.model.fix import Fix
from orchestrator.sources.text import read_source

Proposal = tuple[str, str, Sequence[Edit]]  # its title, its side effects, and what it changes

_MOST_EDITS = 8
_ONLY_OF_PREDICT = {"verbose", "batch_size", "x"}


def advised_edits(regression: Regression) -> Iterator[Candidate]:
    return itertools.islice(_advised(regression), _MOST_EDITS)


def passing_argument(
    code: UserFiles, called: str, argument: str, value: str, omits: Callable[[CallTarget], bool]
) -> Iterator[Candidate]:
    """Yields a candidate fix that adds `argument=value` to the user's calls that omit the argument.

    `omits` selects those calls. If there are none, nothing is yielded.
    """
    edits = []
    for file, call, _ in code.calls_to(omits):
        strings = [each for each in file.around(call) if isinstance(each, cst.FormattedString)]
        if spelt := syntax.quoted_within(value, strings):
            change = partial(syntax.with_keyword, name=argument, value=spelt)
            edits.append(Edit(file.name, call, change))
    title = f"Pass the old default, `{argument}={value}`, to `{called}`"
    if patch := code.patch(edits):
        yield replace(patching(Fix(kind="edit", title=title), patch, True), suits_good_side=False)


def _advised(regression: Regression) -> Iterator[Candidate]:
    code, ranked = regression.code, regression.comparison.lines.ranked
    slow = {
        (each.location.file, each.location.line)
        for each in ranked
        if each.time.lost >= LEAST_SHARE_OF_WORST * ranked[0].time.lost
    }
    texts = {}
    for name in code.names:
        with suppress(InputError):
            texts[name] = read_source(code.home / name)
    for finding in advise_sources(texts):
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
                    yield patching(fix, patch, is_slow or make is not _without_predict)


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
