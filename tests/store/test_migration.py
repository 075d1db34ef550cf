"""Format 1, from real runs that the release stored."""

import copy
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from orchestrator import cli
from orchestrator.errors import InputError
from orchestrator.measure.host import machine
from orchestrator.model.run import FORMAT
from orchestrator.report.tables import samples_table
from orchestrator.store.bundle import extract_bundle
from orchestrator.store.folder import load_run, read_manifest, save_run
from orchestrator.store.migration import migrate
from tests.driving import side

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
RENDERED = {"report.html", "summary.json", "summary.md", "comparisons.csv", "samples.csv"}


@pytest.fixture
def unpacked(tmp_path):
    def unpack(name):
        extract_bundle(FIXTURES / f"{name}.zip", tmp_path / name)
        return tmp_path / name

    return unpack


def stored_manifest(folder):
    return json.loads((folder / "run.json").read_bytes())


def edit_manifest(folder, **changes):
    (folder / "run.json").write_text(json.dumps(stored_manifest(folder) | changes))


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("*.zip")))
def test_a_run_is_the_same_once_it_is_stored_in_the_present_format(unpacked, tmp_path, name):
    run = load_run(unpacked(name))
    save_run(run, tmp_path / "again")
    assert stored_manifest(tmp_path / "again")["format"] == FORMAT
    assert load_run(tmp_path / "again") == run


@pytest.mark.parametrize(
    ("kind", "unit", "expected"),
    [
        ("time", None, ("time", "seconds", False, True, None)),
        ("timeraw", None, ("time", "seconds", False, False, None)),
        ("peakmem", "bytes", ("memory", "bytes", False, False, None)),
        ("track", None, ("value", None, False, False, None)),
        ("reported", "seconds", ("value", "seconds", True, True, "a.b")),
    ],
)
def test_a_case_states_what_its_kind_implied(unpacked, kind, unit, expected):
    folder = unpacked("partial")
    edit_manifest(folder, cases=[{"name": "a.b[1]", "workload": "a", "kind": kind, "unit": unit}])
    (case,) = read_manifest(folder).cases
    assert (case.metric, case.unit, case.self_timed, case.probeable, case.selector) == expected


def test_statements_become_regions_of_which_the_last_is_the_exit(unpacked):
    folder = unpacked("script")
    statements = stored_manifest(folder)["cases"][0]["statements"]
    regions = read_manifest(folder).cases[0].regions
    assert [(r.line, r.source) for r in regions] == [(s["line"], s["source"]) for s in statements]
    assert [region.is_exit for region in regions] == [False] * (len(regions) - 1) + [True]


@pytest.mark.parametrize(
    ("message", "until_resumed", "quotes_source"),
    [
        ("The 0.5 s budget ran out with cases open.", True, False),
        ("The budget left no time to find the causes of 2 changes.", True, False),
        ("Shards 2 and 3 of 4 are missing.", True, False),
        ("Shard 1 of 2 is partial.", True, False),
        ("No shard came back.", True, False),
        ("The shards had 2 and 4 CPUs, which can change a ratio.", False, False),
        ("budget.ipynb, cell 2: left out `!ls`, `%cd data`.", False, True),
    ],
)
def test_notices_are_told_apart_once(unpacked, message, until_resumed, quotes_source):
    folder = unpacked("partial")
    edit_manifest(folder, notices=[{"message": message}])
    (notice,) = read_manifest(folder).notices
    assert (notice.until_resumed, notice.quotes_source) == (until_resumed, quotes_source)


def test_the_present_format_is_left_alone(unpacked):
    manifest = stored_manifest(unpacked("bisect"))
    migrate(manifest)
    once = copy.deepcopy(manifest)
    migrate(manifest)
    assert manifest == once


@pytest.mark.parametrize(
    "damage",
    [
        {"cases": None},
        {"cases": ["text"]},
        {"cases": [{"name": "a", "workload": "a"}]},
        {"cases": [{"name": "a", "workload": "a", "kind": "unknown"}]},
        {"cases": [{"name": "a", "workload": "a", "kind": "script", "statements": [1]}]},
        {"notices": [{"message": 1}]},
        {"bisect": {"steps": [1]}},
        {"blame": "text"},
        {"format": "1"},
        {"format": 0},
        {"environments": []},
    ],
    ids=str,
)
def test_a_damaged_manifest_is_refused(unpacked, damage):
    folder = unpacked("partial")
    edit_manifest(folder, **damage)
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        load_run(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_manifest_that_a_windows_editor_saved(unpacked, encoding):
    folder = unpacked("partial")
    edit_manifest(folder, notices=[{"message": "café"}])
    before = read_manifest(folder)
    text = json.dumps(stored_manifest(folder), indent=1, ensure_ascii=False)
    (folder / "run.json").write_text(text, encoding=encoding, newline="\r\n")
    if encoding == "cp1252":
        with pytest.raises(InputError, match="Save it as UTF-8"):
            read_manifest(folder)
    else:
        assert read_manifest(folder) == before


def test_a_report_in_place_loses_nothing(unpacked, tmp_path):
    folder = unpacked("script")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    run = load_run(folder)
    assert CliRunner().invoke(cli.verdiff, ["report", str(folder)]).exit_code == 0
    for path, content in before.items():
        is_rendered = path.name in RENDERED or path.parent.name == "profiles"
        assert path.is_file() if is_rendered else path.read_bytes() == content
    extract_bundle(folder / "bundle.zip", tmp_path / "sent")
    assert run.diagnoses
    sent = load_run(tmp_path / "sent")
    assert (sent.manifest, sent.diagnoses, sent.sources) == (
        run.manifest,
        run.diagnoses,
        run.sources,
    )
    assert samples_table(sent) == samples_table(run)


def test_a_partial_run_is_resumed_in_place(unpacked, verdiff):
    folder = unpacked("partial")
    # As if it had been begun on this machine, in environments that need no build.
    names = [each["name"] for each in stored_manifest(folder)["environments"]]
    here = machine.describe(len(machine.available_cpus()))
    edit_manifest(
        folder,
        environments=[{"name": name} for name in names],
        machines=[here.model_dump()],
        notices=[{"message": "The 1 s budget ran out with cases open."}, {"message": "A budget."}],
    )
    # Its two rounds would settle so large a change.
    samples = folder / "samples.jsonl"
    samples.write_text(samples.read_text().splitlines(keepends=True)[0])
    before = load_run(folder)
    verdiff.write("np_clip.py", before.sources["np_clip.py"])
    sides = [f"{side(TF_TEST_SIDE=name)} name={name}" for name in names]
    options = ("--resume", "--out", folder, "--quick", "--no-profile", "--threshold", "300")
    verdiff.compare("np_clip.py", *options, sides=sides)
    after = load_run(folder)
    assert (stored_manifest(folder)["format"], after.manifest.complete) == (FORMAT, True)
    assert after.visits[: len(before.visits)] == before.visits
    assert len(after.visits) > len(before.visits)
    assert after.manifest.cases[0].regions == before.manifest.cases[0].regions
    messages = [notice.message for notice in after.manifest.notices]
    assert [message for message in messages if "budget" in message] == ["A budget."]
