"""Which Python functions take the time."""

from orchestrator.analysis.compare import explanation_of

__all__ = ["explanation_of"]
