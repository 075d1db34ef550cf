"""What stands for the user's data in a reproducer, on real NumPy and pandas."""

import ast
import types

import numpy as np
import pandas as pd
import pytest

from orchestrator.model.scenes import Scene, Scenes
from orchestrator.reduction.drafting import draft
from orchestrator.reduction.sketch import Sketch, parts
from orchestrator.worker.probes.scenes.history import Event, History
from orchestrator.worker.probes.scenes.kinds import Kinds
from orchestrator.worker.probes.scenes.recipe import Recipe, Sources
from orchestrator.worker.probes.scenes.sites import Site, Statement

RNG = np.random.RandomState(1)


def rebuilt(value):
    """Returns the stand-in for a value, and the code that makes it."""
    site = Site("call", "{0}", 1, Statement("job.py", range(1, 2)))
    recipe = Recipe(History(Kinds([], "job.py")), Sources(), float("inf"), 1)
    scene = Scene.model_validate(recipe.of_operation(Event(site, [value], None, 1), None))
    program = draft(Sketch(kind="output", code="", imports={}), scene, Scenes(), 1, 0)
    setup, measured = parts(program.tree())
    code = ast.unparse(ast.Module([*setup[1:], *measured], []))  # it stays in this folder
    module = types.ModuleType("stand_in")
    vars(module).update({name: __import__(spec) for name, spec in program.imports.items()})
    exec(code, vars(module))
    return module.result, code


@pytest.mark.parametrize(
    "value",
    [
        RNG.normal(3, 2, (40, 5)).astype("float32"),
        RNG.randint(0, 7, (40, 2, 6)).astype("uint8"),
        RNG.rand(300) < 0.1,
        np.asfortranarray(RNG.rand(30, 7)),
        np.array(["ab", "cd", "ef"] * 9),
        np.zeros((0, 3)),
    ],
)
def test_an_array_keeps_its_shape_kind_and_layout(value):
    made, _ = rebuilt(value)
    assert (made.shape, made.dtype.kind) == (value.shape, value.dtype.kind)
    assert made.flags.f_contiguous == value.flags.f_contiguous
    assert value.dtype.kind == "U" or made.dtype == value.dtype


def test_sparsity_gaps_and_order_are_kept():
    sparse, _ = rebuilt(RNG.rand(200, 50) * (RNG.rand(200, 50) < 0.1))
    assert (sparse != 0).mean() == pytest.approx(0.1, abs=0.03)
    gapped, _ = rebuilt(np.where(RNG.rand(5000) < 0.2, np.nan, RNG.normal(size=5000)))
    assert np.isnan(gapped).mean() == pytest.approx(0.2, abs=0.03)
    ordered, _ = rebuilt(np.sort(RNG.rand(500)))
    assert (np.diff(ordered) >= 0).all()


def test_a_frame_keeps_its_types_and_distinct_values_and_none_of_its_rows():
    frame = pd.DataFrame(
        {
            "salary": RNG.randint(73311, 81234, 600),
            "age": np.arange(600) % 53 + 19,
            "town": [f"Vaduz{n % 20}" for n in range(600)],
            "hired": pd.date_range("1984-03-17", periods=600),
        }
    )
    made, code = rebuilt(frame)
    assert [each.kind for each in made.dtypes] == [each.kind for each in frame.dtypes]
    assert made["town"].nunique() == 20
    assert not [each for each in ("73", "81", "19", "72", "Vaduz", "1984") if each in code]


def test_a_few_whole_numbers_are_not_copied():
    made, code = rebuilt(np.array([81234, 73311]))
    assert made.shape == (2,)
    assert "81" not in code
    assert "73" not in code
