"""The instruments that watch a case after its timing."""

from orchestrator.analysis.compare import analyse

__all__ = ["analyse"]
