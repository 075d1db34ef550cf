"""Instruments a program's statements, loops and steps, and detects how the program ends."""
