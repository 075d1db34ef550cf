import pytest

from orchestrator.analysis.native import compare_native
from orchestrator.model.diagnosis import NativeTimes

SIN = "Eigen::TensorAssignOp<A, Eigen::TensorCwiseUnaryOp<Eigen::internal::scalar_sin_op<float> > >"


def changes(old, new, resolution=0.0):
    found = compare_native(*(NativeTimes(seconds=s, resolution=resolution) for s in (old, new)))
    return [(change.name, change.baseline_seconds, change.seconds) for change in found]


def test_largest_changes_come_first_whichever_way_they_go():
    assert changes({"Add": 1, "Gone": 5, "Same": 9}, {"Add": 3, "New": 1, "Same": 9}) == [
        ("Gone", 5, 0),
        ("Add", 1, 3),
        ("New", 0, 1),
    ]


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("MatMul", "_MklMatMul", "MatMul → _MklMatMul"),
        ("Conv2D", "_MklNativeConv2D", "Conv2D → _MklNativeConv2D"),
        ("Add", "AddV2", "Add → AddV2"),
        ("collect.isra.0", "collect.constprop.3.cold", "collect"),
        ("memcpy@GLIBC_2.2.5", "memcpy@@GLIBC_2.14", "memcpy"),
        ("absl::lts_2020::Mutex::Lock", "absl::lts_2023::Mutex::Lock", "absl::Mutex::Lock"),
        ("a::Pool<tensorflow::Env>::Run", "a::Pool<tsl::Env, B<2> >::Run", "a::Pool::Run"),
        ("tensorflow::BFC::Free", "tsl::BFC::Free", "tensorflow::BFC::Free → tsl::BFC::Free"),
        (
            "std::_Function_handler<void (a, b), ns::Run(int, long)>::_M_invoke",
            "ns::Run",
            "ns::Run",
        ),
        (
            f"std::_Function_handler<void (), Eigen::internal::TensorExecutor<{SIN}> >::_M_invoke",
            f"Eigen::internal::EvalRange<{SIN}>::run",
            "Eigen expression (scalar_sin_op)",
        ),
    ],
)
def test_one_thing_under_two_names_is_one_row(old, new, name):
    assert changes({old: 1}, {new: 2}) == [(name, 1, 2)]


def test_different_things_stay_apart():
    names = ["Conv2D", "Conv3D", "A::operator<", "A::operator<<", "A::operator()", "B::operator()"]
    found = changes(dict.fromkeys(names, 1), dict.fromkeys(names, 2))
    assert {name for name, *_ in found} == set(names)


def test_a_difference_of_a_few_samples_is_noise():
    assert changes({"f": 10, "g": 100}, {"f": 15, "g": 200}, resolution=1) == [("g", 100, 200)]


def test_a_side_that_gave_nothing_is_not_a_change():
    assert changes({}, {"MatMul": 1}) == []


def test_at_most_fifteen():
    assert len(changes({"Op": 1}, {f"Op{n}": 1 for n in range(40)})) == 15
