"""Resolves the conda packages in the variable VERDIFF_JOB, and prints their exact versions.

If the job has a `prefix`, the packages are also installed in that folder.
"""

import asyncio
import json
import os
import shutil
from datetime import datetime
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError


async def main(job: dict[str, Any]) -> None:
    downloads, day = Path(job["downloads"]), job.get("as_of")
    options: dict[str, Any] = {
        "gateway": rattler.Gateway(cache_dir=downloads / "repodata"),
        "virtual_packages": rattler.VirtualPackage.detect(),
        "exclude_newer": datetime.fromisoformat(f"{day}T23:59:59Z") if day else None,
    }
    specs = [rattler.MatchSpec(text) for text in job["packages"]]
    try:
        records = await rattler.solve(job["channels"], specs, **options)
    except SolverError:  # conda's default priority is "flexible": a later channel may step in
        options["channel_priority"] = rattler.ChannelPriority.Disabled
        records = await rattler.solve(job["channels"], specs, **options)
    if job.get("afresh"):
        shutil.rmtree(downloads / "packages", ignore_errors=True)
    if "prefix" in job:
        await rattler.install(records, job["prefix"], downloads / "packages", show_progress=False)
    print(*sorted(f"{r.name.normalized}={r.version}={r.build}" for r in records), flush=True)
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(json.loads(os.environ["VERDIFF_JOB"])))
