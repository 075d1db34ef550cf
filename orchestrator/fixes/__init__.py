"""Proposes changes that might cure a regression. `experiments/fix.py` measures them."""
