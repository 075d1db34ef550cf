"""Moved."""

from orchestrator.redaction.redactor import Redactor, is_hidden, side_secrets

__all__ = ["Redactor", "is_hidden", "side_secrets"]
