"""The sentences on how much of a ratio is due to the sides' different Python interpreters."""

from collections.abc import Sequence

from pydantic import JsonValue

from orchestrator.analysis.findings import Comparison, InterpreterEffect
from orchestrator.analysis.interpreters import only_python_differs
from orchestrator.model.run import Manifest
from orchestrator.phrases import join_words
from orchestrator.report.formatting import format_share
from orchestrator.report.wording import as_json

_MOST_NAMED = 3


def differing_interpreters(
    manifest: Manifest, affected: Sequence[Comparison], is_only: bool
) -> str:
    """Returns what the headline says of the comparisons whose sides ran on different Pythons.

    `is_only` says that the run has one comparison, whose own figures are then given.
    """
    baseline, names = manifest.baseline, {c.env for c in affected}
    others = [environment for environment in manifest.environments if environment.name in names]
    sides = [
        f"{other.name} on another build of it"
        if other.python == baseline.python
        else f"{other.name} on {other.python}"
        for other in others[:_MOST_NAMED]
    ]
    if len(others) > _MOST_NAMED:
        sides.append(f"{len(others) - _MOST_NAMED} more on others")
    pythons = f"{baseline.name} runs on Python {baseline.python}, {join_words(sides)}"
    if all(only_python_differs(manifest, name) for name in names):
        return f"Only the interpreters differ, so all of any change is Python's: {pythons}."
    differ = f"The interpreters differ, and the ratios include that: {pythons}."
    if is_only:
        return f"{differ} {interpreter_sentence(affected[0])}".strip()
    effects = {c.env: c.interpreter for c in affected if c.interpreter}
    timed = [f"{_pure(effects[e.name])} on {e.name}" for e in others if e.name in effects]
    if not timed:
        return differ
    turned = sum(c.interpreter_bearing is not None for c in affected)
    which = f", which may decide {turned:,} of the verdicts" if turned else ""
    return f"{differ} Pure Python takes {join_words(timed[:_MOST_NAMED])}{which}."


def interpreter_sentence(comparison: Comparison) -> str:
    effect, ratio = comparison.interpreter, comparison.time.ratio
    if effect is None or ratio is None:
        return ""
    pure = f"Pure Python takes {_pure(effect)} on the interpreter of {comparison.env}"
    if effect.python_share is None or effect.ratio is None:
        return f"{pure}; no profile says how much of this case is Python."
    bearing = {
        None: "",
        "explains": " So the verdict may be owed to the interpreter.",
        "hides": " So the interpreter may hide a slowdown.",
    }
    return (
        f"{pure}, and is about {format_share(effect.python_share)} of this case. By estimate, the "
        f"interpreter accounts for {effect.ratio:.2f}× and all else for "
        f"{ratio / effect.ratio:.2f}×.{bearing[comparison.interpreter_bearing]}"
    )


def _pure(effect: InterpreterEffect) -> str:
    low, high = effect.spread
    return f"{effect.pure:.2f}× as long ({low:.2f}–{high:.2f}, by the kind of code)"


@as_json.register
def _effect_json(effect: InterpreterEffect) -> dict[str, JsonValue]:
    low, high = effect.bounds
    return {
        "pure_python_ratio": effect.pure,
        "python_share": effect.python_share,
        "ratio": effect.ratio,
        "low": low,
        "high": high,
    }


def interpreter_flag(comparison: Comparison) -> str:
    """Returns the note for a table's row whose sides ran on different Pythons, or nothing."""
    if not comparison.different_interpreter:
        return ""
    effect = comparison.interpreter
    if effect is None or effect.ratio is None:
        return "different interpreter"
    return f"different interpreter: about {effect.ratio:.2f}×"
