"""The *Why* of real comparisons, for kinds of slowdown whose cause is no one slower function."""

from tests.driving import side


def why(verdiff, library, script, *more):
    folder = verdiff.write("site-packages/lib.py", library).parent
    verdiff.write("script.py", script)
    sides = [side(TF_TEST_SIDE=which, PYTHONPATH=folder) for which in ("old", "new")]
    return verdiff.compare("script.py", *more, sides=sides).only["why"]


def test_two_methods_that_became_one_are_not_called_more_often(verdiff):
    library = """
        import os

        def fall_back():
            return sum(range(4_000_000))

        if os.environ["TF_TEST_SIDE"] == "old":
            class Flip:
                def call(self):
                    return sum(range(100_000))

            class Turn:
                def call(self):
                    return sum(range(100_000))
        else:
            class Base:
                def call(self):
                    return sum(range(100_000)) + fall_back()

            Flip = Turn = Base

        def run():
            for layer in (Flip(), Turn()) * 3:
                layer.call()
    """
    found = why(verdiff, library, "import lib\nlib.run()\n")
    assert found["text"].startswith("Base.call now calls fall_back, 6 times.")
    assert found["evidence"] == "counted"


def test_a_slower_start_method_and_a_warning_about_time_are_named(verdiff):
    library = """
        import multiprocessing, os, warnings
        IS_NEW = os.environ["TF_TEST_SIDE"] == "new"
        Pool = multiprocessing.get_context("spawn" if IS_NEW else "fork").Pool
        if IS_NEW:
            warnings.warn("Workers start slowly here")
    """
    script = """
        import lib
        TABLE = sum(range(5_000_000))

        if __name__ == "__main__":
            for _ in range(4):
                with lib.Pool(1) as pool:
                    print(pool.map(abs, [-1]))
    """
    text = why(verdiff, library, script)["text"]
    assert text.startswith("Child processes now start by `spawn` instead of `fork`")
    assert text.endswith("Only the slower side warns: “Workers start slowly here”")


def test_a_long_job_under_a_wrapper_that_its_steps_share_gets_its_cause(verdiff):
    """Keras's `fit` and `evaluate` share such a wrapper."""
    library = """
        import os

        def guarded(function):
            def wrapper():
                return function()
            return wrapper

        def check():
            return sum(range(120_000))

        @guarded
        def step():
            sum(range(60_000))
            if os.environ["TF_TEST_SIDE"] == "new":
                check()

        @guarded
        def evaluate():
            sum(range(60_000_000))
    """
    script = """
        import lib

        @lib.guarded
        def train():
            for step in range(2_000_000):
                lib.step()
            lib.evaluate()

        train()
    """
    assert "check" in why(verdiff, library, script, "--window", "1")["text"]


def test_a_long_jobs_steps_lead_though_its_start_up_lost_more_of_the_window(verdiff):
    library = """
        import os
        IS_NEW = os.environ["TF_TEST_SIDE"] == "new"

        def compile_all():
            return sum(range(60_000_000))

        def check():
            return sum(range(60_000))

        def fit(steps, first=[True]):
            if first.pop() and IS_NEW if first else False:
                compile_all()
            sum(range(60_000))
            if IS_NEW:
                check()
    """
    script = "import lib\nfor step in range(2_000_000):\n    lib.fit(step)\n"
    text = why(verdiff, library, script, "--window", "1")["text"]
    steps, _, startup = text.partition("Start-up has another cause:")
    assert ("check" in steps, "compile_all" in steps, "compile_all" in startup) == (
        True,
        False,
        True,
    )
