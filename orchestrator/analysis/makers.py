"""Chooses, from the call path that made an op, the library functions that decided on it."""

import re

from orchestrator.model.diagnosis import Maker
from orchestrator.model.steps import Frame

_WRAPPER = re.compile(r"<\w+>|__call__|.*(?:wrap|decorat|handler).*|_?symbolic_call")


def functions_that_made(maker: Maker) -> list[Frame]:
    """Returns the function that chose an op, and its callers up to the nearest layer's method.

    A function that only has the name of the one that it calls, as a backend's often does, is passed
    over for its caller.
    """
    frames = [
        frame
        for frame in reversed(maker.stack)
        if not (frame.is_users or _WRAPPER.fullmatch(_plain(frame)))
    ]
    is_layered = len({frame.file.partition("/")[0] for frame in frames}) > 1
    while is_layered and frames[1:] and _plain(frames[1]) == _plain(frames[0]):
        del frames[0]
    # The first is the op's own function, in TensorFlow or in a backend.
    frames = frames[1:] or frames
    methods = (n for n, frame in enumerate(frames) if re.match(r"_?[A-Z]\w*\.", frame.function))
    return frames[: next(methods, 0) + 1]


def _plain(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]
