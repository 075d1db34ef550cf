import subprocess
import sys

import pytest

from orchestrator.errors import InputError
from orchestrator.measure.preload import leading_imports
from orchestrator.workloads import find_workloads, kind_named
from orchestrator.workloads.asv.discovery import declared_cpus

CASE = "def time_a():\n    pass\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_names_that_collide_gain_their_folder(tmp_path):
    write(tmp_path, dict.fromkeys(["a/train.py", "b/train.py", "b/other.py"], "x = 1"))
    files = find_workloads(
        [tmp_path / "a/train.py", tmp_path / "b/train.py", tmp_path / "b/other.py"]
    )
    assert [file.name for file in files] == ["a.train", "b.train", "other"]
    assert len({file.record().path for file in files}) == 3


def test_a_folder_never_gives_its_scripts(tmp_path):
    write(tmp_path, {"bench.py": CASE, "setup.py": "print('installing')"})
    assert [file.name for file in find_workloads([tmp_path])] == ["bench"]


def test_a_mistyped_path_gets_the_nearest(tmp_path):
    write(tmp_path, {"train.py": "x = 1"})
    with pytest.raises(InputError, match=r"Did you mean train\.py"):
        find_workloads([tmp_path / "trian.py"])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"b.py": "import os, numpy\nfrom scipy.linalg import inv\n"}, ["numpy", "scipy.linalg"]),
        ({"b.py": "import os, numpy\nos.environ['A'] = '1'\nimport scipy\n"}, ["numpy"]),
        ({"b.py": "import helper\n", "helper.py": "import numpy"}, ["numpy"]),
        ({"b.py": "from . import common\nimport scipy\n", "common.py": "setup()"}, []),
        ({"b.py": "import numpy\n", "__init__.py": "import os\nos.putenv('A', '1')"}, []),
    ],
)
def test_only_imports_that_come_before_any_effect_are_preloaded(tmp_path, files, expected):
    write(tmp_path, files | {"b.py": files["b.py"] + CASE})
    (file,) = find_workloads([tmp_path / "b.py"])
    assert leading_imports(file) == expected


def test_the_built_in_suite_shares_its_imports():
    assert {frozenset(leading_imports(file)) for file in find_workloads([])} == {
        frozenset({"numpy", "tensorflow"})
    }


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("class A:\n    verdiff_cpus=1\n", [1]),
        ("def time_a(): pass\ntime_a.verdiff_cpus = 2\n", [2]),
        ("verdiff_cpus = 16\n", [16]),
        ("# verdiff_cpus = 1\nhelp = 'verdiff_cpus = 1'\nverdiff_cpus = count()\n", []),
    ],
)
def test_cpus_are_read_from_assignments_and_not_from_text(source, expected):
    assert list(declared_cpus(source)) == expected


def test_an_unknown_kind_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"'tf_benchmark'.\n.*asv, .*, script, tf-bench"):
        find_workloads([], "tf_benchmark")


@pytest.mark.parametrize("built_in", [True, False])
def test_a_stored_copy_of_the_built_in_suite_is_set_up_once(tmp_path, built_in):
    record = find_workloads([])[0].record().model_copy(update={"built_in": built_in})
    restored = kind_named(record.kind).restore(record, CASE, [], tmp_path, ["--flag"])
    assert (restored.path, restored.args) == (tmp_path / record.path, [])
    assert restored.setup_once == built_in


def test_the_kinds_load_without_posix_since_a_report_needs_them():
    program = (
        "import sys, filelock, psutil, subprocess; sys.modules.update(fcntl=None, resource=None)\n"
        "from orchestrator.workloads import kind_named, kind_names\n"
        "list(map(kind_named, kind_names()))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
