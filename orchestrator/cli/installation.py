"""Works out how to install an optional extra from the place that verdiff was installed from.

verdiff is on no package index, so `pip install verdiff[extra]` would not work.
"""

import json
import shlex
import sys
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path

from orchestrator.redaction.credentials import without_credentials


def install_command(extra: str) -> str:
    """Returns the shell command that adds an optional extra to the running installation."""
    if util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", _requirement(extra)])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, _requirement(extra)])


def _requirement(extra: str) -> str:
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / "pyproject.toml").is_file():
        return f"{checkout}[{extra}]"
    with suppress(metadata.PackageNotFoundError, ValueError, KeyError):
        origin = json.loads(metadata.distribution("verdiff").read_text("direct_url.json") or "")
        url = without_credentials(origin["url"])
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        return f"verdiff[{extra}] @ {url}"
    return f"/path/to/verdiff[{extra}]"
