"""The time for which an event loop waits goes to the `await` that holds it up."""

import json
import subprocess
from pathlib import Path

import pytest

from orchestrator.environments.spec import known_pythons


@pytest.mark.parametrize("version", known_pythons())
def test_every_python_waits_in_the_task_that_holds_the_loop_up(named_environment, version):
    python = named_environment(f"six python={version}").executable
    program = Path(__file__).with_name("watch_awaits.py")
    shares = json.loads(subprocess.check_output([python, "-B", program], timeout=60))
    for name in ("in_a_generator", "beside_a_heartbeat", "behind_a_semaphore", "at_a_queue"):
        assert shares[name]["first+1"] > 0.8, name
    assert shares["gathered"].keys() == {"first+1", "second+1"}
    assert shares["for_a_thread"] == {"for_a_thread+1": 1}
