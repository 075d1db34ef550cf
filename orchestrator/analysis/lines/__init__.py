"""Compares the user's own lines, by the stacks that were sampled during the timed rounds."""
