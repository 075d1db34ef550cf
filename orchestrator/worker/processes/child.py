"""A forked child: takes its own folder and output files, then does one task."""

import contextlib
import faulthandler
import importlib
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from typing import Any, Iterator, List, Optional, cast

from ..channel import Channel
from ..devices import cuda
from ..origins import WORKER_FOLDER, origin_of, users_file
from ..probes import Probe
from ..probes.riding import WithRider
from ..programs import awaits
from ..protection import confinement, isolation, sockets, write_guard
from ..protocol import Place, ProbeSetup, ProgramTask, Reply, Task
from ..readings import files_read, logged
from . import failures, open_files


def load_runners() -> None:
    """Imports every runner in the parent, so that its children inherit them."""
    for name in sorted(os.listdir(os.path.join(WORKER_FOLDER, "runners"))):
        if name.endswith(".py") and name[0].isalpha():
            _load("runners", name[: -len(".py")])


def serve(channel: Channel) -> None:
    try:
        task = cast(Task, channel.receive())
        _settle_in(task)
        reply: Reply = _load("runners", task["runner"]).serve(channel, task, create_probe(task))
    except BaseException as error:
        reply = failures.describe(error)
    send_last(channel, reply)


def send_last(channel: Channel, reply: Reply) -> None:
    """Flushes the workload's output, and sends the reply with which this child ends."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    if channel.is_ours:
        open_files.flush()
        reply["done"], reply["gpus"] = True, cuda.gpus_used()
        channel.send(reply)


def _redirect_output(place: Place) -> None:
    sockets.note_in(place["refusals"])
    write_guard.note_in(place["refusals"])
    for descriptor, path in ((1, place["stdout"]), (2, place["stderr"])):
        opened = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)


def _settle_in(task: Task) -> None:
    place = task["place"]
    _redirect_output(place)
    if task.get("steps") is not None:  # the folder is out of reach once it is confined
        task["step_descriptor"] = os.open(place["step_log"], os.O_WRONLY | os.O_CREAT)
    open_files.note_ours()
    faulthandler.enable(2)
    # The orchestrator sends this to a child that hangs, to learn where.
    faulthandler.register(signal.SIGUSR2, 2)
    confinement.before_task(place["confinement"])
    os.chdir(task.get("cwd", place["cwd"]))
    os.environ["TMPDIR"] = place["tmp"]
    if task.get("installed_at"):
        _move_project(task["installed_at"], task["roots"][-1])
    tempfile: Any = sys.modules.get("tempfile")
    if tempfile:
        tempfile.tempdir = None
    isolation.volunteer_for_oom_kill()
    isolation.pin(place["cpus"])
    if task.get("never_preempts"):
        with contextlib.suppress(AttributeError, OSError):  # it needs Linux
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if task.get("listens"):
        _keep_off_the_network(place["allow_open_port"])
    isolation.drop_capabilities()
    if task.get("starts_cold"):
        _ignore_bytecode(task["roots"])
    if not task.get("probe"):
        logged.note_warnings(place["stderr"])
    if "exit_index" in task and not task.get("probe"):  # a program, whose lines are sampled
        awaits.show_awaits()
    if task.get("watches_files"):
        files_read.watch(task)
    for intervention in place["interventions"]:
        module = _load("interventions", intervention["kind"].replace("-", "_"))
        module.apply(intervention["arguments"], task["roots"])


def _move_project(installed: str, home: str) -> None:
    """Makes an installed project come from the copy of it in which this task runs."""
    for position, entry in enumerate(sys.path):
        folder = os.path.join(entry, "")
        is_inside = folder.startswith(os.path.join(installed, ""))
        if is_inside and origin_of(folder) is None:  # not a virtualenv in that folder
            sys.path[position] = home + entry[len(installed) :]


def _ignore_bytecode(roots: List[str]) -> None:
    """Makes Python compile the user's modules from source, and ignore their cached bytecode.

    The user's `__pycache__` suits the Python of one side at most. To be fair, every side compiles.
    """
    path_stats = SourceFileLoader.path_stats

    def unless_theirs(loader: SourceFileLoader, path: str) -> Any:
        if users_file(path, roots):
            raise OSError  # the loader then neither reads nor writes bytecode
        return path_stats(loader, path)

    SourceFileLoader.path_stats = unless_theirs  # type: ignore[method-assign, assignment]


def _keep_off_the_network(allow_open_port: bool) -> None:
    if sockets.is_python_only():
        raise failures.Skip(
            "It starts a server, and this system cannot tell native code's connections to that "
            "from others. Pass --allow-network to run it anyway."
        )
    try:
        isolation.enter_private_network()
    except OSError as error:
        if not allow_open_port:
            raise failures.Skip(
                "Its server listens on every interface, and no private network namespace can be "
                f"made here ({error}). Pass --allow-open-port to run it anyway."
            ) from error


def create_probe(task: Task) -> Optional[Probe]:
    if not task.get("probe"):
        return None
    options = task.get("probe_options", {})
    setup = ProbeSetup(
        **options,
        roots=task["roots"],
        path=task["path"],
        folder=task["place"]["tmp"],
        script=bool(task.get("statement_lines")),
        statement_lines=task.get("statement_lines", []),
        imports=cast(ProgramTask, task).get("imports", []),
    )
    with _without_bytecode():  # a probe may import more as it is made
        module, rider = _load("probes", task["probe"]), task.get("rider", "")
        create_both = getattr(module, "create_with_" + rider, None)
        probe: Probe = (create_both or module.create)(setup)
        if rider and not create_both:
            probe = WithRider(probe, lambda: _load("probes", rider).create(setup))
    return probe


def _load(package: str, name: str) -> Any:
    with _without_bytecode():
        return importlib.import_module(f"..{package}.{name}", __package__)


@contextlib.contextmanager
def _without_bytecode() -> Iterator[None]:
    """Keeps imports from writing bytecode meanwhile.

    The worker's folder is shared by all the Pythons under test, and may not be ours to write.
    """
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
