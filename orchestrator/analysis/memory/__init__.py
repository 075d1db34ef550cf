"""Memory has a verdict of its own: a level is judged from the rounds, a leak from the probe."""
