"""Undoing definitions. The result is written as an overlay and run."""

import random
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from orchestrator.changes.minimizing import Minimizing
from orchestrator.changes.overlays import write_overlay
from orchestrator.changes.package_files import InstalledPackage
from orchestrator.changes.undoing import CodePart, Difference, Undone
from orchestrator.model.environment import Environment, EnvironmentRecord

OLD = {
    "lib/__init__.py": "from lib.core import *",
    "lib/tools.py": "def quick(n):\n    return n + 1\ndef kept():\n    pass",
    "lib/core.py": """
        from __future__ import annotations
        import functools
        from os import sep, curdir
        from lib import tools
        LIMIT = 10

        @functools.cache
        def find(n):
            'Old words.'
            return tools.quick(n), sep

        def same():
            'Old words.'
            return 1

        class Base:
            def name(self):
                return 'base'

        class Box(Base):
            @property
            def size(self):
                return self._count()

            @size.setter
            def size(self, value):
                pass

            def _count(self):
                return LIMIT
    """,
}
NEW = {
    "lib/__init__.py": "from lib.core import *",
    "lib/tools.py": "def kept():\n    pass",
    "lib/added/__init__.py": "",
    "lib/core.py": """
        from __future__ import annotations
        from lib import tools
        LIMIT = 99

        def find(n):
            return 'new'

        def same():
            'New words.'
            return 1  # and a comment

        class Base:
            def name(self):
                return 'base'

        class Box(Base):
          def name(self):
              return 'box'

          size = 0
    """,
}
PRINT = "import lib; print(lib.find(1), lib.Box().size, lib.Box().name(), lib.LIMIT)"


def files(texts):
    return {path: textwrap.dedent(text).encode() for path, text in texts.items()}


@pytest.fixture
def run(tmp_path):
    site = tmp_path / "site"
    for path, data in files(NEW).items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(data)
    subprocess.run([sys.executable, "-m", "compileall", "-q", site], check=True)
    package = InstalledPackage("lib", "2", site, frozenset(["lib"]), files(NEW), [])
    environment = Environment(EnvironmentRecord(name="new"), Path(sys.executable))

    def contents():
        return {path: path.read_bytes() for path in site.rglob("*") if path.is_file()}

    before = contents()

    def run(wanted, code=PRINT):
        overlay = write_overlay(package, wanted, environment, tmp_path / "overlay")
        words = [sys.executable, "-c", code]
        return subprocess.check_output(words, env={"PYTHONPATH": str(overlay)}, text=True).strip()

    yield run
    assert contents() == before


def test_only_changes_of_code_are_edits():
    names = {edit.name for edit in Difference(files(OLD), files(NEW)).edits}
    assert names == {"LIMIT", "find", "Box.name", "Box.size", "Box._count"}


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("find", "(2, '/') 0 box 99"),  # with its decorator, an import and another file's helper
        ("Box.size", "new 99 box 99"),  # a property, in a class that is indented otherwise
        ("Box.name", "new 0 base 99"),
        ("LIMIT", "new 0 box 10"),
        ("", "(2, '/') 10 base 10"),
    ],
)
def test_one_edit_is_undone_and_the_others_stay(run, name, printed):
    edits = [CodePart("lib/core.py", name), *([] if name else [CodePart("lib/tools.py")])]
    assert run(Undone(Difference(files(OLD), files(NEW)), edits).files()) == printed


def test_an_overlay_lacks_what_its_version_lacks_and_replaces_the_last(run):
    has_it = "import importlib.util as u; print(bool(u.find_spec('lib.added')))"
    assert [run(files(each), has_it) for each in (NEW | {"lib/x.py": ""}, OLD)] == ["True", "False"]
    for limit in (11, 22):
        core = NEW["lib/core.py"].replace("99", str(limit))
        assert run(files(NEW | {"lib/core.py": core})).endswith(str(limit))


def test_the_hunks_are_real_ones_of_the_edit_and_of_its_lost_helper():
    gap = "\n" * 10
    old = f"import re\n{gap}def helper():\n    pass\n{gap}def find():\n    helper()\n"
    new = f"import os\n{gap}{gap}def find():\n    pass  # itself\n"
    difference = Difference(files({"a.py": old}), files({"a.py": new}))
    undone = Undone(difference, [CodePart("a.py", "find")])
    rows = undone.diff(undone.hunks).splitlines()
    changed = [row for row in rows[2:] if row[0] in "+-"]
    assert changed == ["-def helper():", "-    pass", "-    helper()", "+    pass  # itself"]
    assert rows[2] == "@@ -9,8 +9,6 @@"  # the helper stood on lines 12 and 13


def test_a_diff_holds_no_secret_and_no_data_file():
    old = {"a.py": "DB_PASSWORD = 'kestrel-wombat'\nx = 1\n", "b.json": '{"owner": "old words"}'}
    new = {"a.py": "log_in(password='heron-marmot')\nx = 2\n", "b.json": "{}"}
    diff = Difference(files(old), files(new)).whole_diff()
    assert "+x = 2" in diff
    assert not any(word in diff for word in ("kestrel", "heron", "old words"))


def test_one_hunk_of_a_function_can_be_undone_alone():
    body = "".join(f"    x{n} = {n}\n" for n in range(10))
    old, new = (f"def f():\n    a = {v}\n{body}    b = {v}\n" for v in ("'old'", "'new'"))
    undone = Undone(Difference(files({"a.py": old}), files({"a.py": new})), [CodePart("a.py", "f")])
    _, second = undone.hunks
    assert undone.files([second])["a.py"].decode() == new.replace("b = 'new'", "b = 'old'")
    assert [row for row in undone.diff([second]).splitlines() if "'" in row] == [
        "-    b = 'old'",
        "+    b = 'new'",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_delta_debugging_ends_on_exactly_what_is_needed(seed):
    rng = random.Random(seed)
    needed = set(rng.sample(range(100), rng.randint(1, 3)))
    search = Minimizing(range(100), lambda items: needed <= set(items))
    assert (set(search.search()), search.is_minimal) == (needed, True)


def test_delta_debugging_takes_one_test_if_the_first_suspect_is_it():
    tried = []
    assert Minimizing("abcdefgh", lambda items: not tried.append(items)).search() == ["a"]
    assert len(tried) == 1
    assert Minimizing("abcdefgh", lambda items: False).search() == []
