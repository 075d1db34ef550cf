"""Starts, drives and ends the workers: a parent for each side, and a child for each case."""
