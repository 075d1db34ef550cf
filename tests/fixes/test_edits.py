"""Edits to the user's code: what they change, and that nothing else moves."""

import os
import subprocess
import textwrap
from types import SimpleNamespace

import pytest

from orchestrator.analysis.lines.findings import Lines
from orchestrator.fixes.edits import advised_edits, passing_argument
from orchestrator.fixes.guesses import read_guess
from orchestrator.fixes.settings import setting
from orchestrator.fixes.switches import read_switches
from orchestrator.fixes.user_files import UserFiles
from orchestrator.model.fix import Fix

TF = "import tensorflow as tf\n"


@pytest.fixture
def code(tmp_path):
    def write(text, name="job.py", stored=None):
        (tmp_path / name).write_text(text)
        return UserFiles(tmp_path, name, {name: stored or text})

    return write


def edited(user_code):
    regression = SimpleNamespace(code=user_code, comparison=SimpleNamespace(lines=Lines()))
    return [user_code.edited(each.edits)["job.py"] for each in advised_edits(regression)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            """
            model = tf.keras.Sequential()
            for x in rows:
                é = model.predict(x[None], verbose=0)[0]  # one row
            """,
            """
            model = tf.keras.Sequential()
            for x in rows:
                é = model.predict_on_batch(x[None])[0]  # one row
            """,
        ),
        (
            """
            def main():
                for x in rows:
                    @tf.function
                    def double(y):
                        return 2 * y
                    double(x)
            """,
            """
            def main():
                @tf.function
                def double(y):
                    return 2 * y
                for x in rows:
                    double(x)
            """,
        ),
        (
            """
            for x in rows:
                session = tf.Session()
                session.run(op, {p: x})
                session.close()
            """,
            """
            session = tf.Session()
            for x in rows:
                session.run(op, {p: x})
            session.close()
            """,
        ),
        (
            """
            for x in rows:
                with tf.Session() as session:
                    session.run(op, {p: x})
            """,
            """
            session = tf.Session()
            for x in rows:
                with session.as_default():
                    session.run(op, {p: x})
            """,
        ),
        (
            """
            data = tf.data.Dataset.list_files("*").map(tf.io.read_file)
            data = data.repeat(5)
            """,
            """
            data = tf.data.Dataset.list_files("*").map(tf.io.read_file).cache()
            data = data.repeat(5)
            """,
        ),
    ],
)
def test_advice_becomes_the_smallest_edit(code, before, after):
    assert edited(code(TF + textwrap.dedent(before)))[0] == TF + textwrap.dedent(after)


def test_what_uses_the_loops_values_stays_in_it(code):
    assert (
        edited(code(f"{TF}for k in scales:\n    f = tf.function(lambda y: k * y)\n    f(1)\n"))
        == []
    )


@pytest.mark.parametrize(
    ("call", "passed"),
    [
        ("Model()", "Model(mode='a')"),
        ("Model((1), size=(2),\n)", "Model((1), size=(2), mode='a',\n)"),
        ("Model(1, 'b')", None),
        ("Model(mode='b')", None),
        ("Model(**options)", None),
    ],
)
def test_an_old_default_is_passed_only_where_it_was_left_out(code, call, passed):
    user_code = code(f"x = lib.{call}\n")
    found = [
        user_code.edited(e.edits) for e in passing_argument(user_code, "Model", "mode", "'a'", 1)
    ]
    assert found == ([{"job.py": f"x = lib.{passed}\n"}] if passed else [])


@pytest.mark.parametrize(
    ("imports", "pasted"),
    [
        ("import tensorflow as tf", "tf.config.run()"),
        ("import tensorflow", "tensorflow.config.run()"),
        ("from tensorflow import keras", "import tensorflow as tf\ntf.config.run()"),
        ("import tensorflow.compat.v1 as tf", "import tensorflow\ntensorflow.config.run()"),
    ],
)
def test_a_setting_is_spelt_as_the_file_imports_its_library(code, tmp_path, imports, pasted):
    user_code = code(f"import os\n{imports}", name="my job.py")
    found = setting(
        Fix(kind="setting", title="Run"), "tensorflow", "tf.config.run()", user_code, True
    )
    assert found.fix.apply == pasted
    patch = user_code.patch(found.pasted).encode()
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True)
    assert (tmp_path / "my job.py").read_text() == f"import os\n{imports}\n{pasted}\n"


def test_a_patch_never_shows_what_the_run_withholds(code):
    def change(text):
        user_code = code(text, stored=text.replace("hunter2", "<hidden>"))
        (found,) = passing_argument(user_code, "fit", "fast", "True", None)
        return found.fix.apply, user_code.patch(found.edits)

    lines, patch = change("key = 'hunter2'\n\n\nfit()\n")
    assert (lines, "+fit(fast=True)" in patch, "hunter2" in patch) == (
        "fit(fast=True)",
        True,
        False,
    )
    assert change("fit(key='hunter2')\n") == ("", "")


def test_a_scratch_tree_has_the_edit_and_finds_the_data(code, tmp_path, tmp_path_factory):
    (tmp_path / "data.csv").write_text("1")
    user_code, tree = code("fit()\n"), tmp_path_factory.mktemp("tree")
    user_code.write_tree(next(passing_argument(user_code, "fit", "a", "1", None)).edits, tree)
    assert [(tree / name).read_text() for name in sorted(os.listdir(tree))] == ["1", "fit(a=1)\n"]
    assert (tmp_path / "job.py").read_text() == "fit()\n"


@pytest.mark.parametrize(
    ("typed", "kept", "package"),
    [
        ("A=1 env:b='x y' keras==3.4", "env:A=1 env:b='x y' keras==3.4", ""),
        ("tf.config.optimizer.set_jit(True)", "tf.config.optimizer.set_jit(True)", "tensorflow"),
        ("torch.backends.mkldnn.enabled = False", "torch.backends.mkldnn.enabled = False", "torch"),
        ("ruamel.yaml==0.17", "ruamel.yaml==0.17", ""),
    ],
)
def test_a_guess_reads_the_same_once_it_is_stored(typed, kept, package):
    guess = read_guess(typed)
    assert (str(guess), guess.package, read_guess(kept)) == (kept, package, guess)


def test_every_known_switch_says_what_else_it_changes_and_where_it_is_from():
    switches = [switch for file in read_switches([]) for switch in file.switch]
    assert len(switches) > 30
    assert all(each.side_effects and each.source for each in switches)
