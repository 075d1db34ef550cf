"""Compiles a new environment, so that no measurement pays for it."""

import json
import os
from pathlib import Path

from orchestrator.environments.commands import INSIDE, Command, run_together
from orchestrator.environments.failures import explain
from orchestrator.environments.installing import executable_in
from orchestrator.environments.packages import site_folders
from orchestrator.environments.variables import neutral_variables

_MAX_PROCESSES = 8
_NEVER_IMPORTED = ("tests", "include", "__pycache__", "pip")


def compile_bytecode(prefix: Path, log: Path) -> None:
    """Not uv's own option, which fails on Python 3.6 and spends time on packages' tests."""
    sources = sorted(_sources(prefix), key=os.path.getsize)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(cores or 1, _MAX_PROCESSES, 1 + len(sources) // 100)
    listings = [prefix / f"compile-{share}.json" for share in range(count)]
    for share, listing in enumerate(listings):
        listing.write_text(json.dumps(sources[share::count]))
    program: Command = [executable_in(prefix), "-I", "-S", "-B", INSIDE / "compile_share.py"]
    outcome = run_together([[*program, each] for each in listings], neutral_variables(), log)
    for listing in listings:
        listing.unlink()
    if not outcome.succeeded:
        raise explain(outcome.output)


def _sources(prefix: Path) -> list[str]:
    found = []
    for site in site_folders(prefix):
        for folder, folders, files in os.walk(site):
            folders[:] = [name for name in folders if name not in _NEVER_IMPORTED]
            found += [os.path.join(folder, name) for name in files if name.endswith(".py")]
    return found
