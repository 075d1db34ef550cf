"""The run folder and its format. Everything stored is JSON, and nothing stored is a verdict."""
