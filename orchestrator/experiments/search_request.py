"""Moved."""

from typing import Literal

from orchestrator.experiments.request import BisectOptions, SearchRequest

__all__ = ["BisectOptions", "Metric", "SearchRequest"]

Metric = Literal["time", "memory"]
