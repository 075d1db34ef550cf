"""`bisect` and `blame`: searches in which every probe is a small stored comparison.

`halving` and `narrowing` decide what to measure next and know nothing of environments. A wrong
culprit is the worst outcome, so nothing is named that was not measured head to head.
"""
