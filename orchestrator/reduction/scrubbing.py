"""Takes the user's words and numbers out of a reproducer.

A word that no library uses is replaced wherever it stands, so that a column's name and the
attribute for it stay equal. A word that a library uses too is replaced only where the program
itself gives or spells it. Each new name keeps the old one's place in the alphabet.
"""

import ast
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import count
from keyword import iskeyword

import numpy as np

from orchestrator.reduction.sketch import GO_ASIDE, Sketch

_WORD = re.compile(r"\w+")
_STAND_IN = re.compile(r"name\d+")
_OURS = re.compile(r"[a-zA-Z0-9_]{1,2}|(name|file|[fCvw])\d+|_*|self|cls|__\w+__")
_OUR_FILE = re.compile(r"file\d+\.\w+")
_ROOTED = re.compile(r"(?:[/~]|\.\./|[A-Z]:\\)[^\n]*\w")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def round_down(number: int) -> int:
    """Returns a whole number with only its first digit, unless it has just two.

    Of two numbers, the larger stays at least as large.
    """
    unit: int = 1 if number < 100 else 10 ** (len(str(number)) - 1)
    return number // unit * unit


def _rounded(number: object) -> object:
    if type(number) is int:
        return number if number & (number - 1) == 0 else round_down(number)
    if type(number) is float and math.isfinite(number):
        return float(f"{number:.0e}")
    return 1j if type(number) is complex else number


class Scrubber:
    def __init__(self, library_words: Collection[str]) -> None:
        self._library = {*library_words, *_WORD.findall(GO_ASIDE)}

    def is_own(self, mark: str) -> bool:
        """Returns whether a word that `marks` gave occurs in no library. No number is such."""
        return not (mark in self._library or re.fullmatch(r"[\d.e+-]+j?", mark))

    def marks(self, program: Sketch) -> list[str]:
        """Returns the user's words and numbers in a program. Those of no library come first."""
        tree, ours = program.tree(), {*program.known_names, *program.own_names}
        found = {word for text in _texts(tree) for word in _WORD.findall(text)}
        found = {word for word in found - ours if word not in self._library}
        given = {word for text in _strings(tree) for word in _WORD.findall(text)} | _given(tree)
        found |= given - ours - set(np.sctypeDict)
        found = {word for word in found if not self._is_harmless(word)}
        constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
        found |= {repr(each) for each in constants if _rounded(each) != each}
        return sorted(found, key=lambda mark: (not self.is_own(mark), mark))

    def likely_free(self, program: Sketch) -> list[str]:
        """Returns the marks that a library is unlikely to care about, and so can go together."""
        tree = program.tree()
        variables = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        meant = {word for text in _strings(tree) for word in _WORD.findall(text)}
        for each in (n for n in ast.walk(tree) if isinstance(n, ast.ClassDef)):
            meant |= _parameters(each)  # a library may pass a method's arguments by name
        free = variables - meant - _attributes(tree)
        # Whole numbers are sizes, which often have to fit each other.
        others = (mark for mark in self.marks(program) if mark in meant or not mark.isdecimal())
        return [
            mark for mark in others if mark not in self._library or mark in free or mark.isdecimal()
        ]

    def without(self, program: Sketch, marks: Collection[str]) -> Sketch:
        """Returns the program with stand-ins for these marks."""
        tree = program.tree()
        present = {word for text in _texts(tree) for word in _STAND_IN.findall(text)}
        words = sorted(mark for mark in marks if _WORD.fullmatch(mark))
        numbers = (n for n in range(1, len(words) + len(present) + 1))
        width = len(str(len(words) + len(present)))
        unused = (name for n in numbers if (name := f"name{n:0{width}}") not in present)
        new = {word: _digits(word) if word.isdecimal() else next(unused) for word in words}
        self._replace(tree, program, new)
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and repr(node.value) in marks:
                node.value = _rounded(node.value)  # type: ignore[assignment]
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                is_path = _ROOTED.fullmatch(node.value) and _STAND_IN.search(node.value)
                node.value = re.sub(r"^\W+|^[A-Z]:\W+", "", node.value) if is_path else node.value
        return program.with_tree(tree)

    def renumbered(self, program: Sketch) -> Sketch:
        """Returns the program with short names, which say what is a function or a class."""
        tree = program.tree()
        present = sorted({word for text in _texts(tree) for word in _STAND_IN.findall(text)})
        spelled = {word for text in _strings(tree) for word in _WORD.findall(text)}
        kinds = {n.name: type(n) for n in ast.walk(tree) if isinstance(n, _DEFINITIONS)}
        ordered = [word for word in present if word in spelled and word not in kinds]
        width = len(str(len(ordered)))
        new = {word: f"name{number:0{width}}" for number, word in enumerate(ordered, start=1)}
        in_use = {word for text in _texts(tree) for word in _WORD.findall(text)}
        for word in sorted(set(present) - set(ordered), key=program.code.index):
            letter = {ast.FunctionDef: "f", ast.ClassDef: "C"}.get(kinds.get(word, ast.Name), "v")
            new[word] = next(name for n in count(1) if (name := f"{letter}{n}") not in in_use)
            in_use.add(new[word])
        self._replace(tree, program, new)
        taken = {*_texts(tree), *program.known_names}
        own = set(program.own_names)
        for name in sorted(own & taken):
            if (stem := name.rstrip("0123456789")) not in taken and not iskeyword(stem):
                taken.add(stem)
                own.add(stem)
                for node in (n for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == name):
                    node.id = stem
        return program.with_tree(tree).model_copy(update={"own_names": sorted(own)})

    def _is_harmless(self, word: str) -> bool:
        if word.isdecimal():
            return _digits(word) == word
        is_special = word.startswith("__") and word not in self._library
        return bool(_OURS.fullmatch(word)) and not is_special

    def _replace(self, tree: ast.Module, program: Sketch, new: Mapping[str, str]) -> None:
        own = {old: name for old, name in new.items() if old not in self._library}
        attributes, parameters = _attributes(tree), _parameters(tree)
        given = _given(tree)
        for node in ast.walk(tree):
            names: Mapping[str, str] = own
            match node:
                case ast.Constant() | ast.arg() | ast.FunctionDef() | ast.ClassDef():
                    names = new
                case ast.Global() | ast.Nonlocal() | ast.ExceptHandler():
                    names = new
                case ast.Name(id=name) if name in given:
                    names = new
                case ast.Attribute(attr=name) if name in attributes:
                    names = own if _root(node) in program.imports else new
                case ast.Call(func=callee) if _root(callee) not in program.imports:
                    is_users = _root(callee) in given or _root(callee) in ("self", "vars")
                    for each in node.keywords if is_users else ():
                        if each.arg in parameters | attributes and each.arg:
                            each.arg = new.get(each.arg, each.arg)
            _change_texts(node, partial(_WORD.sub, partial(_stand_in, names)))


def _stand_in(names: Mapping[str, str], match: re.Match[str]) -> str:
    return names.get(match[0], match[0])


def _digits(word: str) -> str:
    """Returns a round number with as many digits, which keeps a date a date."""
    if len(word) == 1 and word.isascii():
        return word
    return "10" if len(word) == 2 else "2".ljust(len(word), "0")


def _change_texts(node: ast.AST, change: Callable[[str], str]) -> None:
    if isinstance(node, ast.Constant) and isinstance(node.value, bytes):
        node.value = change(node.value.decode("latin-1")).encode("latin-1")
        return
    for field, value in ast.iter_fields(node):
        if isinstance(value, str) and field != "kind":
            setattr(node, field, change(value))
        elif isinstance(value, list) and value and isinstance(value[0], str):
            setattr(node, field, list(map(change, value)))


def _texts(tree: ast.AST) -> list[str]:
    """Returns every name and string of a program."""
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    for node in ast.walk(tree):
        _change_texts(node, note)
    return found


def _strings(tree: ast.AST) -> Iterator[str]:
    found = (text for n in ast.walk(tree) if isinstance(n, ast.Constant) for text in _texts(n))
    return (text for text in found if not _OUR_FILE.fullmatch(text))


def _parameters(tree: ast.AST) -> set[str]:
    return {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}


def _attributes(tree: ast.AST) -> set[str]:
    """Returns the attributes that a program's own classes and objects are given."""
    found = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                found.add(name)
            case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="vars")))):
                found |= {each.arg for each in node.keywords if each.arg}
            case ast.ClassDef(body=body):
                found |= {each.name for each in body if isinstance(each, ast.FunctionDef)}
                fields = (each for each in body if not isinstance(each, ast.FunctionDef))
                found |= {name for each in fields for name in _given(each)}
    return found


def _given(tree: ast.AST) -> set[str]:
    """Returns the names that a program gives to its variables, functions and attributes."""
    found = _parameters(tree) | (_attributes(tree) if isinstance(tree, ast.Module) else set())
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                found.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                found.add(name)
            case ast.ExceptHandler(name=str(name)):
                found.add(name)
    return found


def _root(node: ast.expr) -> str:
    """Returns the name with which an expression such as `a.b(c).d` begins."""
    while isinstance(node, ast.Attribute | ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
