"""A candidate that is a few lines of Python, run right after a library's import."""

import ast
import re
from collections.abc import Iterator

from orchestrator.fixes.candidate import Candidate, Change
from orchestrator.fixes.user_files import UserFile, UserFiles
from orchestrator.model.fix import Fix
from orchestrator.model.variant import Intervention

ALIASES = {"tf": "tensorflow", "np": "numpy", "pd": "pandas"}


def setting(fix: Fix, package: str, lines: str, code: UserFiles, suggested: bool) -> Candidate:
    """`lines` call the package by its usual alias or its name, and import anything else."""
    name = next((a for a, p in ALIASES.items() if p == package and f"{a}." in lines), package)
    opening = f"import {package}" + f" as {name}" * (name != package)
    is_needed = re.search(rf"^import {package}\b", lines, re.MULTILINE) is None
    whole = f"{opening}\n{lines}" if is_needed else lines
    pasted: tuple[Change, ...] = ()
    shown = whole
    if entry := code.files.get(code.entry):
        if is_needed and (own := _name_of(package, entry)):
            shown = re.sub(rf"(?<![\w.\"']){name}(?=\.)", own, lines)
        elif name != package and re.search(rf"\b{name}\b", entry.text):
            # The alias means something else here, such as `tensorflow.compat.v1`.
            shown = f"import {package}\n" + re.sub(rf"(?<![\w.\"']){name}(?=\.)", package, lines)
        if place := _place_after_import(package, entry):
            pasted = (entry.insert_lines(place, shown.split("\n")),)
    return Candidate(
        fix.model_copy(update={"apply": shown, "where": f"after the import of {package}"}),
        suggested,
        interventions=(Intervention(kind="setting", arguments={"module": package, "code": whole}),),
        pasted=pasted,
    )


def _imports(package: str, file: UserFile) -> Iterator[ast.Import | ast.ImportFrom]:
    for node in file.tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = (
                [a.name for a in node.names] if isinstance(node, ast.Import) else [node.module]
            )
            if any((module or "").partition(".")[0] == package for module in modules):
                yield node


def _name_of(package: str, file: UserFile) -> str | None:
    """What the first import of it calls the package itself."""
    first = next(_imports(package, file), None)
    for alias in first.names if isinstance(first, ast.Import) else ():
        if alias.name == package or (alias.name.startswith(f"{package}.") and not alias.asname):
            return alias.asname or package
    return None


def _place_after_import(package: str, file: UserFile) -> int | None:
    """The line before which it goes. If another module imports the package, after them all."""
    imports = [node for node in file.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    node = next(_imports(package, file), imports[-1] if imports else None)
    return (node.end_lineno or node.lineno) + 1 if node else None
