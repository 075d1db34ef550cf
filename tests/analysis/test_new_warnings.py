import pytest

from orchestrator.analysis.new_warnings import MOST_KEPT, distinct, given, new_warnings, warning_in


@pytest.mark.parametrize(
    ("line", "category"),
    [
        ("/a b/orm.py:12: SAWarning: it is slow", "SAWarning"),
        ("WARNING:tensorflow:it is slow", "tensorflow"),
        ("WARNING: it is slow", "log"),
        ("2024-01-02 03:04:05,678 - lib.io - WARNING - it is slow", "log"),
        ("2024-01-02 03:04:05.678901: W tensorflow/core/op.cc:12] it is slow", "log"),
        ("W0000 00:00:1700000000.123456   4242 op.cc:12] it is slow", "log"),
        ("[W102 03:04:05.678 op.cpp:12] Warning: it is slow", "log"),
        ("[LightGBM] [Warning] it is slow", "log"),
    ],
)
def test_the_forms_of_a_warning(line, category):
    assert warning_in(line) == given(category, "it is slow")


@pytest.mark.parametrize(
    "line", ["jane,WARNING,3", "no warning: all is well", "WARNINGS 3", "I0000 00:00 a.cc:1] hello"]
)
def test_other_lines_are_none(line):
    assert warning_in(line) is None


def new(baseline, env):
    sides = ([[given("log", text) for text in run] for run in side] for side in (baseline, env))
    return [each.message for each in new_warnings(*sides)]


def test_other_numbers_paths_or_a_few_words_make_no_new_warning():
    old = "5 out of the last 5 calls to <function f at 0x7f01> in /old/lib/a.py triggered retracing"
    now = "6 out of the last 9 calls to <function f at 0x7fab> in /new/lib/b.py caused retracing"
    assert new([[old]], [[now]]) == []


def test_a_warning_is_new_if_most_executions_give_it_and_the_baseline_never():
    assert new([[], ["rare"]], [["rare", "usual", "once"], ["rare", "usual"]]) == ["usual"]


def test_noise_is_left_out_and_deprecations_come_last():
    said = [
        "this function is deprecated",
        "Unable to register cuDNN factory",
        "a file was opened",
        "Using a while_loop for converting Unique",
        "this layer will destroy the mask",
    ]
    assert new([[]], [said]) == [said[4], said[3], said[2], said[0]]


def test_nothing_is_new_beside_more_warnings_than_were_kept():
    many = distinct(given("log", "a" * n) for n in range(2, 390))
    assert len(many) == MOST_KEPT
    assert new_warnings([many], [[given("log", "another")]]) == []
    assert len(new_warnings([[]], [many])) == 10
