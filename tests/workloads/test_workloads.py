import pytest

from orchestrator.errors import InputError
from orchestrator.measure.preload import leading_imports
from orchestrator.measure.workload import find_workloads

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
