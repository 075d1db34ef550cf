"""From what the user typed to an interpreter with packages: spec, lock, interpreter, virtualenv.

Everything that could change a verdict (the Python, the date, the versions) is decided once, in
`planning`, and said aloud. `building` only carries the plan out.
"""
