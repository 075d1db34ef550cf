import ast
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.sources.magics import plain_cell
from orchestrator.sources.notebook import read_notebook

PYTHON = [
    "x = (7\n     % 2)",
    "y = (1\n     != 2)",
    "z = 7 \\\n    %2",
    's = """\n!not a command\n%time x\n"""',
    "print('n = %d' % 3)",
    "t = '%s' % 'why?'",
    "u = 5 % 2  # it's = %odd (",
    "dict(a='= !')",
    "ls = cd = 1",
    "v = ['''\"''', \"'\", '\\'',\n  1 != 2]",
    "# really?",
]
MAGICS = ["!ls -l (", "%pip install 'x", "a = !ls", "%time f()", "%matplotlib inline", "len?"]


@pytest.fixture
def read(tmp_path):
    def run(*sources, **document):
        cells = [{"cell_type": "code", "source": text.splitlines(True)} for text in sources]
        path = tmp_path / "n.ipynb"
        path.write_text(json.dumps(document or {"nbformat": 4, "cells": cells}))
        return read_notebook(path)

    return run


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%time f()", "f()"),
        ("x = %time f(1)", "x = f(1)"),
        ("a, b = %time f()", "a, b = f()"),
        ("%time x = f()", "x = f()"),
        ("%timeit -n 10 -r3 -q f()", "f()"),
        ("t = %timeit -oq -n1 f()", "t = f()"),
        ("%timeit -x + 1", "-x + 1"),
        ("%time for i in x: f(i)", "for i in x: f(i)"),
        ("%%time\nf()", "f()"),
        ("%%timeit -n 5 x = 1\nf(x)", "x = 1\nf(x)"),
        ("#@title Go\n%%capture out --no-stderr\nf()", "f()"),
        ("for i in x:\n    %time f(i)", "for i in x:\n    f(i)"),
        ("try:\n  %tensorflow_version 2.x\nexcept: pass", "try:\n  pass\nexcept: pass"),
        ("!pip install a \\\n  b\nf()", "f()"),
        ("pip install -q tensorflow", ""),
        ("%time !ls", ""),
        ("files = !ls", "files = []"),
        ("%%bash\necho 'x\nls", ""),
        ("tf.add??", ""),
        ("%env A=b c", "__import__('os').environ['A'] = 'b c'"),
        ("%env A=$b", ""),
        ("  x = 1\n  y = 2", "x = 1\ny = 2"),
        ("display(x)", "print(x)"),
        ("from a import display\ndisplay(x)", "from a import display\ndisplay(x)"),
    ],
)
def test_magics(read, cell, python):
    source = read(cell).source
    assert ast.dump(ast.parse(source)) == ast.dump(ast.parse(python))
    assert source.count("\n") == cell.count("\n") + 1


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PYTHON + MAGICS), min_size=1, max_size=8), st.booleans())
def test_python_is_kept_and_blocks_stay_valid(statements, in_block):
    head, indent = ("if x:\n    pass\n", "    ") if in_block else ("", "")
    text = head + "\n".join(indent + statement for statement in statements)
    plain = "\n".join(plain_cell(text).lines)
    ast.parse(plain, feature_version=(3, 6))
    assert all(statement in plain for statement in statements if statement in PYTHON)
    assert plain.count("\n") == text.count("\n")


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.text("%!?=\\'\"()#- \nxtime", max_size=30))
def test_any_cell_keeps_its_number_of_lines(text):
    assert len(plain_cell(text).lines) == text.count("\n") + 1


def test_cells_are_numbered_as_they_stand(read):
    notebook = read(
        cells=[
            {"cell_type": "markdown", "source": "# Title"},
            {"cell_type": "code", "source": "a = 1\r\nb = 2\r\n", "execution_count": 9},
            {"cell_type": "code", "source": []},
            {"cell_type": "code", "source": ["c = 3"]},
        ]
    )
    assert [(c.number, c.line, c.end_line) for c in notebook.cells] == [(2, 1, 2), (4, 4, 4)]
    assert notebook.source == "a = 1\nb = 2\n\nc = 3\n"


def test_format_3(read):
    cells = [{"cell_type": "heading"}, {"cell_type": "code", "input": ["x = 1"]}]
    notebook = read(nbformat=3, worksheets=[{"cells": cells}])
    assert (notebook.source, notebook.cells[0].number) == ("x = 1\n", 2)


def test_format_2_stored_lines_without_their_ends(read):
    cells = [{"cell_type": "code", "input": ["x = 1", "y = 2"]}]
    assert read(nbformat=2, worksheets=[{"cells": cells}]).source == "x = 1\ny = 2\n"


def test_faults_against_the_schema_do_not_matter(read):
    table = {"data": {"application/json": {"cells": [1], "worksheets": 2}}}
    cells = [
        {"cell_type": "Code", "source": "x = 1", "metadata": None, "outputs": None, "id": 7},
        {"cell_type": "markdown", "source": None, "attachments": None},
        {"cell_type": "code", "source": None, "outputs": [table]},
    ]
    assert read(nbformat="4", metadata=None, cells=cells).source == "x = 1\n"


def test_future_imports_work_in_any_cell(read):
    notebook = read(
        "x = 1",
        "from __future__ import (division,\n  annotations)\ny: Undefined = 2",
        "try:\n    from __future__ import division\nexcept ImportError:\n    pass",
    )
    names = {}
    exec(compile(notebook.source, "n", "exec"), names)
    assert names["y"] == 2


def test_what_is_left_out_gets_a_notice(read):
    (notice,) = read("x = 1", "!pip install tensorflow==2.3\n%time f()").notices
    assert "cell 2: left out `!pip install tensorflow==2.3`" in notice.message
    assert "--with" in notice.remedy
    assert notice.quotes_source


def test_large_saved_outputs(read):
    cell = {"cell_type": "code", "source": "x = 1", "outputs": ["A" * 20 * 2**20]}
    assert read(cells=[cell]).source == "x = 1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<html>", "JSON does not parse"),
        ("", "JSON does not parse"),
        ("[]", "no list of cells"),
        ('{"worksheets": [1]}', "no list of cells"),
        ('{"cells": [1]}', "Cell 1 .* has no cell_type"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "is not text"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "notebook in R"),
    ],
)
def test_bad_input(tmp_path, text, message):
    (tmp_path / "n.ipynb").write_text(text)
    with pytest.raises(InputError, match=message):
        read_notebook(tmp_path / "n.ipynb")
