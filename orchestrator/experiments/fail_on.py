"""The conditions of `--fail-on`. `--help` lists them, so nothing heavy is imported here."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.analysis.findings import Comparison

CONDITIONS: dict[str, Callable[["Comparison"], bool]] = {
    "slower": lambda comparison: comparison.is_slowdown,
    "imports": lambda comparison: comparison.has_slower_imports,
    "memory": lambda comparison: comparison.memory.verdict == "more",
    "output": lambda comparison: comparison.output.verdict == "differs",
    "inconclusive": lambda comparison: comparison.time.verdict == "inconclusive",
}
