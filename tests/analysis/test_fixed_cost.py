import random
from datetime import UTC, datetime

import pytest

from orchestrator.experiments.fail_on import CONDITIONS
from orchestrator.model.case import Case
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Machine, Manifest, Run, Settings
from orchestrator.model.sample import MemorySample, Sample, Visit
from orchestrator.probes import analyse
from orchestrator.report.wording import sentence
from orchestrator.report.wording.headline import headline

SIZES = (1.3, 1.5, 3, 4, 5, 10, 40, 124)


def run_of(*levels):
    """A case for each pair of megabytes."""
    noise = random.Random(0)
    cases = [Case(name=f"c{n:02}", workload="w", kind="time") for n in range(len(levels))]
    manifest = Manifest(
        verdiff="0",
        created=datetime(2026, 1, 1, tzinfo=UTC),
        complete=True,
        settings=Settings(),
        machines=[Machine(id="m", os="", architecture="", cpu="", cores=1, memory_gb=1)],
        environments=[EnvironmentRecord(name="old"), EnvironmentRecord(name="new")],
        workloads=[],
        cases=cases,
    )

    def sample(case, env, number, level):
        mb = level + noise.uniform(-0.1, 0.1)
        memory = MemorySample(peak=mb, retained=mb)
        return Sample(case=case.name, env=env, round=number, memory=memory)

    visits = [
        Visit(samples=[sample(case, "old", number, old), sample(case, "new", number, new)])
        for case, (old, new) in zip(cases, levels, strict=True)
        for number in range(4)
    ]
    return Run(manifest, visits)


def by_name(findings):
    return [c.memory for c in sorted(findings.comparisons, key=lambda c: c.case.name)]


def test_it_is_one_finding_and_a_case_keeps_what_it_adds_itself():
    run = run_of(*((mb, mb + 20) for mb in SIZES), (0.5, 0.5), (8, 18), (10, 80))
    findings = analyse(run)
    [cost] = findings.fixed_costs
    assert (cost.mb, cost.cases, cost.measured) == (pytest.approx(20, abs=0.2), 8, 11)
    *others, grown = by_name(findings)
    assert [memory.verdict for memory in others] == ["same"] * 10
    assert grown.verdict == "more"
    figures = grown.figures["peak_delta_mb"], grown.figures["net_peak_delta_mb"]
    assert figures == pytest.approx((70, 50), abs=0.3)
    assert "net of the environment's fixed cost" in sentence(grown)
    assert "8 of 11 cases use about 20 MB more" in headline(run, findings)
    assert "other case" not in headline(run, findings)


@pytest.mark.parametrize(("sign", "fails"), [(1, True), (-1, False)])
def test_the_gate_fails_on_a_cost_and_not_on_a_saving(sign, fails):
    findings = analyse(run_of(*((mb, mb + 20)[::sign] for mb in SIZES)))
    assert {memory.verdict for memory in by_name(findings)} == {"same"}
    assert findings.fixed_costs[0].mb == pytest.approx(20 * sign, abs=0.2)
    assert CONDITIONS["memory"](findings) == fails


@pytest.mark.parametrize(
    "levels",
    [
        [(1, 21)],
        [(mb, mb + 20) for mb in SIZES[::2]],
        [(mb, 1.5 * mb) for mb in range(20, 200, 10)],
        [(mb, 2 * mb) for mb in range(40, 60)],
        [(100, 130)] * 12,
    ],
    ids=["one", "few", "in proportion", "in proportion and near in size", "of one size"],
)
def test_cases_that_cannot_show_a_fixed_cost_keep_their_findings(levels):
    findings = analyse(run_of(*levels))
    assert findings.fixed_costs == []
    assert {memory.verdict for memory in by_name(findings)} == {"more"}


def test_what_a_minority_shares_is_theirs():
    findings = analyse(run_of(*((mb, mb + 20) for mb in SIZES), *[(5, 5)] * 9))
    assert findings.fixed_costs == []
    assert [memory.verdict for memory in by_name(findings)].count("more") == 8


def test_a_cost_too_small_to_flag_a_case_is_no_finding():
    assert analyse(run_of(*((mb, mb + 2) for mb in SIZES))).fixed_costs == []
