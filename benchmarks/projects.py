"""A branch and its tests: is the one slower test found, and the one guilty package?"""

import json
import subprocess
from collections.abc import Iterator

from uv import find_uv_bin

from benchmarks.running import CASES, SUBJECTS, Bench, Row, count, estimate

BUMPS = {
    "pandas": ("2.1.4", "2.2.3"),
    "numpy": ("1.26.2", "1.26.4"),
    "click": ("8.1.3", "8.1.7"),
    "jinja2": ("3.1.2", "3.1.4"),
    "requests": ("2.31.0", "2.32.3"),
    "pyyaml": ("6.0.1", "6.0.2"),
    "pytz": ("2023.3", "2024.2"),
    "six": ("1.15.0", "1.16.0"),
    "urllib3": ("2.0.7", "2.2.3"),
    "python-dateutil": ("2.8.2", "2.9.0.post0"),
    "idna": ("3.4", "3.10"),
    "certifi": ("2023.7.22", "2024.8.30"),
}
_PROJECT = """[project]
name = "sensors"
version = "1"
requires-python = "==3.11.*"
dependencies = {}

[dependency-groups]
dev = ["pytest"]
"""
SECONDS = 300


def bumped_lock(bench: Bench) -> Iterator[Row]:
    files = {
        "src/sensors/__init__.py": "",
        "src/sensors/report.py": (CASES / "sensor_report.py").read_text(),
        "tests/test_all.py": (SUBJECTS / "small_tests.py.txt").read_text(),
    }
    for side in (0, 1):
        pins = [f"{name}=={versions[side]}" for name, versions in BUMPS.items()]
        (bench.working / "pyproject.toml").write_text(_PROJECT.format(json.dumps(pins)))
        subprocess.run([find_uv_bin(), "lock", "--quiet"], cwd=bench.working, check=True)
        bench.commit(files)
    sides = ["git:HEAD~1", "git:WORKTREE"]
    run = bench.compare("bumped", sides, "tests")
    slower = [each for each in run.comparisons if each["time"]["verdict"] == "slower"]
    found = "; ".join(f"{each['case']} {estimate(each['time'])}" for each in slower)
    yield Row(
        f"The slower tests among {len(run.comparisons)}",
        f"{run.seconds:.0f} s; {found}",
        f"test_report, in {SECONDS} s",
        "test_report" in found and run.seconds <= SECONDS,
    )
    run = bench.search("blame", "bumped-blame", sides, "tests")
    culprits = json.loads((run.folder / "summary.json").read_text())["blame"]["culprits"]
    met = culprits == ["pandas"] and run.seconds <= SECONDS
    said = f"{run.seconds:.0f} s; {', '.join(culprits)}"
    yield Row(f"`blame` among {len(BUMPS)} bumps", said, f"pandas, in {SECONDS} s", met)
    run = bench.compare("unbumped", ["git:HEAD", "git:WORKTREE"], "tests")
    flagged = count(run.comparisons, "slower", "faster")
    flagged += sum(
        c["imports_headlined"] or c["memory"]["verdict"] == "more" for c in run.comparisons
    )
    yield Row("Against itself: flagged", f"{flagged} in {run.seconds:.0f} s", "none", not flagged)
