"""A real execution tells whether chance had a part in it, and a large slowdown takes one round."""

import pytest

from orchestrator.store.folder import load_run
from tests.measure.test_protection import ONCE, stored

SEEDED = {
    "nothing random": "import tempfile, numpy; tempfile.mkdtemp()",
    "python": "import random; random.seed(1); random.random(); random.Random(2).random()",
    "numpy": "import numpy as np\ndef f(): np.random.seed(1); np.random.rand()\nf()",
    "state": "import numpy, rich.style; numpy.random.RandomState(0).rand()",
    "generator": "from numpy.random import default_rng; default_rng(1).random()",
}
UNSEEDED = {
    "python": "import random; random.random()",
    "too late": "import random; random.random(); random.seed(1)",
    "again": "import random; random.seed(1); random.seed()",
    "bytes": "import os, random; random.Random(os.urandom(8)).random()",
    "bits": "import random; random.getrandbits(8)",
    "state": "import numpy; numpy.random.RandomState().rand()",
    "uuid": "import uuid; uuid.uuid4().int % 100",
    "instance": "import random; random.Random().random()",
    "numpy": "import numpy as np\ndef f(): np.random.rand()\nf()",
    "generator": "from numpy.random import default_rng; default_rng().random()",
}


@pytest.mark.parametrize(("scripts", "is_unseeded"), [(SEEDED, False), (UNSEEDED, True)])
def test_it_sees_which_generators_had_no_seed(verdiff, scripts, is_unseeded):
    names = [f"s{number}.py" for number in range(len(scripts))]
    for name, source in zip(names, scripts.values(), strict=True):
        verdiff.write(name, source)
    run = load_run(verdiff.compare(*names, *ONCE).folder)
    found = {each.case: each.is_unseeded for visit in run.visits for each in visit.samples}
    assert list(found.values()) == [is_unseeded] * len(scripts), found


@pytest.mark.parametrize("seeded", ["random.seed", "random.Random", "numpy.random.default_rng"])
def test_a_seed_from_the_clock_differs_between_the_sides(verdiff, seeded):
    verdiff.write("job.py", f"import numpy, random, time\n{seeded}(time.time_ns())")
    assert len(stored(verdiff.compare("job.py", *ONCE), "seeds")) == 2


@pytest.mark.parametrize(("seed", "is_one_round"), [("1", True), ("", False)])
def test_a_large_slowdown_of_seeded_work_takes_one_round(verdiff, seed, is_one_round):
    verdiff.write(
        "job.py",
        f"""
        import os, random
        def main():
            random.seed({seed})
            size = 30 if os.environ["TF_TEST_SIDE"] == "new" else 1
            sum(random.random() for _ in range(size * 500_000))
        main()
        """,
    )
    found = verdiff.compare("job.py").only
    assert (found["time"]["verdict"], found["time"]["rounds"] == 1) == ("slower", is_one_round)
    assert (found["lines"][0]["line"], found["lines"][0]["headlined"]) == (5, True)
    assert found["explanation"]


@pytest.mark.parametrize(("seed", "verdict"), [("1", "more"), ("", "inconclusive")])
def test_one_round_of_unseeded_work_says_nothing_of_memory(verdiff, seed, verdict):
    verdiff.write(
        "job.py",
        f"""
        import os, random
        random.seed({seed})
        data = b"x" * (200_000_000 if os.environ["TF_TEST_SIDE"] == "new" else 1000)
        """,
    )
    found = verdiff.compare("job.py", *ONCE).only
    assert found["memory"]["verdict"] == verdict
    assert "noise floor" not in found["memory"]["sentence"]


@pytest.mark.tensorflow
def test_a_models_weights_are_told_from_other_draws(verdiff):
    model = "import random, keras\nkeras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])\n"
    verdiff.write("a.py", model)
    verdiff.write("b.py", f"{model}random.randint(1, 9)")
    run = load_run(verdiff.compare("a.py", "b.py", *ONCE, sides=["tf2.22"] * 2).folder)
    samples = (each for visit in run.visits for each in visit.samples)
    found = {(each.case, each.is_unseeded, each.has_unseeded_model) for each in samples}
    assert found == {("a", False, True), ("b", True, True)}
