"""Stores runs on disk: the run folder, the bundle, older formats, and the merging of shards.

Data must pass through `redaction` before it is stored.
"""
