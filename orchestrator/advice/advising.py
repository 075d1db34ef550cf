"""Checks scripts and notebooks against the rules. They are given as paths or as source text."""

import contextlib
import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from orchestrator.advice.finding import Advice, CodeLine, Finding, Unparsed
from orchestrator.advice.program import Program
from orchestrator.advice.reading import parse, read_module
from orchestrator.advice.rules import RULES
from orchestrator.advice.values import Module
from orchestrator.errors import InputError, did_you_mean
from orchestrator.sources.notebook import Notebook, read_notebook
from orchestrator.sources.text import read_source

_SUFFIXES = (".py", ".pyw", ".ipynb")
_NOT_THE_USERS = frozenset({"__pycache__", "__MACOSX", "site-packages", "node_modules"})


def choose_rules(select: Iterable[str] = (), ignore: Iterable[str] = ()) -> list[str]:
    """Returns the names of the rules in `select`, or of all rules, except those in `ignore`.

    An entry may hold several names, separated by commas.
    """
    selected, ignored = _rule_names(select) or RULES.keys(), _rule_names(ignore)
    chosen = [name for name in RULES if name in selected and name not in ignored]
    if not chosen:
        raise InputError("No rule is left to check.", "Select more rules or ignore fewer.")
    return chosen


def advise(paths: Iterable[Path | str], rules: Iterable[str] = ()) -> Advice:
    """Checks scripts, notebooks and folders as one program, by the given rules or else by all."""
    chosen, given = choose_rules(rules), [Path(path) for path in paths]
    files = _source_files(given)
    if not files:
        raise InputError(
            f"No .py or .ipynb file in {', '.join(map(str, given))}.",
            "Hidden folders and virtual environments are passed over unless you name them.",
        )
    modules, lines = [], 0
    notebooks: dict[str, Notebook] = {}
    unparsed: list[Unparsed] = []
    with _collector_paused():
        for file in files:
            try:
                if file.suffix.lower() == ".ipynb":
                    notebook = notebooks[str(file)] = read_notebook(file)
                    text = notebook.source
                    modules.append(_read_cells(str(file), notebook, unparsed))
                else:
                    text = read_source(file)
                    modules.append(read_module(str(file), text))
                lines += len(text.splitlines())
            except InputError as error:
                unparsed.append(Unparsed(path=str(file), reason=f"{error.cause} {error.remedy}"))
            except SyntaxError as error:
                unparsed.append(Unparsed(path=str(file), reason=_reason(error)))
        findings = _check(modules, chosen)
    for finding in findings:
        for place in (finding, *finding.chain):
            _move_into_cell(place, notebooks)
    return Advice(findings=findings, unparsed=unparsed, files=len(modules), lines=lines)


def advise_sources(sources: Mapping[str, str]) -> list[Finding]:
    """Returns the findings in Python texts, keyed by path. A text that does not parse is skipped.

    Lines count from the top of each text, even where its path is a notebook's.
    """
    modules = []
    for path, text in sources.items():
        with contextlib.suppress(SyntaxError):
            modules.append(read_module(path, text))
    return _check(modules, RULES)


def _check(modules: list[Module], rules: Iterable[str]) -> list[Finding]:
    program = Program(modules)
    findings = {
        (hit.call.function.module.path, hit.call.line, name): Finding(
            rule=name,
            path=hit.call.function.module.path,
            line=hit.call.line,
            message=hit.message,
            fix=hit.fix,
            chain=[link.model_copy() for link in hit.chain],
            case=RULES[name].case,
        )
        for name in rules
        for hit in RULES[name].check(program, name)
        if not hit.call.is_silenced(name)
    }
    return [findings[place] for place in sorted(findings)]


def _rule_names(entries: Iterable[str]) -> set[str]:
    names = {
        name
        for entry in entries
        for name in entry.lower().replace("_", "-").replace(",", " ").split()
    }
    for name in sorted(names - RULES.keys()):
        remedy = f"{did_you_mean(name, RULES)} The rules are {', '.join(RULES)}."
        raise InputError(f"There is no rule {name!r}.", remedy.strip())
    return names


def _read_cells(path: str, notebook: Notebook, unparsed: list[Unparsed]) -> Module:
    """Reads a notebook as one module, without the cells that do not parse.

    Cells run on their own, so the others are still checked. Each broken one is added to `unparsed`.
    """
    with contextlib.suppress(SyntaxError):
        return read_module(path, notebook.source)
    lines = notebook.source.split("\n")
    for cell in notebook.cells:
        span = slice(cell.line - 1, cell.end_line)
        try:
            parse("\n".join(lines[span]))
        except SyntaxError as error:
            unparsed.append(Unparsed(path=path, reason=f"cell {cell.number}, {_reason(error)}"))
            lines[span] = [""] * len(lines[span])
    return read_module(path, "\n".join(lines))


def _reason(error: SyntaxError) -> str:
    return f"line {error.lineno}: {error.msg}" if error.lineno else error.msg


def _move_into_cell(place: CodeLine, notebooks: Mapping[str, Notebook]) -> None:
    notebook = notebooks.get(place.path)
    if notebook and (cell := notebook.cell_at(place.line)):
        place.cell, place.line = cell.number, place.line - cell.line + 1


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would find little to free while files are read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _source_files(paths: Iterable[Path]) -> list[Path]:
    """Returns the scripts and notebooks under the paths, each once.

    A file that is named directly is included whatever its suffix.
    """
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            siblings = os.listdir(path.parent) if path.parent.is_dir() else []
            remedy = did_you_mean(path.name, siblings) or "Give a script, a notebook or a folder."
            raise InputError(f"{path} does not exist.", remedy)
        for file in _walk(path) if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _walk(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if _is_the_users(Path(folder, name)))
        for name in sorted(names):
            path = Path(folder, name)
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".") and path.is_file():
                yield path


def _is_the_users(folder: Path) -> bool:
    return not (
        folder.name.startswith(".")
        or folder.name in _NOT_THE_USERS
        or os.path.exists(folder / "pyvenv.cfg")
        or os.path.exists(folder / "conda-meta")
    )
