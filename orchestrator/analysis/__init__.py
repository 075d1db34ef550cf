"""Turns a stored run into findings. Nothing here reads the disk or a clock, or words a sentence.

Two sides are always compared round by round, so that whatever moves both alike cancels. A change is
claimed only if chance does not explain it, and `inconclusive` is an answer. To follow one verdict,
read `contrasts.py`, `pairs.py`, `intervals.py` and `verdicts.py`, in that order.
"""
