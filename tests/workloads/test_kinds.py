import pytest

from orchestrator.errors import InputError
from orchestrator.workloads import find_workloads

SUITE = "class Suite:\n    def time_a(self):\n        pass\n"
UNITTEST = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
REFUSALS = {"defines things": "definitions", "is a script, but": "script"}


def guess_kind(source, path):
    """The file's kind, or what it is refused as."""
    path.write_text(source)
    try:
        return find_workloads([path])[0].kind
    except InputError as error:
        return next(kind for words, kind in REFUSALS.items() if words in error.cause)


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("x = 1\nprint(x)\n", "script"),
        (SUITE, "asv"),
        ("import numpy as np\nnp.random.seed(0)\n" + SUITE, "asv"),
        ("def time_a(n):\n    pass\ntime_a.params = [1, 2]\n", "asv"),
        ("def track_size():\n    return 1\n", "asv"),
        (SUITE + "if __name__ == '__main__':\n    Suite().time_a()\n", "asv"),
        ("from .common import Base\nclass Mine(Base):\n    pass\n", "asv"),
        ("def time_it():\n    pass\ntime_it()\n", "script"),
        ("def time_it():\n    pass\nif __name__ == '__main__':\n    time_it()\n", "script"),
        ("def time_step(state):\n    pass\nresult = sum(range(10))\n", "script"),
        ("def track_progress():\n    pass\nfor i in range(3):\n    print(i)\n", "script"),
        (
            "import tensorflow as tf\nclass B(tf.test.Benchmark):\n"
            "    def benchmarkAdd(self):\n        pass\n",
            "tf-benchmark",
        ),
        ("print 'old'\n", "script"),
        ("import numpy\nprint('numpy', numpy.__version__)\n" + SUITE, "asv"),
        (SUITE + "if __name__ == '__main__':\n    print('Run this with asv.')\n", "asv"),
        ("try:\n    import a\nexcept ImportError:\n    pass\nelse:\n    def time_a(): pass", "asv"),
        ("def time_it():\n    pass\ntotal = sum(range(9))\nprint(total)\n", "script"),
        ("from .tools import work\nwork()\n", "script"),
        ("import tensorflow\n", "script"),
        ("def work():\n    pass\nRESULT = work()\n", "script"),
        ("def unused():\n    pass\nmodel = build()\nmodel.fit()\n", "script"),
        ("def test_model():\n    pass\nfor epoch in range(9):\n    train()\n", "script"),
        (UNITTEST + "if __name__ == '__main__':\n    unittest.main()\n", "script"),
        (UNITTEST + "unittest.main()\n", "script"),
        ("def plot(): pass\ndef train(): pass\nW = train()\nprint(W)\n", "script"),
        ("def plot(): pass\nprint(lib.work())\n", "script"),
        ("def plot(): pass\ndef filter_reads(): pass\nfilter_reads()\n", "script"),
        ("def track_progress(): return 1\nlib.work()\n", "script"),
        ("print(tf.config.list_physical_devices())\n" + SUITE, "asv"),
        (UNITTEST, "pytest"),
        (
            "import pytest\npytestmark = pytest.mark.slow()\ndf = load()\ndef test_a(): pass",
            "pytest",
        ),
        ("def test_a():\n    assert True\n", "definitions"),
        ("log = getLogger()\nSIZE = int('3')\n@cache\ndef work():\n    pass\n", "definitions"),
        ("print('loading')\nnp.random.seed(0)\nx = load()\ndef work(): return x", "definitions"),
        ("class Clock:\n    @property\n    def time_left(self): pass\n", "definitions"),
    ],
)
def test_guess(tmp_path, source, kind):
    (tmp_path / "common.py").write_text(SUITE.replace("Suite", "Base"))
    assert guess_kind(source, tmp_path / "given.py") == kind


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def work():\n    pass\n", "only defines things"),
        (
            "from .tools import work\nwork()\n",
            r"line 1 \(`from .tools import work`\) is a relative",
        ),
    ],
)
def test_what_cannot_be_timed_is_refused_unless_the_kind_is_given(tmp_path, source, cause):
    path = tmp_path / "given.py"
    path.write_text(source)
    with pytest.raises(InputError, match=cause):
        find_workloads([path])
    assert [file.kind for file in find_workloads([path], "script")] == ["script"]


def test_a_folder_is_its_benchmarks_or_else_its_tests(tmp_path):
    (tmp_path / "check_a.py").write_text("def test_a():\n    pass\n")
    assert [each.kind for each in find_workloads([tmp_path])] == ["pytest"]
    (tmp_path / "suite.py").write_text(SUITE)
    (found,) = find_workloads([tmp_path])
    assert (found.kind, found.notices[0].remedy) == ("asv", "For the rest, pass --kind pytest.")
    assert [each.kind for each in find_workloads([tmp_path], "pytest")] == ["pytest"]


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("from middle import Middle\nclass Mine(Middle): pass", "asv"),
        ("import base\nclass Mine(base.Suite): pass", "asv"),
        ("from base import *\nclass Mine(Suite): pass", "asv"),
        ("from .base import Plain\nclass Mine(Plain): pass", "definitions"),
        ("from base import Suite\nSuite().time_a()", "script"),
    ],
)
def test_cases_are_followed_into_local_modules(tmp_path, source, kind):
    (tmp_path / "base.py").write_text(SUITE + "class Plain: pass")
    (tmp_path / "middle.py").write_text("from base import Suite\nclass Middle(Suite): pass")
    assert guess_kind(source, tmp_path / "mine.py") == kind
