"""The answer is shown as it forms."""

import signal

from tests.driving import side, wait_for

IS_NEW = 'os.environ["TF_TEST_SIDE"] == "new"'


def test_the_first_round_gives_a_line_and_a_report_before_there_is_a_verdict(verdiff):
    verdiff.write(
        "job.py",
        f"""
        import os, time
        def main():
            time.sleep(2)
            time.sleep(1.5 if {IS_NEW} else 0.1)
        main()
        """,
    )
    process = verdiff.start(*verdiff.comparing("job.py"))
    page = verdiff.folder / "out" / "report.html"
    wait_for(page.exists)
    assert "Partial run" in page.read_text()
    assert not page.with_name("summary.json").exists()  # a script may wait for that
    process.send_signal(signal.SIGINT)
    what, where = (
        row
        for row in verdiff.finish(process).stderr.split("\n")
        if "took" in row or "so far," in row
    )
    assert what.startswith("Provisional, from one round: job took 1.")
    assert "is in line 4 (in main, unproved): time.sleep(1.5" in where


def test_slower_imports_are_not_put_down_to_the_body(verdiff):
    verdiff.write("heavy.py", f"import os, time\ntime.sleep(0.5 if {IS_NEW} else 0.05)")
    verdiff.write("job.py", "import time\nimport heavy\ntime.sleep(0.1)")
    said = verdiff.compare("job.py", "--budget=0.01", "--no-profile").stderr
    assert "Provisional, from one round: the imports of job took" in said
    assert "is in line 2: import heavy" in said


def test_unseeded_work_is_named_and_the_machine_is_not_blamed(verdiff):
    # The sides take turns at being slow, so that the first round shows a change and no later one.
    verdiff.write(
        "job.py",
        f"""
        import os, random, time
        def main():
            random.random()
            is_slow = (os.path.getsize(os.environ["TF_TEST_LOG"]) // 2 % 2 == 0) == ({IS_NEW})
            with open(os.environ["TF_TEST_LOG"], "a") as log:
                log.write(".")
            time.sleep(0.1 if is_slow else 0.01)
        main()
        """,
    )
    log = verdiff.write("log.txt", "")
    sides = [side(TF_TEST_SIDE=name, TF_TEST_LOG=verdiff.folder / log) for name in ("old", "new")]
    outcome = verdiff.compare("job.py", "--no-profile", "--allow-writes", sides=sides)
    assert "That may be chance, since it draws random numbers without a seed." in outcome.stderr
    page = (outcome.folder / "report.html").read_text()
    assert "Seed it" in page
    assert "quieter machine" not in page
