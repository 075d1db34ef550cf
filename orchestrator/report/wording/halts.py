"""The words for a side that hung or crashed where the other did not."""

from orchestrator.analysis.step_findings import OneSidedHalt
from orchestrator.model.steps import FAR_PAST
from orchestrator.phrases import plural
from orchestrator.report.formatting import format_duration, format_file, format_seconds
from orchestrator.report.wording import sentence
from orchestrator.report.wording.lines import place

_MOST_LIBRARY_FRAMES = 6
_STILL_RUNNING = {"hang": "hangs", "unfinished": "did not end in time"}


@sentence.register
def _halted(found: OneSidedHalt) -> str:
    verb = _STILL_RUNNING.get(found.halt.kind if found.halt else "")
    what = _hang(found) if verb else _failure(found)
    passed = plural(found.rounds_passed, "earlier round")
    return f"{found.case} {verb or 'fails'} on {found.env}. {_other(found)}; {what}" + (
        f" It had passed {passed}." if found.rounds_passed else ""
    )


def stack_lines(found: OneSidedHalt) -> list[str]:
    """Returns the stack of a hang or crash as lines of text, outermost frame first.

    It keeps all of the user's frames, but only the innermost frames of libraries.
    """
    stack = found.halt.stack if found.halt else []
    lines: list[str] = []
    for position, frame in enumerate(stack):
        if frame.is_users or position >= len(stack) - _MOST_LIBRARY_FRAMES:
            lines.append(f"{format_file(frame.file)}:{frame.line} in {frame.function}")
        elif lines[-1:] != ["…"]:
            lines.append("…")
    return lines


def _other(found: OneSidedHalt) -> str:
    who = found.other if found.in_baseline else "The baseline"
    if found.other_seconds is None:
        return f"{who} ran it"
    did = f"took {plural(found.other_steps or 0, 'step')}" if found.other_was_cut else "finished"
    return f"{who} {did} in {format_seconds(found.other_seconds)}"


def _hang(found: OneSidedHalt) -> str:
    where = f"at {place(found.location)}" if found.location else "running"
    seconds = found.halt.seconds if found.halt else 0.0
    after = format_duration(seconds) if seconds >= 10 else format_seconds(seconds)
    text = f"{found.env} was still {where} after {after}"
    if found.steps is None or not found.other_steps:
        return f"{text}."
    theirs = plural(found.other_steps, "step")
    if found.steps > FAR_PAST * found.other_steps:
        whose = f"{found.other}'s" if found.in_baseline else "the baseline's"
        return f"{text}, at step {found.steps:,}, far past {whose} {theirs}."
    return f"{text}, having taken about {found.steps:,} of {theirs}."


def _failure(found: OneSidedHalt) -> str:
    where = f" at {place(found.location)}" if found.location else ""
    return f"{found.env} stopped{where}: {found.reason.rstrip('.')}."
