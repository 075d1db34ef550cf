"""Real runs that the first release could not settle."""

from pathlib import Path

from orchestrator.analysis.contrasts import all_contrasts
from orchestrator.experiments.merge import merge
from orchestrator.model.run import Run, Shard
from orchestrator.progress import Progress
from orchestrator.store.bundle import opened
from orchestrator.store.folder import load_run, save_run

NOISY = Path(__file__).parents[2] / "fixtures" / "noisy"


def load(name):
    with opened(NOISY / f"{name}.zip") as folder:
        return load_run(folder)


def timings(run):
    return {(c.baseline, c.other): c.time() for c in all_contrasts(run, run.manifest.cases)}


def test_a_round_on_a_slow_machine_does_not_widen_the_interval():
    (time,) = timings(load("one-slow-round")).values()
    assert time.verdict == "slower"
    assert time.high / time.ratio < 1.05


def test_an_odd_process_does_not_overturn_the_rest():
    found = timings(load("one-odd-process")).values()
    assert [time.verdict for time in found] == ["slower"] * 10
    assert all(time.low < 1.1 < time.high for time in found)
    assert any(time.set_aside for time in found)


def test_five_rounds_settle_the_loop_among_a_hundred_comparisons():
    case = "session.RunLoop.time_sin"
    assert timings(load("default-suite"))[(case, "tf1.15"), (case, "tf2.3")].verdict == "slower"


def test_a_merged_run_has_the_intervals_of_the_unsplit_one(tmp_path):
    """Its shards have too few cases to learn their noise from."""
    whole = load("one-odd-process")
    folders = [tmp_path / "1", tmp_path / "2"]
    apart = {}
    for index, folder in enumerate(folders):
        cases = whole.manifest.cases[index::2]
        changes = {"cases": cases, "shard": Shard(index=index + 1, count=2)}
        visits = [v for v in whole.visits if v.samples[0].case in {case.name for case in cases}]
        shard = Run(whole.manifest.model_copy(update=changes), visits, sources=whole.sources)
        shard.manifest.visit_count = len(visits)
        folder.mkdir()
        save_run(shard, folder)
        apart |= timings(shard)
    merge(folders, tmp_path / "merged", Progress())
    assert timings(load_run(tmp_path / "merged")) == timings(whole) != apart
