"""Writes, shortens and anonymises reproducers. `experiments/reduce.py` runs them."""
