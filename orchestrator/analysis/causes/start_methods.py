"""Finds whether a program lost its time because its child processes start in another way."""

import re

from orchestrator.model.profile import Profile

_LAUNCHER = re.compile(r"multiprocessing/popen_(fork|forkserver|spawn)(?:_posix)?\.py")
_WORK = "BaseProcess._bootstrap"  # all that a child does once it has started


def slower_start(baseline: Profile, env: Profile) -> tuple[str, str] | None:
    """Returns each side's start method, if they differ and the time was lost in starting.

    The statements that start children must have lost half of the time, beyond all that the
    children's own work lost.
    """
    was, now = _method(baseline), _method(env)
    if not (was and now) or was == now:
        return None
    lines = {section.line for section in env.sections if section.other_threads}
    (all_before, own_before), (all_after, own_after) = (_watched(p, lines) for p in (baseline, env))
    in_starting = own_after - own_before - max(0, _work(env) - _work(baseline))
    return (was, now) if 2 * in_starting > max(0, all_after - all_before) else None


def _method(profile: Profile) -> str:
    launching = (each for each in profile.functions if each.name == "Popen._launch")
    found = (_LAUNCHER.fullmatch(profile.files[each.file].path) for each in launching)
    methods = {each[1] for each in found if each}
    return methods.pop() if len(methods) == 1 else ""


def _watched(profile: Profile, lines: set[int | None]) -> tuple[int, int]:
    """Returns the main thread's nanoseconds in all, and in the statements at these lines."""
    times = [(section.watched or 0, section.line in lines) for section in profile.sections]
    return sum(time for time, _ in times), sum(time for time, is_own in times if is_own)


def _work(profile: Profile) -> int:
    tallies = (tally for section in profile.sections for tally in section.tallies)
    return sum(each.total for each in tallies if profile.functions[each.function].name == _WORK)
