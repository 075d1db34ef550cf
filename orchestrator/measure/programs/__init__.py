"""A round of a whole program, which `round.py` runs: its turns, steps, cuts and hangs."""
