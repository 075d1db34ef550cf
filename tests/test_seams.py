"""A new workload kind, probe and intervention are new files, and no other module changes."""

import json
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.driving import ROOT, side

TOYS = {
    "workloads/toy.py": '''
        """A `.toy` file holds one expression, whose value is compared."""
        from orchestrator.measure.jobs import Job
        from orchestrator.measure.processes.parents import ParentKey
        from orchestrator.measure.workload import Workload
        from orchestrator.model.case import Case
        from orchestrator.model.sample import Visit

        class Toy(Workload):
            suffixes = (".toy",)

            @classmethod
            def find_jobs(cls, workloads, executor, recorder):
                return [ToyJob(each, executor, recorder) for each in workloads]

        class ToyJob(Job):
            def __init__(self, toy, executor, recorder):
                super().__init__(toy.name, ParentKey(executor.cpus), executor, recorder)
                self.task = toy.task() | {"runner": "toy"}
                self.cases = [
                    Case(name=toy.name, workload=toy.name, kind="toy", metric="value",
                         unit="marbles", probeable=False)
                ]
                recorder.sources(toy)

            def visit(self, round_number, sides, seconds):
                with self.executor.workers(self.key, dict.fromkeys(sides, self.task), 60) as each:
                    replies = each.replies()
                samples = [self.recorder.sample(s, round_number, each.ended.get(s)) for s in sides]
                for side, sample in zip(sides, samples):
                    sample.value = replies.get(side, {}).get("value")
                return Visit(samples=samples)
    ''',
    "worker/runners/toy.py": """
        import os

        def serve(channel, task, probe):
            return {"value": float(eval(task["source"], {"os": os}))}
    """,
    "probes/toy.py": """
        from orchestrator.model.records import Record
        from orchestrator.probes import Probe

        class Modules(Record):
            loaded: list[str]

        class ToyProbe(Probe[Modules]):
            name, label, record_type = "toy", "Listing modules", Modules

            def compare(self, baseline, env, comparison):
                return {"newly_loaded": sorted(set(env.loaded) - set(baseline.loaded))}

        PROBE = ToyProbe()
    """,
    "worker/probes/toy.py": """
        import sys

        from . import Probe

        class Toy(Probe):
            def result(self, calls):
                return {"loaded": list(sys.modules)}

        def create(options):
            return Toy()
    """,
    "worker/interventions/toy.py": """
        import os

        def apply(arguments, roots):
            os.environ["TF_MARBLES"] = arguments["marbles"]
    """,
}
TRIAL = """
import sys
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.planning import plan
from orchestrator.experiments.compare import workload_files
from orchestrator.experiments.request import Request, SearchRequest
from orchestrator.experiments.trial import Experiment
from orchestrator.measure.variants import planned_variant
from orchestrator.model.variant import Intervention
from orchestrator.progress import Progress

request = Request(workloads=(Path("count.toy"),))
plain = planned_variant(plan([sys.executable], request.options).specs[0], request.settings)
toy = Intervention(kind="toy", arguments={"marbles": "5"})
experiment = Experiment(SearchRequest(request), workload_files(request), Path("out"), Progress())
print(experiment.trial(plain, replace(plain, name="toyed", interventions=(toy,))).model_dump_json())
"""


@pytest.fixture
def extended(verdiff, tmp_path):
    """The command of a copy of the package that has gained the toys."""
    package = tmp_path / "copy" / "orchestrator"
    shutil.copytree(ROOT / "orchestrator", package)
    for name, text in TOYS.items():
        with (package / name).open("x") as file:
            file.write(textwrap.dedent(text))
    verdiff.variables["PYTHONPATH"] = str(package.parent)
    verdiff.write("count.toy", "os.environ.get('TF_MARBLES', 2)")
    return verdiff


def test_a_workload_kind_and_a_probe(extended):
    extended.write("s.py", "import os\nos.environ['TF_MARBLES'] == '6' and __import__('colorsys')")
    sides = [side(TF_MARBLES=2), side(TF_MARBLES=6)]
    outcome = extended.compare("count.toy", "s.py", "--quick", sides=sides)
    toy = outcome.cases["count"]
    assert (toy["kind"], toy["unit"], toy["time"]["verdict"]) == ("toy", "marbles", "slower")
    assert toy["time"]["ratio"] == pytest.approx(3)
    assert outcome.cases["s"]["probes"]["toy"] == {"newly_loaded": ["colorsys"]}
    assert "newly_loaded" in (outcome.folder / "report.html").read_text()
    assert "toy" in extended.run("compare", "--help").stdout


def test_an_intervention(extended, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", extended.variables["PYTHONPATH"])
    printed = subprocess.check_output([sys.executable, "-c", TRIAL], cwd=extended.folder)
    estimate = json.loads(printed)
    assert (estimate["verdict"], estimate["ratio"]) == ("slower", pytest.approx(2.5))
