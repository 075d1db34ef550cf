"""Turns a stored run into findings. Nothing here reads the disk or a clock, or writes English.

Two sides are always compared round by round, so that anything that affects both equally cancels
out. A change is claimed only if chance does not explain it, and `inconclusive` is a valid answer.
To follow one verdict, read `contrasts.py`, `pairs.py`, `intervals.py` and `verdicts.py`, in that
order.
"""
