"""Measures a whole program, such as a script. `round.py` runs one round of it.

The other modules let the sides take turns, count the program's steps, stop a long execution early
and detect hangs.
"""
