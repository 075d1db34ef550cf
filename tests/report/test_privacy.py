"""What real runs publish. Every secret here is invented."""

import json
import os
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.experiments.rerun import plan_rerun
from orchestrator.model.case import Case
from orchestrator.model.records import Record
from orchestrator.probes import analyse
from orchestrator.report.public_part import public_part
from orchestrator.store.bundle import extract_bundle, opened
from orchestrator.store.folder import load_run
from orchestrator.store.published import public_fields
from tests.driving import ROOT, side
from tests.published import publishing

# What a case returned is stored as plain JSON. What `fix` and `reduce` saw is not stored at all.
NOT_FIELDS = ("returned", "calls", "scenes")


def holding(folder, word):
    """The files of a run and of its bundle in which `word` stands."""
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    with zipfile.ZipFile(folder / "bundle.zip") as bundle:
        files |= {f"bundle/{name}": bundle.read(name) for name in bundle.namelist()}
    return {name for name, data in files.items() if word.encode() in data or word in name}


def test_a_script_gets_its_arguments_whole_and_none_of_its_secrets_is_published(verdiff):
    verdiff.write("project/.env", "DB_URL=db://me:Invented%2F1@db.invalid/a")
    verdiff.write(
        "project/jobs/train.py",
        """
        import os, sys, urllib.parse
        def work():
            return sum(range(3_000_000)), "InventedKey2"
        work()
        assert sys.argv[2] == "InventedKey2" and os.fsencode(sys.argv[-1]) == b"caf\\xe9.txt"
        assert os.environb[b"PLACE"] == b"caf\\xe9"
        url = open(os.path.join(os.path.dirname(__file__), "../.env")).read()
        for stream in (sys.stdout, sys.stderr):
            print(sys.argv[1:], urllib.parse.unquote(url), file=stream)
            print(os.environ["SHELL_TOKEN"], os.environ["SIDE_AUTH"], file=stream)
        """,
    )
    verdiff.variables = {"SHELL_TOKEN": "InventedShell3"}
    latin1 = os.fsdecode(b"caf\xe9")
    arguments = ["--secret-key", "InventedKey2", "db.password=Invented'4\\", "--max-tokens", "512"]
    outcome = verdiff.compare(
        *("project/jobs/train.py", "--quick", "--", *arguments, f"{latin1}.txt"),
        sides=[side(SIDE_AUTH=f"InventedSide{n}", PLACE=latin1) for n in (5, 6)],
    )
    assert not holding(outcome.folder, "Invented")
    assert holding(outcome.folder, "--max-tokens") >= {"summary.md", "bundle/run.json"}
    assert outcome.summary["command"][-1] == "caf<0xE9>.txt"
    assert outcome.only["output"] == "differs"  # each side printed its own secret
    with pytest.raises(InputError, match="withholds"):
        plan_rerun(outcome.folder / "bundle.zip")


def test_no_secret_or_stray_byte_in_a_case_name_result_or_exception(verdiff):
    path = verdiff.write(
        os.fsdecode(b"d\xe9j\xe0/caf\xe9.py"),
        """
        import os
        KEYS = [os.environ["A_TOKEN"], os.environ["B_TOKEN"]]
        def track_length(key):
            return len(key)
        track_length.params = KEYS
        track_length.unit = "\\udce9"
        def time_returns():
            return {KEYS[0]: "." * 48 + KEYS[1], "\\udce9": "\\udce9"}
        def time_raises():
            raise ValueError("\\udce9" + "." * 370 + KEYS[0])
        class SkipNotImplemented(NotImplementedError):
            pass
        def time_skips():
            raise SkipNotImplemented("\\udce9")
        """,
    )
    verdiff.variables = {"A_TOKEN": "InventedFirstToken1", "B_TOKEN": "InventedSecondToken2"}
    outcome = verdiff.compare(path, "--quick", "--no-profile", expect=3)
    assert not holding(outcome.folder, "Invented")
    cases = {name.removeprefix("caf<0xE9>."): case for name, case in outcome.cases.items()}
    assert {"track_length[<hidden:A_TOKEN>]", "track_length[<hidden:B_TOKEN>]"} <= cases.keys()
    assert cases["time_returns"]["output"] == "equal"
    assert cases["time_raises"]["reason"].startswith("ValueError: <0xE9>...")
    assert cases["time_skips"]["reason"] == "<0xE9>"


def module(name, factor):
    return (
        "import warnings\n"
        "def work():\n"
        f"    warnings.warn('old'); recipe = '{name.upper()}_RECIPE'\n"
        f"    for _ in range({factor} * 300_000):\n"
        "        recipe = str(recipe)\n"
    )


def environment(folder, factor):
    """A virtualenv with a module from an index, and the user's in each way of installing one."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    checkout = folder.with_name(f"{folder.name}-checkout")
    checkout.mkdir()
    (checkout / "editable.py").write_text(module("editable", factor))
    (site / "__editable__.editable.pth").write_text(f"{checkout}\n")
    for name in ("indexed", "built", "copied"):
        (site / f"{name}.py").write_text(module(name, factor))
    for name in ("indexed", "built"):
        about = site / f"{name}-1.dist-info"
        about.mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (about / "RECORD").write_text(f"{name}.py,,\n")
    (about / "direct_url.json").write_text('{"url": "file:///src/built", "dir_info": {}}')
    return str(folder)


def verdicts(summary):
    return [
        (c["case"], c["time"], c["memory"], c["output"], [s["time"] for s in c["statements"]])
        for c in summary["comparisons"]
    ]


def test_without_source_only_a_public_library_is_quoted(verdiff, tmp_path):
    names = ["indexed", "built", "copied", "editable", "appended"]
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/appended.py").write_text(module("appended", 1))
    cells = [
        "!curl -u someone:InventedCurl7 -O https://example.invalid/SHELL_LINE.csv",
        f"import sys, warnings\nsys.path.append({str(tmp_path / 'elsewhere')!r})",
        f"import {', '.join(names)}",
        "warnings.showwarning = lambda *a: print(warnings.formatwarning(*a[:4]))",
        # The page shows the source of the leading causes only, so two of them lose the most.
        "; ".join(f"{name}.work()" for name in [*names, "indexed", "editable"]) + "  # CELL_RECIPE",
    ]
    notebook = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    verdiff.write("n.ipynb", json.dumps(notebook))
    sides = [environment(tmp_path / name, factor) for name, factor in (("old", 1), ("new", 5))]
    whole = verdiff.compare("n.ipynb", "--quick", sides=sides)
    public = verdiff.run("report", "out", "--no-source", "--out", "public")

    assert not holding(whole.folder, "InventedCurl7")
    assert "report.html" in holding(whole.folder, "EDITABLE_RECIPE")  # the diff of a checkout
    for word in ["SHELL_LINE", *(f"{name.upper()}_RECIPE" for name in [*names[1:], "cell"])]:
        assert holding(whole.folder, word), word
        assert not holding(public.folder, word), word
    assert "report.html" in holding(public.folder, "INDEXED_RECIPE")
    assert verdicts(public.summary) == verdicts(whole.summary)

    # The release called whatever lay outside the workload's folder a library.
    for path in (whole.folder / "diagnoses").iterdir():
        diagnosis = json.loads(path.read_text())
        for source in diagnosis["profile"]["sources"]:
            del source["public"]
        path.write_text(json.dumps(diagnosis))
    older = verdiff.run("report", "out", "--no-source", "--out", "older").folder
    assert not holding(older, "EDITABLE_RECIPE") | holding(older, "APPENDED_RECIPE")
    assert "report.html" in holding(older, "INDEXED_RECIPE")


def outputs(findings):
    return [
        (c.case.name, c.time, c.memory.verdict, c.output.verdict, c.output.changed_lines)
        for c in findings.comparisons
    ]


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("name", ["format-1", "format-2/output"])
def test_a_released_run_has_the_same_verdicts_without_its_output(name, source):
    with opened(ROOT / f"tests/fixtures/{name}.zip") as folder:
        run = load_run(folder)
        run.manifest.settings.include_source = source
        whole = analyse(run)
        public = public_part(run, whole, folder).run
    assert outputs(analyse(public)) == outputs(whole)
    for each, expected in ((run, True), (public, False)):
        samples = [sample for visit in each.visits for sample in visit.samples]
        assert any(sample.result or sample.printed for sample in samples) == expected


def test_what_an_earlier_release_stored_in_the_open_is_not_published_again(verdiff):
    folder = verdiff.folder / "earlier"
    extract_bundle(ROOT / "tests/fixtures/format-2/pytest.zip", folder)
    manifest = json.loads((folder / "run.json").read_text())
    name = manifest["cases"][0]["name"]
    raw = f"{name.partition('[')[0]}[jane.invented@example.org]"
    for path in (folder / "run.json", folder / "samples.jsonl"):
        path.write_text(path.read_text().replace(json.dumps(name), json.dumps(raw)))
    with (folder / "sources" / manifest["cases"][0]["regions"][0]["file"]).open("a") as source:
        source.write("\nDB_PASSWORD = 'invented-horse-battery'\n")
    again = verdiff.run("report", "earlier", "--out", "again")
    assert publishing(again.folder, "invented") == {}
    assert len(again.cases) == len(manifest["cases"])
    assert again.cases[f"{name.partition('[')[0]}[<param_1>]"]["time"]["ratio"]


def test_a_new_field_that_can_hold_text_is_withheld():
    class Excerpt(Record):
        text: str

    class Later(Record):
        count: int = 0
        quotes: dict[int, list[str]] = {}
        excerpt: Excerpt | None = None
        case: Case | None = None

    assert public_fields(Later, source=True, output=True) == {"count", "case"}


def test_every_stored_field_is_public_or_withheld_on_purpose():
    models = [
        model
        for name, module in sys.modules.items()
        if name.startswith("orchestrator.model.") and Path(module.__file__).stem not in NOT_FIELDS
        for model in vars(module).values()
        if isinstance(model, type) and issubclass(model, Record) and model.__module__ == name
    ]

    def withheld(**chosen):
        return {
            f"{model.__name__}.{name}"
            for model in models
            for name in model.model_fields.keys() - public_fields(model, **chosen)
        }

    files = {"Effects.files", "Effects.long_output", "FilePart.key"}
    files |= {"WrittenFile.name", "WrittenFile.digest", "WrittenFile.parts"}
    assert withheld(source=True, output=True) == files
    assert withheld(source=True, output=False) == {*files, "Sample.result", "Sample.printed"}
    sources = {"Case.source", "Case.description", "Region.source", "Intervention.arguments"}
    values = {"Origin.function", "Values.expression", "Values.path", "Values.was", "Values.now"}
    assert withheld(source=False, output=True) == {
        *files,
        *sources,
        *values,
        "Manifest.id",
        "Fix.patch",
        "WorkloadRecord.files_read",
    }
