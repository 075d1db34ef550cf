"""Chooses, from the call path that made an op, the library functions that decided on it."""

import re
from itertools import dropwhile

from orchestrator.model.diagnosis import Maker
from orchestrator.model.steps import Frame

_WRAPPER = re.compile(r"<\w+>|__call__|.*(?:wrap|decorat|handler).*|_?symbolic_call")


def functions_that_made(maker: Maker) -> list[Frame]:
    """Returns the function that chose an op, and its callers up to the nearest layer's method.

    The innermost function is the op's own, in TensorFlow. A caller that only repeats its name, as a
    backend's often does, is passed over too.
    """
    frames = [
        frame
        for frame in reversed(maker.stack)
        if not (frame.is_users or _WRAPPER.fullmatch(_plain(frame)))
    ]
    names = {maker.made_as.lower(), *(_plain(each).replace("_", "") for each in frames[:1])}
    frames = (
        list(dropwhile(lambda each: _plain(each).replace("_", "") in names, frames)) or frames[-1:]
    )
    methods = (n for n, frame in enumerate(frames) if re.match(r"_?[A-Z]\w*\.", frame.function))
    return frames[: next(methods, 0) + 1]


def _plain(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]
