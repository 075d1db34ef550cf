"""Moved."""

from orchestrator.redaction.secrets import Secret, in_arguments, in_source

__all__ = ["Secret", "in_arguments", "in_source"]
