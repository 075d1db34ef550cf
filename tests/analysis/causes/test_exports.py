import io
import pstats
import shutil
import subprocess

import pytest

from orchestrator.model.profile import Profile
from orchestrator.report.profile_exports import write_callgrind, write_pstats
from tests.analysis.causes.recording import read_again, record

SCRIPT = """
def countdown(n):
    return n and countdown(n - 1)
countdown(4)
sorted([2, 1])
"""


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    return record(tmp_path_factory.mktemp("exports"), SCRIPT, calls=0)


def test_pstats_reads_the_export(profile, tmp_path):
    write_pstats(profile, tmp_path / "a.prof")
    printed = io.StringIO()
    stats = pstats.Stats(str(tmp_path / "a.prof"), stream=printed)
    stats.sort_stats("cumulative").print_stats().print_callers().print_callees()
    assert "5/1" in printed.getvalue()
    callers = stats.stats["workload.py", 2, "countdown"][4]
    assert {key[1:]: row[0] for key, row in callers.items()} == {
        (4, "<statement>"): 1,
        (2, "countdown"): 4,
    }
    assert [key[2] for key, row in stats.stats.items() if not row[4]] == ["<all>"]


def test_an_empty_profile_still_opens(tmp_path):
    write_pstats(Profile(calls=0), tmp_path / "a.prof")
    assert pstats.Stats(str(tmp_path / "a.prof")).total_tt == 0


@pytest.mark.skipif(not shutil.which("callgrind_annotate"), reason="valgrind is not installed")
def test_callgrind_annotate_reads_the_export(profile, tmp_path):
    write_callgrind(profile, tmp_path / "callgrind.out")
    command = ["callgrind_annotate", "--threshold=100", "--tree=caller", "--auto=no"]
    done = subprocess.run(
        [*command, tmp_path / "callgrind.out"], capture_output=True, text=True, check=True
    )
    assert done.stderr == ""
    own = sum(tally.own for section in profile.sections for tally in section.tallies)
    assert f"{own:,} (100.0%)  PROGRAM TOTALS" in done.stdout
    assert "workload.py:countdown:2 (4x)" in done.stdout


def test_a_last_statement_that_was_stored_twice_is_exported_once(tmp_path):
    section = {"tallies": [(0, 1, 1, 1100, 2100), (1, 1, 1, 1000, 1000)]}
    old = Profile(
        calls=1,
        files=[{"path": "a.py", "origin": "user"}],
        functions=[(0, 3, "<statement>"), (0, 1, "main")],
        sections=[{**section, "edges": [(0, 1, 1, 1, 1000, 1000)]}],
    )
    write_pstats(read_again(old), tmp_path / "a.prof")
    write_callgrind(read_again(old), tmp_path / "callgrind.out")
    assert pstats.Stats(str(tmp_path / "a.prof")).total_tt == pytest.approx(1100e-9)
    assert "summary: 1100\n" in (tmp_path / "callgrind.out").read_text()
