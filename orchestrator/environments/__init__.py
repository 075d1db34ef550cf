"""What installs with the user's own tool installs here, with the same versions from the same index.

`reading` turns an ENV into a `SideRequest`. `planning` decides all that could change a verdict (the
Python, the date, the versions), says it aloud, and gives a `Spec`. `building` carries that out.
"""
