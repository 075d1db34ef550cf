"""A forked child: takes its own folder and output files, then does one task."""

import contextlib
import faulthandler
import importlib
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from typing import Any, Iterator, List, Optional

from ..channel import Channel, Message
from ..origins import WORKER_FOLDER, users_file
from ..probes import Probe
from ..protection import confinement, isolation, sockets
from . import failures, heap

_OWN_PATH = list(sys.path)


def load_runners() -> None:
    """For the parent, whose children inherit them."""
    for name in sorted(os.listdir(os.path.join(WORKER_FOLDER, "runners"))):
        if name.endswith(".py") and name[0].isalpha():
            _load("runners", name[: -len(".py")])


def serve(channel: Channel, standby_descriptor: Optional[int]) -> None:
    try:
        task = channel.receive()
        task["standby_descriptor"] = standby_descriptor
        _settle_in(task)
        reply = _load("runners", task["runner"]).serve(channel, task, _create_probe(task))
    except BaseException as error:
        reply = failures.describe(error)
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    if channel.is_ours:
        channel.send(dict(reply, done=True))


def take_over(task: Message, orders: Message) -> Optional[Probe]:
    """For a standby's fork, which is confined and settled already. Updates `task`."""
    task.update(orders)
    _redirect_output(task)
    isolation.pin(task["cpus"])
    if not task.get("probe"):
        heap.scatter(os.getpid())
    path, sys.path = sys.path, _OWN_PATH  # the script's folder may hold a profile.py
    try:
        return _create_probe(task)
    finally:
        sys.path = path


def _redirect_output(task: Message) -> None:
    sockets.note_in(task["refusals"])
    for descriptor, path in ((1, task["stdout"]), (2, task["stderr"])):
        opened = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)


def _settle_in(task: Message) -> None:
    _redirect_output(task)
    if "steps" in task:  # the folder is out of reach once it is confined
        task["step_descriptor"] = os.open(task["step_log"], os.O_WRONLY | os.O_CREAT)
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
    for intervention in task["interventions"]:
        module = _load("interventions", intervention["kind"].replace("-", "_"))
        module.apply(intervention["arguments"], task.get("roots", []))


def _ignore_bytecode(roots: List[str]) -> None:
    """The user's `__pycache__` suits one side's Python at most, so every side compiles."""
    path_stats = SourceFileLoader.path_stats

    def unless_theirs(loader: SourceFileLoader, path: str) -> Any:
        if users_file(path, roots):
            raise OSError  # the loader then neither reads nor writes bytecode
        return path_stats(loader, path)

    SourceFileLoader.path_stats = unless_theirs  # type: ignore[method-assign, assignment]


def _keep_off_the_network(allow_open_port: bool) -> None:
    try:
        isolation.enter_private_network()
        sockets.stop_asking()
    except OSError as error:
        if not allow_open_port:
            raise failures.Skip(
                "Its server listens on every interface, and no private network namespace can be "
                f"made here ({error}). Pass --allow-open-port to run it anyway."
            ) from error


def _create_probe(task: Message) -> Optional[Probe]:
    if not task.get("probe"):
        return None
    with _without_bytecode():  # a probe may import more as it is made
        options = dict(task, folder=task["tmp"], script=task.get("script", False))
        probe: Probe = _load("probes", task["probe"]).create(options)
    return probe


def _load(package: str, name: str) -> Any:
    with _without_bytecode():
        return importlib.import_module(f"..{package}.{name}", __package__)


@contextlib.contextmanager
def _without_bytecode() -> Iterator[None]:
    """The worker's folder is shared by all the Pythons under test, and may not be ours to write."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
