"""Proposes fixes that replace a slow function in the new library with its old source code."""

import ast
import copy
import itertools
from collections.abc import Iterator

from orchestrator.fixes.candidate import Candidate
from orchestrator.fixes.regression import Regression
from orchestrator.model.fix import Fix
from orchestrator.model.variant import Intervention

_MOST_REVERTS = 3


def reverts(regression: Regression) -> Iterator[Candidate]:
    return itertools.islice(_reverts(regression), _MOST_REVERTS)


def _reverts(regression: Regression) -> Iterator[Candidate]:
    for function, cause in regression.causes:
        if not (found := regression.definitions(function)):
            continue
        old, new = map(_bare, found)
        if old == new:
            continue
        version = regression.good.version_of(regression.counterpart(function).package)
        fix = Fix(
            kind="revert",
            title=f"Put `{function.name}` back as it was in {version or 'the good version'}",
            where=f"in {function.path}",
            side_effects="It undoes whatever the change was made for.",
            undoes=True,
            confirms=[cause],
        )
        arguments = {"module": function.module, "name": function.name, "source": old}
        revert = Intervention(kind="revert", arguments=arguments)
        yield Candidate(fix, True, interventions=(revert,), suits_good_side=False)


def _bare(definition: ast.FunctionDef) -> str:
    """Returns a function's source without its decorators, annotations and docstring.

    The decorators have been applied already, and the annotations may fail to evaluate.
    """
    node = copy.deepcopy(definition)
    node.decorator_list, node.returns = [], None
    if ast.get_docstring(node) is not None:
        node.body = node.body[1:] or [ast.Pass()]
    for part in ast.walk(node):
        if isinstance(part, ast.arg):
            part.annotation = None
        elif isinstance(part, ast.FunctionDef):
            part.returns = None
    return ast.unparse(node)
