"""Trials on their own, of a value that no busy machine can blur."""

from dataclasses import replace

import pytest

from orchestrator.environments.planning import plan
from orchestrator.experiments.compare import workload_files
from orchestrator.experiments.request import Request, SearchRequest
from orchestrator.experiments.trial import Experiment
from orchestrator.measure.variants import planned_variant
from orchestrator.progress import Progress
from tests.driving import side

BENCH = "import os\ndef track_cost():\n    return {} * int(os.environ.get('TF_COST', 1))\n"


def test_variants_of_one_environment_differ_by_an_intervention_or_a_tree(tmp_path):
    for folder, cost in (("own", 4), ("patched", 1)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "bench.py").write_text(BENCH.format(cost))
    request = Request(workloads=(tmp_path / "own" / "bench.py",))
    (spec,) = plan([side(TF_COST=3)], request.options).specs
    bad = planned_variant(spec, request.settings)
    good = replace(bad, name="unset", interventions=())
    patched = replace(bad, name="patched", tree=tmp_path / "patched")

    def ratios():
        files = workload_files(request)
        experiment = Experiment(SearchRequest(request), files, tmp_path / "out", Progress())
        return experiment.trial(good, bad).ratio, experiment.trial(bad, patched).ratio

    def samples():
        return {path: path.read_text() for path in tmp_path.glob("out/trials/*/samples.jsonl")}

    assert ratios() == pytest.approx((3, 0.25))
    measured = samples()
    assert len(measured) == 2
    assert ratios() == pytest.approx((3, 0.25))
    assert samples() == measured
