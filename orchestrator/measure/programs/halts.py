"""Decides when an execution has hung, and finds the stack at which an execution failed."""

import re
from collections.abc import Callable

from orchestrator.measure.processes.children import CaseEnded, Child
from orchestrator.measure.processes.dumps import dumped_stack
from orchestrator.measure.programs.step_log import Track
from orchestrator.model.steps import FAR_PAST, Frame
from orchestrator.worker import origins

LEAST_WAIT = 30.0  # seconds, before a silent execution is given up for hung or for the budget
# Times what another side needed. One that is merely busy may be in a single slow call.
_OVERRUN, _OVERRUN_IF_BUSY = 10, 50

_MOST_FRAMES = 200
_MACHINERY = re.compile(r"<frozen (importlib|runpy)|<verdiff")


def hangs(overrun: float, stepping: Track | None, their_steps: int, asleep: bool) -> bool:
    """Returns whether an execution has hung, as opposed to being merely slow.

    `overrun` is its time divided by another side's. That side took `their_steps` steps.
    """
    if stepping is None:
        return overrun > (_OVERRUN if asleep else _OVERRUN_IF_BUSY)
    endless = stepping.total is None and stepping.done > FAR_PAST * their_steps
    return endless and overrun > _OVERRUN


def end_as_hung(child: Child, seconds: float) -> CaseEnded:
    """Kills a child that has hung, and returns the ending to report."""
    return child.given_up(
        f"It seemed to hang, and was ended after {seconds:.0f} s. "
        "If it is only slow, --timeout says how long to wait."
    )


def stack_of(ending: CaseEnded, stderr: str, stored_as: Callable[[str], str | None]) -> list[Frame]:
    """Returns the stack at which an execution failed, without verdiff's own frames.

    `stored_as` takes a path. It returns the name under which the run stores that file, or None if
    the file is not the user's.
    """
    frames = []
    for path, line, function in ending.frames or dumped_stack(stderr, ending.kind != "crash"):
        home = origins.home_of(path)
        if _MACHINERY.match(path) or (home and home.origin == origins.WORKER):
            continue
        users = None if path.startswith("<") else stored_as(path)
        file = users or (home.name_of(path) if home else path)
        frames.append(Frame(file=file, line=line, function=function, is_users=bool(users)))
    return frames[-_MOST_FRAMES:]
