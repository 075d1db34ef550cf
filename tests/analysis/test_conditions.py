import numpy as np
import pytest

from orchestrator.analysis.conditions import Throttling, machine_notices
from orchestrator.analysis.pairs import drift
from orchestrator.model.run import Manifest, Run, Settings
from orchestrator.model.sample import Visit


@pytest.mark.parametrize(
    ("threshold", "late", "warns"),
    [(0.05, 1.09, False), (0.05, 1.11, True), (0.02, 1.09, True), (0.2, 1.3, False)],
)
def test_drift_is_reported_from_twice_the_threshold(threshold, late, warns):
    rounds = [np.linspace(1.0, late, 3).repeat(2)] * 3
    assert drift(rounds, threshold) == (late if warns else None)


@pytest.mark.parametrize(
    ("threshold", "seconds", "warns"),
    [(0.05, 0.9, False), (0.05, 1.1, True), (0.02, 0.9, True), (0.2, 3.0, False)],
)
def test_throttling_is_reported_from_a_fifth_of_the_threshold(threshold, seconds, warns):
    manifest = Manifest.model_construct(settings=Settings(threshold=threshold))
    run = Run(manifest, [Visit(samples=[], seconds=100.0, throttled=seconds)])
    assert list(machine_notices(run)) == ([Throttling(seconds=seconds)] if warns else [])
