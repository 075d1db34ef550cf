"""Runs the real command as a user would."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def side(**variables):
    """An ENV that needs no build: this interpreter, with some variables."""
    return " ".join([sys.executable, *(f"env:{name}={value}" for name, value in variables.items())])


def library_sides(tmp_path_factory, old, new, python=sys.executable):
    """Returns two sides on which `lib` is an installed module, with the texts `old` and `new`."""
    sides = []
    for name, text in (("old", old), ("new", new)):
        packages = tmp_path_factory.mktemp(name) / "site-packages"
        packages.mkdir()
        (packages / "lib.py").write_text(text)
        sides.append(f"{python} name={name} env:PYTHONPATH={packages}")
    return sides


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "what the test waits for did not happen"
        time.sleep(0.02)
    return found


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str
    folder: Path | None

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def cases(self):
        return {comparison["case"]: comparison for comparison in self.summary["comparisons"]}

    @property
    def only(self):
        (comparison,) = self.summary["comparisons"]
        return comparison


class Verdiff:
    root = ROOT

    def __init__(self, folder):
        self.folder = folder
        self.variables = {}
        self._processes = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def start(self, *arguments, **options):
        process = subprocess.Popen(
            [sys.executable, "-m", "orchestrator", *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(ROOT)} | self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **{"cwd": self.folder, **options},
        )
        self._processes.append(process)
        return process

    def finish(self, process, typed=""):
        stdout, stderr = process.communicate(typed, timeout=800)
        assert "Traceback (most recent call last)" not in stderr, stderr
        words = process.args
        folder = self.folder / words[words.index("--out") + 1] if "--out" in words else None
        return Outcome(process.returncode, stdout, stderr, folder)

    def run(self, *arguments, typed="", **options):
        return self.finish(self.start(*arguments, **options), typed)

    def comparing(self, *arguments, sides=None):
        """Arguments for `compare` into out/, on sides that differ in TF_TEST_SIDE alone."""
        sides = sides or [side(TF_TEST_SIDE="old"), side(TF_TEST_SIDE="new")]
        out = [] if "--out" in arguments else ["--out", "out"]
        return ["compare", *(word for each in sides for word in ("-e", each)), *out, *arguments]

    def compare(self, *arguments, sides=None, expect=0):
        outcome = self.run(*self.comparing(*arguments, sides=sides))
        assert outcome.code == expect, outcome.stdout + outcome.stderr
        return outcome

    def end_processes(self):
        for process in self._processes:
            if process.returncode is None:
                process.kill()
                process.communicate()
