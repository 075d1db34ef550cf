"""Keeps this process from the user's files and servers, as the orchestrator has chosen."""
