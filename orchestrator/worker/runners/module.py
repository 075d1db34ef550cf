"""Runs a module as `python -m` would. The import of its package is the first region."""

import builtins
import importlib
import importlib.util
import sys
from typing import Any, Dict, Optional

from ..channel import Channel
from ..probes import Probe
from ..programs import statements
from ..protocol import Mark, ScriptTask
from . import script


def serve(channel: Channel, task: ScriptTask, probe: Optional[Probe]) -> Mark:
    main = script.become_main(task)
    sys.path[:1] = dict.fromkeys(task["roots"])
    package = task["target"].rpartition(".")[0]
    main.__spec__ = importlib.util.spec_from_file_location(task["target"], task["path"])
    main.__package__ = package
    tree, code, tracker = script.compiled(task, probe)

    def run(namespace: Dict[str, Any]) -> None:
        if package:
            getattr(builtins, statements.MARK)(0)
            sys.argv[0] = "-m"
            importlib.import_module(package)
            sys.argv[0] = task["path"]
        exec(code, namespace)

    return script.execute(channel, task, probe, tree, run, tracker)
