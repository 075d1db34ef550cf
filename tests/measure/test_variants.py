"""Two variants of one environment, measured for one round."""

import sys
from datetime import UTC, datetime

import pytest

from orchestrator.environments.spec import Spec
from orchestrator.errors import InputError
from orchestrator.measure.host import machine
from orchestrator.measure.measuring import measure
from orchestrator.measure.variants import planned_variant, record_of
from orchestrator.model.run import Manifest, Run, Settings
from orchestrator.model.variant import Intervention, Variant
from orchestrator.progress import Progress
from orchestrator.workloads import find_workloads

SCRIPT = "import helper\nprint({!r}, helper.VALUE, open('data.txt').read())\n"
SUITE = "import helper\ndef track_value():\n    return helper.VALUE + {}\n"


@pytest.fixture
def one_round(tmp_path, monkeypatch, named_environment):
    """Measures files in the folder `mine`. Takes what sets the side `other` apart."""
    environment = named_environment(sys.executable)
    (tmp_path / "mine").mkdir()
    (tmp_path / "theirs").mkdir()
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "mine")

    def measured(files, settings=None, **other):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        workloads = find_workloads(sorted(tmp_path.glob("mine/w_*")))
        variants = [Variant("base", environment), Variant("other", environment, **other)]
        manifest = Manifest(
            verdiff="0",
            created=datetime.now(UTC),
            settings=Settings(budget=0.01, diagnose=False, **settings or {}),
            machines=[machine.describe(1)],
            environments=list(map(record_of, variants)),
            workloads=[each.record() for each in workloads],
        )
        run = Run(manifest)
        measure(run, tmp_path / "out", workloads, variants, Progress())
        return run

    return measured


def both(run, case, field):
    return [getattr(run.samples(case, env)[0], field) for env in ("base", "other")]


@pytest.mark.parametrize("allow_writes", [False, True], ids=["usual", "in copies"])
def test_a_tree_supplies_the_workloads_and_modules_but_not_data(one_round, tmp_path, allow_writes):
    files = {
        "mine/w_script.py": SCRIPT.format("mine"),
        "theirs/w_script.py": "# a line longer\n" + SCRIPT.format("theirs"),
        "mine/w_suite.py": SUITE.format(10),
        "theirs/w_suite.py": SUITE.format(20),
        "mine/helper.py": "VALUE = 1",
        "theirs/helper.py": "VALUE = 2",
        "mine/data.txt": "data",
    }
    run = one_round(files, {"allow_writes": allow_writes}, tree=tmp_path / "theirs")
    assert both(run, "w_script", "printed") == ["mine 1 data\n", "theirs 2 data\n"]
    assert both(run, "w_suite.track_value", "value") == [11, 22]


def test_a_trees_statements_and_lines_are_matched_by_content(one_round, tmp_path):
    wait = "time.sleep(0.1)\n"
    files = {"mine/w_a.py": f"import time\n{wait}", "theirs/w_a.py": f"import time\ny = 2\n{wait}"}
    run = one_round(files, tree=tmp_path / "theirs")
    assert [[part.index for part in each] for each in both(run, "w_a", "regions")] == [
        [0, 1, 2]
    ] * 2
    assert [each[0].lines[0].path[-1].line for each in both(run, "w_a", "lines")] == [2, 2]


def test_a_tree_without_the_scripts_imports_is_refused(one_round, tmp_path):
    files = {"mine/w_a.py": "import os\nx = 1", "theirs/w_a.py": "x = 1"}
    with pytest.raises(InputError, match="only some have imports"):
        one_round(files, tree=tmp_path / "theirs")


def test_a_variable_is_set_on_its_own_side_before_python_starts(one_round):
    files = {"mine/w_a.py": "import sys\nprint(sys.flags.optimize)"}
    run = one_round(files, interventions=(Intervention.variable("PYTHONOPTIMIZE", "2"),))
    assert both(run, "w_a", "printed") == ["0\n", "2\n"]
    assert [each.variables for each in run.manifest.environments] == [{}, {"PYTHONOPTIMIZE": "2"}]


def test_an_intervention_is_applied_on_its_own_side(one_round):
    files = {"mine/w_a.py": "print(__import__.__name__)"}
    run = one_round(files, interventions=(Intervention(kind="compat-v1"),))
    assert both(run, "w_a", "printed") == ["__import__\n", "redirecting_import\n"]


def test_an_unknown_intervention_is_refused(one_round):
    with pytest.raises(InputError, match=r"other: .* intervention called 'x'.\n.*compat-v1"):
        one_round({"mine/w_a.py": "x = 1"}, interventions=(Intervention(kind="x"),))


def test_a_planned_side_carries_its_variables_and_compat_v1():
    variant = planned_variant(Spec("a", variables={"A": "1"}), Settings(compat_v1=True))
    assert variant.variables == {"A": "1"}
    assert variant.worker_interventions == [Intervention(kind="compat-v1")]
