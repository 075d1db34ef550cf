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
DEFAULT_PUT_BACK = "tool.load.__defaults__ = (False,)"


@pytest.fixture
def fix(publish, verdiff, search):
    """Runs `fix` and applies its patch, which fails if measuring has changed the file."""

    def run(*more, library=LIBRARY, old=None):
        publish("tool", "1.0", top=old or library.format(new=False))
        publish("tool", "2.0", top=library if old else library.format(new=True))
        outcome = verdiff.run(*search("fix", "job.py", "tool==1.0", "tool==2.0", *more))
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
    assert (len(fixes), best["title"]) == (1, "Pass the old default, `check=False`, to `load`")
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
    fixes = {each["kind"]: each for each in fix("--try", DEFAULT_PUT_BACK).summary["fixes"]}
    assert (fixes["edit"]["works"], fixes["setting"]["outcome"]) == (True, "failed")
    assert "It breaks job.track_default" in fixes["setting"]["reason"]
    assert suite.read_text() == text.format(", check=False")


QUICK = "def score(n, **more):\n    time.sleep(0.01)\n    return n * 1.25\n"


def test_an_attribute_that_a_new_warning_names_is_set_in_the_users_class(verdiff, patched):
    library = """
import warnings
def score(n, kind):
    if not getattr(kind, "reuse_ok", None):
        warnings.warn(f"{kind.__name__} is not cached, since `reuse_ok` is not set to True.")
        time.sleep(0.1)
    time.sleep(0.01)
    return n * 1.25
"""
    text = 'import tool\nclass Money:\n    """Cents."""\n{}print(tool.score(3, kind=Money))\n'
    script = verdiff.write("job.py", text.format(""))
    patched(library=library, old=QUICK)
    assert script.read_text() == text.format("    reuse_ok = True\n")


@pytest.mark.parametrize(
    ("top", "test", "lines"),
    [
        ("", "not more.pop('raw', False)", "tool.score(3, raw=True)"),
        ("", "mode == 'exact' or mode not in ('rough', 'exact')", "tool.score(3, mode='rough')"),
        ("OPTIONS = dict(eager=True)", "OPTIONS['eager']", "tool.OPTIONS['eager'] = False"),
        ("AUDIT = True\ndef audits(): return AUDIT", "audits()", "tool.AUDIT = False"),
    ],
)
def test_the_option_that_leads_to_the_slow_code_is_found(verdiff, patched, top, test, lines):
    library = f"""{top}
def audit():
    time.sleep(0.1)
def score(n, mode='exact', **more):
    if {test}:
        audit()
    time.sleep(0.01)
    return n * 1.25
"""
    script = verdiff.write("job.py", "import tool\nprint(tool.score(3))\n")
    patched(library=library, old=QUICK)
    assert lines in script.read_text()


@pytest.mark.parametrize("call", ["score(3)", "tool.Model().score(3)"])
def test_the_guilty_change_is_undone_by_lines_that_patch_the_library(verdiff, patched, call):
    library = (
        """
{helper}
class Base:
    def score(self, n): return n
def score(n, scale=1.25):
    """
        + '"""Scores."""'
        + """
    {work}
    return n * scale
class Model(Base):
    def score(self, n):
        {work}
        return super().score(n) * 1.25
"""
    )
    old = library.format(helper="def _rest(): time.sleep(0.01)", work="_rest()")
    new = library.format(helper="def _audit(): time.sleep(0.15)", work="_audit()")
    script = verdiff.write("job.py", f"from tool import score\nimport tool\nprint({call})\n")
    best = patched(library=new, old=old)
    assert (best["kind"], best["undoes"]) == ("revert", False)
    assert "patches the library" in best["side_effects"]
    assert "# Patches tool 2.0" in script.read_text()


def test_time_that_only_moves_from_an_import_to_its_first_use_is_not_won(publish, verdiff, search):
    publish("tool", "1.0", "return 2.5")
    lazy = "LAZY = os.environ.get('TF_LAZY')\ntime.sleep(0 if LAZY else 0.5)"
    publish("tool", "2.0", "time.sleep(0.5 if LAZY else 0); return 2.5", top=lazy)
    verdiff.write("job.py", "import tool, time\ntime.sleep(0.02)\nprint(tool.work())\n")
    words = search("fix", "job.py", "tool==1.0", "tool==2.0", "--try", "TF_LAZY=1")
    guess = next(e for e in verdiff.run(*words).summary["fixes"] if "guess" in e["title"])
    assert (guess["outcome"], "only moves" in guess["side_effects"]) == ("no_gain", True)
