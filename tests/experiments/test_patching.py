"""`fix.patch` from start to end: it is what was measured, and the program works with it."""

import subprocess

import pytest

# Checking takes ten times as long as the work.
LIBRARY = """
import time
STRICT = {new}

def load(size, check={new}):
    time.sleep(0.1 if check else 0.01)
    return size

class Model:
    def __init__(self):
        self.strict = STRICT

    def run(self):
        time.sleep(0.1 if self.strict and STRICT is not None else 0.01)
        return 7
"""


@pytest.fixture
def fix(publish, verdiff, search):
    """Runs `fix` and applies its patch, which fails if measuring has changed the file."""

    def run(library=LIBRARY):
        for version in (1, 2):
            publish("tool", f"{version}.0", top=library.format(new=version == 2))
        outcome = verdiff.run(*search("fix", "job.py", "tool==1.0", "tool==2.0"))
        assert outcome.code == 0, outcome.stdout + outcome.stderr
        subprocess.run(["git", "apply", "out/fix.patch"], cwd=verdiff.folder, check=True)
        return outcome

    return run


@pytest.fixture
def patched(fix):
    def run(**options):
        best = fix(**options).summary["fixes"][0]
        assert (best["works"], best["output"]) == (True, "equal")
        return best

    return run


def test_a_changed_default_is_passed_and_comments_and_namesakes_stay(verdiff, fix):
    text = """import json, sys
import tool
if len(sys.argv) > 1:
    print(json.load(open(sys.argv[1])))
print(tool.load(
    5,{}  # rows (at most)
))
""".replace("\n", "\r\n")
    script = verdiff.folder / "job.py"
    script.write_bytes(text.format("").encode("utf-8-sig"))
    outcome = fix()
    fixes = outcome.summary["fixes"]
    best = fixes[0]
    assert (best["kind"], best["works"], best["output"]) == ("edit", True, "equal")
    assert best["apply"] == "    5, check=False,  # rows (at most)"
    assert best["recovered"] == pytest.approx(1, abs=0.15)
    assert best["time"].keys() == outcome.only["time"].keys()
    assert {each["kind"] for each in fixes if each["works"]} == {"edit", "setting", "revert"}
    assert outcome.summary["headline"].startswith("Pass the old default, `check=False`")
    assert script.read_bytes() == text.format(" check=False,").encode("utf-8-sig")


def test_a_setting_goes_before_the_users_own_module_uses_the_library(verdiff, patched):
    verdiff.write(
        "job.py",
        """
        import os, sys
        sys.path.insert(0, os.path.abspath("parts"))
        from net import model
        with open(os.path.join(os.path.dirname(__file__), "log.txt"), "a") as log:
            print(model.run(), file=log)
        print("result", model.run())
        """,
    )
    net = verdiff.write("parts/net.py", "import tool\nmodel = tool.Model()\n")
    log = verdiff.write("log.txt", "kept")
    assert patched()["where"] == "after line 1 of parts/net.py"
    assert net.read_text() == "import tool\ntool.STRICT = False\nmodel = tool.Model()\n"
    assert log.read_text() == "kept"


def test_a_call_that_now_raises_is_found_on_the_good_side(verdiff, patched):
    script = verdiff.write("job.py", "import tool\nprint(tool.load(5))\n")
    patched(library="def load(size, check={new}):\n    assert not check\n    return size\n")
    assert script.read_text() == "import tool\nprint(tool.load(5, check=False))\n"


def test_a_patch_that_breaks_another_case_is_no_fix(verdiff, fix):
    text = """import tool

def time_load():
    return tool.load(5{})

def track_default():
    assert tool.load.__defaults__ == (tool.STRICT,)
    return 1
"""
    suite = verdiff.write("job.py", text.format(""))
    fixes = {each["kind"]: each for each in fix().summary["fixes"]}
    assert (fixes["edit"]["works"], fixes["setting"]["outcome"]) == (True, "failed")
    assert "It breaks job.track_default" in fixes["setting"]["reason"]
    assert suite.read_text() == text.format(", check=False")
