"""Says why a case's time changed, from its profile in two environments.

Call counts are exact and times are not, so blame follows the counts. Time spent in extra calls is
attributed to the function that decided to make them, not to the innermost functions in which the
profiler sees it.
"""
