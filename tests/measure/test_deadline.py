"""One clock for a budget and its parts, and messages that name what the user typed."""

import pytest

from orchestrator.measure.deadline import Deadline


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_a_part_counts_for_the_whole_and_only_while_it_runs():
    clock = Clock()
    whole = Deadline(150, clock)
    for seconds in (10, 20):
        clock.now += 1000  # an environment is built
        part = whole.part(60.3443)
        with part.running():
            clock.now += seconds
    assert (part.spent, whole.spent, whole.left()) == (20, 30, 120)
    assert whole.left(overrunning=True) == pytest.approx(127.5)


def test_a_part_that_runs_out_names_the_users_budget():
    message = Deadline(150).part(60.3443).notice_of_open_cases().message
    assert "150 s budget" in message
    assert "60" not in message


def test_a_limit_that_the_user_did_not_set_is_not_theirs_to_raise(verdiff):
    verdiff.write("bench.py", "import time\ndef time_a():\n    time.sleep(60)\ntime_a.timeout = 1")
    reason = verdiff.compare("bench.py", expect=3).only["reason"]
    assert "pass --timeout SECONDS" in reason
