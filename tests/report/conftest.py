"""A small run with one of everything that a report can show."""

import random
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from orchestrator.analysis.causes.findings import (
    Cause,
    Evidence,
    Explanation,
    FlameNode,
    FunctionChange,
    Mention,
)
from orchestrator.analysis.findings import (
    AllocationSite,
    Comparison,
    Ending,
    Findings,
    Memory,
    MemoryDetail,
    NativeChange,
    RegionComparison,
    Remedy,
    Series,
)
from orchestrator.analysis.leaks import Trend
from orchestrator.analysis.verdicts import Timing, judge_memory
from orchestrator.model.case import Case, Region
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.output import Output, ResultChange
from orchestrator.model.records import Notice
from orchestrator.model.run import Machine, Manifest, Run, Settings, WorkloadRecord
from orchestrator.model.sample import Batches, Sample, Visit
from orchestrator.probes import analyse
from orchestrator.report.public_part import PublicPart
from orchestrator.report.publishing import write_renderings
from orchestrator.store.bundle import extract_bundle
from orchestrator.store.folder import load_run

SCRIPT = """import tensorflow as tf

secret_recipe = tf.constant(1.0)
for step in range(100):
    with tf.compat.v1.Session() as session:
        session.run(secret_recipe)
"""
TRACEBACK = """Traceback (most recent call last):
  File "suite.py", line 9, in time_broken
    return secret_recipe / 0
ZeroDivisionError: division by zero"""


def timing(verdict, ratio, seconds=1e-4, width=0.02):
    return Timing(
        verdict=verdict,
        ratio=ratio,
        low=ratio * (1 - width),
        high=ratio * (1 + width),
        rounds=4,
        baseline_seconds=seconds,
        seconds=seconds * ratio,
    )


def series(ratio, seconds=1e-4):
    noise = random.Random(1)
    baseline, env = (
        [[level * noise.gauss(1, 0.03) for _ in range(12)] for _ in range(4)]
        for level in (seconds, seconds * ratio)
    )
    return Series(baseline=baseline, env=env)


def explanation(text):
    def node(name, baseline, seconds, *children):
        return FlameNode(name=name, baseline=baseline, seconds=seconds, children=list(children))

    function = {"function": f"lib/ops.py:hash_tensor{text}", "baseline_calls": 1, "calls": 3}
    return Explanation(
        change="slower",
        causes=[
            Cause(
                **function,
                share=0.7,
                evidence=Evidence(
                    kind="called_by",
                    function=Mention(title=f"hash_tensor{text}", path=f"lib/ops.py{text}", line=3),
                    other=Mention(title=f"Tensor.__hash__{text}"),
                    calls=(1, 3),
                ),
                path=["train.py:4", f"lib/session.py:run{text}", function["function"]],
                source_diff=f"@@ -1 +1 @@\n def hash_tensor():\n-    old()\n+    new(){text}\n",
            )
        ],
        unexplained=0.3,
        functions=[FunctionChange(**function, baseline_own=1e-6, own=3e-6)],
        flame=node(
            "main (train.py:1)",
            1.0,
            2.0,
            node("hash_tensor (ops.py:3)", 0.2, 1.2, node(f"is_eager{text} (ops.py:9)", 0, 0.9)),
            node("native_run", 0.7, 0.7),
        ),
    )


def build_example(text=""):
    """`text` is appended to every string that a user or a stranger controls."""
    old, new = f"old{text}", f"new{text}"
    environments = [
        EnvironmentRecord(
            name=name,
            requirements=[f"tensorflow-cpu=={version}"],
            as_of=as_of,
            python="3.7.16",
            python_build=f"conda-forge{text}",
            packages={"tensorflow-cpu": version, "numpy": f"{numpy}{text}", "six": "1.16.0"},
            variables={"TF_MODE": f"1{text}"},
            lock=f"tensorflow-cpu=={version}{text} \\\n    --hash=sha256:00ff\n",
        )
        for name, version, numpy, as_of in (
            (old, "1.15.0", "1.17.3", date(2019, 11, 15)),
            (new, "2.3.0", "1.18.5", date(2020, 8, 26)),
        )
    ]
    statements = [
        Region(line=1, end_line=1, is_import=True, source="import tensorflow as tf"),
        Region(line=3, end_line=3, source="secret_recipe = tf.constant(1.0)"),
        Region(line=4, end_line=6, source=SCRIPT.split("\n", 3)[3]),
    ]
    source = f"{SCRIPT}{text!r}\n"
    script = Case(
        name=f"{text}train", workload="train", kind="script", source=source, regions=statements
    )
    script.cpus = 2
    quick, steady, noisy, broken = (
        Case(name=f"suite.time_{name}{text}", workload="suite", kind="time", description=text)
        for name in ("quick", "steady", "noisy", "broken")
    )
    leak = Memory(
        peak=judge_memory([0] * 4, [12] * 4, scale=0, heap=0),
        retained=judge_memory([0] * 4, [11] * 4, scale=0, heap=0),
        new_leak=Trend(statement=2, length=1, late=6, kept=11, steady=True),
    )
    comparisons = [
        Comparison(
            case=script,
            env=new,
            time=timing("slower", 2.0, 1.0),
            series=series(2.0, 1.0),
            regions=[
                RegionComparison(index=0, region=statements[0], time=timing("same", 1.0, 2.0)),
                RegionComparison(
                    index=1, region=statements[1], time=timing("same", 1.0, 0.9), body_share=0.45
                ),
                RegionComparison(
                    index=2,
                    region=statements[2],
                    time=timing("slower", 11.0, 0.1),
                    memory=leak,
                    body_share=0.55,
                    headlined=True,
                ),
            ],
            memory=leak,
            memory_detail=MemoryDetail(
                baseline=[(0, 0), (1, 0.5)],
                env=[(0, 0), (1, 2), (2, 12)],
                sites=[AllocationSite(site=f"lib/ops.py:3{text}", baseline_mb=0, mb=9)],
            ),
            output=Output(
                verdict="differs",
                basis="returned",
                change=ResultChange(what="text", path=text, now=text),
                diff=f"-1\n+2{text}",
            ),
            probes={
                "profile": explanation(text),
                "ops": [NativeChange(name=f"Sin{text}", baseline_seconds=1e-6, seconds=2e-6)],
            },
            extras={f"note{text}": text},
        ),
        Comparison(
            case=broken,
            env=new,
            time=Timing(verdict="failed"),
            ending=Ending(
                status="failed", env=new, reason=f"{text}ZeroDivisionError", detail=TRACEBACK + text
            ),
        ),
        Comparison(case=noisy, env=new, time=timing("inconclusive", 1.1, width=0.3)),
        Comparison(case=steady, env=new, time=timing("same", 1.01), series=series(1.01)),
        Comparison(case=quick, env=new, time=timing("faster", 0.5), series=series(0.5)),
    ]
    manifest = Manifest(
        verdiff="0.1.0",
        created=datetime(2026, 1, 2, tzinfo=UTC),
        complete=True,
        command=["verdiff", "compare", "train.py", "-e", old, "-e", new],
        settings=Settings(),
        machines=[
            Machine(
                id="m1", os=f"Linux{text}", architecture="x86_64", cpu="X", cores=2, memory_gb=8
            )
        ],
        environments=environments,
        workloads=[
            WorkloadRecord(
                name="train", kind="script", path="train.py", digest="0", files=["train.py"]
            ),
            WorkloadRecord(name="suite", kind="asv", path="suite.py", digest="0"),
        ],
        cases=[comparison.case for comparison in comparisons],
    )
    visits = [
        Visit(samples=[sample(quick, old, index, 2.0), sample(quick, new, index, 1.0)])
        for index in range(6)
    ]
    failure = Sample(case=broken.name, env=new, round=0, status="failed", detail=TRACEBACK)
    findings = Findings(
        comparisons=comparisons,
        remedies=[Remedy(case=quick, reference=steady, env=new, time=timing("faster", 0.25))],
        notices=[Notice(message=f"The machine was busy.{text}")],
    )
    visits.append(Visit(samples=[failure]))
    return Run(manifest, visits, sources={"train.py": source}), findings


def sample(case, env, index, milliseconds):
    wall = [milliseconds / 100 * (1 + 0.001 * ((index + i) % 3)) for i in range(20)]
    batches = Batches(
        calls=[10] * 20, wall=wall, cpu=wall, queued=[0] * 20, slept=[False] * 20, memory=[1] * 20
    )
    return Sample(case=case.name, env=env, round=index, first_call=0.01, batches=batches)


@pytest.fixture
def example():
    return build_example()


@pytest.fixture
def hostile_example():
    return build_example(
        '=1+1</title></style></pre><script>window.hit=1</script><img src=x onerror="window.hit=1">'
        "\"' autofocus onfocus=window.hit=1 \\| ``` [link](//example.invalid) @octocat #12 **b**"
        "\n\n# heading\n```\n\x1b[31m\u202e{{7*7}}"
    )


@pytest.fixture
def published(tmp_path):
    """Renders findings as they are given, which lets a test invent them."""

    def write(run, findings, name="run"):
        write_renderings(PublicPart(run, {}), findings, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def stored(tmp_path):
    """A real run of the release's, with its findings."""

    def load(name, folder="format-1"):
        bundle = Path(__file__).parents[1] / "fixtures" / folder / f"{name}.zip"
        extract_bundle(bundle, tmp_path / "stored" / name)
        run = load_run(tmp_path / "stored" / name)
        return run, analyse(run)

    return load
