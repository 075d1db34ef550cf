import json

import pytest
from click.testing import CliRunner

from orchestrator.advice.advising import advise, advise_sources
from orchestrator.cli.advise import command
from orchestrator.errors import InputError

SLOW = "import tensorflow as tf\nfor x in xs:\n    tf.Session()\n    tf.function(f)\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slow.py").write_text(SLOW)
    (tmp_path / "fine.py").write_text("open('ran', 'w')\npattern = '\\d'\n")
    (tmp_path / "old.py").write_text("print 'hello'\n")
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def test_text_gives_place_reason_fix_and_case():
    result = run(".")
    assert result.exit_code == 1
    assert "slow.py:3: session-in-loop: A Session is made" in result.stdout
    assert "Fix: " in result.stdout
    assert "verdiff compare -k patterns.SessionReuse" in result.stdout
    assert result.stdout.endswith("2 findings in 2 files; 1 not checked.\n")


def test_json_stays_json_beside_a_file_that_does_not_parse():
    result = run(".", "slow.py", "--format", "JSON")
    found = [(f["rule"], f["path"], f["line"]) for f in json.loads(result.stdout)]
    assert found == [("session-in-loop", "slow.py", 3), ("function-in-loop", "slow.py", 4)]
    assert "old.py: not checked: line 1" in result.stderr


def test_a_clean_file_exits_0_and_is_not_run(project):
    result = run("fine.py", "--format", "json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, [])
    assert not (project / "ran").exists()


@pytest.mark.parametrize(
    "options", [("--select", "Function-In-Loop,missing-cache"), ("--ignore", "session-in-loop")]
)
def test_rule_selection(options):
    result = run("slow.py", "--format", "json", *options)
    assert [finding["rule"] for finding in json.loads(result.stdout)] == ["function-in-loop"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["slw.py"], "Did you mean slow.py"),
        (["slow.py", "--select", "sesion-in-loop"], "Did you mean session-in-loop"),
        (["slow.py", "--select", "missing-cache", "--ignore", "missing-cache"], "No rule is left"),
        (["empty"], "No .py or .ipynb file"),
        (["old.py"], "No file could be checked"),
    ],
)
def test_bad_input(project, arguments, message):
    (project / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        run(*arguments)


def test_environments_and_hidden_folders_are_passed_over(project):
    for folder in ("env", ".ipynb_checkpoints"):
        (project / folder).mkdir()
        (project / folder / "copy.py").write_text(SLOW)
    (project / "env" / "pyvenv.cfg").touch()
    assert {finding.path for finding in advise(["."]).findings} == {"slow.py"}
    assert advise(["env"]).findings


def test_a_notebook_finding_names_its_cell_and_a_broken_cell_hides_nothing(project):
    sources = [
        "!pip install x\nimport tensorflow as tf",
        "x = (",
        "%%time\nwhile 1:\n tf.Session()",
    ]
    cells = [{"cell_type": "markdown"}, *({"cell_type": "code", "source": s} for s in sources)]
    (project / "n.IPYNB").write_text(json.dumps({"cells": cells}))
    advice = advise(["n.IPYNB"])
    assert [finding.where for finding in advice.findings] == ["n.IPYNB:cell 4:3"]
    assert advice.unparsed[0].reason.startswith("cell 3, line 1")


def test_stored_sources_are_python_whatever_their_name():
    findings = advise_sources({"a.ipynb": SLOW, "old.py": "print 'x'", "nul.py": "\0"})
    assert [finding.where for finding in findings] == ["a.ipynb:3", "a.ipynb:4"]


@pytest.mark.parametrize(
    "text",
    [
        "x = " + " + ".join(["a"] * 5000),
        "x = f()\n" + "x = x.step()\n" * 3000,
        "x = tf.data.Dataset.range(1)\n" + "if a:\n    x = x.shuffle(2)\n" * 200,
        "class A(A): pass\nclass B(B.C): pass\nfrom main import *\nB().f()",
    ],
    ids=["deep expression", "long chain", "many branches", "circular"],
)
def test_generated_code_does_not_stop_the_rest(text):
    assert len(advise_sources({"main.py": text, "slow.py": SLOW})) == 2
