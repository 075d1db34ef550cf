"""Real profiles of small packages, each from a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.profile import Profile
from orchestrator.store.migration import migrated_diagnosis

CASE = "import lib\n\ndef case():\n    lib.run()\n"


def record(folder, workload=CASE, packages=None, calls=100, python=sys.executable, lines=()):
    """`packages` maps paths under site-packages to their text. No `calls` makes it a script."""
    files = {f"site-packages/{name}": text for name, text in (packages or {}).items()}
    for name, text in {**files, "mine/workload.py": workload}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
    path = folder / "mine" / "workload.py"
    done = subprocess.run(
        [
            python,
            "-B",
            Path(__file__).with_name("drive_probe.py"),
            path,
            *map(str, (calls, *lines)),
        ],
        env={**os.environ, "PYTHONPATH": str(folder / "site-packages")},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return Profile.model_validate_json(Path(f"{path}.json").read_text())


def read_again(profile):
    """Returns the profile as it is read from a stored run."""
    stored = Diagnosis(case="a", env="b", records={"profile": profile}).model_dump_json()
    return Diagnosis.model_validate_json(migrated_diagnosis(stored.encode())).records["profile"]


def calls_by_name(profile, other_threads=False):
    calls = {}
    for section in profile.sections:
        if section.other_threads == other_threads:
            for tally in section.tallies:
                name = profile.functions[tally.function].name
                calls[name] = calls.get(name, 0) + tally.calls
    return calls
