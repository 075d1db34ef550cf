"""Stored data in, findings out. Nothing here reads the disk or a clock, or words a sentence."""
