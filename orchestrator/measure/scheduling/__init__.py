"""Decides what is measured next and when to stop, and so spends the budget."""
