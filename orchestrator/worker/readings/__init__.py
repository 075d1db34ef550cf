"""What is read off a process and its results, outside the timed code."""
