"""The user's own lines, compared by the stacks that were sampled during the timed rounds."""
