"""A user's folder whose script really runs, under the `calls` probe, against small libraries."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from orchestrator.fixes.user_files import UserFiles
from orchestrator.model.calls import Calls
from orchestrator.sources.text import read_source
from tests.driving import ROOT

LIBRARIES = {
    "lib/__init__.py": """
        import functools, os
        MODE, SEEN = "new", os.environ.get("LIB_FLAG")
        def load(data=None, size=0, mode="new", *more, **named): return mode
        def other(data=None, mode="new"): return mode
        def logged(function):
            @functools.wraps(function)
            def wrapper(*given, **named): return function(*given, **named)
            return wrapper
        def timed(function):
            def wrapper(*given, **named): return function(*given, **named)
            return wrapper
        @logged
        @timed
        def wrapped(data=None, mode="new"): return mode
        @functools.lru_cache()
        def cached(data=None, mode="new"): return mode
        class Model:
            def __init__(self, size=0, mode="new"): self.mode = mode
            def fit(self, data=None, mode="new"): return mode
            def __call__(self, data=None, mode="new"): return mode
            @classmethod
            def open(cls, data=None, mode="new"): return mode
            @staticmethod
            def check(data=None, mode="new"): return mode
        class Wide(Model):
            def __init__(self, width=0, **named): super().__init__(**named)
    """,
    "lib/options.py": "LEVEL = 1",
    "strict.py": "def load(data, mode='new', /): return mode",
    "uses_lib.py": "import lib",
    "keras/__init__.py": """
        class Sequential:
            def predict(self, x, batch_size=None, verbose=1): return [x]
    """,
    "tensorflow/__init__.py": """
        import keras, types
        from .python.client.session import Session
        from .python.eager.def_function import function
        from .python import data
        io = types.SimpleNamespace(read_file=None)
    """,
    "tensorflow/python/client/session.py": """
        class Session:
            def __init__(self, config=None): pass
            def __enter__(self): return self
            def __exit__(self, *error): pass
            def run(self, *given): pass
            def close(self): pass
    """,
    "tensorflow/python/eager/def_function.py": "def function(func=None): return func",
    "tensorflow/python/data/__init__.py": """
        class Dataset:
            list_files = staticmethod(lambda pattern: Dataset())
            def map(self, function): return self
            def repeat(self, count): return self
    """,
}


class Project:
    def __init__(self, home, packages):
        self.home, self.python = home, sys.executable
        self._variables = os.environ | {"PYTHONPATH": f"{packages}{os.pathsep}{ROOT}"}

    def code(self, script, name="job.py", secret="\0", **modules):
        """Writes the files. The run's copies of them lack the `secret`."""
        files = {name: script, **{f"{module}.py": text for module, text in modules.items()}}
        for file, text in files.items():
            data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
            (self.home / file).write_bytes(data)
        stored = {file: read_source(self.home / file).replace(secret, "<hidden>") for file in files}
        result = self.home.parent / "calls.json"

        def watch():
            self.run(Path(__file__).with_name("watch_calls.py"), self.home / name, result)
            return Calls.model_validate_json(result.read_text())

        return UserFiles(self.home, stored, watch)

    def run(self, *words):
        done = subprocess.run(
            [self.python, "-B", *words],
            cwd=self.home,
            env=self._variables,
            capture_output=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def apply(self, candidate):
        """Applies its diff with both tools, each of which must give the bytes that are measured."""
        for tool in (["git", "apply"], ["patch", "-sp1"]):
            for file in candidate.patch.files:
                (self.home / file.name).write_bytes(file.old)
            subprocess.run(tool, input=candidate.diff.encode(), cwd=self.home, check=True)
            for file in candidate.patch.files:
                assert (self.home / file.name).read_bytes() == file.new


@pytest.fixture
def project(tmp_path):
    for name, text in LIBRARIES.items():
        path = tmp_path / "site-packages" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    (tmp_path / "home").mkdir()
    return Project(tmp_path / "home", tmp_path / "site-packages")
