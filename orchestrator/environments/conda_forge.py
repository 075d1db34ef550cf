"""Installs Python from conda-forge. A program of its own, so that Ctrl-C can end it at once."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def _install(channel: str, version: str, prefix: Path, downloads: Path) -> None:
    records = await solve(
        [channel],
        # The build string keeps out PyPy, and debug and free-threaded builds.
        [f"python {version}.* *_{_build_suffix(version)}"],
        gateway=Gateway(cache_dir=downloads / "repodata"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


def _build_suffix(version: str) -> str:
    minor = int(version.split(".")[1])
    return "cpython" if minor < 13 else f"cp3{minor}"


def main() -> None:
    channel, version, prefix, downloads = sys.argv[1:]
    asyncio.run(_install(channel, version, Path(prefix), Path(downloads)))
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main()
