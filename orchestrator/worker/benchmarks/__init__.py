"""Loads benchmarks by asv's conventions, and times their calls."""
