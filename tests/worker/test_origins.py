"""Whose a file is."""

import pytest

from orchestrator.worker import origins
from tests.measure.test_protection import ONCE


@pytest.mark.parametrize(
    ("path", "root", "name"),
    [
        ("/p/train.py", "/p", "train.py"),
        ("/ml-packages/p/train.py", "/ml-packages/p", "train.py"),
        ("/p/my-site-packages/train.py", "/p", "my-site-packages/train.py"),
        ("/e/site-packages/suite/cases.py", "/e/site-packages/suite", "cases.py"),
        ("/p2/train.py", "/p", None),
        ("/p/.venv/lib/python3.9/site-packages/six.py", "/p", None),
        ("/p/conda/lib/python3.13t/json/decoder.py", "/p", None),
        ("/e/site-packages/six.py", "/e/site-packages", None),
        (origins.__file__, "/", None),
    ],
)
def test_the_innermost_known_folder_decides(path, root, name):
    assert origins.users_file(path, [root]) == name


def test_the_steps_of_a_project_under_ml_packages_are_counted(verdiff):
    verdiff.folder /= "ml-packages/project"
    verdiff.write(
        "loop.py", "import time\ndef run():\n    for _ in range(20):\n        time.sleep(0.02)"
    )
    verdiff.write("train.py", "import loop\nloop.run()")
    steps = verdiff.compare("train.py", *ONCE).only["steps"]
    assert "loop.py" in str(steps)
