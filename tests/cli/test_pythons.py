"""A Python alone is an environment, and a change between two of them is all Python's."""

import sys

OURS = f"{sys.version_info.major}.{sys.version_info.minor}"
BENCH = """
    import sys

    def track_cost():
        return 1 if sys.version_info < (3, 8) else 4

    def time_sum():
        sum(range(2000))
"""


def test_where_only_python_differs_all_of_the_change_is_its_own(verdiff):
    verdiff.write("bench.py", BENCH)
    outcome = verdiff.compare("bench.py", "--quick", sides=["python=3.7", f"python={OURS}"])
    names = [each["name"] for each in outcome.summary["environments"]]
    assert names == ["python3.7", f"python{OURS}"]
    assert "all of any change is Python's" in " ".join(outcome.stdout.split())
    assert outcome.cases["bench.time_sum"]["interpreter"] is None


def test_with_another_difference_it_is_not(verdiff):
    verdiff.write("bench.py", BENCH)
    outcome = verdiff.compare("bench.py", "--quick", sides=["python=3.7", f"python={OURS} env:A=1"])
    assert "is Python's" not in " ".join(outcome.stdout.split())
    assert outcome.cases["bench.time_sum"]["interpreter"]


def test_blame_names_python(verdiff):
    verdiff.write("bench.py", BENCH.partition("def time_sum")[0])
    ends = ["--good", "python=3.7", "--bad", f"python={OURS}"]
    outcome = verdiff.run("blame", "bench.py", *ends, "--out", "out")
    assert outcome.code == 0, outcome.stderr
    assert outcome.summary["blame"]["culprits"] == ["python"]
