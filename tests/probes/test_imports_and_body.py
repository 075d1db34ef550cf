"""One execution profiles a program's imports and its body, and each gets its own cause."""

import re

import pytest

from orchestrator.store.folder import load_run
from tests.driving import library_sides

LIBRARY = """
import os
with open(os.environ["TF_TEST_LOG"], "a") as log:
    log.write("{name}\\n")

def build_tables():
    return sum(i * i for i in range(12_000_000))

def check():
    return sum(i * i for i in range({checks}))

def work():
    if {is_new}:
        check()
    return sum(i for i in range(400_000))

if {is_new}:
    build_tables()
"""


@pytest.mark.parametrize("checks", [2_000_000, 14_000_000], ids=["imports lead", "body leads"])
def test_slower_imports_and_a_slower_body_are_explained_from_one_execution(
    verdiff, tmp_path_factory, checks
):
    log = verdiff.folder / "executions.txt"
    texts = (LIBRARY.format(name=n, checks=checks, is_new=n == "new") for n in ("old", "new"))
    sides = [f"{each} env:TF_TEST_LOG={log}" for each in library_sides(tmp_path_factory, *texts)]
    verdiff.write("job.py", "import lib\nlib.work()\n")
    outcome = verdiff.compare("job.py", "--allow-writes", "--no-slice", sides=sides)
    run = load_run(outcome.folder)
    records = run.diagnoses["job", "new"].records
    imports, body = ({f.name for f in records[p].functions} for p in ("import_profile", "profile"))
    assert {"build_tables", "check"} & imports == {"build_tables"}
    assert {"build_tables", "check"} & body == {"check"}
    summary = (outcome.folder / "summary.md").read_text()
    assert re.search(r"`build_tables`[^\n]* of the loss in the imports", summary)
    assert re.search(r"`check`[^\n]* of the loss after the imports", summary)
    assert log.read_text().split().count("new") == len(run.samples("job", "new")) + 1
