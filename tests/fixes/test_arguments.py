"""Passing an old default: which calls get it, and that nothing else in their files moves."""

import ast
import io
import os
import random
import tokenize

import pytest

from orchestrator.fixes.candidate import combined
from orchestrator.fixes.edits import passing_arguments
from orchestrator.model.fix import Fix

OLD = "mode='old'"


def passing(code, function="load", argument="mode", value="'old'", path="lib/__init__.py"):
    def omits(callee):
        return any(
            (e.path, e.name) == (path, function) and argument in e.omitted for e in callee.reached
        )

    return next(
        passing_arguments(code, Fix(kind="edit", title="Pass it"), {argument: value}, omits, 1),
        None,
    )


def text_of(candidate):
    (file,) = candidate.patch.files
    return file.new.decode()


@pytest.mark.parametrize(
    ("function", "marked"),
    [
        ("load", "lib.load(json.load(io.StringIO('1'))§); json.loads('1')"),
        ("load", "from lib import load as fetch, other as load\nfetch(1§); load(1)"),
        ("load", "lib.load(1§)\nif not lib: lib.load(2)"),
        (
            "load",
            "lib.load(1§); lib.load(1, 2, 'a'); lib.load(mode='a'); lib.load(**{}); lib.load(*[])",
        ),
        ("load", "lib.load(1§)\nfor f in [lib.load] * 99 + [lib.other]: f(1)"),
        ("load", "lib.load(1§)\nfor f in (lib.load, len): f([])"),
        (
            "load",
            "partial(lib.load, 1)(2§); partial(lib.load, 1, 2)('a'); partial(lib.load, mode=1)(1)",
        ),
        (
            "load",
            "def f(x=lib.load(1§)): return {lib.load(2§): lib.other(3)} "
            "if lib.load(4§) else lib.load(5)\nf()",
        ),
        (
            "load",
            "def f(): lib.load(1§)\n"
            "child = get_context('fork').Process(target=f); child.start(); child.join()",
        ),
        ("wrapped", "lib.wrapped(1§); lib.logged(lib.other)(1)"),
        ("cached", "lib.cached(1§); lib.cached(1, 'a')"),
        ("Model.fit", "m = lib.Model(); m.fit(1§); m.fit(1, 'a'); lib.Model.fit(m, 1§)"),
        (
            "Model.fit",
            "class Own(lib.Model):\n  def fit(self, x): return super().fit(x§)\nOwn().fit(1)",
        ),
        ("Model.open", "lib.Model.open(1§); lib.Model().open(1, 'a')"),
        ("Model.check", "lib.Model().check(1§); lib.Model.check(1, 'a')"),
        ("Model.__call__", "lib.Model(1)(1§)"),
        (
            "Model.__init__",
            "lib.Model(1§); lib.Model(1, 'a'); lib.Wide(1§)\nclass Model: pass\nModel()",
        ),
    ],
)
def test_only_calls_that_reached_the_function_and_used_its_default_are_edited(
    project, function, marked
):
    top = "from functools import partial\nfrom multiprocessing import get_context"
    marked = f"import io, json, lib\n{top}\n{marked}\n"
    found = passing(project.code(marked.replace("§", "")), function)
    assert text_of(found) == marked.replace("§", f", {OLD}")
    project.apply(found)
    project.run("job.py")


@pytest.mark.parametrize("python", ["3.6", "3.14"])
def test_every_python_numbers_the_calls_alike(project, named_environment, python):
    project.python = named_environment(f"six==1.16.0 python={python}").executable
    marked = """import functools, lib
@lib.logged
@functools.partial(lib.timed)
def f(a: lib.other(1) = lib.load(2§), *, b=lib.other(3), c=lib.load(4§)) -> lib.load(5):
    return {lib.other(6): lib.load(7§), **dict(n=lib.load(8§))}
class Own(lib.Model, metaclass=type(lib.load(9§) and int)):
    rows = [lib.load(n§) for n in lib.other(10) if lib.load(11§)][lib.other(1) and 0:]
print(f(), f"{lib.other(12)}", end=lib.load(13§) if lib.other(14) else lib.load(15))
"""
    found = passing(project.code(marked.replace("§", "")))
    assert text_of(found) == marked.replace("§", f", {OLD}")


def test_a_parameter_that_has_no_name_for_callers_is_not_passed(project):
    code = project.code("import strict\nstrict.load(1)\n")
    assert code.seen.files["job.py"].sites[0][0].reached[0].name == "load"
    assert passing(code, path="strict.py") is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("load()", f"load({OLD})"),
        ("load(\n    5,  # rows (at most)\n)", f"load(\n    5, {OLD},  # rows (at most)\n)"),
        ("load(5  # rows\n)", f"load(5, {OLD}  # rows\n)"),
        ("load(  # none\n)", f"load({OLD}  # none\n)"),
        ("load(n for n in 'é')", f"load((n for n in 'é'), {OLD})"),
        ("load(n := 1)", f"load(n := 1, {OLD})"),
        ("f'{load(1)}'", "f'{load(1, mode=\"old\")}'"),
        ('f"{load(1)!r:>9} {load(2)=}"', f'f"{{load(1, {OLD})!r:>9}} {{load(2)=}}"'),
        ("load(f\"{f'{load(1)}'}\")", f"load(f\"{{f'{{load(1)}}'}}\", {OLD})"),
    ],
)
def test_the_argument_goes_where_the_syntax_has_room(project, before, after):
    found = passing(project.code(f"from lib import load\nx = {before}\n"))
    assert text_of(found) == f"from lib import load\nx = {after}\n"


VALUES = [
    "1",
    "(2)",
    "'é)#'",
    '"""a\n  # no comment\n"""',
    "(n := 3)",
    "[4,\n 5]",
    "lambda: (6)",
    "lib.other(7)",
    "f'{8}'",
]
GAPS = ["", "", " ", "\n\t", "  # note, (é)\n", "\n# a line)\n  ", " \\\n "]
STATEMENTS = [
    "x = {}",
    "if lib: {}  # one line",
    "y = 'ü'; {}; z = 1",
    "for _ in 'a':\n\t{}",
    "print([{} for _ in 'a' * 0 or 'a'])",
    "(lambda: {})()",
]


def layout(rng):
    """Returns a statement with one call of `load`, which leaves `mode` out."""
    given = [rng.choice(VALUES) for _ in range(rng.randrange(3))]
    if len(given) < 2 and rng.random() < 0.3:
        given.append(f"extra = {rng.choice(VALUES)}")
    inside = ",".join(f"{rng.choice(GAPS)}{each}{rng.choice(GAPS)}" for each in given)
    if given and rng.random() < 0.5:
        inside += ","
    if rng.random() < 0.1:
        inside = f"{rng.choice(GAPS)}n for n in 'ab'"
    callee = rng.choice(["lib.load", "(lib\n  # the one\n  .load)", "lib . load "])
    return rng.choice(STATEMENTS).format(f"{callee}({inside}{rng.choice(GAPS)})")


def comments(data):
    tokens = tokenize.tokenize(io.BytesIO(data).readline)
    return [each.string for each in tokens if each.type == tokenize.COMMENT]


@pytest.mark.parametrize("seed", range(6))
def test_any_layout_keeps_its_comments_and_gains_only_the_argument(project, seed):
    rng = random.Random(seed)
    lines = ['"""Its docstring."""', "from __future__ import annotations", "import lib"]
    text = "\n".join([*lines, *(layout(rng) for _ in range(50))]) + rng.choice(["", "\n"])
    ending, encoding = ("\n", "\r\n")[seed % 2], ("utf-8", "utf-8-sig", "utf-8")[seed % 3]
    old = text.replace("\n", ending).encode(encoding)
    found = passing(project.code(old))
    new = found.patch.files[0].new
    wanted = ast.parse(old)
    for node in ast.walk(wanted):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "lib.load":
            node.keywords.append(ast.keyword("mode", ast.Constant("old")))
    assert ast.dump(ast.parse(new)) == ast.dump(wanted)
    assert comments(new) == comments(old)
    assert (new[:9], new.count(b"\r\n"), new.count(b"\n")) == (
        old[:9],
        old.count(b"\r\n"),
        old.count(b"\n"),
    )
    project.apply(found)


def test_a_file_that_cannot_be_written_back_or_has_changed_is_not_edited(project):
    assert passing(project.code(b"import lib\rlib.load()\r")) is None
    for later in ("import lib\nlib.other(); lib.load()\n", "import lib\nlib.load(\n"):
        code = project.code("import lib\nlib.load()\n")
        assert code.seen.files["job.py"].sites
        (project.home / "job.py").write_text(later)
        assert passing(code) is None


def test_a_file_in_another_encoding_is_measured_and_has_no_diff(project):
    found = passing(project.code(b"# coding: latin-1\nimport lib\nlib.load('\xe9')\n"))
    assert found.patch.files[0].new.endswith(b"lib.load('\xe9', mode='old')\n")
    assert (found.fix.apply, found.diff) == (f"lib.load('é', {OLD})", "")


def test_a_linked_file_is_measured_as_a_copy_and_has_no_diff(project, tmp_path):
    (project.home / "job.py").symlink_to(tmp_path / "real.py")
    code = project.code("import lib\nlib.load()\n")
    found = passing(code)
    code.write_tree(found.patch, tmp_path / "tree")
    assert (tmp_path / "tree" / "job.py").read_text() == f"import lib\nlib.load({OLD})\n"
    assert ((tmp_path / "real.py").read_text(), found.diff) == ("import lib\nlib.load()\n", "")


def test_a_patch_never_shows_what_the_run_withholds(project):
    def change(text):
        found = passing(project.code(f"from lib import load\n{text}", secret="hunter2"))
        return found.fix.apply, found.diff

    lines, diff = change("key = 'hunter2'\n\n\nload()\n")
    assert (lines, f"+load({OLD})" in diff, "hunter2" in diff) == (f"load({OLD})", True, False)
    assert change("load(key='hunter2')\n") == ("", "")


def test_each_of_several_places_is_named(project):
    code = project.code(
        "import lib, net\n\nif lib:\n    lib.load(1)\n", net="import lib\nlib.load(2)\n"
    )
    found = passing(code)
    assert found.fix.apply.split("\n") == [
        "# in place of line 4 of job.py",
        f"    lib.load(1, {OLD})",
        "# in place of line 2 of net.py",
        f"lib.load(2, {OLD})",
    ]
    project.apply(found)


def test_two_edits_of_one_line_are_shown_and_patched_as_one(project):
    code = project.code("import lib\nlib.load(1)\n")
    parts = [passing(code), passing(code, argument="size", value="5")]
    assert parts[0].combines_with(parts[1])
    both = combined(parts, code)
    line = f"lib.load(1, {OLD}, size=5)"
    assert (both.fix.apply, both.fix.where) == (line, "in place of line 2 of job.py")
    project.apply(both)
    assert (project.home / "job.py").read_text() == f"import lib\n{line}\n"


def test_a_scratch_tree_has_the_edit_and_finds_the_data(project, tmp_path):
    (project.home / "data.csv").write_text("1")
    code, tree = project.code("import lib\nlib.load()\n"), tmp_path / "tree"
    code.write_tree(passing(code).patch, tree)
    texts = [(tree / name).read_text() for name in sorted(os.listdir(tree))]
    assert texts == ["1", f"import lib\nlib.load({OLD})\n"]
    assert (project.home / "job.py").read_text() == "import lib\nlib.load()\n"
