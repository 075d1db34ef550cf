"""What might cure a regression. These modules propose; `experiments/fix.py` measures."""
