"""The core types. Nothing here imports the rest of verdiff."""
