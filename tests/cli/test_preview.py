"""The answer is shown as it forms."""

import signal

from tests.driving import wait_for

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
