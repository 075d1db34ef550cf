"""`-m MODULE`."""

import subprocess
import sys

import pytest

from tests.driving import side

TRAIN = """
    import os
    import sys

    from . import work

    def main():
        work.spin(3 if os.environ.get("TF_TEST_SIDE") == "new" else 1)
        print(__name__, __package__, __spec__.name, sys.argv[1:], os.path.basename(sys.argv[0]))

    if __name__ == "__main__":
        main()
"""
WORK = """
    def spin(times):
        sum(range(times * 3_000_000))
"""


def project(verdiff, root=""):
    verdiff.write(f"{root}pkg/__init__.py", "import time\ntime.sleep(0.3)\n")
    verdiff.write(f"{root}pkg/train.py", TRAIN)
    verdiff.write(f"{root}pkg/work.py", WORK)


def test_a_module_in_a_src_layout_runs_as_python_runs_it_and_its_package_is_an_import(verdiff):
    project(verdiff, "src/")
    outcome = verdiff.compare("-m", "pkg.train", "--no-profile", "--quick", "--", "--rate=2")
    found = outcome.only
    assert (found["case"], found["time"]["verdict"]) == ("pkg.train", "slower")
    assert found["imports"]["baseline_seconds"] > 0.3 > found["time"]["baseline_seconds"]
    assert (found["lines"][0]["file"], found["lines"][0]["line"]) == ("src/pkg/work.py", 2)
    command = [sys.executable, "-m", "pkg.train", "--rate=2"]
    plain = subprocess.check_output(command, cwd=verdiff.folder / "src", text=True)
    assert plain.replace("\n", "\\n") in (outcome.folder / "samples.jsonl").read_text()
    markdown = (outcome.folder / "summary.md").read_text()
    assert "PYTHONPATH=src python -m pkg.train --rate=2" in markdown


def test_an_installed_module_runs_too(verdiff):
    verdiff.write("in.json", "[1]")
    found = verdiff.compare("-m", "json.tool", "--budget", "0.01", "--", "in.json").only
    assert (found["case"], found["output"]) == ("json.tool", "equal")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["pkg/cli.py"], "verdiff compare -m pkg.cli."),
        (["-m", "pkg/train.py"], "Did you mean -m pkg.train?"),
        (["-m", "pkg.trian"], "Did you mean train?"),
        (["-m", "pkg"], "pkg.train, pkg.work"),
    ],
)
def test_a_wrong_way_to_name_it_gets_the_right_one(verdiff, arguments, said):
    project(verdiff)
    verdiff.write("pkg/cli.py", "from . import work\nwork.spin(1)\n")
    assert said in verdiff.compare(*arguments, expect=2).stderr


def test_a_file_that_cannot_import_its_own_package_is_told_to_be_a_module(verdiff):
    project(verdiff)
    verdiff.write("pkg/other.py", "import pkg.work\npkg.work.spin(1)\n")
    found = verdiff.compare("pkg/other.py", sides=[side(), side()], expect=3).only
    assert found["reason"].endswith("verdiff compare -m pkg.other.")
