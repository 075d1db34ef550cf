"""The same rounds, against another side than the first."""

import json
import re
import zipfile

import pytest

from orchestrator.analysis.interpreters import interpreter_effect
from orchestrator.errors import InputError
from orchestrator.model.estimate import Estimate
from orchestrator.model.run import InterpreterRatios, Run
from orchestrator.probes import analyse
from orchestrator.report.baselines import check_baseline, offered_baselines
from orchestrator.report.page import render_page
from orchestrator.report.publishing import republish
from orchestrator.store.folder import load_run
from tests.driving import ROOT, side

SCRIPT = """
    import os

    scale = {"a": 2, "b": 3, "c": 3, "d": 5}[os.environ["TF_TEST_SIDE"]]
    print("total", sum(range(100_000)) * scale)
"""


def read(folder, name):
    return (folder / name).read_text(encoding="utf-8")


def test_the_findings_are_those_of_a_run_that_had_that_side_first(stored):
    run, first = stored("suite")
    old, middle, new = run.manifest.environments
    manifest = run.manifest.model_copy(update={"environments": [middle, old, new]})
    expected = analyse(Run(manifest, run.visits, run.diagnoses, run.sources))
    assert analyse(run.against("tf2.3")).comparisons == expected.comparisons
    assert analyse(run).comparisons == first.comparisons


def test_the_reports_change_and_the_data_does_not(stored, tmp_path):
    stored("suite")
    folder = tmp_path / "stored" / "suite"
    manifest = json.loads(read(folder, "run.json"))
    manifest["reported"] = {manifest["cases"][0]["name"]: {"tf2.22": {"ratio": 77.7}}}
    (folder / "run.json").write_text(json.dumps(manifest))
    before = [read(folder, name) for name in ("run.json", "samples.jsonl")]
    republish(folder, None, baseline="tf2.3")
    summary = json.loads(read(folder, "summary.json"))
    assert summary["baseline"] == "tf2.3"
    assert {each["env"] for each in summary["comparisons"]} == {"tf1.15", "tf2.22"}
    assert "measured with tf1.15 as the baseline" in summary["warnings"][0]
    assert "--good tf2.3 " in read(folder, "summary.md")
    assert "77.7" not in read(folder, "summary.md")
    assert [read(folder, name) for name in ("run.json", "samples.jsonl")] == before

    run, _, _ = republish(folder / "bundle.zip", tmp_path / "again")
    assert run.manifest.baseline.name == "tf1.15"
    assert list(run.manifest.reported.values()) == [{"tf2.22": Estimate(ratio=77.7)}]


def test_results_are_compared_with_the_new_baseline_in_a_bundle_too(verdiff):
    verdiff.write("job.py", SCRIPT)
    sides = [side(TF_TEST_SIDE=name) for name in "abcd"]
    first = verdiff.compare("job.py", "--quick", sides=sides).summary
    a, b, c, d = (each["name"] for each in first["environments"])
    assert all(each["output_origin"] for each in first["comparisons"])
    for number, source in enumerate((["out"], ["out/bundle.zip"], ["out", "--no-source"])):
        outcome = verdiff.run("report", *source, "--baseline", b, "--out", f"again{number}")
        found = {each["env"]: each for each in outcome.summary["comparisons"]}
        outputs = {env: each["output"] for env, each in found.items()}
        assert outputs == {a: "differs", c: "equal", d: "differs"}
        assert found[d]["output_origin"] is None  # that line was found against the first side


def test_a_bundle_without_the_comparison_of_results_says_so(tmp_path):
    republish(ROOT / "tests/fixtures/format-2/output.zip", tmp_path / "public")
    with zipfile.ZipFile(tmp_path / "public" / "bundle.zip") as bundle:
        bundle.extractall(tmp_path / "bundled")
    run = load_run(tmp_path / "bundled")
    assert analyse(run).comparisons[0].output.verdict == "differs"
    output = analyse(run.against("numpy-1.17.0")).comparisons[0].output
    assert (output.verdict, output.basis) == ("unchecked", "not_stored")


def with_sides(run, count):
    model = run.manifest.environments[0]
    run.manifest.environments = [
        model.model_copy(update={"name": f"v{n}", "packages": {"lib": str(n)}})
        for n in range(count)
    ]
    return run.manifest


def test_the_interpreters_part_is_against_the_new_baseline(example):
    run, _ = example
    manifest = with_sides(run, 4)
    for record, python in zip(manifest.environments, "abbc", strict=True):
        record.python_id = python
    manifest.interpreters = [
        InterpreterRatios(env=env, machine="m1", loads={"calls": [ratio]})
        for env, ratio in (("v1", 0.8), ("v2", 0.8), ("v3", 0.4))
    ]
    view = run.against("v1").manifest
    effects = [interpreter_effect(view, env, "m1") for env in ("v0", "v2", "v3")]
    assert [each and each.pure for each in effects] == pytest.approx([1.25, None, 0.5])


def test_a_baseline_that_cannot_be_is_refused(example, stored):
    manifest = with_sides(example[0], 3)
    with pytest.raises(InputError, match="v9 is not a side") as refusal:
        check_baseline(manifest, "v9")
    assert refusal.value.remedy == "Its sides are v0, v1 and v2."
    manifest.environments[1].failure = "No wheel."
    with pytest.raises(InputError, match="v1 could not be built"):
        check_baseline(manifest, "v1")
    with pytest.raises(InputError, match="This run is a search"):
        check_baseline(stored("bisect")[0].manifest, "numpy-1.17.0")


@pytest.mark.parametrize(
    ("sides", "cases", "expected"),
    [(2, 1, ""), (3, 55, "v1 v2"), (3, 150, "v1"), (3, 900, ""), (20, 1, "v15 v16 v17 v18")],
)
def test_a_page_offers_only_the_baselines_that_it_can_afford(example, sides, cases, expected):
    manifest = with_sides(example[0], sides)
    manifest.cases = manifest.cases[:1] * cases
    assert offered_baselines(manifest, "v0") == expected.split()


def test_a_full_page_keeps_its_size_with_other_baselines(stored):
    run, findings = stored("default-suite", "noisy")
    views = [(view, analyse(view)) for view in map(run.against, ("tf2.3", "tf2.22"))]
    profile = stored("main")[1].comparisons[0].explanation
    for found in (findings, *(found for _, found in views)):
        for comparison in found.comparisons:
            comparison.probes["profile"] = profile
    page = render_page(run, findings, [], views)
    assert 2_000_000 < len(page.encode()) < 3_000_000
    sections = [len(re.findall('<details class="case"', v)) for v in page.split("<template")]
    assert sections[0] == len(findings.comparisons)
    assert min(sections[1:]) >= 3
