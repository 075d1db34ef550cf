"""Says why a case's time changed, from its profile in two environments.

Call counts are exact and times are not, so blame follows the counts: time spent in extra calls
belongs to whoever decided to make them, not to the leaves in which it shows.
"""
