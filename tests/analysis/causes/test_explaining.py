"""Exact answers from made-up profiles, and what holds for any profile."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.profile import Overhead, Profile
from orchestrator.report.wording import sentence

MS = 1_000_000


def profile(tree, overhead=0, python="3.11.7", counters=None):
    """`tree` maps "path:name" to (calls, own nanoseconds, subtree). A path without .py is C."""
    files, functions, tallies, edges = [], [], {}, {}

    def index(text):
        path, name = text.split(":")
        file = {"path": path, "origin": "library" if path.endswith(".py") else "native"}
        if file not in files:
            files.append(file)
        if (files.index(file), 1, name) not in functions:
            functions.append((files.index(file), 1, name))
        return functions.index((files.index(file), 1, name))

    def add(rows, key, row):
        rows[key] = [a + b for a, b in zip(rows.get(key, [0] * 4), row, strict=True)]

    def walk(text, calls, own, children, stack):
        this = index(text)
        own += overhead * (calls + sum(child[0] for child in children.values()))
        total = own + sum(walk(name, *child, [*stack, this]) for name, child in children.items())
        outer = this not in stack
        add(tallies, this, [calls, calls * outer, own, total * outer])
        if stack:
            add(edges, (stack[-1], this), [calls, calls, own, total])
        return total

    walk(":<case>", 1, 0, tree, [])
    files[0]["origin"] = "generated"
    section = {
        "tallies": [(key, *row) for key, row in tallies.items()],
        "edges": [(*key, *row) for key, row in edges.items()],
        "counters": counters or {},
    }
    return Profile(
        calls=1,
        python=python,
        files=files,
        functions=functions,
        sections=[section],
        overhead=Overhead(python_callee=overhead, python_caller=overhead),
    )


def run(**children):
    return {"a.py:run": (1, MS, {f"a.py:{name}": (*c, {}) for name, c in children.items()})}


def slower(old, new):
    return Timing(verdict="slower", ratio=new / old, baseline_seconds=old, seconds=new)


def shares(explanation):
    return {cause.function: round(cause.share, 2) for cause in explanation.causes}


def test_overhead_is_taken_out_of_the_shares():
    old = profile(run(leaf=(1, MS), tiny=(10, 1000)), overhead=200)
    new = profile(run(leaf=(1, 8 * MS), tiny=(30_010, 3 * MS + 1000)), overhead=200)
    explanation = explain(old, new, slower(0.002, 0.012))
    assert explanation.causes[0].function == "a.py:leaf"
    assert [cause.share for cause in explanation.causes[:2]] == pytest.approx([0.7, 0.3], abs=0.1)


def test_drift_between_the_two_profiles_is_taken_out():
    old = profile(run(steady=(1, 50 * MS), leaf=(1, MS)))
    on_a_slow_day = {"a.py:steady": (1, 100 * MS, {}), "a.py:leaf": (1, 22 * MS, {})}
    new = profile({"a.py:run": (1, 2 * MS, on_a_slow_day)})
    assert shares(explain(old, new, slower(0.052, 0.062))) == {"a.py:leaf": 1.0}


def test_a_slower_interpreter_is_not_blamed_on_the_costliest_function():
    old = profile(run(big=(1, 90 * MS), **{f"f{n}": (1, MS) for n in range(9)}), python="3.8.1")
    small = {f"f{n}": (1, 1_300_000) for n in range(9)}
    new = profile(run(big=(1, 117 * MS), **small), python="3.7.4")
    explanation = explain(old, new, slower(0.1, 0.13))
    assert explanation.causes == []
    assert explanation.weak
    assert explanation.unexplained == 1
    assert "Python 3.8.1 → 3.7.4" in sentence(explanation)


def test_a_change_that_the_profiles_do_not_show_has_no_cause():
    same = profile(run(leaf=(1, 50 * MS)))
    explanation = explain(same, same, slower(0.05, 0.1))
    assert (explanation.causes, explanation.enclosing) == ([], None)
    said = "No cause was found: under the profiler the ratio was 1.00×, not 2.00×; no function"
    assert sentence(explanation).startswith(said)


def test_a_change_that_a_quick_moment_hid_from_the_profile_shows_in_a_share():
    old = profile(run(steady=(1, 80 * MS), leaf=(1, 20 * MS)))
    new = profile(run(steady=(1, 60 * MS), leaf=(1, 40 * MS)))
    assert list(shares(explain(old, new, slower(0.1, 0.133)))) == ["a.py:leaf"]
    jitter = profile(run(steady=(1, 75 * MS), leaf=(1, 25 * MS)))
    assert explain(old, jitter, slower(0.1, 0.3)).causes == []


def test_a_difference_within_a_functions_own_noise_is_not_a_cause():
    old = profile(run(jittery=(1, 200 * MS), step=(1, MS)))
    new = profile(run(jittery=(1, 240 * MS), step=(16, 16 * MS)))
    assert explain(old, new, slower(0.202, 0.257)).causes[0].function == "a.py:jittery"
    errors = [([function.name for function in old.functions].index("jittery"), 0.08)]
    old, new = (side.model_copy(update={"errors": errors}) for side in (old, new))
    explanation = explain(old, new, slower(0.202, 0.257))
    assert "now calls step 16 times" in sentence(explanation.causes[0])
    assert "a.py:jittery" not in shares(explanation)
    assert explanation.unexplained == pytest.approx(40 / 55)


def test_a_renamed_extension_module_is_one_row():
    old = profile({"core/s.py:run": (1, MS, {"_internal:TF_Run_wrapper": (1, 9 * MS, {})})})
    new = profile({"tf/s.py:run": (1, 5 * MS, {"tf._session:TF_Run_wrapper": (1, 9 * MS, {})})})
    explanation = explain(old, new, slower(0.010, 0.014))
    assert [(row.function, row.presence) for row in explanation.functions] == [
        ("tf/s.py:run", "both"),
        ("tf._session:TF_Run_wrapper", "both"),
    ]
    assert (explanation.python_change, explanation.native_change) == pytest.approx((0.004, 0))


def test_two_methods_of_one_name_stay_apart_through_a_move():
    old = profile({"x/ops.py:A.get": (2, 2 * MS, {}), "x/ops.py:B.get": (5, 5 * MS, {})})
    new = profile({"y/ops.py:B.get": (5, 5 * MS, {}), "y/ops.py:A.get": (8, 8 * MS, {})})
    rows = explain(old, new, slower(0.007, 0.013)).functions
    assert [(row.qualified_name, row.baseline_calls, row.calls) for row in rows] == [
        ("A.get", 2, 8),
        ("B.get", 5, 5),
    ]


def test_retracing_is_named():
    old = profile(run(step=(1, MS)), counters={"tf.function traces": 0, "Sessions created": 1})
    new = profile(run(step=(1, 9 * MS)), counters={"tf.function traces": 3, "Sessions created": 1})
    explanation = explain(old, new, slower(0.002, 0.010))
    assert "(retracing) per call of the case: tf.function traces 0 → 3." in sentence(explanation)
    assert len(explanation.counters) == 2
    assert "retracing" in sentence(explain(old, new, Timing(verdict="inconclusive")))


def test_the_exit_is_not_called_a_line():
    old, new = (
        profile({"job.py:<statement>": (1, MS, run(flush=(calls, calls * MS)))}) for calls in (1, 9)
    )
    explanation = explain(old, new, slower(0.003, 0.011), exit_line=1)
    assert explanation.causes[0].path[0] == "job.py at exit"
    assert sentence(explain(old, new, slower(1, 2), line=1, exit_line=1)).startswith("The exit ")


def test_empty_profiles_explain_nothing():
    explanation = explain(Profile(calls=0), Profile(calls=0), Timing(verdict="slower"))
    assert explanation.weak
    assert not explanation.causes


def test_a_damaged_profile_is_refused():
    damaged = profile(run(leaf=(1, MS))).model_dump()
    damaged["functions"] = damaged["functions"][:1]
    with pytest.raises(ValidationError, match="does not list"):
        Profile(**damaged)


NAMES = st.sampled_from(
    [
        "a.py:f",
        "a.py:g",
        "b.py:f",
        "a.py:A.g",
        "a.py:d.<locals>.wrapper",
        "a.py:f.<locals>.<genexpr>",
    ]
) | st.sampled_from(["builtins:next", "ext:Run", "a.py:<lambda>", "_thread:lock.acquire"])
TREES = st.recursive(
    st.just({}),
    lambda trees: st.dictionaries(
        NAMES, st.tuples(st.integers(1, 50), st.integers(0, 9 * MS), trees), max_size=4
    ),
    max_leaves=15,
)


def frames(frame):
    return [frame, *(inner for child in frame.children for inner in frames(child))]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    TREES, TREES, st.sampled_from([0.5, 1.0, 3.0]), st.sampled_from(["slower", "faster", "same"])
)
def test_any_two_profiles_give_a_coherent_explanation(old, new, ratio, verdict):
    timing = Timing(verdict=verdict, baseline_seconds=1.0, seconds=ratio)
    explanation = explain(profile(old, 50), profile(new, 50), timing)
    assert explanation == explain(profile(old, 50), profile(new, 50), timing)
    assert sentence(explanation)
    assert verdict != "same" or not explanation.causes
    assert all(0 < cause.share <= 1 + 1e-9 for cause in explanation.causes)
    if explanation.unexplained is not None:
        explained = sum(cause.share for cause in explanation.causes if not cause.within)
        assert explained + explanation.unexplained == pytest.approx(1, abs=1e-5)
    if explanation.flame:
        assert explanation.python_change + explanation.native_change == pytest.approx(ratio - 1)
        for frame in frames(explanation.flame):
            assert math.isfinite(frame.seconds)
            assert sum(child.seconds for child in frame.children) <= frame.seconds * (1 + 1e-9)


@pytest.mark.parametrize(("threshold", "named"), [(0.05, "a.py:validate"), (0.2, None)])
def test_a_slowdown_that_gains_hide_is_named_only_if_it_matters(threshold, named):
    old = profile({"a.py:run": (1, MS, {"a.py:work": (1, 99 * MS, {})})})
    calls = {"a.py:work": (1, 89 * MS, {}), "a.py:validate": (1, 10 * MS, {})}
    new = profile({"a.py:run": (1, MS, calls)})
    hidden = explain(old, new, Timing(verdict="same", ratio=1, threshold=threshold)).hidden
    assert (hidden and hidden.function) == named


@pytest.mark.parametrize(("steady", "is_weak"), [(100, False), (80, True)])
def test_a_cause_that_the_profiler_overstates_is_not_taken_to_be_cancelled(steady, is_weak):
    old = profile(run(steady=(1, 100 * MS), leaf=(1, MS)))
    new = profile(run(steady=(1, steady * MS), leaf=(31, 31 * MS)))
    explanation = explain(old, new, slower(0.1, 0.108))
    assert explanation.causes[0].evidence.calls == (1, 31)
    assert ("cancelling" in explanation.doubts) == is_weak
