"""What real programs print, write and warn of, from the command to the published verdict."""

import subprocess
import sys

import pytest

from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.outputs import output_of
from orchestrator.model.steps import Window
from orchestrator.store.folder import load_run
from tests.measure import systems
from tests.published import published_files, publishing

QUICK = ("--quick", "--no-profile", "--no-lines")
IS_NEW = 'import os\nis_new = os.environ["TF_TEST_SIDE"] == "new"\n'


def first_screen(outcome):
    return (outcome.folder / "summary.md").read_text().partition("<details")[0]


def assert_the_bundle_says_the_same(verdiff, outcome):
    again = verdiff.run("report", outcome.folder / "bundle.zip", "--out", f"{outcome.folder}-2")
    assert published_files(again.folder) == published_files(outcome.folder)


@pytest.mark.parametrize("system", [systems.as_it_is, systems.container])
def test_a_written_file_is_a_result_and_only_its_difference_is_published(verdiff, system):
    verdiff.write("people.csv", "kovamibu,4111222233334444,0.25\nzupadoki,4555666677778888,0.5\n")
    verdiff.write(
        "s.py",
        IS_NEW
        + """
import time
rows = open("people.csv").read()
never_closed = [open("scores.csv", "w")]
never_closed[0].write(rows.replace("0.5", "0.75") if is_new else rows)
open(rows[:8] + ".json", "w").write('{"at": %f, "who": "%s"}' % (time.time(), rows[:8]))
open("run.log", "w").write(os.environ["TF_TEST_SIDE"])
print("done")
""",
    )
    outcome = verdiff.run(*verdiff.comparing("s.py", *QUICK), preexec_fn=system)
    assert outcome.only["output"] == "differs"
    detail = "The file `scores.csv` differs: `[column 3][1]` was 0.5 and is 0.75."
    assert outcome.only["output_detail"] == detail
    assert "scores.csv" in outcome.summary["headline"]
    assert not (verdiff.folder / "scores.csv").exists()
    private = ("kovamibu", "zupadoki", "4111222233334444", "4555666677778888")
    assert publishing(outcome.folder, *private) == {}
    if system is systems.as_it_is:
        whole = verdiff.run("report", "out", "--include-output", "--out", "whole")
        assert whole.only["output_detail"] == detail
        assert publishing(whole.folder, *private) == {}
        assert_the_bundle_says_the_same(verdiff, outcome)
        assert_the_bundle_says_the_same(verdiff, whole)


def test_a_file_that_cannot_be_read_is_said_not_to_be_compared(verdiff):
    verdiff.write("who.txt", "kovamibu")
    written = 'open(open("who.txt").read() + ".ckpt", "wb").write(bytes([0, is_new]))\nprint(2**40)'
    verdiff.write("s.py", IS_NEW + written)
    outcome = verdiff.compare("s.py", *QUICK)
    assert outcome.only["output"] == "unchecked"
    assert "`*.ckpt` was not compared" in outcome.only["output_detail"]
    assert publishing(outcome.folder, "kovamibu") == {}


def test_the_middle_of_a_long_output_is_compared(verdiff):
    loop = 'for n in range(9000):\n    print("row", n, n * n + (is_new and n == {}))\n'
    verdiff.write("changed.py", IS_NEW + loop.format(4500))
    verdiff.write("same.py", IS_NEW + loop.format(-1))
    cases = verdiff.compare("changed.py", "same.py", *QUICK).cases
    assert [cases[name]["output"] for name in ("changed", "same")] == ["differs", "equal"]


def test_whole_executions_decide_and_cut_ones_can_only_add_a_difference(verdiff):
    verdiff.write("s.py", "print(2**40)")
    run = load_run(verdiff.compare("s.py", *QUICK).folder)
    (contrast,) = contrasts(run, run.manifest.cases[0])

    def verdict(whole, cut):
        """Of one whole round and then cut ones, in which the new side prints these."""
        for side in (contrast.baseline, contrast.other):
            for sample in run.samples(*side):
                sample.window = Window(steps=5, cause="budget") if sample.round else None
                number = 1 if side == contrast.baseline else cut if sample.round else whole
                sample.printed, sample.result = f"sum {number}\n", None
        output = output_of(contrast)
        return output.verdict, output.partial

    assert verdict(whole=1, cut=1) == ("equal", False)
    assert verdict(whole=2, cut=1) == ("unchecked", False)
    assert verdict(whole=2, cut=2) == ("differs", True)


def test_a_loss_in_a_bar_that_was_cut_differs_and_the_new_warning_is_shown(verdiff):
    verdiff.write(
        "train.py",
        IS_NEW
        + """
import sys, time, warnings
if is_new:
    warnings.warn("this layer will destroy the mask")
print("Epoch 1/20")
for step in range(1, 30000):
    time.sleep(0.02)
    sys.stdout.write(f"\\r{step:7d}/Unknown - 1s 50ms/step - loss: {3.0 if is_new else 0.3:.4f}")
    sys.stdout.flush()
""",
    )
    outcome = verdiff.compare("train.py", *QUICK, "--window", "0.3")
    assert outcome.only["output"] == "differs"
    assert "destroy the mask" in first_screen(outcome)


def test_a_border_does_not_take_the_headline_from_a_slowdown(verdiff):
    verdiff.write(
        "s.py", IS_NEW + 'import time\nprint("_="[is_new] * 40)\ntime.sleep(0.02 + is_new / 5)'
    )
    outcome = verdiff.compare("s.py", *QUICK)
    assert outcome.only["output"] == "unchecked"
    assert "differs" not in outcome.summary["headline"]


def test_only_new_warnings_are_published_and_the_program_sees_no_change(verdiff):
    verdiff.write("vault.dat", "kovamibu-zupadoki")
    script = verdiff.write(
        "s.py",
        IS_NEW
        + """
import sys
print("logging" in sys.modules, file=sys.stderr)
import logging, warnings
warnings.warn("both sides say this of " + "bado" "kimu")
quiet = logging.getLogger("quiet")
quiet.addHandler(logging.NullHandler())
if is_new:
    warnings.warn("\\nthe old way is deprecated", FutureWarning)
    for n in range(50):
        logging.getLogger("lib").warning("Using a while_loop for op %d", n)
    quiet.warning("nobody hears this")
    warnings.warn("login with password=%s for zoe@%s.org" % (open("vault.dat").read(), "example"))
    os.write(2, b"W0000 00:00:1.2 7 a.cc:1] Unable to register cuDNN factory\\n")
""",
    )
    outcome = verdiff.compare("s.py", *QUICK)
    assert outcome.only["new_warnings"] == [
        {"category": "lib", "message": "Using a while_loop for op 0"},
        {"category": "UserWarning", "message": "login with password=<hidden> for [left out]"},
        {"category": "FutureWarning", "message": "the old way is deprecated"},
    ]
    assert "while_loop" in first_screen(outcome)
    assert publishing(outcome.folder, "kovamibu", "badokimu", "zoe@example") == {}
    assert_the_bundle_says_the_same(verdiff, outcome)

    options = {"cwd": verdiff.folder, "env": {"TF_TEST_SIDE": "old"}, "text": True}
    plain = subprocess.check_output([sys.executable, script], stderr=subprocess.STDOUT, **options)
    logs = "".join(path.read_text() for path in outcome.folder.glob("logs/*"))
    assert f"\n{plain.splitlines()[0]}\n" in logs


@pytest.mark.parametrize(("file", "prefix"), [("test_a.py", "test"), ("bench.py", "time")])
def test_a_test_or_benchmark_has_its_own_new_warnings(verdiff, file, prefix):
    verdiff.write(
        file,
        IS_NEW
        + f"""
import warnings
def {prefix}_warns():
    if is_new:
        warnings.warn("set cache_ok to True")
def {prefix}_quiet():
    pass
""",
    )
    cases = verdiff.compare(file, *QUICK).cases
    found = {name[-5:]: [w["message"] for w in c["new_warnings"]] for name, c in cases.items()}
    assert found == {"warns": ["set cache_ok to True"], "quiet": []}
