import pytest

from orchestrator.model.case import Region
from orchestrator.model.estimate import Estimate
from orchestrator.model.search import BisectResult, BisectStep, BlameResult, BlameShare
from orchestrator.report.formatting import format_estimate
from orchestrator.report.wording import as_json, sentence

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
