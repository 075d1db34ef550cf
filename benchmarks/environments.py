"""How long an environment takes to build, and to find again."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.running import RELEASE, ROOT, Bench, Row, install_release
from orchestrator.files import delete

REQUIREMENT = "tensorflow-cpu==2.3.0"
MINORS = ["1.13", "1.14", "1.15", *(f"2.{minor}" for minor in range(23))]
_ONLY_AS_TENSORFLOW = ("1.13", "1.14", "2.0")


def _build(env: str, cache: Path, source: Path = ROOT, **variables: str) -> tuple[float, str]:
    """The seconds that the whole command takes, and what it printed."""
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "orchestrator", "envs", "build", env],
        cwd=source,
        env=os.environ | {"VERDIFF_CACHE_DIR": str(cache), **variables},
        capture_output=True,
        text=True,
        check=True,
    )
    return time.monotonic() - began, done.stdout


def building(bench: Bench) -> Iterator[Row]:
    """Both checkouts get one interpreter, so only packages are fetched on the clock."""
    release = install_release(bench.folder)
    env, cache = f"{REQUIREMENT} python='{bench.build('tf2.3').resolve()}'", bench.folder / "cache"
    seconds: dict[Path, list[float]] = {ROOT: [], release: []}
    for source in (ROOT, release, release, ROOT, release, ROOT):
        delete(cache)
        seconds[source].append(_build(env, cache, source)[0])
    ours, theirs = (statistics.median(seconds[source]) for source in (ROOT, release))
    said = f"{ours:.1f} s against {theirs:.1f} s, {ours / theirs:.2f}×"
    yield Row(f"A cold build of {REQUIREMENT}, against {RELEASE}", said, "≤ 1×", ours <= theirs)
    again = statistics.median(_build(env, cache, UV_OFFLINE="1")[0] for _ in range(5))
    yield Row("Finding it again offline, the whole command", f"{again:.2f} s", "< 1 s", again < 1)


def every_minor(bench: Bench) -> Iterator[Row]:
    cache, failed = bench.folder / "cache", []
    for minor in MINORS:
        try:
            _build(f"tensorflow{'-cpu' * (minor not in _ONLY_AS_TENSORFLOW)}=={minor}", cache)
        except subprocess.CalledProcessError:
            failed.append(minor)
        delete(cache / "environments")
        delete(cache / "downloads")
    said = f"{len(MINORS) - len(failed)} of {len(MINORS)}" + "".join(f"; not {m}" for m in failed)
    yield Row("TensorFlow minors that build from a bare requirement", said, "all", not failed)
