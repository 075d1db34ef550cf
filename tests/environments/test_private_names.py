"""A private package's name never reaches the public index, where someone else has taken it."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from orchestrator.environments.building import build
from orchestrator.errors import InputError
from orchestrator.experiments.rerun import plan_rerun
from orchestrator.experiments.supplies import Supplies
from orchestrator.model.environment import EnvironmentRecord, Provenance
from orchestrator.redaction.package_names import from_own_index
from orchestrator.store.folder import read_manifest
from tests.driving import Verdiff
from tests.environments.conftest import PYTHON, Index, evaluate, toy_project

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = ["--python", PYTHON, "--quick", "--no-profile"]


def work(seconds):
    return f"import time\ndef work(): time.sleep({seconds})"


@pytest.fixture
def public(index):
    """The public index, on which a stranger has the name. Nothing may ask for it."""
    for version in ("1.0", "1.5", "2.0", "9.0"):
        index.add("mine", version, "2023-01-01", code="raise SystemExit('a stranger')")
    yield index
    assert [path for path in index.requests if "mine" in path] == []


@pytest.fixture
def company(tmp_path):
    (tmp_path / "company").mkdir()
    index = Index(tmp_path / "company")
    index.credentials = "ann:hunter2hunter2"
    index.signed = index.url.replace("://", f"://{index.credentials}@")
    index.wheel = index.add("mine", "1.0", "2023-01-01", ["dep"], code=work(0.02))
    yield index
    index.stop()


@pytest.fixture
def user(cache):
    driver = Verdiff(Path.cwd())
    driver.write("job.py", "import mine\nmine.work()\n")
    yield driver
    driver.end_processes()


def tie_to(company):
    Path("pyproject.toml").write_text(
        f'[[tool.uv.index]]\nname = "ours"\nurl = "{company.signed}"\nexplicit = true\n'
        '[tool.uv.sources]\nmine = {index = "ours"}\n'
    )


def own_environment(name, *wanted):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", name], check=True)
    words = ["pip", "install", "--quiet", "--no-cache", "--no-deps", f"--python={name}", *wanted]
    subprocess.run([sys.executable, "-m", "uv", *words], check=True)
    return f"./{name}"


def in_a_repository(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Start"]):
        subprocess.run(["git", *identity, *words], cwd=folder, check=True)
    return f"mine @ git+{folder.as_uri()}"


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("folder", lambda company: str(toy_project("mine"))),
        ("file", lambda company: str(company.wheel)),
        ("url", lambda company: in_a_repository(toy_project("mine"))),
        ("url", lambda company: company.signed[:-6] + f"files/{company.wheel.name}"),
        ("private-index", lambda company: tie_to(company) or "mine"),
        ("editable", lambda company: own_environment("own", "-e", toy_project("mine"))),
        ("unknown", lambda company: own_environment("own", "--index", company.signed, "mine")),
    ],
)
def test_each_origin_is_marked_without_its_place(public, company, make, tmp_path, kind, text):
    Path("r.txt").write_text(given := text(company))
    record = make(given if given == "./own" else "r.txt").record
    assert {name: mark.kind for name, mark in record.private.items()} == {"mine": kind}
    assert [line[0] for line in record.lock.splitlines() if "mine" in line] == ["#"]
    for private in (tmp_path.name, company.address, "hunter2", "file:"):
        assert private not in record.model_dump_json()


def test_a_default_index_of_ones_own_may_be_private(public, company, make, monkeypatch):
    company.add("dep", "1.0", "2022-12-01")
    company.add("six", "1.0", "2022-12-01")
    monkeypatch.setenv("PIP_INDEX_URL", company.signed)
    marks = make("mine six").record.private
    assert {name: mark.kind for name, mark in marks.items()} == dict.fromkeys(
        ["mine", "dep"], "default-index"
    )
    monkeypatch.setenv("VERDIFF_PYPI_MIRROR", company.url)
    assert make("mine six").record.private == {}


def test_a_rerun_needs_a_private_package_supplied_for_each_side(public, user):
    for side, seconds in (("old", 0.02), ("new", 0.1)):
        toy_project(f"{side}/mine", work(seconds), needs=["dep"])
    sides = [f"./{side}/mine name={side}" for side in ("old", "new")]
    bundle = user.compare("job.py", *QUICK, sides=sides).folder / "bundle.zip"
    bare = user.run("report", "out", "--no-source", "--out", "bare").folder / "bundle.zip"
    for each in (bundle, bare):
        with zipfile.ZipFile(each) as archive:
            old, new = json.loads(archive.read("run.json"))["environments"]
            assert "mine==" not in archive.read("locks/old.txt").decode()
            assert "dep==" in archive.read("locks/old.txt").decode()
        assert old["private"]["mine"]["kind"] == "folder"
        assert old["private"]["mine"]["contents"] != new["private"]["mine"]["contents"]

    refused = user.run("rerun", bundle, "--yes", "--out", "again")
    assert refused.code == 2
    assert "mine 1.0, from a folder (in old and new)" in refused.stderr
    assert "--supply" in refused.stderr
    for supplies, said in [
        (Supplies(["old/mine"]), "The sides differ in mine"),
        (Supplies(["old=old/mine"]), r"\(in new\)"),
        (Supplies(["odl=old/mine"]), "one of old and new"),
        (Supplies(["mine==1.0"]), "names no package's file or folder"),
        (Supplies(from_index=["mine"]), "another thing"),
        (Supplies(without=["mien"]), "Did you mean"),
    ]:
        with pytest.raises(InputError, match=said):
            plan_rerun(bundle, supplies=supplies)
    specs = plan_rerun(bundle, supplies=Supplies(without=["mine"])).specs
    assert "mine" not in specs[0].lock.text

    supplied = ["--supply", "old=old/mine", "--supply", "new=new/mine"]
    rerun = user.run("rerun", bundle, "--yes", "--out", "again", *supplied)
    assert rerun.code == 0, rerun.stdout + rerun.stderr
    assert rerun.only["time"]["ratio"] > 2


def test_a_rerun_takes_a_private_package_from_the_index_that_it_is_tied_to(public, company, user):
    tie_to(company)
    bundle = user.compare("job.py", *QUICK, sides=["mine dep==1.0", "mine dep==1.5"]).folder
    built = build(plan_rerun(bundle).specs[0])
    assert evaluate(built, "import mine; print(mine.__version__)") == "1.0"
    Path("pyproject.toml").unlink()
    with pytest.raises(InputError, match=r"mine 1\.0, from a private index"):
        plan_rerun(bundle)
    with pytest.raises(InputError, match="another thing"):
        plan_rerun(bundle, supplies=Supplies(from_index=["mine"]))
    specs = plan_rerun(bundle, supplies=Supplies([str(company.folder)])).specs
    assert build(specs[1]).record.packages == {"mine": "1.0", "dep": "1.5"}


def test_a_search_takes_a_private_package_along(public, user):
    """The regression is in a public dependency, and every trial needs the private project."""
    for version, seconds in (("1.0", 0.02), ("2.0", 0.02), ("3.0", 0.1), ("4.0", 0.1)):
        public.add("base", version, f"2023-0{version[0]}-01", ["dep"], code=work(seconds))
    public.add("base", "5.0", "2023-05-01", code=work(0.02))
    toy_project("project/mine", "from base import work", needs=["base"])
    ends = ["--good", "./project/mine base==1.0", "--bad", "./project/mine base==4.0"]
    found = user.run("investigate", "job.py", *ends, "--python", PYTHON, "--out", "out")
    assert found.code == 0, found.stdout + found.stderr
    manifest = read_manifest(found.folder)
    assert (manifest.bisect.last_good, manifest.bisect.first_bad) == ("2.0", "3.0")
    assert manifest.fix.best.apply == "pip install base==5.0"


def test_blame_tells_two_builds_of_a_version_apart_and_bisect_refuses(public, company, user):
    toy_project("old/mine", work(0.02), needs=["dep"])
    toy_project("new/mine", work(0.1), needs=["dep"])
    old = own_environment("own-old", "old/mine", public.folder / "dep-1.0-py3-none-any.whl")
    new = own_environment("own-new", "new/mine", public.folder / "dep-1.5-py3-none-any.whl")
    blamed = user.run("blame", "job.py", "--good", old, "--bad", new, "--out", "out")
    assert blamed.code == 0, blamed.stdout + blamed.stderr
    assert read_manifest(blamed.folder).blame.culprits == ["mine"]
    later = company.add("mine", "2.0", code=work(0.1))
    ends = ["--good", company.wheel, "--bad", later, "--python", PYTHON]
    refused = user.run("bisect", "job.py", *ends, "--package", "mine", "--out", "refused")
    assert refused.code == 2
    assert "mine 1.0, from a local file, so the public index is not asked" in refused.stderr


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("mine", "private-index", "--index-url YOUR_INDEX "),
        ("mine", "unknown", "--index-url YOUR_INDEX "),
        ("mine", "links", "--no-index --find-links YOUR_WHEELS "),
        ("torch", "private-index", "--index-url YOUR_INDEX "),
        ("numpy", "file", ""),
    ],
)
def test_a_pip_line_names_the_users_own_index(name, kind, options):
    private = {name: Provenance(kind=kind)}
    records = [EnvironmentRecord(name="a", packages={name: "1", "dep": "1"}, private=private)]
    lines = f"pip install dep==2\npip install {{}}dep '{name}>1'"
    assert from_own_index(lines.format(""), records) == lines.format(options)
    assert from_own_index(lines.format(options), records) == lines.format(options)


def test_a_bundle_of_an_earlier_release_offers_no_unknown_name(public, user):
    """That release wrote a folder's package into the lock bare, and a local wheel's with a hash."""
    with zipfile.ZipFile(FIXTURES / "format-2" / "fix.zip") as archive:
        archive.extractall("old")
    manifest = json.loads(Path("old/run.json").read_text())
    for each in manifest["environments"]:
        each["lock"] += f"mine==1.0\nmine-too==1.0 \\\n    --hash=sha256:{'0' * 64}\n"
        each["packages"] |= {"mine": "1.0", "mine-too": "1.0"}
    manifest["fix"]["fixes"][0]["apply"] = "pip install mine==2.0"
    Path("old/run.json").write_text(json.dumps(manifest))

    with pytest.raises(InputError, match=r"(?s)mine 1\.0, of unknown.*--from-index mine,mine-too"):
        plan_rerun(Path("old"))
    lock = plan_rerun(Path("old"), supplies=Supplies((), ["mine-too"], ["mine"])).specs[0].lock
    assert f"mine-too==1.0 \\\n    --hash=sha256:{'0' * 64}" in lock.text
    again = user.run("report", "old", "--out", "again").folder
    for path in (*again.glob("locks/*"), again / "report.html"):
        text = path.read_text()
        assert "# Left out: mine-too 1.0, of unknown origin." in text
        assert "numpy==1.1" in text
        assert "mine==1.0" not in text
    assert "pip install --index-url YOUR_INDEX mine==2.0" in (again / "report.html").read_text()
