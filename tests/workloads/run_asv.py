"""Runs a suite as asv would, with asv_runner, and writes each case's result as JSON.

Usage: run_asv.py SUITE RESULTS, in an empty folder. A failed case's result is "failed".
"""

import itertools
import json
import os
import sys
from pathlib import Path

from asv_runner._aux import update_sys_path
from asv_runner.discovery import disc_benchmarks
from asv_runner.run import _run
from asv_runner.setup_cache import _setup_cache

BRIEF = json.dumps({"warmup_time": 0.001, "sample_time": 0.001, "repeat": 4})


def succeeds(command, *arguments):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        command(arguments)
    except BaseException:
        os._exit(1)
    os._exit(0)


def main(suite, results):
    update_sys_path(suite)
    top, found = Path.cwd(), {}
    for benchmark in disc_benchmarks(suite):
        folder = top / str(benchmark.setup_cache_key)
        is_new = not folder.exists()
        folder.mkdir(exist_ok=True)
        os.chdir(folder)
        if benchmark.setup_cache_key and is_new:
            succeeds(_setup_cache, suite, benchmark.name, "{}")
        for index, labels in enumerate(itertools.product(*benchmark.params)):
            name = f"{benchmark.name}[{', '.join(labels)}]" if labels else benchmark.name
            ran = succeeds(_run, suite, f"{benchmark.name}-{index}", BRIEF, "None", "result")
            found[name] = json.loads(Path("result").read_text()) if ran else "failed"
    Path(results).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
