"""Moved."""

from orchestrator.files import file_name, write_atomically, writing

__all__ = ["file_name", "write_atomically", "writing"]
