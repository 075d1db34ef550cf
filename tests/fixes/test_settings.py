"""Where a setting is pasted, and how it is spelt there."""

from dataclasses import replace

import pytest

from orchestrator.fixes.candidate import combined
from orchestrator.fixes.settings import setting
from orchestrator.fixes.user_files import UserFiles
from orchestrator.model.fix import Fix

SET = "lib.MODE = 'old'"


def pasted(code, lines=SET, package="lib"):
    return setting(Fix(kind="setting", title="Set it"), package, lines, code, True)


@pytest.mark.parametrize(
    ("imports", "lines"),
    [
        ("import tensorflow as tf", "tf.function()"),
        ("import tensorflow", "tensorflow.function()"),
        ("from tensorflow import keras", "import tensorflow as tf\ntf.function()"),
        (
            "import tensorflow.python as tf",
            "def _apply_setting():\n    import tensorflow as tf\n"
            "    tf.function()\n_apply_setting()",
        ),
    ],
)
def test_a_setting_is_spelt_as_the_file_imports_its_library(project, imports, lines):
    code = project.code(f"import os\n{imports}", name="my job.py")
    found = pasted(code, "tf.function()", "tensorflow")
    project.apply(found)
    assert (project.home / "my job.py").read_text() == f"import os\n{imports}\n{lines}"
    assert (found.fix.apply, found.fix.where) == (lines, "after line 2 of my job.py")
    assert not found.interventions


@pytest.mark.parametrize(
    "script",
    [
        "from net import mode",
        "import lib, net\nmode = net.mode",
        "import lib; mode = lib.MODE  # at once",
        "import uses_lib\nfrom net import mode",
        "if True: import lib as own\nmode = own.MODE",
        "try:\n\timport lib\nexcept ImportError:\n\tlib = None\nmode = lib.MODE",
        "def main():\n\tfrom lib import load\n\tfrom net import mode\n\treturn mode\nmode = main()",
        "import importlib\nmode = importlib.import_module('lib').MODE",
        "mode = 0\nif False: pass\nelif __import__('lib').MODE == 'old':\n    mode = 'old'",
        "lib = 'old'\nfrom lib import load\nmode = lib",
    ],
)
def test_a_setting_comes_before_the_first_use_and_after_what_the_import_needs(project, script):
    top = '"""Its docstring."""\nfrom __future__ import division\n'
    top += 'import os\nos.environ["LIB_FLAG"] = "1"\n'
    end = "\nimport sys\nprint(mode, sys.modules['lib'].MODE, sys.modules['lib'].SEEN, __doc__)\n"
    found = pasted(project.code(top + script + end, net="import lib\nmode = lib.MODE\n"))
    project.apply(found)
    assert project.run("job.py") == "old old 1 Its docstring.\n"


def test_settings_keep_their_names_from_the_user_and_from_each_other(project):
    code = project.code("inspect = _load = 1\nimport lib\nprint(inspect, _load, lib.load())\n")
    lines = "import inspect\n_load = lib.load\nlib.load = lambda: _load() + '{}'"
    project.apply(combined([pasted(code, lines.format(mark)) for mark in "!?"], code))
    assert project.run("job.py") == "1 1 new!?\n"


def test_a_setting_that_quotes_a_line_of_the_users_is_an_edit(project):
    assert pasted(project.code("import lib\nprint(1)\n")).fix.kind == "setting"
    found = pasted(project.code("import lib; print(1)\n")).fix
    assert (found.kind, found.apply) == ("edit", f"import lib\n{SET}\nprint(1)")


def test_a_diff_is_given_only_if_it_is_all_that_was_measured(project):
    code = project.code("import lib\n")
    alone = pasted(code)
    variable = Fix(
        kind="variable", title="Export it", apply="export A=1", where="before Python starts"
    )
    both = combined([alone, replace(alone, fix=variable, patch=None, variables={"A": "1"})], code)
    assert (f"+{SET}" in alone.diff, both.diff) == (True, "")
    assert both.fix.apply == f"# after line 1 of job.py\n{SET}\n# before Python starts\nexport A=1"


def test_without_a_file_to_edit_the_lines_shown_are_those_that_the_worker_runs(tmp_path):
    found = pasted(UserFiles(tmp_path, {"job.ipynb.py": "import lib"}, pytest.fail))
    assert (found.fix.apply, found.fix.where) == (
        f"import lib\n{SET}",
        "after the first import of lib",
    )
    assert (found.interventions[0].arguments["code"], found.diff) == (found.fix.apply, "")
