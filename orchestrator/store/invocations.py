"""Moved."""

from orchestrator.experiments.invocations import Invocation, remembered

__all__ = ["Invocation", "remembered"]
