import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.files import file_name
from orchestrator.model.run import Run
from orchestrator.model.sample import Batches, RegionSample, Sample, Visit
from orchestrator.store.bundle import extract_bundle
from orchestrator.store.folder import load_run, save_run

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1.zip"

numbers = st.floats(allow_nan=False, allow_infinity=False)
counts = st.integers(1, 10**9)
rows = st.tuples(counts, numbers, numbers, numbers, st.booleans(), st.none() | numbers, counts)
batches = st.lists(rows, max_size=4).map(
    lambda found: Batches(**dict(zip(Batches.model_fields, zip(*found, strict=True), strict=False)))
)
samples = st.builds(
    Sample,
    case=st.text(),
    env=st.text(),
    round=st.integers(0, 99),
    status=st.sampled_from(["ok", "skipped", "failed"]),
    printed=st.none() | st.text(),
    value=st.none() | numbers,
    batches=batches,
    regions=st.lists(
        st.builds(RegionSample, index=st.integers(0, 9), wall=numbers, cpu=numbers), max_size=2
    ),
)


@pytest.fixture
def stored(tmp_path):
    extract_bundle(FORMAT_1, tmp_path)
    return tmp_path


@given(st.lists(st.builds(Visit, samples=st.lists(samples, max_size=2)), max_size=3))
@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
def test_what_is_saved_is_loaded(stored, visits):
    manifest = load_run(stored).manifest.model_copy(update={"visit_count": len(visits)})
    with tempfile.TemporaryDirectory() as folder:
        save_run(Run(manifest, visits), Path(folder))
        loaded = load_run(Path(folder))
    assert (loaded.manifest, loaded.visits) == (manifest, visits)


@given(st.text(), st.text())
@settings(derandomize=True, deadline=None)
def test_file_names_are_safe_and_distinct(one, other):
    name = file_name(one)
    assert Path(name).name == name
    assert name not in ("", ".", "..")
    assert (name.lower() == file_name(other).lower()) == (one == other)


def test_a_real_run_of_format_1_opens_whole(verdiff, stored):
    before = json.loads((stored / "summary.json").read_text())
    outcome = verdiff.run("report", FORMAT_1, "--out", "again")
    assert (outcome.code, outcome.summary["complete"]) == (0, True)
    for then, now in zip(before["environments"], outcome.summary["environments"], strict=True):
        assert {key: now[key] for key in then} == then
    for then, now in zip(before["comparisons"], outcome.summary["comparisons"], strict=True):
        assert (now["case"], now["time"]["verdict"]) == (then["case"], then["time"]["verdict"])
        assert now["time"]["ratio"] == pytest.approx(then["time"]["ratio"], rel=0.02)
        assert (len(now["statements"]), now["output"]) == (len(then["statements"]), then["output"])
        assert now["causes"][0]["function"] == then["causes"][0]["function"]


@pytest.mark.parametrize("kept", [0.0, 0.5, 0.99])
def test_truncated_samples_give_a_partial_run(stored, kept):
    whole = load_run(stored)
    data = (stored / "samples.jsonl").read_bytes()
    (stored / "samples.jsonl").write_bytes(data[: int(len(data) * kept)])
    run = load_run(stored)
    assert run.visits == whole.visits[: len(run.visits)]
    assert not run.manifest.complete
    assert "cut short" in run.manifest.notices[-1].message


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:100], "cut short"),
        (lambda text: "[]", "damaged"),
        (lambda text: json.dumps({**json.loads(text), "format": 99}), "Upgrade verdiff"),
    ],
)
def test_a_manifest_that_cannot_be_read(stored, damage, said):
    (stored / "run.json").write_text(damage((stored / "run.json").read_text()))
    with pytest.raises(InputError, match=said):
        load_run(stored)


def test_a_damaged_diagnosis_costs_only_its_causes(verdiff, stored):
    for path in (stored / "diagnoses").iterdir():
        path.write_text(path.read_text()[:50])
    outcome = verdiff.run("report", stored, "--out", "again")
    assert {(c["time"]["verdict"], len(c["causes"])) for c in outcome.cases.values()} == {
        ("slower", 0)
    }


def test_samples_cut_inside_a_character_lose_only_that_line(stored):
    visits = [Visit(samples=[Sample(case="größe Á", env="a", round=number)]) for number in (0, 1)]
    save_run(Run(load_run(stored).manifest, visits), stored)
    data = (stored / "samples.jsonl").read_bytes()
    (stored / "samples.jsonl").write_bytes(data[: data.rindex("ö".encode()) + 1])
    run = load_run(stored)
    assert (run.visits, run.manifest.complete) == (visits[:1], False)


def test_a_loaded_run_needs_its_folder_no_more(stored):
    run = load_run(stored)
    shutil.rmtree(stored)
    assert run.diagnoses
    assert all(diagnosis.records for diagnosis in run.diagnoses.values())


def test_a_link_is_not_taken_for_a_diagnosis(stored):
    count = len(load_run(stored).diagnoses)
    path = min((stored / "diagnoses").iterdir())
    path.unlink()
    path.symlink_to(stored / "summary.json")
    assert len(load_run(stored).diagnoses) == count - 1


def test_the_store_imports_without_posix_locks():
    program = "import sys; sys.modules['fcntl'] = None; import orchestrator.store.bundle"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)
