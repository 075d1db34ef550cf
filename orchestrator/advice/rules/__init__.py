"""The table of all rules, by name. Each rule names the built-in case that measures its fix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from orchestrator.advice.finding import Hit
from orchestrator.advice.program import Program
from orchestrator.advice.rules import datasets, graph_growth, repeated_setup


@dataclass(frozen=True)
class Rule:
    check: Callable[[Program, str], Iterable[Hit]]
    case: str


RULES = {
    "session-in-loop": Rule(repeated_setup.session_in_loop, "patterns.SessionReuse"),
    "graph-growth-in-loop": Rule(graph_growth.graph_growth_in_loop, "patterns.GraphGrowth"),
    "function-in-loop": Rule(repeated_setup.function_in_loop, "patterns.FunctionReuse"),
    "predict-in-loop": Rule(repeated_setup.predict_in_loop, "keras_models.Predict"),
    "map-before-batch": Rule(datasets.map_before_batch, "data.BatchOrder"),
    "missing-cache": Rule(datasets.missing_cache, "data.Cache"),
    "map-not-parallel": Rule(datasets.map_not_parallel, "data.ParallelMap"),
}
