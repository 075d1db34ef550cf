"""The sentences about what a comparison did not see, and about what kept it from a verdict."""

import ast
import math
from collections.abc import Sequence

from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import format_seconds
from orchestrator.report.wording.lines import place
from orchestrator.sources.top_level import top_level

_MOST_PLACES = 4
_EXECUTIONS_FOR_AN_ANSWER = MIN_ROUNDS + 3  # a round to spare, and two for the profile


def describe_unseen(comparison: Comparison) -> str:
    """Returns the sentences that name the statements of a cut program that never ran."""
    places = [place(each) for each in comparison.unseen[:_MOST_PLACES]]
    if more := len(comparison.unseen[_MOST_PLACES:]):
        places.append(plural(more, "more statement"))
    lost = "time, memory or results" if comparison.blind == "unseen" else "output"
    whose = "its" if len(comparison.unseen) == 1 else "their"
    return (
        f"In {comparison.case.name}, {join_words(places)} never ran, so nothing is known of "
        f"{whose} {lost}. A --window longer than the job runs it whole."
    )


def describe_blindness(comparison: Comparison) -> str:
    """Returns why a program that was not found to be slower gets no all-clear."""
    name, steps = comparison.case.name, comparison.steps
    if comparison.blind == "idle":
        return f"{name} did no work that could be timed, so it has no verdict. {_call(comparison)}"
    if steps and steps.grows_anew:
        return f"The later steps of {name} may be slower than those that ran. Raise --window."
    return f"The steps of {name} had not levelled off when it was cut. Raise --window."


def _call(comparison: Comparison) -> str:
    """Returns advice on how to make a program that only defines things do its work."""
    case = comparison.case
    functions = (e for e in top_level(case.source).definitions if isinstance(e, ast.FunctionDef))
    names = [each.name for each in functions if not each.name.startswith("_")]
    if not names or not top_level(case.source).only_defines(in_package=True):
        return (
            "If it needs arguments, give them after --. If it is very short, repeat it in a loop."
        )
    entry = next((name for name in names if name in ("main", "cli", "run")), names[-1])
    code = f"`from {case.name} import {entry}; {entry}()`"
    return f"It only defines things. Compare a script that calls them, such as {code}."


def describe_small_budget(hurried: Sequence[Comparison], budget: float) -> str:
    seconds = sum(each.round_seconds for each in hurried)
    enough = 10 * math.ceil(max(2 * budget, _EXECUTIONS_FOR_AN_ANSWER * seconds) / 10)
    return (
        f"The budget of {budget:g} s is too small for a verdict, which takes several rounds "
        f"of {format_seconds(seconds)}. Give it --budget {enough}."
    )
