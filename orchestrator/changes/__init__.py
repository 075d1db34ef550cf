"""The difference between two versions of a library: its files, its functions and its commits.

Nothing here is built. Another version's Python files are put in front of the installed package, as
an overlay, while its native code stays as it is.
"""
