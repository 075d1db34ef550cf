"""A profile counts how often a coroutine is awaited, and holds the time for which it waits."""

import pytest

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.verdicts import Timing
from orchestrator.environments.spec import known_pythons
from orchestrator.report.wording import sentence
from tests.analysis.causes.recording import calls_by_name, record

SCRIPT = """
import asyncio, lib
async def main():
    for _ in range(3):
        await asyncio.gather(lib.fetch(), lib.fetch())
    try:
        await asyncio.wait_for(lib.stall(), 0.01)
    except asyncio.TimeoutError:
        pass
loop = asyncio.new_event_loop()
loop.run_until_complete(main())
"""
LIBRARY = """
import asyncio
async def fetch():
    for _ in range({queries}):
        await query()
async def query():
    await asyncio.sleep(0.02)
async def stall():
    await asyncio.sleep(9)
"""


def profile(folder, queries, **options):
    return record(folder, SCRIPT, {"lib.py": LIBRARY.format(queries=queries)}, calls=0, **options)


@pytest.mark.parametrize("version", known_pythons())
def test_a_resumption_is_no_call(named_environment, tmp_path, version):
    python = named_environment(f"six python={version}").executable
    calls = calls_by_name(profile(tmp_path, 2, python=python))
    assert [calls[name] for name in ("main", "fetch", "query", "stall")] == [1, 6, 12, 1]


def test_the_cause_is_the_coroutine_that_is_awaited_more(tmp_path):
    old, new = profile(tmp_path / "old", 1), profile(tmp_path / "new", 5)
    timing = Timing(verdict="slower", ratio=4.4, baseline_seconds=0.07, seconds=0.31)
    found = explain(old, new, timing)
    assert sentence(found.causes[0]) == "fetch (lib.py:3) now awaits query 30 times instead of 6."
    assert not found.mostly_native


def test_work_in_an_awaited_thread_is_not_also_counted_as_waiting(tmp_path):
    script = "import asyncio, lib\nasync def main():\n    await asyncio.to_thread(lib.run)\n"
    library = "def check():\n    for _ in range(300_000): pass\ndef run():\n    {}\n"
    old, new = (
        record(tmp_path / name, f"{script}asyncio.run(main())", {"lib.py": library.format(body)}, 0)
        for name, body in (("old", "check()"), ("new", "for _ in range(20): check()"))
    )
    timing = Timing(verdict="slower", ratio=20, baseline_seconds=0.005, seconds=0.1)
    first = explain(old, new, timing).causes[0]
    assert (first.function, first.share > 0.8) == ("lib.py:check", True)
