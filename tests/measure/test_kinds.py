import pytest

from orchestrator.measure.kinds import guess_kind

SUITE = "class Suite:\n    def time_a(self):\n        pass\n"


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
    ],
)
def test_guess(source, kind):
    assert guess_kind(source) == kind
