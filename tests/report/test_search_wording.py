import pytest

from orchestrator.model.case import Region
from orchestrator.model.estimate import Estimate
from orchestrator.model.search import (
    BisectChange,
    BisectResult,
    BisectStep,
    BlameResult,
    BlameShare,
)
from orchestrator.report.formatting import format_estimate
from orchestrator.report.wording import as_json, sentence
from orchestrator.report.wording.search import fault

SLOWER = Estimate(verdict="slower", ratio=1.5, low=1.4, high=1.6)
MORE = Estimate(verdict="more", delta_mb=57.12345, low=55, high=59)
WHAT = "the slowdown from old to new, which is 1.50× (1.40–1.60)."


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"among": ["a", "b"]}, f"stopped before it found what carries {WHAT} It lies among a, b."),
        ({"finished": True, "failure": "Oops."}, f"shown to carry {WHAT} A hybrid failed: Oops."),
        (
            {
                "shares": [BlameShare(names=["a"], good=[None], bad=["2"], share=0.8)],
                "rest": SLOWER,
            },
            f"a (absent → 2) carries 80% of {WHAT} The other differences also matter, at 1.50×",
        ),
    ],
)
def test_blame_says_how_far_it_got(facts, expected):
    assert expected in sentence(BlameResult(ends=("old", "new"), whole=SLOWER, **facts))


def test_ends_that_are_the_wrong_way_round_say_so():
    whole, region = Estimate(verdict="less", delta_mb=-20), Region(line=3, end_line=3)
    result = BlameResult(case="job", region=region, metric="memory", ends=("a", "b"), whole=whole)
    assert sentence(result) == (
        "job, line 3 is not heavier on memory on b than on a but the reverse, −20.0 MB. "
        "Swap --good and --bad to search that."
    )


def test_megabytes_never_pass_for_a_ratio():
    step = BisectStep(version="2", against="1", outcome="bad", estimate=MORE)
    (row,) = as_json(BisectResult(status="range", steps=[step]))["steps"]
    assert [row[key] for key in ("ratio", "low", "high", "delta_mb")] == [None, None, None, 57.123]
    assert format_estimate(MORE) == "–"


def test_the_latest_release_says_that_it_needed_another_python():
    latest = BisectStep(version="3", against="1", outcome="bad", python="3.9", against_python="3.7")
    result = as_json(BisectResult(status="range", whole=SLOWER, latest=latest))
    caveat = "That includes the step from Python 3.7 to 3.9."
    assert result["sentence"].endswith(f"The latest release, 3, still has it. {caveat}")
    assert result["latest"]["reason"] == caveat


def culprit(name, share, ratio):
    estimate = Estimate(verdict="slower", ratio=ratio)
    return BlameShare(names=name.split(), good=["1"], bad=["2"], share=share, estimate=estimate)


@pytest.mark.parametrize(("ratio", "words", "share"), [(1.47, "94%", 0.94), (2.3, "all", 1)])
def test_no_part_has_a_larger_ratio_than_the_whole(ratio, words, share):
    result = BlameResult(ends=("old", "new"), whole=SLOWER, shares=[culprit("a", 0.94, ratio)])
    assert sentence(result) == f"a (1 → 2) carries {words} of {WHAT}"
    assert as_json(result)["shares"][0]["share"] == share


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([culprit("keras", 0.94, 1.47)], "keras (1 → 2)."),
        ([culprit("a b c d e", 1, 1.5)], "a, b, c and 2 more, together."),
        (
            [culprit("a", 0.6, 1.3), culprit("python", 0.4, 1.2)],
            "a (1 → 2), 60% of it; Python (1 → 2), 40% of it.",
        ),
    ],
)
def test_the_fault_is_a_few_words(shares, expected):
    assert fault(BlameResult(ends=("old", "new"), whole=SLOWER, shares=shares)) == expected


@pytest.mark.parametrize(
    ("part", "words"),
    [({"region": Region(line=7, end_line=7)}, "in line 7"), ({"per_step": True}, "for a step")],
)
def test_a_figure_of_a_part_says_so(part, words):
    step = BisectChange(last_good="1", first_bad="2", versions=("1", "2"), estimate=SLOWER)
    result = BisectResult(status="found", whole=SLOWER, changes=[step], **part)
    assert sentence(result).endswith(f"2 against 1 is 1.50× (1.40–1.60) {words}.")
