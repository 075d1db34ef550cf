"""Pure functions from stored data to findings. Nothing here runs a process or reads a clock."""
