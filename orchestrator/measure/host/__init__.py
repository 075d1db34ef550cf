"""The machine that measures: its CPUs, limits and scratch space, and who else is using it."""
