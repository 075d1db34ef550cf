"""How long a large run takes to render, and how large its report is.

    python benchmarks/report_scale.py [--cases 1000] [--changed 0.2] [--keep DIR]

The run is synthetic: three environments, with samples and a profile for every case in each. What
is timed is what `verdiff report` does with it: load, analyse, publish.
"""

import argparse
import random
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.model.case import Case
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.profile import (
    CASE,
    Edge,
    Profile,
    ProfiledFile,
    ProfiledFunction,
    Section,
    Tally,
)
from orchestrator.model.run import Diagnoses, Machine, Manifest, Run, Settings, WorkloadRecord
from orchestrator.model.sample import Batches, MemorySample, Sample, Visit
from orchestrator.probes import analyse
from orchestrator.report.publishing import publish
from orchestrator.store.folder import load_run, save_run

ENVIRONMENTS = ("v1", "v2", "v3")
ROUNDS, BATCHES, CALLS, FUNCTIONS = 5, 15, 100, 60
SECONDS = 1e-4  # per call, in the baseline


def synthetic_run(count: int, changed: float) -> Run:
    chance = random.Random(0)
    cases = [
        Case(name=f"suite.Group{index // 10}.time_case[{index}]", workload="suite", kind="time")
        for index in range(count)
    ]
    manifest = Manifest(
        verdiff="benchmark",
        created=datetime.now(UTC),
        complete=True,
        settings=Settings(),
        machines=[Machine(id="m", os="-", architecture="-", cpu="-", cores=2, memory_gb=8)],
        environments=[EnvironmentRecord(name=name, python="3.11.0") for name in ENVIRONMENTS],
        workloads=[WorkloadRecord(name="suite", kind="asv", path="suite.py", digest="")],
        cases=cases,
        comparison_count=2 * count,
    )
    visits, diagnoses = [], Diagnoses()
    for case in cases:
        ratio = chance.uniform(1.2, 3) if chance.random() < changed else 1.0
        ratios = dict(zip(ENVIRONMENTS, (1.0, ratio, ratio), strict=True))
        for index in range(ROUNDS):
            samples = [_sample(case, env, index, ratios[env], chance) for env in ENVIRONMENTS]
            visits.append(Visit(samples=samples))
        for env in ENVIRONMENTS:
            profile = _profile(ratios[env])
            diagnoses.add(Diagnosis(case=case.name, env=env, records={"profile": profile}))
    return Run(manifest, visits, diagnoses)


def _sample(case: Case, env: str, index: int, ratio: float, chance: random.Random) -> Sample:
    wall = [round(CALLS * SECONDS * ratio * chance.gauss(1, 0.02), 9) for _ in range(BATCHES)]
    batches = Batches(
        calls=[CALLS] * BATCHES,
        wall=wall,
        cpu=wall,
        queued=[0.0] * BATCHES,
        slept=[False] * BATCHES,
        memory=[5.0] * BATCHES,
    )
    memory = MemorySample(peak=5.0, retained=5.0)
    return Sample(
        case=case.name, env=env, round=index, first_call=0.01, batches=batches, memory=memory
    )


def _profile(ratio: float) -> Profile:
    """A binary tree of calls, whose last leaf carries the whole slowdown."""
    own = [int(CALLS * SECONDS * 1e9 / FUNCTIONS)] * FUNCTIONS
    own[-1] += int(sum(own) * (ratio - 1))
    total = own.copy()
    for index in range(FUNCTIONS - 1, 0, -1):
        total[(index - 1) // 2] += total[index]
    tallies = [Tally(i, CALLS, CALLS, own[i], total[i]) for i in range(FUNCTIONS)]
    edges = [Edge((tally.function - 1) // 2, *tally) for tally in tallies[1:]]
    names = [CASE, *(f"function_{index}" for index in range(1, FUNCTIONS))]
    return Profile(
        calls=CALLS,
        files=[ProfiledFile(path="library/framework/operations.py", origin="library")],
        functions=[ProfiledFunction(0, 10 * i, name) for i, name in enumerate(names)],
        sections=[Section(tallies=tallies, edges=edges)],
    )


def measure(folder: Path) -> None:
    started, cpu = time.perf_counter(), time.process_time()
    run = load_run(folder)
    loaded = time.perf_counter()
    findings = analyse(run)
    analysed = time.perf_counter()
    publish(run, findings, folder)
    ended = time.perf_counter()
    print(
        f"load {loaded - started:.1f} s, analyse {analysed - loaded:.1f} s, "
        f"publish {ended - analysed:.1f} s; in all {ended - started:.1f} s "
        f"({time.process_time() - cpu:.1f} s of CPU)"
    )
    for name in ("report.html", "summary.md", "bundle.zip"):
        print(f"{name}: {(folder / name).stat().st_size / 2**20:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--changed", type=float, default=0.2, help="the share that is slower")
    parser.add_argument("--keep", type=Path, help="write the run here and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        save_run(synthetic_run(options.cases, options.changed), folder)
        measure(folder)


if __name__ == "__main__":
    main()
