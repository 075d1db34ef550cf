"""From a returned value, through its description, to a verdict."""

import collections
import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.outputs import compare_outputs
from orchestrator.model.sample import Sample
from orchestrator.report.wording import sentence
from orchestrator.worker.readings.outputs import describe

Pair = collections.namedtuple("Pair", "loss accuracy")


@dataclasses.dataclass
class Fit:
    slope: float


def rounds(env, values):
    stored = (json.loads(json.dumps(describe(value), allow_nan=False)) for value in values)
    return [Sample(case="c", env=env, round=n, result=found) for n, found in enumerate(stored)]


def compare(old, new):
    return compare_outputs(rounds("old", [old] * 3), rounds("new", [new] * 3))


def noise(size, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(size).astype(dtype)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (3, 3.0),
        (0.1 + 0.2, 0.3),
        (float("nan"), np.float32("nan")),
        (float(np.float32(0.7)), float(np.float32(0.700001))),
        (np.float32(1e-8), np.float32(-3e-8)),
        (10**5000, 10**5000),
        ("naïve \ud800", "naïve \ud800"),
        ("text", b"text"),
        ([1, 2], (1, 2)),
        (Pair(1, 2), (1, 2)),
        ([1.0, 2.0], np.array([1.0, 2.0])),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
        (list(range(5000)), np.arange(5000, dtype="int32")),
        ({"a": 1, "b": {2, 3}}, {"b": {3, 2}, "a": 1}),
        (noise(1000, "float64"), noise(1000)),
        (noise((300, 200)).T, np.ascontiguousarray(noise((300, 200)).T)),
        (noise(1000, "float16"), noise(1000, "float16") * np.float16(1.001)),
        (np.zeros((0, 3)), np.zeros((0, 3))),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 9], mask=[0, 1])),
        ([noise(50, seed=n) for n in range(99)], [noise(50, seed=n) * 1.000001 for n in range(99)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_equal(old, new):
    assert compare(old, new).verdict == "equal"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (3, 4),
        (10**6 + 0.0, 10**6 + 1.0),
        (2**62, 2**62 + 1),
        (10**5000, 10**5000 + 1),
        (1.0, 1.00001),
        (True, False),
        (1.0, float("nan")),
        (float("inf"), -float("inf")),
        (1 + 2j, 1 - 2j),
        (1, None),
        (1, "1"),
        ("a" * 500 + "b", "a" * 500 + "c"),
        ([1e9, 0.5], [1e9, 0.7]),
        ([], [1]),
        ({"a": 1}, {"b": 1}),
        (Fit(1.0), Fit(2.0)),
        (np.ones((2, 3)), np.ones((3, 2))),
        (np.array(["a", "b"]), np.array(["a", "c"])),
        (noise(100) * 1e-9, noise(100) * 2e-9),
        (np.arange(10**5) + 2**60, changed(np.arange(10**5) + 2**60, 777, 2**60 + 778)),
        (noise(10**5), changed(noise(10**5), 777, np.nan)),
        (noise(10**5), changed(noise(10**5), [777, 778], noise(10**5)[[778, 777]])),
        (list(range(5000)), [*range(777), 0, *range(778, 5000)]),
        ([noise(5)] * 99, [noise(5)] * 70 + [noise(5) * 1.1] + [noise(5)] * 28),
        ([{"n": n} for n in range(500)], [{"n": n + (n == 400)} for n in range(500)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_differs(old, new):
    assert compare(old, new).verdict == "differs"


def test_the_largest_difference_is_named():
    old = {"y": np.array([[1.0, 2.0], [3.0, 4.0]])}
    new = {"y": np.array([[1.1, 2.0], [3.5, 4.0]])}
    assert sentence(compare(old, new)) == (
        "The largest difference is 0.5: result['y'][1, 0] was 3 and is 3.5."
    )


def test_one_changed_element_in_a_million_is_noticed_wherever_it_is():
    old = noise(10**6)
    for index in np.random.default_rng(1).integers(10**6, size=12):
        new = changed(old, index, old[index] + 0.2)
        assert compare_outputs(rounds("a", [old]) * 2, rounds("b", [new]) * 2).verdict == "differs"


def test_another_order_of_summation_is_within_the_tolerance():
    left, right = noise((200, 2000)), noise((2000, 200), seed=1)
    exact = (left.astype("float64") @ right.astype("float64")).astype("float32")
    output = compare(left @ right, exact)
    assert output.verdict == "equal"
    assert "largest difference" in sentence(output)


def test_a_result_that_varies_between_rounds_is_unchecked():
    output = compare_outputs(rounds("old", [1.0, 1.0]), rounds("new", [2.0, 3.0]))
    assert output.verdict == "unchecked"
    assert "two rounds of new" in sentence(output)


def test_one_round_cannot_show_a_difference():
    assert compare_outputs(rounds("old", [1.0]), rounds("new", [2.0])).verdict == "unchecked"


@pytest.mark.parametrize("value", [None, object(), [object()], (n for n in range(3))])
def test_nothing_comparable_is_unchecked(value):
    assert compare(value, value).verdict == "unchecked"


def test_an_object_beside_numbers_does_not_hide_them():
    assert compare([object(), 1], [object(), 2]).verdict == "differs"
    output = compare([object(), 1], [object(), 1])
    assert output.verdict == "unchecked"
    assert "could not be compared" in sentence(output)


def test_a_small_part_after_the_listed_ones_is_not_hidden_by_large_ones():
    def figures(accuracy):
        return {f"{n:03}": np.float32(accuracy if n == 150 else 1e9 + n) for n in range(300)}

    assert compare(figures(0.5), figures(0.52)).verdict == "differs"
    assert compare(figures(0.5), figures(0.500001)).verdict == "equal"


@pytest.mark.parametrize(
    "value",
    [["a"] * 20_000, [*["a"] * 20, object()], np.broadcast_to(1.0, (10**5, 10**5))],
    ids=["many parts", "a late object", "only sampled"],
)
def test_a_result_that_was_not_compared_in_full_is_not_equal(value):
    samples = rounds("old", [value]) * 2
    assert compare_outputs(samples, samples).verdict == "unchecked"


def test_a_damaged_description_is_unchecked():
    samples = [Sample(case="c", env="e", round=0, result={"leaves": 3})]
    assert compare_outputs(samples, samples).verdict == "unchecked"


def test_a_value_that_raises_or_contains_itself_is_still_described():
    class Symbolic:
        def numpy(self):
            raise NotImplementedError

    loop = [1]
    loop += [loop, loop, Symbolic()]
    assert [leaf["kind"] for leaf in describe(loop)["leaves"]] == ["numbers", *["opaque"] * 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: noise(10**6, "float64"),
        lambda: [noise(1000, "float64")] * 5000,
        lambda: {"é" * 500 + str(n): "é" * 500 for n in range(100)},
        lambda: np.broadcast_to(1.0, (10**6, 10**6)),
        lambda: range(10**12),
        lambda: np.full(1000, 1e308),
    ],
)
def test_a_description_is_small(make):
    assert len(json.dumps(describe(make()), allow_nan=False)) < 8000


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
        lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner),
    )
)
def test_a_value_equals_itself(value):
    assert compare([value, 1], [value, 1]).verdict == "equal"
