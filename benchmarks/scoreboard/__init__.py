"""Scores verdiff on the real upgrades in `benchmarks/corpus/`, whose truth is written down."""
