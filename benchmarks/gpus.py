"""Are the verdicts true on a GPU?

GPU_ENV names an environment with CuPy, JAX and PyTorch. GPU_KERAS names the interpreters of two
environments that have Keras 3 as well.
"""

import os
import subprocess
from collections.abc import Iterator

from benchmarks.running import SUBJECTS, Bench, Outcome, Row, count, estimate

_SUBJECTS = SUBJECTS / "gpu"


def _compare(bench: Bench, subject: str, ours: str, theirs: str, *options: str) -> Outcome:
    """Compares GPU_ENV with itself, under one variable on each side."""
    env = os.environ.get("GPU_ENV", "cupy-cuda13x jax[cuda13] torch")
    sides = [f"{env} env:{variable}" for variable in (ours, theirs)]
    name = f"{subject}-{theirs.replace('=', '-')}"
    return bench.compare(name, sides, _SUBJECTS / f"{subject}.py", "--no-profile", *options)


def planted(bench: Bench) -> Iterator[Row]:
    for repeats, verdict in ((10, "same"), (11, "slower")):
        run = _compare(bench, "cupy_suite", "TF_REPEATS=10", f"TF_REPEATS={repeats}")
        found = count(run.comparisons, verdict)
        measured = "; ".join(estimate(each["time"]) for each in run.comparisons)
        yield Row(
            f"CuPy benchmarks that only dispatch, {repeats} products against 10: `{verdict}`",
            f"{found} of {len(run.comparisons)}: {measured}",
            "all",
            found == len(run.comparisons),
        )


def dispatched(bench: Bench) -> Iterator[Row]:
    trials = (("cupy", 50, "same"), ("torch", 55, "slower"), ("jax", 100, "slower"))
    for library, repeats, verdict in trials:
        run = _compare(bench, f"{library}_products", "TF_REPEATS=50", f"TF_REPEATS={repeats}")
        loops = (
            each for each in run.comparisons[0]["statements"] if each["end_line"] > each["line"]
        )
        time = next(loops)["time"]
        yield Row(
            f"A {library} script's loop that only dispatches, {repeats} products against 50",
            f"`{time['verdict']}`, {estimate(time)} of {time['baseline_seconds']:.2f} s; "
            f"the body {estimate(run.timing)}",
            f"`{verdict}`",
            time["verdict"] == verdict,
        )


def devices(bench: Bench) -> Iterator[Row]:
    trials = (
        ("jax_products", "CUDA_VISIBLE_DEVICES=-1", "cpu", "JAX loses its GPU"),
        ("in_a_child", "TF_SIDE=2", "gpu", "Only a child process uses the GPU"),
        ("graph_capture", "TF_SIDE=2", "gpu", "A CUDA graph is captured across statements"),
        ("lists_gpus", "TF_SIDE=2", "cpu", "A script only lists the GPUs"),
    )
    for subject, variable, expected, what in trials:
        run = _compare(bench, subject, "TF_SIDE=1", variable, "--budget", "10")
        device = run.comparisons[0]["device"] or {}
        seen = (device.get("env"), device.get("lost_gpu"))
        yield Row(
            what,
            f"`{device.get('baseline')}`, `{device.get('env')}`. {device.get('reason') or ''}",
            f"`{expected}` on the second side",
            seen == (expected, subject == "jax_products"),
        )


def long_fit(bench: Bench, backend: str = "jax") -> Iterator[Row]:
    """The second side has twice the layers, so that the sides' steps differ."""
    script, pythons = _SUBJECTS / "long_fit.py", os.environ["GPU_KERAS"].split()
    sides, by_hand = [], []
    for python, layers in zip(pythons, ("6", "12"), strict=True):
        own = {"KERAS_BACKEND": backend, "TF_LAYERS": layers}
        sides.append(" ".join([python, *(f"env:{name}={value}" for name, value in own.items())]))
        variables = os.environ | own | {"TF_BY_HAND": "1", "TF_EPOCHS": "5"}
        by_hand.append(float(subprocess.check_output([python, script], env=variables)))
    run = bench.compare(f"fit-{backend}", sides, script, "--no-profile", "--quick", "--window", "3")
    step = run.comparisons[0]["steps"]["per_step"]
    found = step["baseline_seconds"], step["seconds"]
    yield Row(
        f"A step of a long Keras `fit` on {backend}",
        f"{1e3 * found[0]:.2f} → {1e3 * found[1]:.2f} ms, {estimate(step)}",
        f"within 10% of {1e3 * by_hand[0]:.2f} → {1e3 * by_hand[1]:.2f} ms by hand",
        all(abs(ours / true - 1) < 0.1 for ours, true in zip(found, by_hand, strict=True)),
    )
