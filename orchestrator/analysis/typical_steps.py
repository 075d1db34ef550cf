"""Chooses the few steps of a slower loop whose profile can stand for that of all its steps."""

import numpy as np

from orchestrator.analysis import step_times
from orchestrator.analysis.contrasts import Contrast

_LEAST_RATIO = 1.5  # scaled counts are some percent off, which must not matter beside the change
_LEAST_SECONDS = 0.25  # of the profiled steps on the slower side, for their times to mean much
_FEWEST_STEPS = 8
_TRIAL_SHARE = 0.01
_SHARES = (1 / 8, 1 / 4, 1 / 2)  # of the steady steps; the first that is typical is taken
_MOST_DEVIATION = 0.15  # of the slower side's time for a step


def typical_steps(contrast: Contrast) -> list[int] | None:
    """Returns where the steps become steady, where typical ones begin and end, and the last step.

    Steps are typical if they took as long as the loop's average on each side, in the timed rounds.
    Returns None if no few are, as when a cost grows or comes seldom, or if the loop is short. The
    steps before them show a worker whether profiling is dear.
    """
    time, pairs = contrast.time(), contrast.rounds
    if contrast.is_cut or not time.worse or (time.ratio or 0.0) < _LEAST_RATIO:
        return None
    counted = [sample.steps for pair in pairs for sample in pair]
    loops = {(each.unit.kind, each.count) if each else None for each in counted}
    courses = [each for pair in pairs if (each := step_times.course(*pair))]
    if len(loops) > 1 or len(courses) < len(pairs) or pairs[-1][1].started_processes:
        return None
    if not any(each and each.unit.kind == "loop" for each in counted):
        return None
    steady = courses[-1].after(step_times.warm_up(courses)).done
    done = steady[steady > steady[0] + _TRIAL_SHARE * (steady[-1] - steady[0])]
    if len(done) < 2:
        return None
    seconds = np.mean([[np.interp(done, c.done, side) for side in c.seconds] for c in courses], 0)
    steps, spent = done - done[0], seconds - seconds[:, :1]
    usual = spent[:, -1] / steps[-1]
    least = max(_FEWEST_STEPS, _LEAST_SECONDS / max(usual[1], 1e-9))
    for share in _SHARES:
        end = int(np.searchsorted(steps, max(least, share * steps[-1]), side="right")) - 1
        is_few = 0 < steps[end] <= _SHARES[-1] * steps[-1]
        if is_few and np.abs(spent[:, end] / steps[end] - usual).max() < _MOST_DEVIATION * usual[1]:
            return [int(each) for each in (steady[0], done[0], done[end], done[-1])]
    return None
