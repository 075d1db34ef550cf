"""Advice as an edit: what it changes, and what it leaves alone."""

import shutil
import textwrap
from types import SimpleNamespace

import pytest

from orchestrator.advice.advising import advise_sources
from orchestrator.analysis.lines.findings import Lines
from orchestrator.fixes.edits import advised_edits

TOP = "import tensorflow as tf\nrows, op = [1, 2], None\n"
MODEL = "model = tf.keras.Sequential()\n"


def candidates(project, text):
    code = project.code(TOP + textwrap.dedent(text))
    return list(
        advised_edits(SimpleNamespace(code=code, comparison=SimpleNamespace(lines=Lines())))
    )


def edited(project, text):
    return [e.patch.files[0].new.decode().removeprefix(TOP) for e in candidates(project, text)]


@pytest.mark.parametrize(
    ("call", "batch", "direct"),
    [
        (
            "model.predict([x], verbose=0)[0]",
            "model.predict_on_batch([x])[0]",
            "model([x], training=False).numpy()[0]",
        ),
        (
            "model.predict(verbose=0, x=x)",
            "model.predict_on_batch(x)",
            "model(x, training=False).numpy()",
        ),
        (
            "model.predict(\n        x,  # é\n        verbose=0,  # quiet\n    )",
            "model.predict_on_batch(x  # é\n    # quiet\n    )",
            "model(x, training=False  # é\n    # quiet\n    ).numpy()",
        ),
    ],
)
def test_predict_gives_way_to_two_other_calls(project, call, batch, direct):
    form = MODEL + "for x in rows:\n    é = {}  # one row\n"
    assert edited(project, form.format(call)) == [form.format(batch), form.format(direct)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            '''
            def main():
                for x in rows:
                    # Twice.
                    @tf.function
                    def double(y):
                        """Keeps
                        its text."""
                        return 2 * y  # so
                    double(x)
            main()
            ''',
            '''
            def main():
                # Twice.
                @tf.function
                def double(y):
                    """Keeps
                        its text."""
                    return 2 * y  # so
                for x in rows:
                    double(x)
            main()
            ''',
        ),
        (
            "\n# Rows.\nfor x in rows:\n\ts = tf.Session()  # a\n\ts.run(op)\n\ts.close()  # z\n",
            "\ns = tf.Session()  # a\n# Rows.\nfor x in rows:\n\ts.run(op)\ns.close()  # z\n",
        ),
        (
            "for x in rows: s = tf.Session(); s.run(op, x); s.close()  # all\n",
            "s = tf.Session()\nfor x in rows:\n    s.run(op, x)  # all\ns.close()\n",
        ),
        (
            "for x in rows:\n    s = tf.Session()\n",
            "s = tf.Session()\nfor x in rows:\n    pass\n",
        ),
        (
            "for x in rows:\n\twith tf.Session() as s:  # own\n\t\ts.run(op)\n",
            "s = tf.Session()\nfor x in rows:\n\twith s.as_default():  # own\n\t\ts.run(op)\n",
        ),
        (
            'data = (tf.data.Dataset.list_files("*")  # all\n'
            "  .map(tf.io.read_file)\n)\ndata.repeat(5)\n",
            'data = (tf.data.Dataset.list_files("*")  # all\n'
            "  .map(tf.io.read_file).cache()\n)\ndata.repeat(5)\n",
        ),
    ],
)
def test_advice_becomes_the_smallest_edit(project, before, after):
    (found,) = candidates(project, before)
    assert found.patch.files[0].new.decode() == TOP + textwrap.dedent(after)
    project.apply(found)


@pytest.mark.parametrize(
    "text",
    [
        "for k in rows:\n    f = tf.function(lambda y: k * y)\n    f(1)\n",
        "for x in rows:\n    y = tf.Session().run(op)\n",
        "each = iter(rows)\nfor x in rows:\n    s = tf.Session(next(each))\n    s.run(op)\n",
        "for x in rows:\n    s = tf.Session()\n    if x > 5:\n        s.close()\n",
        "s = None\nfor x in rows:\n    last = s\n    s = tf.Session()\n",
        "for x in rows[:0]:\n    s = tf.Session()\n    s.run(op)\n",
        MODEL + "for x in rows[:0]:\n    model.predict(x)\n",
        MODEL + "import lib\nmodel.predict = lib.load\nfor x in rows:\n    model.predict(x)\n",
        'def unused():\n    tf.data.Dataset.list_files("*").map(tf.io.read_file).repeat(5)\n',
    ],
)
def test_advice_is_no_edit_where_the_loop_needs_it_or_the_call_was_not_seen(project, text):
    assert advise_sources({"job.py": TOP + text})
    assert edited(project, text) == []


@pytest.mark.tensorflow
@pytest.mark.parametrize("env", ["tf1.15", "tf2.22"])
def test_the_real_functions_are_recognised(project, tmp_path, named_environment, env):
    shutil.rmtree(tmp_path / "site-packages")
    project.python = named_environment(env).executable
    text = """
        import numpy as np
        model = tf.keras.Sequential([tf.keras.layers.Dense(2, input_shape=(3,))])
        for x in np.ones((1, 1, 3)):
            model.predict(x)
        for x in rows:
            twice = tf.function(lambda y: 2 * y)
        data = tf.data.Dataset.list_files("*").map(tf.io.read_file).repeat(5)
        for x in rows:
            session = tf.compat.v1.Session()
    """
    assert [each.fix.title for each in candidates(project, text)] == [
        "Call `predict_on_batch` in place of `predict`",
        "Call the model itself in place of `predict`",
        "Make `twice` once, before the loop",
        "Cache the dataset after its map",
        "Make `session` once, before the loop",
    ]


def test_the_lines_to_paste_say_what_to_delete(project):
    (found,) = candidates(project, "for x in rows:\n    s = tf.Session()\n    s.run(op)\n")
    assert (
        found.fix.apply == "# after line 2 of job.py\ns = tf.Session()\n# delete line 4 of job.py"
    )


def test_two_edits_that_replace_one_call_are_not_combined(project):
    batch, direct = candidates(project, MODEL + "for x in rows:\n    model.predict(x)\n")
    assert not batch.combines_with(direct)
