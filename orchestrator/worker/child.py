"""A forked child: takes its own folder and output files, then does one task."""

import contextlib
import faulthandler
import importlib
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from typing import Any, Callable, Dict, List, Optional

from . import (
    asv_cases,
    asv_discovery,
    compat_v1,
    confinement,
    failures,
    isolation,
    scripts,
    tf_benchmarks,
)
from .channel import Channel, Message
from .probes import Probe

_TASKS: Dict[str, Callable[[Channel, Message, Optional[Probe]], Message]] = {
    "discover-asv": asv_discovery.serve,
    "asv": asv_cases.serve,
    "outline": scripts.serve_outline,
    "script": scripts.serve,
    "tf-benchmark": tf_benchmarks.serve,
}


def serve(channel: Channel) -> None:
    pid = os.getpid()
    try:
        task = channel.receive()
        _settle_in(task)
        reply = _TASKS[task["task"]](channel, task, _create_probe(task))
    except BaseException as error:
        reply = failures.describe(error)
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    if os.getpid() == pid:  # not a fork that the workload made
        channel.send(dict(reply, done=True))


def _settle_in(task: Message) -> None:
    for descriptor, path in ((1, task["stdout"]), (2, task["stderr"])):
        opened = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)
    faulthandler.enable(2)
    # The orchestrator sends this to a child that hangs, to learn where.
    faulthandler.register(signal.SIGUSR2, 2)
    confinement.before_task(task["confinement"])
    os.chdir(task["cwd"])
    os.environ["TMPDIR"] = task["tmp"]
    tempfile: Any = sys.modules.get("tempfile")
    if tempfile:
        tempfile.tempdir = None
    isolation.volunteer_for_oom_kill()
    isolation.pin(task["cpus"])
    if task.get("listens"):
        _keep_off_the_network(task["allow_open_port"])
    isolation.drop_capabilities()
    if task.get("starts_cold"):
        _ignore_bytecode(task["roots"])
    if task.get("compat_v1"):
        compat_v1.install(task["roots"])


def _ignore_bytecode(roots: List[str]) -> None:
    """The user's `__pycache__` suits one side's Python at most, so every side compiles."""
    theirs = tuple(os.path.join(root, "") for root in roots)
    standard_library = os.path.dirname(os.__file__)
    path_stats = SourceFileLoader.path_stats

    def unless_theirs(loader: SourceFileLoader, path: str) -> Any:
        installed = "-packages" + os.sep in path or path.startswith(standard_library)
        if path.startswith(theirs) and not installed:
            raise OSError  # the loader then neither reads nor writes bytecode
        return path_stats(loader, path)

    SourceFileLoader.path_stats = unless_theirs  # type: ignore[method-assign, assignment]


def _keep_off_the_network(allow_open_port: bool) -> None:
    try:
        isolation.enter_private_network()
    except OSError as error:
        if not allow_open_port:
            raise failures.Skip(
                "Its server listens on every interface, and no private network namespace can be "
                f"made here ({error}). Pass --allow-open-port to run it anyway."
            ) from error


def _create_probe(task: Message) -> Optional[Probe]:
    if not task.get("probe"):
        return None
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    module = importlib.import_module(".probes." + task["probe"], __package__)
    probe: Probe = module.create(dict(task, folder=task["tmp"], script=task["task"] == "script"))
    sys.dont_write_bytecode = writes_bytecode
    return probe
