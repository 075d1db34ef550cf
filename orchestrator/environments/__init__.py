"""Turns the user's description of an environment (an ENV argument) into a built environment.

Whatever the user's own tool can install, verdiff should install too, with the same versions from
the same index.

`reading` turns an ENV into a `SideRequest`. `planning` makes every choice that could change a
verdict (the Python, the date, the versions), tells the user, and returns a `Spec`. `building`
builds the environment from the `Spec`.
"""
